package load_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/reference"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

func TestPlanIncludesImageEncoder(t *testing.T) {
	load.UseGPU(t, func() (devices.Device, error) { return smallGPU{reference.New(), 1 << 30}, nil })
	o := newTinyModelOptions(t, "llama")
	writeProjector(t, modelfile.FormatProjectorPath(o.Ref), "idefics3", 64)
	for name, layerCount := range map[string]int{"all layers": -1, "one layer": 1, "no layer": 0} {
		o.GPULayers = &layerCount
		o.NoMMProj = true
		text := mustPlan(t, o).Placement
		o.NoMMProj = false
		p := mustPlan(t, o)
		if p.Placement[0].Weights <= text[0].Weights {
			t.Errorf("%s: the first device has %d bytes of weights, expected more than the text model's %d", name, p.Placement[0].Weights, text[0].Weights)
		}
		host := p.Placement[len(p.Placement)-1]
		if expected := engine.EstimateImageBytes(p.Graph, p.Config.MaxTokens); host.Device != "cpu" || host.Scratch < expected {
			t.Errorf("%s: the last part is %+v, expected %d bytes of host memory for images", name, host, expected)
		}
	}
	o.Memory = 1
	o.MMProj = modelfile.FormatProjectorPath(o.Ref)
	o.GPULayers = new(-1)
	if _, err := planModel(t, o); err == nil || !strings.Contains(err.Error(), "--no-mmproj") {
		t.Errorf("the error is %v, expected one that names --no-mmproj", err)
	}
}

// largeEncoderGPU has enough memory for a tiny model, but not for any image encoder.
type largeEncoderGPU struct{ smallGPU }

func (g largeEncoderGPU) Estimate(m devices.Model, c devices.Config) (devices.Footprint, error) {
	footprint, err := g.smallGPU.Estimate(m, c)
	if c.Outputs[abi.EntryImage] != nil {
		footprint.Weights += g.free
	}
	return footprint, err
}

func TestDefaultEncoderThatDoesNotFitLeavesATextModel(t *testing.T) {
	load.UseGPU(t, func() (devices.Device, error) { return largeEncoderGPU{smallGPU{reference.New(), 1 << 30}}, nil })
	o := newTinyModelOptions(t, "llama")
	o.GPULayers = new(-1)
	writeProjector(t, modelfile.FormatProjectorPath(o.Ref), "idefics3", 64)
	checkRequiresEviction(t, o)

	var log bytes.Buffer
	o.Log = zerolog.New(&log).Level(zerolog.WarnLevel)
	m, err := load.Open(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	if m.Graph.Image != nil || !strings.Contains(log.String(), "takes only text") {
		t.Errorf("the image input is %+v and the log is %q, expected a text model and a warning", m.Graph.Image, &log)
	}
}

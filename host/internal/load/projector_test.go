package load_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

// writeProjector writes an mmproj file with SmolVLM's layout and no layers.
func writeProjector(t *testing.T, path, projectorType string, outputSize int) {
	t.Helper()
	file := gguf.File{Tensors: map[string]quant.Tensor{}, Metadata: abi.Metadata{
		"clip.has_vision_encoder": true, "clip.projector_type": projectorType, "clip.vision.attention.layer_norm_epsilon": 1e-6,
		"clip.vision.image_mean": []float64{0, 0, 0}, "clip.vision.image_std": []float64{1, 1, 1},
	}}
	for key, value := range map[string]int{
		"image_size": 8, "patch_size": 4, "embedding_length": 32, "block_count": 0, "projector.scale_factor": 2, "projection_dim": outputSize,
	} {
		file.Metadata["clip.vision."+key] = int64(value)
	}
	for name, shape := range map[string][]int{
		"v.patch_embd.weight": {32, 3, 4, 4}, "v.patch_embd.bias": {32}, "v.position_embd.weight": {4, 32},
		"v.post_ln.weight": {32}, "v.post_ln.bias": {32}, "mm.model.fc.weight": {outputSize, 128}, "a.audio_encoder.weight": {32},
	} {
		file.Tensors[name] = quant.NewMapped(quant.F32, shape, make([]byte, 4*abi.Size(shape)))
	}
	data, err := file.Bytes()
	if err == nil {
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestProjectorSelection(t *testing.T) {
	base := newTinyModelOptions(t, "llama")
	path := modelfile.FormatProjectorPath(base.Ref)
	for name, c := range map[string]struct {
		projectorType          string
		outputSize             int
		configure              func(o *load.Options)
		hasEncoder             bool
		warning, expectedError string
	}{
		"beside the model":  {"idefics3", 64, func(*load.Options) {}, true, "", ""},
		"named":             {"idefics3", 64, func(o *load.Options) { o.MMProj = path }, true, "", ""},
		"skipped":           {"idefics3", 64, func(o *load.Options) { o.NoMMProj = true }, false, "", ""},
		"unsupported":       {"other", 64, func(*load.Options) {}, false, "projector type", ""},
		"named unsupported": {"other", 64, func(o *load.Options) { o.MMProj = path }, false, "", `projector type "other"`},
		"of another model":  {"idefics3", 96, func(o *load.Options) { o.MMProj = path }, false, "", "hidden size of 96"},
		"a language model":  {"idefics3", 64, func(o *load.Options) { o.MMProj = o.Ref }, false, "", "not an mmproj file"},
		"missing":           {"idefics3", 64, func(o *load.Options) { o.MMProj = filepath.Join(t.TempDir(), "absent") }, false, "", "absent"},
	} {
		t.Run(name, func(t *testing.T) {
			writeProjector(t, path, c.projectorType, c.outputSize)
			var log bytes.Buffer
			o := base
			o.Device = "cpu"
			o.Log = zerolog.New(&log).Level(zerolog.WarnLevel)
			c.configure(&o)
			p, err := planModel(t, o)
			if c.expectedError != "" {
				if err == nil || !strings.Contains(err.Error(), c.expectedError) {
					t.Fatalf("the error is %v, expected one with %q", err, c.expectedError)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			if hasEncoder := p.Graph.Image != nil; hasEncoder != c.hasEncoder {
				t.Errorf("the graph has an encoder: %v, expected %v", hasEncoder, c.hasEncoder)
			}
			if !strings.Contains(log.String(), c.warning) || c.warning == "" && log.Len() > 0 {
				t.Errorf("the log is %q, expected the warning %q", &log, c.warning)
			}
		})
	}
}

package load_test

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/reference"
	"github.com/archhost/archhost/host/internal/load"
)

func truncateFile(t *testing.T, path string) {
	t.Helper()
	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyMappedProgramsDependOnTheirFiles(t *testing.T) {
	useGPU(t, 1<<30)
	for _, device := range []string{"cpu", "gpu"} {
		for _, changeDraft := range []bool{false, true} {
			o := newTinyModelOptions(t, "llama")
			o.Device = device
			o.DraftRef = newTinyModelOptions(t, "llama").Ref
			o.MaxDraft = 2
			m := openModel(t, o)
			if err := m.CheckFiles(); err != nil {
				t.Fatal(err)
			}
			if changeDraft {
				truncateFile(t, o.DraftRef)
			} else {
				truncateFile(t, o.Ref)
			}
			if err := m.CheckFiles(); errors.Is(err, load.ErrFileChanged) != (device == "cpu") {
				t.Errorf("device %s, changeDraft %t: CheckFiles returned %v", device, changeDraft, err)
			}
		}
	}
}

// hookedDevice calls beforeCompile with the model that it is about to compile.
type hookedDevice struct {
	devices.Device
	beforeCompile func(devices.Model)
}

func (d *hookedDevice) Compile(ctx context.Context, m devices.Model, c devices.Config) (devices.Program, error) {
	d.beforeCompile(m)
	return d.Device.Compile(ctx, m, c)
}

func TestFileChangeDuringLoadIsAnError(t *testing.T) {
	for name, change := range map[string]func(path string, m devices.Model){
		"truncated and then read": func(path string, m devices.Model) {
			truncateFile(t, path)
			t.Errorf("read the byte %d from a truncated mapping", m.Weights["output_norm.weight"].Data()[0])
		},
		"rewritten": func(path string, _ devices.Model) {
			if err := os.WriteFile(path, make([]byte, 16<<20), 0o600); err != nil {
				t.Error(err)
			}
		},
	} {
		o := newTinyModelOptions(t, "llama")
		device := &hookedDevice{reference.New(), func(m devices.Model) { change(o.Ref, m) }}
		load.UseGPU(t, func() (devices.Device, error) { return device, nil })
		if _, err := load.Open(t.Context(), o); !errors.Is(err, load.ErrFileChanged) {
			t.Errorf("%s: Open returned %v, expected ErrFileChanged", name, err)
		}
	}
}

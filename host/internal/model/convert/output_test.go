package convert

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/model/q4nx"
	"github.com/archhost/archhost/host/internal/model/safetensors"
	"github.com/archhost/archhost/internal/atomicfile"
)

// converters write a model to weightsPath, by output format.
var converters = map[string]func(ctx context.Context, model *modelfile.File, weightsPath string, progress io.Writer, force bool) error{
	"gguf": func(ctx context.Context, model *modelfile.File, weightsPath string, progress io.Writer, force bool) error {
		return ToGGUF(ctx, model, weightsPath, "f16", progress, Force(force))
	},
	"q4nx": func(ctx context.Context, model *modelfile.File, weightsPath string, progress io.Writer, force bool) error {
		return ToQ4NX(ctx, model, abi.Architecture{}, filepath.Dir(weightsPath), progress, Force(force))
	},
}

// hookWriter calls a function on each write. As a progress writer, it runs in the middle of a conversion.
type hookWriter func()

func (hook hookWriter) Write(data []byte) (int, error) {
	hook()
	return len(data), nil
}

func openSmallModel(t *testing.T) *modelfile.File {
	return openToyModel(t, map[string]quant.Tensor{"w.weight": newRandomTensor(quant.F32, 64, 256)})
}

func readText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func TestExistingOutputNeedsForce(t *testing.T) {
	model := openSmallModel(t)
	for format, convert := range converters {
		for _, existing := range []string{"", "notes", readText(t, model.Path)} {
			for _, appearsDuringConversion := range []bool{false, true} {
				path := filepath.Join(t.TempDir(), q4nx.FileName)
				create := hookWriter(func() { must(t, os.WriteFile(path, []byte(existing), 0o666)) })
				if !appearsDuringConversion {
					create()
				}
				err := convert(t.Context(), model, path, create, false)
				if !errors.Is(err, fs.ErrExist) || !strings.Contains(err.Error(), "--force") || readText(t, path) != existing {
					t.Errorf("%s over %.8q: got %v, expected fs.ErrExist and no change", format, existing, err)
				}
				must(t, convert(t.Context(), model, path, io.Discard, true))
				if readText(t, path) == existing {
					t.Errorf("%s: force did not replace %.8q", format, existing)
				}
			}
		}
	}
}

func TestConversionRemovesStaleTemporaryFile(t *testing.T) {
	for format, convert := range converters {
		path := filepath.Join(t.TempDir(), q4nx.FileName)
		stale := path + ".ABCD2345.incomplete"
		must(t, os.WriteFile(stale, nil, 0o666))
		must(t, convert(t.Context(), openSmallModel(t), path, io.Discard, false))
		if _, err := os.Stat(stale); !errors.Is(err, fs.ErrNotExist) && runtime.GOOS != "windows" { // which has a grace period
			t.Errorf("%s: Stat returns %v", format, err)
		}
	}
}

func TestInputTruncatedDuringConversion(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not truncate a mapped file")
	}
	for format, convert := range converters {
		ggufModel := openSmallModel(t)
		q4nxPath := filepath.Join(t.TempDir(), q4nx.FileName)
		must(t, converters["q4nx"](t.Context(), ggufModel, q4nxPath, io.Discard, false))
		for inputPath, model := range map[string]*modelfile.File{ggufModel.Path: ggufModel, q4nxPath: openModel(t, q4nxPath)} {
			path := filepath.Join(t.TempDir(), q4nx.FileName)
			err := convert(t.Context(), model, path, hookWriter(func() { must(t, os.Truncate(inputPath, 0)) }), false)
			if _, statErr := os.Stat(path); !errors.Is(err, modelfile.ErrChanged) || statErr == nil {
				t.Errorf("%s to %s: got %v, expected ErrChanged and no output", inputPath, format, err)
			}
		}
	}
}

// openSentenceTransformer opens a Hugging Face model directory whose max_seq_length is 128.
func openSentenceTransformer(t *testing.T) *modelfile.File {
	weights, err := (&safetensors.File{Tensors: map[string]safetensors.Tensor{"x": {Type: "F32", Shape: []int{1}, Data: make([]byte, 4)}}}).Bytes()
	must(t, err)
	directory := t.TempDir()
	for name, content := range map[string]string{
		"model.safetensors": string(weights), "config.json": `{"model_type": "toy"}`, "sentence_bert_config.json": `{"max_seq_length": 128}`,
	} {
		must(t, atomicfile.Write(filepath.Join(directory, name), []byte(content)))
	}
	model, err := modelfile.Open(t.Context(), directory, func(context.Context, string, abi.ImportRequest) (string, *abi.Mapping, error) {
		nodes := []abi.Node{{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "x", Shape: []int{1}}}}
		return "toy", &abi.Mapping{Vocabulary: 7, Tensors: abi.Entry{Outputs: map[string]int{"x": 0}, Nodes: nodes}}, nil
	})
	must(t, err)
	t.Cleanup(func() { model.Close() })
	return model
}

func TestConversionKeepsMaxSequenceLength(t *testing.T) {
	for format, convert := range converters {
		path := filepath.Join(t.TempDir(), "model."+format)
		must(t, convert(t.Context(), openSentenceTransformer(t), path, io.Discard, false))
		if actual := openModel(t, path).Metadata[modelfile.MaxSequenceLengthKey]; actual != int64(128) {
			t.Errorf("%s: max_seq_length is %v, expected 128", format, actual)
		}
	}
}

func TestForceNeverReplacesInputOrUnrelatedDirectory(t *testing.T) {
	checkpoint := openSentenceTransformer(t)
	q4nxDirectory := t.TempDir()
	must(t, ToQ4NX(t.Context(), checkpoint, abi.Architecture{}, q4nxDirectory, io.Discard))
	for _, test := range []struct {
		format   string
		model    *modelfile.File
		path     string
		expected string
	}{
		{"gguf", checkpoint, filepath.Join(checkpoint.Path, "model.safetensors"), "being converted"},
		{"gguf", checkpoint, filepath.Join(checkpoint.Path, "config.json"), "being converted"},
		{"gguf", checkpoint, checkpoint.Path, "not a regular file"},
		{"q4nx", checkpoint, filepath.Join(checkpoint.Path, q4nx.FileName), "holds other files"},
		{"q4nx", openModel(t, q4nxDirectory), filepath.Join(q4nxDirectory, q4nx.FileName), "being converted"},
	} {
		err := converters[test.format](t.Context(), test.model, test.path, io.Discard, true)
		if err == nil || !strings.Contains(err.Error(), test.expected) {
			t.Errorf("%s to %s: got %v, expected %q", test.format, test.path, err, test.expected)
		}
	}
}

package convert

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/model/q4nx"
	"github.com/archhost/archhost/host/internal/text/textfile"
)

// ToQ4NX converts a model to a Q4NX directory. The host reads only model.q4nx, which is written atomically.
func ToQ4NX(ctx context.Context, model *modelfile.File, architecture abi.Architecture, dir string, progress io.Writer, options ...Option) error {
	if model.IsRotated() {
		return errors.New("the model has Hadamard-rotated weights (prism.hadamard), which Q4NX cannot describe")
	}
	layout, err := q4nx.NewLayout(&model.File, architecture.Q4NX)
	if err != nil {
		return err
	}
	configFiles, err := buildConfigFiles(model, architecture)
	if err != nil {
		return err
	}
	output := newOutput(model, options)
	if err := output.checkQ4NXDirectory(dir, slices.Sorted(maps.Keys(configFiles))); err != nil {
		return err
	}
	var outputTensors []outputTensor
	for _, p := range layout.Tensors {
		if format, plain := p.UntiledFormat(); plain {
			outputTensors = append(outputTensors, newConvertedTensor(p.Name, p.Source, format, p.Offset))
		} else {
			outputTensors = append(outputTensors, outputTensor{p.Name, p.Source.Data, p.Offset, p.Size, p.ChunkBytes(), p.Fill})
		}
	}
	if err := output.writeTensors(ctx, filepath.Join(dir, q4nx.FileName), layout.Header, layout.Size, outputTensors, progress); err != nil {
		return err
	}
	for name, content := range configFiles {
		err := output.createFile(filepath.Join(dir, name), func(file *os.File) error {
			_, err := file.Write(content)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// buildConfigFiles returns the configuration and tokenizer files that other programs expect beside the weights, by name.
func buildConfigFiles(model *modelfile.File, architecture abi.Architecture) (map[string][]byte, error) {
	modelType := architecture.Name
	if len(architecture.ModelTypes) > 0 && !slices.Contains(architecture.ModelTypes, modelType) {
		modelType = architecture.ModelTypes[0]
	}
	config, err := q4nx.BuildConfig(&model.File, modelType, model.VocabSize())
	files := map[string][]byte{"config.json": config}
	if err != nil || model.Dir() != model.Path { // a GGUF file has no tokenizer.json
		return files, err
	}
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
		if text, err := textfile.Read(filepath.Join(model.Path, name)); err == nil {
			files[name] = text
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

package modelfile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/q4nx"
	"github.com/archhost/archhost/host/internal/model/safetensors"
	"github.com/archhost/archhost/host/internal/text/textfile"
)

// importQ4NX reads a Q4NX directory from another program as a Hugging Face checkpoint, whose tensor names and row order it has.
func (f *File) importQ4NX(ctx context.Context, importer Importer) error {
	const ropeFactors = "rope_freqs.weight" // the one tensor that keeps its name from GGUF
	path := filepath.Join(f.Path, q4nx.FileName)
	if _, err := textfile.Stat(filepath.Join(f.Path, configName)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w, so it needs the model's %s beside it", path, q4nx.ErrForeign, configName)
	}
	file, err := parseMapped(f, path, safetensors.Parse)
	if err != nil {
		return err
	}
	factors := file.Tensors[ropeFactors]
	if _, usable := floatTypes[factors.Type]; usable {
		delete(file.Tensors, ropeFactors)
	}
	err = f.importDirectory(ctx, rejectElementwiseOps(importer), func(config []byte) (checkpoint, error) {
		config = q4nx.UnpadVocabSize(file.Tensors, config)
		matrices, err := q4nx.Untile(file.Tensors, config)
		if err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
		return checkpoint{config: config, stored: file.Tensors, unpacked: matrices}, err
	})
	// RoPE factors derived from config.json take precedence, since the stored ones are rounded.
	if _, derived := f.Tensors[ropeFactors]; err == nil && factors.Data != nil && !derived {
		f.Tensors[ropeFactors] = quant.Tensor{Type: floatTypes[factors.Type], Shape: factors.Shape, Data: func() []byte { return factors.Data }}
	}
	return err
}

// rejectElementwiseOps rejects a mapping with elementwise ops, such as adding 1 to norm weights. A program that
// converts from GGUF has already applied them, and its file does not record that.
func rejectElementwiseOps(importer Importer) Importer {
	return func(ctx context.Context, modelType string, req abi.ImportRequest) (string, *abi.Mapping, error) {
		architecture, mapping, err := importer(ctx, modelType, req)
		if err != nil {
			return "", nil, err
		}
		for _, n := range mapping.Tensors.Nodes {
			if n.Op.Class() == abi.Elementwise {
				return "", nil, fmt.Errorf("%w, and it does not record whether the op (%s) that the %s import applies to the weights is already applied%s",
					q4nx.ErrForeign, n.Op, architecture, q4nx.ConvertHint)
			}
		}
		return architecture, mapping, q4nx.CheckMappedKeys(mapping.Keys)
	}
}

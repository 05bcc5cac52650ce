// Package modelfile opens a model in any supported format and presents it as GGUF keys and tensors.
package modelfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/q4nx"
	"github.com/archhost/archhost/host/internal/model/quantized"
)

// File is an open model. The bytes of its tensors are valid until Close.
type File struct {
	// Path is the GGUF file, the first shard of a split one, or the directory.
	Path         string
	Architecture string
	gguf.File
	// ProjectorError is the reason why a directory was imported without its image encoder, or nil.
	ProjectorError error

	mappings []fileMapping
	rotation *rotation // nil without prism.hadamard keys
}

// HeadersOnlyName is an empty file that marks a directory whose weight files have only zeros after their headers.
const HeadersOnlyName = ".headers-only"

// Importer returns the GGUF architecture and import mapping for a Hugging Face model_type, from its plugin.
type Importer func(ctx context.Context, modelType string, req abi.ImportRequest) (architecture string, m *abi.Mapping, err error)

// importExpanded is the Importer whose mappings name each stored tensor.
func (importer Importer) importExpanded(ctx context.Context, modelType string, req abi.ImportRequest) (string, *abi.Mapping, error) {
	architecture, mapping, err := importer(ctx, modelType, req)
	if err != nil {
		return "", nil, err
	}
	return architecture, mapping, mapping.ExpandStacks(len(req.Tensors))
}

// Open maps a GGUF file or a model directory into memory. Only a Hugging Face directory, or a Q4NX one
// from another writer, needs the importer.
func Open(ctx context.Context, path string, importer Importer) (*File, error) {
	path, format, err := locateModel(path)
	if err != nil {
		return nil, err
	}
	f := &File{Path: path}
	err = f.GuardReads(func() error {
		if format == huggingFace {
			return f.importDirectory(ctx, importer.importExpanded, f.readCheckpoint)
		}
		if err := f.readNative(format); !errors.Is(err, q4nx.ErrForeign) {
			return err
		}
		return f.importQ4NX(ctx, importer.importExpanded)
	})
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	if err := cmp.Or(checkKeys(f.Metadata), quantized.AttachGGUFScales(f.Tensors), f.readRotation()); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", f.Path, err), f.Close())
	}
	return f, nil
}

// Identity says which plugin a model needs: by its GGUF architecture, or else by its model type.
type Identity struct {
	Architecture string `json:"architecture,omitempty"`
	ModelType    string `json:"model_type,omitempty"`
}

// Identify reads only the GGUF header or config.json, which is enough to choose a plugin.
func Identify(path string) (Identity, error) {
	path, format, err := locateModel(path)
	if err != nil {
		return Identity{}, err
	}
	if format != huggingFace {
		f := &File{Path: path}
		defer f.Close()
		err := f.GuardReads(func() error { return f.readNative(format) })
		if !errors.Is(err, q4nx.ErrForeign) {
			return Identity{Architecture: f.Architecture}, err
		}
	}
	_, modelType, err := readConfig(path)
	return Identity{ModelType: modelType}, err
}

// readNative reads a format that needs no plugin.
func (f *File) readNative(format format) (err error) {
	var file *gguf.File
	if format == q4nxDirectory {
		file, err = parseMapped(f, filepath.Join(f.Path, q4nx.FileName), q4nx.Parse)
	} else {
		file, err = f.readGGUF()
	}
	if err != nil {
		return err
	}
	f.File = *file
	if kind, _ := f.Metadata["general.type"].(string); kind == "adapter" || kind == "mmproj" || kind == "imatrix" {
		return fmt.Errorf("%s is an %s file, not a language model", f.Path, kind)
	}
	f.Architecture, _ = f.Metadata["general.architecture"].(string)
	if f.Architecture == "" {
		return fmt.Errorf("%s has no key general.architecture, so it is not a model", f.Path)
	}
	return nil
}

// Dir returns the directory that holds the weights.
func (f *File) Dir() string { return Dir(f.Path) }

// Dir returns the directory that holds the weights of the model at a path.
func Dir(path string) string {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return path
	}
	return filepath.Dir(path)
}

// UsesFile reports whether file is one of the model's weight or configuration files.
func (f *File) UsesFile(file os.FileInfo) bool {
	for _, name := range slices.Concat([]string{indexName}, ConfigFiles, ProcessorFiles) {
		if info, err := os.Stat(filepath.Join(f.Path, name)); err == nil && os.SameFile(info, file) {
			return true
		}
	}
	return slices.ContainsFunc(f.mappings, func(mapping fileMapping) bool { return os.SameFile(mapping.info, file) })
}

// VocabSize returns the number of token ids, padding included, or 0 if the metadata lacks it.
func (f *File) VocabSize() int {
	if tokens, ok := f.Metadata["tokenizer.ggml.tokens"].([]string); ok {
		return len(tokens)
	}
	size, _ := f.Metadata[f.Architecture+".vocab_size"].(int64)
	return int(size)
}

// ListStoredTensors returns Tensors without the Hadamard matrix that Open adds to a rotated model.
func (f *File) ListStoredTensors() map[string]quant.Tensor {
	tensors := maps.Clone(f.Tensors)
	delete(tensors, hadamardMatrixName)
	return tensors
}

// BuildRequest describes the model to the plugin of an architecture, which need not be the file's own.
func (f *File) BuildRequest(architecture string, context int) abi.BuildRequest {
	req := abi.BuildRequest{
		Architecture: architecture, Keys: abi.Metadata{}, Prefix: f.Architecture + ".",
		Vocabulary: f.VocabSize(), Context: context,
	}
	for key, value := range f.Metadata {
		if short, ok := strings.CutPrefix(key, req.Prefix); ok {
			req.Keys[short] = saturateInfinities(value)
		} else if isProjectorKey(key) {
			req.Keys[key] = saturateInfinities(value)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.ListStoredTensors())) {
		t := f.Tensors[name]
		req.Tensors = append(req.Tensors, abi.TensorInfo{Name: name, Shape: t.Shape, Type: t.Type.String()})
	}
	return req
}

// saturateInfinities returns value with each infinity in a float array replaced by the largest float32, since JSON
// has none.
func saturateInfinities(value any) any {
	list, isFloatArray := value.([]float64)
	if !isFloatArray {
		return value
	}
	list = slices.Clone(list)
	for i, x := range list {
		if math.IsInf(x, 0) {
			list[i] = math.Copysign(math.MaxFloat32, x)
		}
	}
	return list
}

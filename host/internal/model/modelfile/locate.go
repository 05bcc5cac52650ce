package modelfile

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/text/textfile"
)

type format int

const (
	ggufFile format = iota
	huggingFace
	q4nxDirectory
)

// directoryFormats maps the extension of a weight file to its directory's format.
var directoryFormats = map[string]format{".safetensors": huggingFace, ".q4nx": q4nxDirectory}

// locateModel resolves path to a GGUF file or a model directory. A weight file or config.json resolves to its
// directory, and a directory with one GGUF model to that model's first shard.
func locateModel(path string) (string, format, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		if _, err := textfile.Stat(path); err != nil {
			return "", 0, err
		}
		if format, ok := directoryFormats[filepath.Ext(path)]; ok {
			return filepath.Dir(path), format, nil
		}
		if filepath.Base(path) == configName {
			return locateModel(filepath.Dir(path))
		}
		return path, ggufFile, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return "", 0, err
	}
	var models []string
	for _, entry := range entries {
		if format, ok := directoryFormats[filepath.Ext(entry.Name())]; ok {
			return path, format, nil
		}
		if gguf.IsModel(entry.Name()) {
			models = append(models, gguf.FirstShard(entry.Name()))
		}
	}
	models = slices.Compact(models)
	switch len(models) {
	case 0:
		return "", 0, newNoWeightsError(path, entries)
	case 1:
		return filepath.Join(path, models[0]), ggufFile, nil
	}
	return "", 0, fmt.Errorf("%s holds several models; name one of %q", path, models)
}

func newNoWeightsError(dir string, entries []os.DirEntry) error {
	for _, entry := range entries {
		switch name := entry.Name(); {
		case strings.HasPrefix(name, "pytorch_model"):
			return fmt.Errorf("%s has PyTorch weights, which are not supported; use a safetensors or GGUF upload", dir)
		case name == "snapshots":
			return fmt.Errorf("%s is a Hugging Face cache entry; name it as hf:owner/repo, or name a directory under snapshots", dir)
		}
	}
	return fmt.Errorf("%s has no .gguf or .safetensors file", dir)
}

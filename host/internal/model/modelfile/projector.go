package modelfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
)

// A projector is what llama.cpp keeps in an mmproj file: an image encoder with its projection to the hidden size.
// File has its keys and tensors beside those of the language model.
const (
	projectorKeyPrefix = "clip."
	hasEncoderKey      = "clip.has_vision_encoder"
)

// ProcessorFiles lists the files of a Hugging Face model directory that configure image preprocessing.
var ProcessorFiles = []string{"preprocessor_config.json", "processor_config.json"}

func isProjectorKey(key string) bool { return strings.HasPrefix(key, projectorKeyPrefix) }

func isProjectorTensor(name string) bool {
	return strings.HasPrefix(name, "v.") || strings.HasPrefix(name, "mm.")
}

func isAudioTensor(name string) bool {
	return strings.HasPrefix(name, "a.") || strings.HasPrefix(name, "mm.a.")
}

// HasProjector reports whether the model includes an image encoder.
func (f *File) HasProjector() bool { return f.Metadata[hasEncoderKey] == true }

// AddProjector maps an mmproj file, which replaces the model's image encoder if it has one. An audio encoder in the
// file is not loaded.
func (f *File) AddProjector(path string) error {
	return f.GuardReads(func() error {
		file, err := parseMapped(f, path, gguf.Parse)
		if err != nil {
			return err
		}
		if file.Metadata[hasEncoderKey] != true {
			return fmt.Errorf("%s is not an mmproj file with an image encoder: %s is not true", path, hasEncoderKey)
		}
		maps.DeleteFunc(file.Tensors, func(name string, _ quant.Tensor) bool { return isAudioTensor(name) })
		for _, name := range slices.Sorted(maps.Keys(file.Tensors)) {
			if !isProjectorTensor(name) {
				return fmt.Errorf("%s has the tensor %.80q, expected only names that start with v. or mm.*", path, name)
			}
		}
		f.RemoveProjector()
		maps.Copy(f.Tensors, file.Tensors)
		maps.DeleteFunc(file.Metadata, func(key string, _ any) bool { return !isProjectorKey(key) || strings.Contains(key, "audio") })
		maps.Copy(f.Metadata, file.Metadata)
		f.ProjectorError = nil
		return nil
	})
}

// RemoveProjector removes the image encoder from the model, and returns it as the contents of an mmproj file. The
// result is nil if the model has none.
func (f *File) RemoveProjector() *gguf.File {
	if !f.HasProjector() {
		return nil
	}
	projector := &gguf.File{Metadata: extractEntries(f.Metadata, isProjectorKey), Tensors: extractEntries(f.Tensors, isProjectorTensor)}
	projector.Metadata["general.architecture"] = "clip"
	projector.Metadata["general.type"] = "mmproj"
	return projector
}

// extractEntries moves the entries whose keys match from source to a new map.
func extractEntries[V any](source map[string]V, matches func(string) bool) map[string]V {
	extracted := map[string]V{}
	for key, value := range source {
		if matches(key) {
			extracted[key] = value
			delete(source, key)
		}
	}
	return extracted
}

// FormatProjectorPath returns the path of the mmproj file that `host convert` writes beside a model.
func FormatProjectorPath(modelPath string) string {
	directory, name := filepath.Split(filepath.Clean(modelPath))
	return filepath.Join(directory, "mmproj-"+strings.TrimSuffix(name, ".gguf")+".gguf")
}

// FindProjector returns the path of a local model's mmproj file, or "". That is the file at FormatProjectorPath, or
// else, if the model was named by its directory, the only mmproj file in that directory.
func (f *File) FindProjector(requestedPath string) (string, error) {
	path := FormatProjectorPath(f.Path)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if Dir(requestedPath) != requestedPath {
		return "", nil
	}
	entries, err := os.ReadDir(requestedPath)
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return !gguf.IsProjector(entry.Name()) })
	if err != nil || len(entries) == 0 {
		return "", err
	}
	if len(entries) > 1 {
		return "", fmt.Errorf("%s has %d mmproj files; select one with --mmproj", requestedPath, len(entries))
	}
	return filepath.Join(requestedPath, entries[0].Name()), nil
}

// addImageProcessor returns config with the section image_processor, or nil if the directory configures none.
// transformers 5 saves that section in processor_config.json, and earlier versions as preprocessor_config.json.
func addImageProcessor(directory string, config json.RawMessage) (json.RawMessage, error) {
	const section = "image_processor"
	var processor, merged map[string]json.RawMessage
	if _, err := readOptionalJSON(filepath.Join(directory, ProcessorFiles[1]), &processor); err != nil {
		return nil, err
	}
	settings := processor[section]
	if settings == nil {
		if found, err := readOptionalJSON(filepath.Join(directory, ProcessorFiles[0]), &settings); err != nil || !found {
			return nil, err
		}
	}
	if err := json.Unmarshal(config, &merged); err != nil {
		return nil, err
	}
	merged[section] = settings
	return json.Marshal(merged)
}

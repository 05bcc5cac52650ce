package modelfile

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/quantized"
	"github.com/archhost/archhost/host/internal/model/safetensors"
	"github.com/archhost/archhost/host/internal/text/textfile"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

const (
	configName  = "config.json"
	weightsName = "model.safetensors"
	indexName   = weightsName + ".index.json"

	tokenizerName       = "tokenizer.json"
	tokenizerConfigName = "tokenizer_config.json"
)

// ConfigFiles lists the files of a Hugging Face model directory, other than weights, that affect Open.
var ConfigFiles = append([]string{
	configName, generationConfigName, adapterConfigName, hadamardManifestName,
	modulesName, transformerConfigName, modelConfigName,
	tokenizerName, tokenizer.TiktokenName, tokenizerConfigName, "special_tokens_map.json",
	"chat_template.json", "chat_template.jinja", "additional_chat_templates/tool_use.jinja",
}, moduleFiles...)

// checkpoint holds a model directory's config.json, and its tensors under their Hugging Face names.
type checkpoint struct {
	config json.RawMessage
	// imageConfig is config with the section image_processor, or nil.
	imageConfig json.RawMessage
	stored      map[string]safetensors.Tensor
	// unpacked has the quantized weights and Q4NX tiles. It overrides a stored tensor of the same name.
	unpacked map[string]quant.Tensor
}

func (f *File) readCheckpoint(config []byte) (checkpoint, error) {
	quantization, config, err := splitQuantizationConfig(config)
	if err != nil {
		return checkpoint{}, err
	}
	stored, err := f.readSafetensors()
	if err != nil {
		return checkpoint{}, err
	}
	_, markerErr := os.Stat(filepath.Join(f.Path, HeadersOnlyName))
	quantization.HeadersOnly = markerErr == nil
	unpacked, err := quantized.Unpack(stored, quantization)
	if err != nil {
		return checkpoint{}, fmt.Errorf("%s: %w", f.Path, err)
	}
	source := checkpoint{config: config, stored: stored, unpacked: unpacked}
	source.imageConfig, f.ProjectorError = addImageProcessor(f.Path, config)
	return source, nil
}

// splitQuantizationConfig takes quantization_config out of a config and its text_config, which has precedence.
func splitQuantizationConfig(text json.RawMessage) (quantization quantized.Config, rest json.RawMessage, err error) {
	var config map[string]json.RawMessage
	if err := json.Unmarshal(text, &config); err != nil {
		return quantization, nil, err
	}
	if nested := config["text_config"]; bytes.HasPrefix(nested, []byte("{")) {
		quantization, config["text_config"], err = splitQuantizationConfig(nested)
	}
	if err == nil && quantization.Method == "" {
		quantization, err = quantized.ParseConfig(config["quantization_config"])
	}
	if err != nil {
		return quantization, nil, err
	}
	delete(config, "quantization_config")
	rest, err = json.Marshal(config)
	return quantization, rest, err
}

// listTensors describes the tensors as a plugin sees them.
func (c checkpoint) listTensors() []abi.TensorInfo {
	infos := map[string]abi.TensorInfo{}
	for name, t := range c.stored {
		infos[name] = abi.TensorInfo{Name: name, Shape: t.Shape, Type: t.Type}
	}
	for name, t := range c.unpacked {
		infos[name] = abi.TensorInfo{Name: name, Shape: t.Shape, Type: t.Type.String()}
	}
	return slices.SortedFunc(maps.Values(infos), func(a, b abi.TensorInfo) int { return strings.Compare(a.Name, b.Name) })
}

// importDirectory reads a Hugging Face model directory through its plugin's import mapping.
func (f *File) importDirectory(ctx context.Context, importer Importer, read func(config []byte) (checkpoint, error)) error {
	config, modelType, err := readConfig(f.Path)
	if err != nil {
		return err
	}
	source, err := read(config)
	if err != nil {
		return err
	}
	var architecture string
	var mapping *abi.Mapping
	importTensors := func(config json.RawMessage) (err error) {
		req := abi.ImportRequest{Format: abi.FormatHuggingFace, Config: config, Tensors: source.listTensors()}
		architecture, mapping, err = importer(ctx, modelType, req)
		if err == nil {
			err = abi.CheckWeights([]abi.Entry{mapping.Tensors}, mapping.Skipped, req.Tensors)
		}
		if err == nil {
			f.Tensors, err = applyMapping(&mapping.Tensors, source)
		}
		return err
	}
	if source.imageConfig != nil {
		f.ProjectorError = importTensors(source.imageConfig)
	}
	if source.imageConfig == nil || f.ProjectorError != nil {
		err = importTensors(source.config)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}

	f.Architecture = architecture
	f.Metadata, err = tokenizer.ImportDirectory(f.Path, mapping.Vocabulary)
	if errors.Is(err, fs.ErrNotExist) {
		f.Metadata = abi.Metadata{"tokenizer.ggml.model": "none"} // such a model still takes token ids
	} else if err != nil {
		return err
	}
	for key, value := range mapping.Keys {
		if !isProjectorKey(key) {
			key = architecture + "." + key
		}
		f.Metadata[key] = value
	}
	f.Metadata["general.architecture"] = architecture
	f.Metadata[architecture+".vocab_size"] = int64(mapping.Vocabulary)
	if err := f.readSentenceTransformers(); err != nil {
		return err
	}
	return f.readSamplingDefaults()
}

// readConfig returns config.json, with the configs of a sentence-transformers model's modules.
func readConfig(dir string) (text json.RawMessage, modelType string, err error) {
	names, err := fs.Glob(os.DirFS(dir), "*")
	if err == nil {
		err = CheckFileNames(names)
	}
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", dir, err)
	}
	path := filepath.Join(dir, configName)
	var config map[string]json.RawMessage
	if err := textfile.ReadJSON(path, &config); err != nil {
		return nil, "", err
	}
	modelType = getModelType(config)
	if modelType == "" {
		return nil, "", fmt.Errorf("%s has no model_type", path)
	}
	config["model_type"], _ = json.Marshal(modelType) // a string always encodes
	if err := addModuleConfigs(dir, config); err != nil {
		return nil, "", err
	}
	text, err = json.Marshal(config)
	if err != nil {
		return nil, "", err
	}
	if _, _, err := splitQuantizationConfig(text); err != nil {
		return nil, "", fmt.Errorf("%s: %w", path, err)
	}
	return text, modelType, nil
}

// getModelType returns model_type. A checkpoint with custom modeling code may name only a class, XForCausalLM.
func getModelType(config map[string]json.RawMessage) (modelType string) {
	var classes []string
	if json.Unmarshal(config["model_type"], &modelType) != nil && json.Unmarshal(config["architectures"], &classes) == nil && len(classes) > 0 {
		return strings.ToLower(strings.TrimSuffix(classes[0], "ForCausalLM"))
	}
	return modelType
}

// readSafetensors reads model.safetensors, or else the shards that the index names.
func (f *File) readSafetensors() (map[string]safetensors.Tensor, error) {
	single, singleErr := parseMapped(f, filepath.Join(f.Path, weightsName), safetensors.Parse)
	if singleErr == nil {
		return single.Tensors, nil
	} else if !errors.Is(singleErr, fs.ErrNotExist) {
		return nil, singleErr
	}
	var index struct {
		Files map[string]string `json:"weight_map"`
	}
	if err := textfile.ReadJSON(filepath.Join(f.Path, indexName), &index); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has neither %s nor %s", f.Path, weightsName, indexName)
	} else if err != nil {
		return nil, err
	}
	tensors := map[string]safetensors.Tensor{}
	for _, name := range slices.Compact(slices.Sorted(maps.Values(index.Files))) {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s: %s names %q, which is outside the directory", f.Path, indexName, name)
		}
		path := filepath.Join(f.Path, name)
		shard, err := parseMapped(f, path, safetensors.Parse)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s: the shard %q is missing", f.Path, name)
		} else if err != nil {
			return nil, err
		}
		if err := mergeTensors(tensors, shard.Tensors, path); err != nil {
			return nil, err
		}
	}
	for name, file := range index.Files {
		if _, ok := tensors[name]; !ok {
			return nil, fmt.Errorf("%s: %q lacks the tensor %.80q, which the index puts there", f.Path, file, name)
		}
	}
	return tensors, nil
}

// applyMapping returns the output tensors of an import mapping. Each is computed lazily, when its data is requested.
func applyMapping(mapping *abi.Entry, source checkpoint) (map[string]quant.Tensor, error) {
	weights := map[string]quant.Tensor{}
	maps.Copy(weights, source.unpacked)
	for _, n := range mapping.Nodes {
		if _, unpacked := source.unpacked[n.Name]; unpacked || n.Op != abi.OpWeight {
			continue
		}
		t := source.stored[n.Name]
		format, ok := plainTypes[t.Type]
		if !ok {
			return nil, fmt.Errorf("tensor %.80q is stored as %.20q, which is not supported without the scales of a known quantization method", n.Name, t.Type)
		}
		weights[n.Name] = quant.NewMapped(format, t.Shape, t.Data)
	}
	return plan.FoldOutputs(mapping, weights)
}

var floatTypes = map[string]quant.Type{"F32": quant.F32, "F16": quant.F16, "BF16": quant.BF16}

// plainTypes has the dtypes that a mapping can read as they are.
var plainTypes = map[string]quant.Type{
	"F32": quant.F32, "F16": quant.F16, "BF16": quant.BF16, "F8_E4M3": quant.F8E4M3, "I32": quant.I32, "I64": quant.I64,
}

// readOptionalJSON decodes the file at path into target, if the file exists.
func readOptionalJSON(path string, target any) (found bool, err error) {
	err = textfile.ReadJSON(path, target)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return true, err
}

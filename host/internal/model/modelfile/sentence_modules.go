package modelfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/safetensors"
	"github.com/archhost/archhost/host/internal/text/textfile"
)

const (
	modulesName          = "modules.json"
	poolingConfigName    = "1_Pooling/" + configName
	logitScoreConfigName = "1_LogitScore/" + configName
)

// moduleFiles lists the files of the sentence-transformers modules that follow the transformer.
var moduleFiles = []string{
	poolingConfigName, logitScoreConfigName,
	"2_Dense/" + configName, "2_Dense/" + weightsName, "3_Dense/" + configName, "3_Dense/" + weightsName,
}

// denseActivations maps a class of torch.nn to the name that sdk.Scope.Activate takes.
var denseActivations = map[string]string{
	"Identity": "identity", "GELU": "gelu", "ReLU": "relu", "Sigmoid": "sigmoid", "SiLU": "silu", "Tanh": "tanh",
}

// addModuleConfigs adds the configs of the Pooling and LogitScore modules to config.json's keys, for the plugin.
func addModuleConfigs(directory string, config map[string]json.RawMessage) error {
	for section, name := range map[string]string{"pooling": poolingConfigName, "logit_score": logitScoreConfigName} {
		var moduleConfig json.RawMessage
		found, err := readOptionalJSON(filepath.Join(directory, name), &moduleConfig)
		if err != nil {
			return err
		}
		if found {
			config[section] = moduleConfig
		}
	}
	return nil
}

// readModules reads modules.json, and adds the tensors and metadata of its modules to the model.
func (f *File) readModules() (found bool, err error) {
	path := filepath.Join(f.Path, modulesName)
	var modules []struct{ Type, Path string }
	found, err = readOptionalJSON(path, &modules)
	if err != nil {
		return found, err
	}
	denseIndex := 2
	isNormalized := false
	for _, module := range modules {
		class := getClassName(module.Type, "sentence_transformers.")
		expectedPath := "1_" + class
		switch class {
		case "Transformer":
			continue
		case "Normalize": // every embedding is normalized
			isNormalized = true
			continue
		case "Pooling", "LogitScore":
		case "Dense":
			expectedPath = fmt.Sprint(denseIndex, "_Dense")
		default:
			return true, fmt.Errorf("%s: the module %.80q is not supported", path, module.Type)
		}
		switch {
		case isNormalized:
			return true, fmt.Errorf("%s: a Normalize module precedes the %s module, which is not supported", path, class)
		case module.Path != expectedPath:
			return true, fmt.Errorf("%s: the path of the %s module is %.80q, expected %q", path, class, module.Path, expectedPath)
		case !slices.Contains(moduleFiles, module.Path+"/"+configName):
			return true, fmt.Errorf("%s: more than two Dense modules are not supported", path)
		case class == "Dense":
			err = f.readDense(filepath.Join(f.Path, module.Path), fmt.Sprint("dense_", denseIndex))
			denseIndex++
		default:
			err = f.readIncludePrompt(filepath.Join(f.Path, module.Path, configName))
		}
		if err != nil {
			return true, err
		}
	}
	return found, nil
}

// getClassName returns the last element of a Python class's qualified name, or "" if that lacks packagePrefix.
func getClassName(qualifiedName, packagePrefix string) string {
	if !strings.HasPrefix(qualifiedName, packagePrefix) {
		return ""
	}
	return qualifiedName[strings.LastIndex(qualifiedName, ".")+1:]
}

// readIncludePrompt reads a module's config, which must exist, and records whether pooling excludes the prompt.
func (f *File) readIncludePrompt(path string) error {
	var settings map[string]any
	err := textfile.ReadJSON(path, &settings)
	if settings["include_prompt"] == false {
		f.Metadata[f.Architecture+".pooling.include_prompt"] = false
	}
	return err
}

// readDense adds a Dense module to the model as the GGUF tensors name.weight, name.bias and name_residual.weight.
func (f *File) readDense(directory, name string) error {
	configPath := filepath.Join(directory, configName)
	var settings map[string]any
	config := struct {
		Activation  string `json:"activation_function"`
		UseResidual bool   `json:"use_residual"`
	}{Activation: "torch.nn.Tanh"}
	for _, target := range []any{&settings, &config} {
		if err := textfile.ReadJSON(configPath, target); err != nil {
			return err
		}
	}
	pooledOnly := []any{"sentence_embedding"}
	if err := checkSettings(configPath, settings, map[string][]any{"module_input_name": pooledOnly, "module_output_name": pooledOnly}); err != nil {
		return err
	}
	activation, isSupported := denseActivations[getClassName(config.Activation, "torch.nn.")]
	if !isSupported {
		return fmt.Errorf("%s: activation_function is %.80q, expected one of torch.nn's %q", configPath, config.Activation, slices.Sorted(maps.Keys(denseActivations)))
	}

	weightsPath := filepath.Join(directory, weightsName)
	weights, err := parseMapped(f, weightsPath, safetensors.Parse)
	if err != nil {
		return err
	}
	shape := weights.Tensors["linear.weight"].Shape
	if len(shape) != 2 {
		return fmt.Errorf("%s: linear.weight has the shape %v, expected a matrix", weightsPath, shape)
	}
	ggufNames := map[string]string{"linear.weight": name + ".weight", "linear.bias": name + ".bias", "residual.weight": name + "_residual.weight"}
	for storedName, tensor := range weights.Tensors {
		format, isFloat := floatTypes[tensor.Type]
		if !isFloat || ggufNames[storedName] == "" {
			return fmt.Errorf("%s: the tensor %.80q of type %.20q is not supported", weightsPath, storedName, tensor.Type)
		}
		f.Tensors[ggufNames[storedName]] = quant.NewMapped(format, tensor.Shape, tensor.Data)
	}
	prefix := f.Architecture + "." + name
	f.Metadata[prefix+"_activation"] = activation
	f.Metadata[prefix+"_use_residual"] = config.UseResidual
	f.Metadata[prefix+"_feat_in"] = int64(shape[1])
	f.Metadata[prefix+"_feat_out"] = int64(shape[0])
	f.Metadata[f.Architecture+".embedding_length_out"] = int64(shape[0])
	return nil
}

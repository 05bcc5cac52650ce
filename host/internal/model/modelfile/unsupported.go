package modelfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
)

const (
	adapterConfigName    = "adapter_config.json"
	hadamardManifestName = "hadamard_packing.json"
)

// unsupportedFiles has the files that change the meaning of the safetensors weights beside them.
var unsupportedFiles = map[string]string{
	adapterConfigName: "PEFT adapters are not supported; merge the adapter into its base model with PEFT's merge_and_unload, " +
		"or use a copy of the directory without this file to run the weights without the adapter",
	hadamardManifestName: "the weights are stored in a Hadamard-rotated basis, which is supported only in a GGUF; " +
		"convert the directory with llama.cpp's convert_hf_to_gguf.py",
}

// unsupportedKeyPrefixes has the GGUF namespaces that change a model's output. They are outside the
// architecture's namespace, so no plugin receives them.
var unsupportedKeyPrefixes = map[string]string{
	"adapter.": "LoRA adapters are not supported; merge the adapter into its base model",
	"xielu.":   "the xIELU activation is not supported",
}

// unsupportedSamplerKeys has the GGUF keys that enable a sampler with a value above 0.
var unsupportedSamplerKeys = listUnsupportedSamplerKeys()

// CheckFileNames rejects a Hugging Face model directory with a file that the loader cannot apply.
func CheckFileNames(names []string) error {
	for _, name := range names {
		if reason, found := unsupportedFiles[name]; found {
			return fmt.Errorf("%s: %s", name, reason)
		}
	}
	return nil
}

// checkKeys rejects GGUF metadata that changes results and that neither the host nor a plugin applies.
func checkKeys(metadata abi.Metadata) error {
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		for prefix, reason := range unsupportedKeyPrefixes {
			if strings.HasPrefix(key, prefix) {
				return fmt.Errorf("key %.80q: %s", key, reason)
			}
		}
	}
	for _, key := range unsupportedSamplerKeys {
		integer, _ := metadata[key].(int64)
		float, _ := metadata[key].(float64)
		if integer > 0 || float > 0 {
			return fmt.Errorf("key %q is %v: this sampler is not supported; set the key to 0", key, metadata[key])
		}
	}
	return nil
}

// checkSettings rejects a setting in the JSON file at path whose value is not among its supported ones.
// Null, [] and {} are always supported, since they leave a feature off.
func checkSettings(path string, settings map[string]any, supported map[string][]any) error {
	for _, name := range slices.Sorted(maps.Keys(supported)) {
		value := settings[name]
		if !isEmptyJSON(value) && !slices.Contains(supported[name], value) {
			return fmt.Errorf("%s: %s is %.80s, which is not supported; remove the setting to run the model without it", path, name, fmt.Sprint(value))
		}
	}
	return nil
}

func isEmptyJSON(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case map[string]any:
		return len(value) == 0
	}
	return value == nil
}

package modelfile

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"

	"github.com/archhost/archhost/host/internal/sampling"
)

const generationConfigName = "generation_config.json"

// neutralGenerationSettings has the decoding features of transformers that a model file cannot enable here,
// with the values that disable them.
var neutralGenerationSettings = map[string][]any{
	"num_beams": {1.0}, "penalty_alpha": {0.0}, "dola_layers": nil, "guidance_scale": {1.0},
	"top_h": nil, "epsilon_cutoff": {0.0}, "eta_cutoff": {0.0}, "no_repeat_ngram_size": {0.0},
	"bad_words_ids": nil, "begin_suppress_tokens": nil, "sequence_bias": nil, "watermarking_config": nil,
}

func init() {
	for _, p := range sampling.Unsupported {
		if p.ConfigKey != "" {
			neutralGenerationSettings[p.ConfigKey] = []any{p.Neutral}
		}
	}
}

// listUnsupportedSamplerKeys returns the GGUF keys of sampling.Unsupported.
func listUnsupportedSamplerKeys() (keys []string) {
	for _, p := range sampling.Unsupported {
		if p.MetadataKey != "" {
			keys = append(keys, p.MetadataKey)
		}
	}
	return keys
}

// readSamplingDefaults converts generation_config.json, if there is one, to general.sampling keys.
func (f *File) readSamplingDefaults() error {
	path := filepath.Join(f.Path, generationConfigName)
	var config struct {
		DoSample *bool `json:"do_sample"`
	}
	if _, err := readOptionalJSON(path, &config); err != nil {
		return err
	}
	var settings map[string]any
	_, err := readOptionalJSON(path, &settings)
	if err := errors.Join(err, checkSettings(path, settings, neutralGenerationSettings)); err != nil {
		return err
	}
	// transformers is greedy without do_sample too, but there the absence is no choice of the model's
	// author: save_pretrained writes such a file for every model. vLLM and llama.cpp sample in that case.
	if config.DoSample != nil && !*config.DoSample {
		settings["temperature"] = 0.0
	}
	for _, p := range sampling.Table {
		if p.ConfigKey == "" || settings[p.ConfigKey] == nil {
			continue
		}
		value, isNumber := settings[p.ConfigKey].(float64)
		switch {
		case !isNumber:
			return fmt.Errorf("%s: %s cannot be a JSON %s", path, p.ConfigKey, jsonKindNames[reflect.TypeOf(settings[p.ConfigKey]).Kind()])
		case p.IsInteger():
			f.Metadata[p.MetadataKey] = int64(value)
		default:
			f.Metadata[p.MetadataKey] = value
		}
	}
	return nil
}

var jsonKindNames = map[reflect.Kind]string{reflect.String: "string", reflect.Bool: "bool", reflect.Slice: "array", reflect.Map: "object"}

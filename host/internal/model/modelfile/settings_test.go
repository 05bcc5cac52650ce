package modelfile

import (
	"maps"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
)

var sentenceTransformer = sharded.with(modulesName, `[{"type": "sentence_transformers.models.Transformer", "path": ""},
	{"type": "sentence_transformers.sentence_transformer.modules.pooling.Pooling", "path": "1_Pooling"}]`).
	with(poolingConfigName, `{"pooling_mode": "mean"}`)

func TestDoSampleFalseIsGreedy(t *testing.T) {
	for config, expected := range map[string]any{
		`{"do_sample": false}`:                                        0.0,
		`{"do_sample": false, "temperature": 0.6}`:                    0.0,
		`{"do_sample": true, "temperature": 0.6}`:                     0.6,
		`{"temperature": 0.6, "num_beams": 1, "suppress_tokens": []}`: 0.6,
		`{"do_sample": null}`:                                         nil,
	} {
		if actual := openModel(t, sharded.with(generationConfigName, config).write(t)).Metadata["general.sampling.temp"]; actual != expected {
			t.Errorf("%s: the temperature is %v, expected %v", config, actual, expected)
		}
	}
}

func TestMaxSequenceLength(t *testing.T) {
	limited := sentenceTransformer.with(configName, `{"model_type": "tøy", "max_position_embeddings": 512}`).
		with(tokenizerConfigName, `{"model_max_length": 256}`)
	for name, test := range map[string]struct {
		files    fileSet
		expected any
	}{
		"max_seq_length":            {limited.with(transformerConfigName, `{"max_seq_length": 128, "do_lower_case": false}`), int64(128)},
		"tokenizer_args":            {limited.with(transformerConfigName, `{"max_seq_length": 128, "tokenizer_args": {"model_max_length": 64}}`), int64(64)},
		"model_max_length":          {limited.with(transformerConfigName, `{"transformer_task": "feature-extraction"}`), int64(256)},
		"max_position_embeddings":   {limited.with(tokenizerConfigName, `{"model_max_length": 1000000000000000019884624838656}`), int64(512)},
		"empty default prompt":      {limited.with(modelConfigName, `{"prompts": {"query": "q: ", "text": ""}, "default_prompt_name": "text"}`), int64(256)},
		"no limit":                  {sentenceTransformer, nil},
		"not sentence-transformers": {limited.without(modulesName), nil},
	} {
		if actual := openModel(t, test.files.write(t)).Metadata[MaxSequenceLengthKey]; actual != test.expected {
			t.Errorf("%s: got %v, expected %v", name, actual, test.expected)
		}
	}
}

func TestDoLowerCaseNeedsUncasedTokenizer(t *testing.T) {
	for normalizer, isAccepted := range map[string]bool{
		`{"type": "BertNormalizer", "lowercase": true}`:                                 true,
		`{"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]}`: true,
		`{"type": "BertNormalizer", "lowercase": false}`:                                false,
		`null`: false,
	} {
		err := checkTokenizerLowercases(fileSet{tokenizerName: `{"normalizer": ` + normalizer + `}`}.write(t))
		if (err == nil) != isAccepted {
			t.Errorf("%s: got %v", normalizer, err)
		}
	}
}

func TestUnsupportedFeaturesAreRejectedByName(t *testing.T) {
	withKeys := func(extra abi.Metadata) fileSet {
		metadata := abi.Metadata{"general.architecture": "toy"}
		maps.Copy(metadata, extra)
		return fileSet{"m.gguf": encodeGGUF(metadata, "a")}
	}
	withDense := sharded.with(modulesName, `[{"type": "sentence_transformers.models.Dense", "path": "2_Dense"}]`)
	openModel(t, withKeys(abi.Metadata{"general.sampling.mirostat": int64(0), "quantize.imatrix.file": "x"}).with(adapterConfigName, "{}").write(t))
	for expected, files := range map[string]fileSet{
		"adapter_config.json: PEFT":              sharded.with(adapterConfigName, "{}"),
		"PEFT adapters are not":                  {adapterConfigName: "{}", "adapter_model.safetensors": ""},
		"hadamard_packing.json: the weights":     sharded.with(hadamardManifestName, "{}"),
		"prism.hadamard.version is 3":            withKeys(abi.Metadata{"prism.hadamard.version": int64(3)}),
		`"adapter.lora.alpha"`:                   withKeys(abi.Metadata{"adapter.lora.alpha": 16.0}),
		`"general.sampling.mirostat" is 2`:       withKeys(abi.Metadata{"general.sampling.mirostat": int64(2)}),
		"num_beams is 4":                         sharded.with(generationConfigName, `{"num_beams": 4}`),
		"begin_suppress_tokens is [1 2]":         sharded.with(generationConfigName, `{"begin_suppress_tokens": [1, 2]}`),
		"typical_p is [1]":                       sharded.with(generationConfigName, `{"typical_p": [1]}`),
		`models.LSTM" is not supported`:          sharded.with(modulesName, `[{"type": "sentence_transformers.models.LSTM"}]`),
		`Dense module is "../2_Dense"`:           sharded.with(modulesName, `[{"type": "sentence_transformers.models.Dense", "path": "../2_Dense"}]`),
		"Normalize module precedes":              sharded.with(modulesName, `[{"type": "sentence_transformers.models.Normalize"}, {"type": "sentence_transformers.models.Dense", "path": "2_Dense"}]`),
		"1_LogitScore/config.json":               sharded.with(modulesName, `[{"type": "sentence_transformers.modules.LogitScore", "path": "1_LogitScore"}]`),
		"module_input_name is token_embeddings":  withDense.with("2_Dense/config.json", `{"module_input_name": "token_embeddings"}`),
		`activation_function is "torch.nn.Mish"`: withDense.with("2_Dense/config.json", `{"activation_function": "torch.nn.Mish"}`),
		"2_Dense/model.safetensors":              withDense.with("2_Dense/config.json", `{}`),
		`format is "structured"`:                 sentenceTransformer.with(transformerConfigName, `{"modality_config": {"message": {"format": "structured"}}}`),
		`"custom_st.Transformer" is not`:         sharded.with(modulesName, `[{"type": "custom_st.Transformer"}]`),
		`Pooling module is "2_Pooling"`:          sharded.with(modulesName, `[{"type": "sentence_transformers.models.Pooling", "path": "2_Pooling"}]`),
		"do_lower_case is not supported":         sentenceTransformer.with(transformerConfigName, `{"do_lower_case": true}`),
		"query_length is 32":                     sentenceTransformer.with(transformerConfigName, `{"query_length": 32}`),
		"max_seq_length is 0":                    sentenceTransformer.with(transformerConfigName, `{"max_seq_length": 0}`),
		"truncate_dim is 256":                    sentenceTransformer.with(modelConfigName, `{"truncate_dim": 256}`),
		`default_prompt_name is "p"`:             sentenceTransformer.with(modelConfigName, `{"prompts": {"q": "query: "}, "default_prompt_name": "p"}`),
	} {
		if _, err := Open(t.Context(), files.write(t), importByConcatenation); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

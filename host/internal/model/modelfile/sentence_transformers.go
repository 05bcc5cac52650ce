package modelfile

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
)

// The metadata keys of a sentence-transformers model's settings.
const (
	// MaxSequenceLengthKey is the token count (int64, special tokens included) to which inputs are truncated.
	MaxSequenceLengthKey = "sentence_transformers.max_seq_length"
	// PromptNamesKey and PromptsKey are parallel string arrays of the named prompts.
	PromptNamesKey = "sentence_transformers.prompt_names"
	PromptsKey     = "sentence_transformers.prompts"
	// DefaultPromptNameKey names the prompt of a request that selects none.
	DefaultPromptNameKey = "sentence_transformers.default_prompt_name"
	// UsesChatTemplateKey is true if inputs are rendered as messages by the chat template.
	UsesChatTemplateKey = "sentence_transformers.uses_chat_template"
)

// RerankTemplateKey is llama.cpp's key for a reranker's prompt, which has the placeholders {query} and {document}.
const RerankTemplateKey = "tokenizer.chat_template.rerank"

const (
	transformerConfigName = "sentence_bert_config.json"
	modelConfigName       = "config_sentence_transformers.json"
)

// supportedTransformerSettings has the Transformer module's settings that change results, with their supported values.
var supportedTransformerSettings = map[string][]any{
	"transformer_task":   {"feature-extraction", "sequence-classification", "text-generation"},
	"module_output_name": {"token_embeddings", "scores", "causal_logits"},
	"processing_kwargs":  nil, "query_length": nil, "document_length": nil, "query_expansion": nil,
	"config_args": nil, "config_kwargs": nil, "tokenizer_name_or_path": nil,
}

// readSentenceTransformers adds a sentence-transformers directory's settings and Dense modules to the model, and
// rejects those that are not implemented. It follows sentence-transformers 6.4.
func (f *File) readSentenceTransformers() error {
	hasModules, err := f.readModules()
	if err == nil {
		err = f.selectInputTemplate(hasModules)
	}
	if err != nil {
		return err
	}
	path := filepath.Join(f.Path, transformerConfigName)
	var settings map[string]any
	hasSettings, err := readOptionalJSON(path, &settings)
	if err != nil || !hasModules && !hasSettings {
		return err
	}
	if err := checkSettings(path, settings, supportedTransformerSettings); err != nil {
		return err
	}
	if err := f.readModelConfig(); err != nil {
		return err
	}
	if settings["do_lower_case"] == true {
		if err := checkTokenizerLowercases(f.Path); err != nil {
			return err
		}
	}
	length, err := readMaxSequenceLength(f.Path)
	if length > 0 {
		f.Metadata[MaxSequenceLengthKey] = length
	}
	return err
}

// pairRoles matches a chat template that renders the messages of a reranker's pair.
var pairRoles = regexp.MustCompile(`(?s)["']query["'].*["']document["']`)

// selectInputTemplate records whether inputs are rendered by the chat template. The import mapping's key
// classifier.template becomes the rerank template, unless modules.json implies that pairs are only concatenated.
func (f *File) selectInputTemplate(hasModules bool) error {
	path := filepath.Join(f.Path, transformerConfigName)
	var settings struct {
		Modalities struct {
			Message *struct {
				Format string `json:"format"`
			} `json:"message"`
		} `json:"modality_config"`
	}
	if _, err := readOptionalJSON(path, &settings); err != nil {
		return err
	}
	message := settings.Modalities.Message
	if message != nil && message.Format != "" && message.Format != "flat" {
		return fmt.Errorf("%s: modality_config.message.format is %.40q, expected flat", path, message.Format)
	}
	chatTemplate, _ := f.Metadata["tokenizer.chat_template"].(string)
	usesChatTemplate := message != nil || !hasModules && f.Tensors["cls.output.weight"].Shape != nil && pairRoles.MatchString(chatTemplate)
	if usesChatTemplate {
		f.Metadata[UsesChatTemplateKey] = true
	}
	key := f.Architecture + ".classifier.template"
	if template, found := f.Metadata[key]; found && f.Metadata[RerankTemplateKey] == nil && (usesChatTemplate || !hasModules) {
		f.Metadata[RerankTemplateKey] = template
	}
	delete(f.Metadata, key)
	return nil
}

// readModelConfig reads the prompts, and rejects the other settings that apply to every encode call.
func (f *File) readModelConfig() error {
	path := filepath.Join(f.Path, modelConfigName)
	var settings map[string]any
	var config struct {
		Prompts           map[string]string `json:"prompts"`
		DefaultPromptName string            `json:"default_prompt_name"`
	}
	for _, target := range []any{&settings, &config} {
		if _, err := readOptionalJSON(path, target); err != nil {
			return err
		}
	}
	prompts := map[string]string{"query": "", "document": ""} // the library defines these for every model
	maps.Copy(prompts, config.Prompts)
	names := slices.Sorted(maps.Keys(prompts))
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = prompts[name]
	}
	f.Metadata[PromptNamesKey] = names
	f.Metadata[PromptsKey] = texts
	if name := config.DefaultPromptName; name != "" {
		if !slices.Contains(names, name) {
			return fmt.Errorf("%s: default_prompt_name is %.80q, expected one of %.80q", path, name, names)
		}
		f.Metadata[DefaultPromptNameKey] = name
	}
	return checkSettings(path, settings, map[string][]any{"model_type": {"SentenceTransformer", "CrossEncoder"}, "truncate_dim": nil})
}

// normalizer is a node of the normalizer tree in tokenizer.json.
type normalizer struct {
	Type        string
	Lowercase   bool
	Normalizers []normalizer
}

func (n normalizer) lowercases() bool {
	return n.Type == "Lowercase" || n.Lowercase || slices.ContainsFunc(n.Normalizers, normalizer.lowercases)
}

// checkTokenizerLowercases accepts do_lower_case only where it has no effect.
func checkTokenizerLowercases(directory string) error {
	var tokenizer struct{ Normalizer normalizer }
	_, err := readOptionalJSON(filepath.Join(directory, tokenizerName), &tokenizer)
	if err != nil || tokenizer.Normalizer.lowercases() {
		return err
	}
	return fmt.Errorf("%s: do_lower_case is not supported with a cased tokenizer; add a Lowercase normalizer to %s",
		filepath.Join(directory, transformerConfigName), tokenizerName)
}

// readMaxSequenceLength returns the truncation length in tokens, or 0 if there is none. Older versions of
// sentence-transformers save it as max_seq_length, and newer ones as the tokenizer's model_max_length.
func readMaxSequenceLength(directory string) (int64, error) {
	type tokenizerSettings struct {
		MaxLength *float64 `json:"model_max_length"` // 1e30 means no limit
	}
	var module struct {
		MaxLength       *float64          `json:"max_seq_length"`
		ProcessorKwargs tokenizerSettings `json:"processor_kwargs"`
		TokenizerArgs   tokenizerSettings `json:"tokenizer_args"`
	}
	var tokenizer tokenizerSettings
	var model struct {
		MaxPositions float64 `json:"max_position_embeddings"`
	}
	for name, target := range map[string]any{transformerConfigName: &module, tokenizerConfigName: &tokenizer, configName: &model} {
		if _, err := readOptionalJSON(filepath.Join(directory, name), target); err != nil {
			return 0, err
		}
	}
	length := *cmp.Or(tokenizer.MaxLength, new(math.Inf(1)))
	if explicit := cmp.Or(module.ProcessorKwargs.MaxLength, module.TokenizerArgs.MaxLength, module.MaxLength); explicit != nil {
		length = *explicit
	} else if model.MaxPositions > 0 {
		length = min(length, model.MaxPositions)
	}
	if length < 1 {
		return 0, fmt.Errorf("%s: max_seq_length is %v, must be at least 1", directory, length)
	}
	if length > math.MaxInt32 {
		return 0, nil
	}
	return int64(length), nil
}

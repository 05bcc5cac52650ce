package api

import (
	"slices"

	"github.com/tidwall/gjson"
)

// UnsupportedFields lists top-level request fields of other servers that would change the result
// and are not implemented. Each maps to a predicate for the values that disable the feature, which
// clients often send as defaults. Null is always accepted.
type UnsupportedFields map[string]func(gjson.Result) bool

// checkUnsupportedFields returns an error that names the first field of body that enables an unsupported feature.
func checkUnsupportedFields(body gjson.Result, tables []UnsupportedFields) (err error) {
	body.ForEach(func(name, value gjson.Result) bool {
		for _, fields := range tables {
			isDisabled, isListed := fields[name.Str]
			if isListed && value.Type != gjson.Null && !isDisabled(value) {
				err = NewFieldError(name.Str, "the value %.60s is not supported; omit the field", value.Raw)
			}
		}
		return err == nil
	})
	return err
}

// OneOf returns a predicate that accepts the given booleans, strings and float64 numbers.
func OneOf(accepted ...any) func(gjson.Result) bool {
	return func(value gjson.Result) bool {
		return value.Type != gjson.JSON && slices.Contains(accepted, value.Value())
	}
}

// IsEmpty accepts false and the empty string, array and object.
func IsEmpty(value gjson.Result) bool {
	if value.Type != gjson.JSON {
		return OneOf(false, "")(value)
	}
	isEmpty := true
	value.ForEach(func(_, _ gjson.Result) bool {
		isEmpty = false
		return false
	})
	return isEmpty
}

// AtMost returns a predicate that accepts numbers up to limit.
func AtMost(limit float64) func(gjson.Result) bool {
	return func(value gjson.Result) bool { return value.Type == gjson.Number && value.Num <= limit }
}

// UnsupportedGenerationFields applies to every route that generates. It also gets the fields of sampling.Unsupported.
var UnsupportedGenerationFields = UnsupportedFields{
	// llama-server
	"grammar_lazy":               IsEmpty,
	"grammar_triggers":           IsEmpty,
	"lora":                       IsEmpty,
	"min_keep":                   AtMost(1),
	"post_sampling_probs":        IsEmpty,
	"preserved_tokens":           IsEmpty,
	"reasoning_budget_end_tag":   IsEmpty,
	"reasoning_budget_end_tags":  IsEmpty,
	"reasoning_budget_message":   IsEmpty,
	"reasoning_budget_start_tag": IsEmpty,
	"reasoning_format":           OneOf("auto", "deepseek"),

	// vLLM
	"allowed_token_ids":          IsEmpty,
	"bad_words":                  IsEmpty,
	"chat_template":              IsEmpty,
	"guided_regex":               IsEmpty,
	"guided_whitespace_pattern":  IsEmpty,
	"include_reasoning":          OneOf(true),
	"include_stop_str_in_output": IsEmpty,
	"kv_transfer_params":         IsEmpty,
	"logits_processors":          IsEmpty,
	"logprob_token_ids":          IsEmpty,
	"min_tokens":                 AtMost(0),
	"previous_input_messages":    IsEmpty,
	"prompt_embeds":              IsEmpty,
	"prompt_logprobs":            IsEmpty,
	"repetition_detection":       IsEmpty,
	"return_prompt_text":         IsEmpty,
	"return_token_ids":           IsEmpty,
	"return_token_offsets":       IsEmpty,
	"return_tokens_as_token_ids": IsEmpty,
	"skip_special_tokens":        OneOf(true),
	"structural_tag":             IsEmpty,
	"truncate_prompt_tokens":     IsEmpty,
	"use_beam_search":            IsEmpty,
	"vllm_xargs":                 IsEmpty,
	"watermarking":               IsEmpty,
}

// UnsupportedChoiceCountFields applies to every route that generates but /infill. Editors send n_cmpl
// there by default, and accept one completion in response.
var UnsupportedChoiceCountFields = UnsupportedFields{"n_cmpl": AtMost(1)}

// UnsupportedSingleChoiceFields applies to Responses, Messages, /completion and /infill.
var UnsupportedSingleChoiceFields = UnsupportedFields{
	"documents":   IsEmpty,
	"mcp_servers": IsEmpty,
	"n":           AtMost(1),
	// An object is a stored prompt template in Responses, and a multimodal prompt in llama-server.
	"prompt": func(value gjson.Result) bool { return !value.IsObject() },
}

// UnsupportedPoolingFields applies to embeddings and reranking.
var UnsupportedPoolingFields = UnsupportedFields{
	"add_special_tokens":   OneOf(true),
	"chat_template":        IsEmpty,
	"chat_template_kwargs": IsEmpty,
	"lora":                 IsEmpty,
	"padding":              OneOf("do_not_pad"),
}

package api

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/archhost/archhost/host/internal/generate"
)

// GenerationFields are accepted by every route that generates. An absent field keeps the model's default.
type GenerationFields struct {
	Model  string `json:"model"`
	Stream bool   `json:"stream"`

	MaxTokens           *int                 `json:"max_tokens"`
	MaxCompletionTokens *int                 `json:"max_completion_tokens"`
	MaxOutputTokens     *int                 `json:"max_output_tokens"`
	NPredict            *int                 `json:"n_predict"`
	Stop                StringOrList[string] `json:"stop"`
	StopTokenIDs        []int32              `json:"stop_token_ids"`
	IgnoreEOS           bool                 `json:"ignore_eos"`
	NIndent             int                  `json:"n_indent"`
	TMaxPredictMS       int                  `json:"t_max_predict_ms"`
	CachePrompt         *bool                `json:"cache_prompt"`

	samplingFields
	constraintFields

	TemplateVariables map[string]any `json:"chat_template_kwargs"`
	// These are synonyms.
	ReasoningBudgetTokens *int `json:"reasoning_budget_tokens"`
	ThinkingBudgetTokens  *int `json:"thinking_budget_tokens"`
	ThinkingTokenBudget   *int `json:"thinking_token_budget"`

	// These and the API key select the prefix cache scope.
	CacheSalt        string          `json:"cache_salt"`
	User             json.RawMessage `json:"user"`
	SafetyIdentifier string          `json:"safety_identifier"`
}

// GenerationOptions has the protocol-specific inputs of NewRequest.
type GenerationOptions struct {
	// UserID is an end-user id from a field of the protocol's own. It is part of the prefix cache scope.
	UserID string
	// KeepDefaultTruncation keeps the default top-k, top-p and min-p even if the request sets
	// other sampling parameters, as llama-server does.
	KeepDefaultTruncation bool
}

// ListUnsupportedFields applies to the routes that return one choice and take no documents.
func (*GenerationFields) ListUnsupportedFields() []UnsupportedFields {
	return []UnsupportedFields{UnsupportedGenerationFields, UnsupportedChoiceCountFields, UnsupportedSingleChoiceFields}
}

// NewRequest acquires the model and returns a request without its prompt or messages.
func (c *Context) NewRequest(f *GenerationFields, options GenerationOptions) (generate.Request, error) {
	request := generate.Request{
		ID:                c.ID,
		ImageBudget:       c.Memory,
		Stop:              f.Stop.ToList(func(text string) string { return text }),
		LineLimits:        generate.LineLimits{MinIndent: f.NIndent, Timeout: time.Duration(f.TMaxPredictMS) * time.Millisecond},
		IgnoreEOS:         f.IgnoreEOS,
		TemplateVariables: f.TemplateVariables,
		NoCache:           f.CachePrompt != nil && !*f.CachePrompt,
		CacheScope:        hashCacheScope(c.APIKey, f.CacheSalt, UnquoteJSON(f.User), f.SafetyIdentifier, options.UserID),
	}
	if f.NPredict != nil && *f.NPredict == 0 {
		*f.NPredict = 1 // clients send 0 to fill the prefix cache; llama-server also generates one token then
	}
	if limit := cmp.Or(f.MaxCompletionTokens, f.MaxOutputTokens, f.MaxTokens, f.NPredict); limit != nil {
		if *limit == 0 {
			return request, NewFieldError("max_tokens", "is 0, must be at least 1, or -1 for no limit")
		}
		request.MaxTokens = max(*limit, 0)
	}
	if budget := cmp.Or(f.ReasoningBudgetTokens, f.ThinkingBudgetTokens, f.ThinkingTokenBudget); budget != nil {
		request.ThinkingBudget = *budget
		if *budget == 0 {
			request.Thinking = new(false)
		}
	}
	if err := f.applyConstraint(&request.Format); err != nil {
		return request, err
	}
	if err := c.acquireModel(f.Model, f.Stream && c.Translator != nil); err != nil {
		return request, err
	}
	for _, token := range f.StopTokenIDs {
		if stops := c.Model.Tokenizer.Stops(); !slices.Contains(stops, token) {
			return request, NewFieldError("stop_token_ids", "token %d is not one of the model's stop tokens %v; send its text in stop", token, stops)
		}
	}
	request.Sampling = c.Model.Sampling
	if f.setsSampling() && !options.KeepDefaultTruncation {
		request.Sampling = c.Model.SamplingWithoutDefaultTruncation()
	}
	err := f.applySampling(&request.Sampling, c.Model.Tokenizer)
	return request, err
}

// hashCacheScope returns the prefix cache scope for the values that identify a client. Each value
// is prefixed with its length, so no two lists of values have the same encoding.
func hashCacheScope(values ...string) string {
	digest := sha256.New()
	for _, value := range values {
		fmt.Fprintf(digest, "%d:%s", len(value), value)
	}
	return hex.EncodeToString(digest.Sum(nil))
}

// SetTemplateVariable sets a variable of the chat template.
func SetTemplateVariable(request *generate.Request, name string, value any) {
	if request.TemplateVariables == nil {
		request.TemplateVariables = map[string]any{}
	}
	request.TemplateVariables[name] = value
}

// MaxChoices bounds the completions of one request: n times the number of prompts.
const MaxChoices = 128

// PrepareChoices renders and tokenizes each request, and returns choicesPerPrompt choices for each.
func (c *Context) PrepareChoices(choicesPerPrompt int, requests ...generate.Request) ([]*generate.PreparedRequest, error) {
	if limit := MaxChoices / len(requests); choicesPerPrompt < 1 || choicesPerPrompt > limit {
		return nil, NewFieldError("n", "is %d, must be in [1, %d]: a request has at most %d choices", choicesPerPrompt, limit, MaxChoices)
	}
	c.Usage.ChoicesPerPrompt = choicesPerPrompt
	var choices []*generate.PreparedRequest
	for _, request := range requests {
		prepared, err := c.Model.Generator.Prepare(c.Request.Context(), request)
		if err != nil {
			return nil, err
		}
		if err := c.Memory.Grow(choicesPerPrompt * len(prepared.Prompt()) * BytesPerToken); err != nil {
			return nil, err
		}
		for choice := range choicesPerPrompt {
			choices = append(choices, prepared.Choice(choice))
		}
	}
	return choices, nil
}

package openai

import (
	"cmp"
	"unicode/utf8"

	"github.com/archhost/archhost/host/internal/server/api"
)

// choiceFields are the request fields that chat completions and text completions share.
type choiceFields struct {
	N             *int `json:"n"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

func (f *choiceFields) countChoices() int { return *cmp.Or(f.N, new(1)) }

// completion is a chat or text completion, or a chunk of one.
type completion[Choice any] struct {
	ID      string           `json:"id"`
	Object  string           `json:"object"`
	Created int64            `json:"created"`
	Model   string           `json:"model"`
	Choices []Choice         `json:"choices"`
	Usage   *completionUsage `json:"usage,omitempty"`
	Timings *api.Timings     `json:"timings,omitempty"`
}

type completionUsage struct {
	Prompt            int                `json:"prompt_tokens"`
	Completion        int                `json:"completion_tokens"`
	Total             int                `json:"total_tokens"`
	PromptDetails     inputTokenDetails  `json:"prompt_tokens_details"`
	CompletionDetails outputTokenDetails `json:"completion_tokens_details"`
}

type inputTokenDetails struct {
	Cached  int `json:"cached_tokens"`
	Written int `json:"cache_write_tokens"` // always 0: cache writes are not counted separately
}

type outputTokenDetails struct {
	Reasoning int `json:"reasoning_tokens"`
}

// completionTranslator is the part of api.Translator that chat and text completions share.
type completionTranslator[Choice any] struct {
	c *api.Context
	// envelope has the fields that every chunk repeats.
	envelope     completion[Choice]
	includeUsage bool
	choiceCount  int
}

func (t *completionTranslator[Choice]) initEnvelope(idPrefix, object string, fields *choiceFields, choiceCount int) {
	t.includeUsage = fields.StreamOptions.IncludeUsage
	t.choiceCount = choiceCount
	t.envelope = completion[Choice]{ID: idPrefix + t.c.ID, Object: object, Created: t.c.Arrived.Unix(), Model: t.c.Source.Name}
}

// sendChunk streams one choice's delta. The stream's last chunk carries the timings.
func (t *completionTranslator[Choice]) sendChunk(choice Choice, finishesChoice bool) {
	if t.c.Stream == nil {
		return
	}
	chunk := t.envelope
	chunk.Choices = []Choice{choice}
	if finishesChoice && t.c.Usage.FinishedChoices == t.choiceCount && !t.includeUsage {
		chunk.Timings = t.c.Usage.ToTimings()
	}
	t.c.Stream.SendEvent("", &chunk)
}

func (t *completionTranslator[Choice]) buildCompletion(object string, choices []Choice) *completion[Choice] {
	usage := &t.c.Usage
	result := t.envelope
	result.Object = object
	result.Choices = choices
	result.Timings = usage.ToTimings()
	result.Usage = &completionUsage{
		Prompt: usage.Prompt, Completion: usage.Generated, Total: usage.Prompt + usage.Generated,
		PromptDetails: inputTokenDetails{Cached: usage.Cached}, CompletionDetails: outputTokenDetails{usage.ReasoningTokens},
	}
	return &result
}

func (t *completionTranslator[Choice]) End() {
	if t.includeUsage {
		t.c.Stream.SendEvent("", t.buildCompletion(t.envelope.Object, []Choice{}))
	}
	t.c.Stream.SendText("[DONE]")
}

func (t *completionTranslator[Choice]) Fail(e *api.Error) { t.c.Stream.SendEvent("", FormatError(e)) }

// logprobs has the chat completions format and, for text completions, the legacy format too.
type logprobs struct {
	Content []api.SampledLogprob `json:"content"`

	Tokens        []string             `json:"tokens,omitempty"`
	TokenLogprobs []float32            `json:"token_logprobs,omitempty"`
	Top           []map[string]float32 `json:"top_logprobs,omitempty"`
	TextOffset    []int                `json:"text_offset,omitempty"`
}

// buildLegacyLogprobs fills in both formats. Offset is the character offset of the first token.
func buildLegacyLogprobs(content []api.SampledLogprob, offset int) (_ *logprobs, endOffset int) {
	result := &logprobs{Content: content}
	for _, sampled := range content {
		top := map[string]float32{}
		for _, candidate := range sampled.Top {
			if _, exists := top[candidate.Token]; !exists {
				top[candidate.Token] = candidate.Logprob
			}
		}
		result.Tokens = append(result.Tokens, sampled.Token)
		result.TokenLogprobs = append(result.TokenLogprobs, sampled.Logprob)
		result.Top = append(result.Top, top)
		result.TextOffset = append(result.TextOffset, offset)
		for _, b := range sampled.Bytes {
			if utf8.RuneStart(byte(b)) {
				offset++
			}
		}
	}
	return result, offset
}

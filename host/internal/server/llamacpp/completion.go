package llamacpp

import (
	"net/http"
	"strings"

	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/server/api"
)

// completionFields are the request fields that /completion and /infill share.
type completionFields struct {
	api.GenerationFields
	NProbs       int  `json:"n_probs"`
	ReturnTokens bool `json:"return_tokens"`
	// ResponseFields, unless empty, selects the fields of a response that is not streamed.
	ResponseFields []string `json:"response_fields"`
}

type completionRequest struct {
	completionFields
	Prompt api.Prompts `json:"prompt" jsonschema:"required"`
}

type infillRequest struct {
	completionFields
	Prefix string          `json:"input_prefix"`
	Prompt string          `json:"prompt"` // appended to Prefix
	Suffix string          `json:"input_suffix"`
	Extra  []generate.File `json:"input_extra"`
}

func (*infillRequest) ListUnsupportedFields() []api.UnsupportedFields {
	return []api.UnsupportedFields{api.UnsupportedGenerationFields, api.UnsupportedSingleChoiceFields}
}

// completion is a response, or a chunk of one.
type completion struct {
	Content       string               `json:"content"`
	Tokens        []int32              `json:"tokens"`
	Probabilities []api.SampledLogprob `json:"completion_probabilities,omitempty"`
	Stop          bool                 `json:"stop"`
	Predicted     int                  `json:"tokens_predicted"`
	Evaluated     int                  `json:"tokens_evaluated"`
	*finalFields
}

// finalFields are only in a complete response and in the last chunk.
type finalFields struct {
	Model        string       `json:"model"`
	StopType     string       `json:"stop_type"`
	StoppingWord string       `json:"stopping_word"`
	Cached       int          `json:"tokens_cached"`
	Truncated    bool         `json:"truncated"` // always false
	Timings      *api.Timings `json:"timings"`
}

func createCompletion(c *api.Context, body *completionRequest) (*completion, error) {
	if len(body.Prompt) > 1 {
		return nil, api.NewFieldError("prompt", "this route takes one prompt; /v1/completions takes several")
	}
	return runCompletion(c, &body.completionFields, func() ([]int32, error) {
		encoded, err := body.Prompt.Encode(c.Model)
		if err != nil {
			return nil, err
		}
		return encoded[0], nil
	})
}

func createInfill(c *api.Context, body *infillRequest) (*completion, error) {
	return runCompletion(c, &body.completionFields, func() ([]int32, error) {
		return c.Model.Generator.BuildInfillPrompt(generate.Infill{Prefix: body.Prefix + body.Prompt, Suffix: body.Suffix, Files: body.Extra})
	})
}

// runCompletion calls encodePrompt once the model is acquired.
func runCompletion(c *api.Context, fields *completionFields, encodePrompt func() ([]int32, error)) (*completion, error) {
	t := &completionTranslator{c: c, returnTokens: fields.ReturnTokens, response: completion{Tokens: []int32{}}}
	c.Translator = t
	request, err := c.NewRequest(&fields.GenerationFields, api.GenerationOptions{KeepDefaultTruncation: true})
	if err == nil && fields.NProbs != 0 {
		err = api.EnableLogprobs(&request, "n_probs", fields.NProbs)
	}
	if err == nil {
		request.Prompt, err = encodePrompt()
	}
	if err != nil {
		return nil, err
	}
	choices, err := c.PrepareChoices(1, request)
	if err != nil {
		return nil, err
	}
	if err := c.ForwardEvents(choices, fields.Stream); err != nil || fields.Stream {
		return nil, err
	}
	t.response.Content = t.text.String()
	if len(fields.ResponseFields) > 0 {
		return nil, c.WriteJSON(http.StatusOK, selectResponseFields(&t.response, fields.ResponseFields))
	}
	return &t.response, nil
}

// completionTranslator is the api.Translator for /completion and /infill.
type completionTranslator struct {
	c            *api.Context
	returnTokens bool
	response     completion
	text         strings.Builder
}

func (t *completionTranslator) Begin() {}

func (t *completionTranslator) Ping() { t.c.Stream.SendComment() }

func (t *completionTranslator) AddEvent(_ int, event generate.Event) {
	response := &t.response
	response.Predicted = event.Usage.Generated
	response.Evaluated = event.Usage.Prompt
	logprobs := api.ConvertLogprobs(t.c.Model.Tokenizer, event, true)
	if t.c.Stream == nil {
		response.Probabilities = append(response.Probabilities, logprobs...)
		t.text.WriteString(event.Text)
		if t.returnTokens {
			response.Tokens = append(response.Tokens, event.Tokens...)
		}
	} else if len(event.Tokens) > 0 || event.Text != "" {
		t.c.Stream.SendEvent("", completion{
			Content: event.Text, Tokens: event.Tokens, Probabilities: logprobs, Predicted: response.Predicted, Evaluated: response.Evaluated,
		})
	}
	if done := event.Done; done != nil {
		response.Stop = true
		response.finalFields = &finalFields{
			Model: t.c.Source.Name, StopType: "eos", StoppingWord: done.StopString, Cached: event.Usage.Cached, Timings: t.c.Usage.ToTimings(),
		}
		if done.StopString != "" {
			response.StopType = "word"
		} else if done.Finish == generate.FinishLength {
			response.StopType = "limit"
		}
	}
}

func (t *completionTranslator) End() { t.c.Stream.SendEvent("", &t.response) }

func (t *completionTranslator) Fail(e *api.Error) { t.c.Stream.SendEvent("", FormatError(e)) }

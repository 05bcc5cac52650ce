package openai

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/server/api"
)

type completionRequest struct {
	api.GenerationFields
	choiceFields
	Prompt   api.Prompts `json:"prompt" jsonschema:"required"`
	Suffix   string      `json:"suffix"`
	Echo     bool        `json:"echo"`
	Logprobs *int        `json:"logprobs"`
	BestOf   int         `json:"best_of" jsonschema:"-"`
}

var unsupportedCompletionFields = api.UnsupportedFields{"add_special_tokens": api.OneOf(true), "documents": api.IsEmpty}

func (*completionRequest) ListUnsupportedFields() []api.UnsupportedFields {
	return []api.UnsupportedFields{api.UnsupportedGenerationFields, api.UnsupportedChoiceCountFields, unsupportedCompletionFields}
}

// translate acquires the model and returns one request for each prompt.
func (body *completionRequest) translate(c *api.Context) ([]generate.Request, error) {
	switch {
	case body.BestOf > 1 && body.BestOf != body.countChoices():
		return nil, api.NewUnsupportedError("best_of", "a value other than n")
	case body.Echo && body.Logprobs != nil:
		return nil, api.NewUnsupportedError("echo", "returning the prompt's logprobs")
	case len(body.Prompt) > api.MaxChoices:
		return nil, api.NewFieldError("prompt", "has more than %d items", api.MaxChoices)
	}
	request, err := c.NewRequest(&body.GenerationFields, api.GenerationOptions{})
	if err == nil && body.Logprobs != nil {
		err = api.EnableLogprobs(&request, "logprobs", *body.Logprobs)
	}
	if err != nil {
		return nil, err
	}
	if body.Suffix != "" {
		if len(body.Prompt) != 1 || body.Prompt[0].Tokens != nil {
			return nil, api.NewFieldError("suffix", "needs one prompt, as text")
		}
		request.Prompt, err = c.Model.Generator.BuildInfillPrompt(generate.Infill{Prefix: body.Prompt[0].Text, Suffix: body.Suffix})
		return []generate.Request{request}, err
	}
	encoded, err := body.Prompt.Encode(c.Model)
	requests := make([]generate.Request, len(encoded))
	for i, tokens := range encoded {
		requests[i] = request
		requests[i].Prompt = tokens
	}
	return requests, err
}

type textChoice struct {
	Index        int       `json:"index"`
	Text         string    `json:"text"`
	Logprobs     *logprobs `json:"logprobs" jsonschema:"nullable"`
	FinishReason *string   `json:"finish_reason" jsonschema:"nullable"`
}

// textTranslator is the api.Translator for text completions.
type textTranslator struct {
	completionTranslator[textChoice]
	choices []*textChoiceState
}

// textChoiceState accumulates one choice's output.
type textChoiceState struct {
	text     strings.Builder
	logprobs []api.SampledLogprob
	// textOffset is the character offset, from the start of the prompt, of the first token not yet sent.
	textOffset   int
	finishReason generate.Finish
}

func createCompletion(c *api.Context, body *completionRequest) (*completion[textChoice], error) {
	t := &textTranslator{}
	t.c = c
	c.Translator = t
	requests, err := body.translate(c)
	if err != nil {
		return nil, err
	}
	prepared, err := c.PrepareChoices(body.countChoices(), requests...)
	if err != nil {
		return nil, err
	}
	t.initEnvelope("cmpl-", "text_completion", &body.choiceFields, len(prepared))
	for i := range prepared {
		prompt := body.Prompt[i/body.countChoices()]
		if prompt.Tokens != nil && (body.Echo || body.Logprobs != nil) {
			prompt.Text = c.Model.Tokenizer.Decode(prompt.Tokens)
		}
		t.choices = append(t.choices, &textChoiceState{textOffset: utf8.RuneCountInString(prompt.Text)})
		if body.Echo {
			if err := c.Memory.Grow(len(prompt.Text)); err != nil {
				return nil, err
			}
			t.choices[i].text.WriteString(prompt.Text)
		}
	}
	if err := c.ForwardEvents(prepared, body.Stream); err != nil || body.Stream {
		return nil, err
	}
	choices := make([]textChoice, len(prepared))
	for i, state := range t.choices {
		choices[i] = textChoice{Index: i, Text: state.text.String(), FinishReason: new(string(state.finishReason))}
		if body.Logprobs != nil {
			choices[i].Logprobs, _ = buildLegacyLogprobs(state.logprobs, state.textOffset)
		}
	}
	return t.buildCompletion(t.envelope.Object, choices), nil
}

// Begin sends the echoed prompts.
func (t *textTranslator) Begin() {
	for i, state := range t.choices {
		if echo := state.text.String(); echo != "" {
			t.sendChunk(textChoice{Index: i, Text: echo}, false)
		}
	}
}

func (t *textTranslator) AddEvent(index int, event generate.Event) {
	state := t.choices[index]
	state.text.WriteString(event.Text)
	chunk := textChoice{Index: index, Text: event.Text}
	converted := api.ConvertLogprobs(t.c.Model.Tokenizer, event, true)
	if t.c.Stream == nil {
		state.logprobs = append(state.logprobs, converted...)
	} else if len(converted) > 0 {
		chunk.Logprobs, state.textOffset = buildLegacyLogprobs(converted, state.textOffset)
	}
	if event.Done != nil {
		state.finishReason = event.Done.Finish
		chunk.FinishReason = new(string(state.finishReason))
	}
	if chunk.Text != "" || chunk.Logprobs != nil || event.Done != nil {
		t.sendChunk(chunk, event.Done != nil)
	}
}

// Ping sends empty text for an unfinished choice, or a comment if there is none.
func (t *textTranslator) Ping() {
	if index := slices.IndexFunc(t.choices, func(s *textChoiceState) bool { return s.finishReason == "" }); index >= 0 {
		t.sendChunk(textChoice{Index: index}, false)
	} else {
		t.c.Stream.SendComment()
	}
}

package openai

import (
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/server/api"
)

// chatDelta is an assistant message or, in a stream, a delta of one.
type chatDelta struct {
	Role      string         `json:"role,omitempty"`
	Content   **string       `json:"content,omitempty" jsonschema:"nullable"` // absent, null or text
	Reasoning string         `json:"reasoning_content,omitempty"`
	ToolCalls []chatToolCall `json:"tool_calls,omitempty"`
}

type chatToolCall struct {
	Index    *int         `json:"index,omitempty"`
	ID       string       `json:"id"`
	Type     string       `json:"type"`
	Function functionCall `json:"function"`
}

type functionCall struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

type chatChoice struct {
	Index        int        `json:"index"`
	Message      *chatDelta `json:"message,omitempty"`
	Delta        *chatDelta `json:"delta,omitempty"`
	Logprobs     *logprobs  `json:"logprobs" jsonschema:"nullable"`
	FinishReason *string    `json:"finish_reason" jsonschema:"nullable"`
}

// chatTranslator is the api.Translator for chat completions.
type chatTranslator struct {
	completionTranslator[chatChoice]
	choices []*chatChoiceState
}

// chatChoiceState accumulates one choice's output.
type chatChoiceState struct {
	text, reasoning strings.Builder
	toolCalls       []chatToolCall
	logprobs        []api.SampledLogprob
	finishReason    generate.Finish
}

func createChatCompletion(c *api.Context, body *ChatRequest) (*completion[chatChoice], error) {
	t := &chatTranslator{}
	t.c = c
	c.Translator = t
	request, err := body.Translate(c)
	if err != nil {
		return nil, err
	}
	prepared, err := c.PrepareChoices(body.countChoices(), request)
	if err != nil {
		return nil, err
	}
	for range prepared {
		t.choices = append(t.choices, &chatChoiceState{})
	}
	t.initEnvelope("chatcmpl-", "chat.completion.chunk", &body.choiceFields, len(prepared))
	if err := c.ForwardEvents(prepared, body.Stream); err != nil || body.Stream {
		return nil, err
	}
	choices := make([]chatChoice, len(prepared))
	for i, state := range t.choices {
		choices[i] = state.buildChoice(i, request.Logprobs)
	}
	return t.buildCompletion("chat.completion", choices), nil
}

func (s *chatChoiceState) buildChoice(index int, includeLogprobs bool) chatChoice {
	content := new(s.text.String())
	if *content == "" && len(s.toolCalls) > 0 {
		content = nil
	}
	choice := chatChoice{
		Index: index, FinishReason: new(string(s.finishReason)),
		Message: &chatDelta{Role: "assistant", Content: &content, Reasoning: s.reasoning.String(), ToolCalls: s.toolCalls},
	}
	if includeLogprobs {
		choice.Logprobs = &logprobs{Content: append([]api.SampledLogprob{}, s.logprobs...)}
	}
	return choice
}

func (t *chatTranslator) Begin() {
	for i := range t.choices {
		t.sendChunk(chatChoice{Index: i, Delta: &chatDelta{Role: "assistant", Content: new(new(""))}}, false)
	}
}

func (t *chatTranslator) AddEvent(index int, event generate.Event) {
	state := t.choices[index]
	state.text.WriteString(event.Text)
	state.reasoning.WriteString(event.Reasoning)
	chunk := chatChoice{Index: index, Delta: &chatDelta{Reasoning: event.Reasoning}}
	if event.Text != "" {
		chunk.Delta.Content = new(new(event.Text))
	}
	if event.Call != nil {
		call := chatToolCall{ID: "call_" + api.NewID(), Type: "function", Function: functionCall{event.Call.Name, event.Call.Arguments}}
		state.toolCalls = append(state.toolCalls, call)
		call.Index = new(len(state.toolCalls) - 1)
		chunk.Delta.ToolCalls = []chatToolCall{call}
	}
	if converted := api.ConvertLogprobs(t.c.Model.Tokenizer, event, false); len(converted) > 0 {
		chunk.Logprobs = &logprobs{Content: converted}
		if t.c.Stream == nil {
			state.logprobs = append(state.logprobs, converted...)
		}
	}
	if event.Text != "" || event.Reasoning != "" || event.Call != nil || chunk.Logprobs != nil {
		t.sendChunk(chunk, false)
	}
	if event.Done != nil {
		state.finishReason = event.Done.Finish
		t.sendChunk(chatChoice{Index: index, Delta: &chatDelta{}, FinishReason: new(string(state.finishReason))}, true)
	}
}

// Ping sends an empty delta for an unfinished choice, or a comment if there is none.
func (t *chatTranslator) Ping() {
	if index := slices.IndexFunc(t.choices, func(s *chatChoiceState) bool { return s.finishReason == "" }); index >= 0 {
		t.sendChunk(chatChoice{Index: index, Delta: &chatDelta{}}, false)
	} else {
		t.c.Stream.SendComment()
	}
}

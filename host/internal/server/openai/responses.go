package openai

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/server/api"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// responseTranslator is the api.Translator for Responses.
type responseTranslator struct {
	c              *api.Context
	response       response
	toolOrigins    map[string]toolOrigin // by flattened name
	sequenceNumber int

	item     *responseItem // the output item in progress, or nil
	part     *responsePart // its content part, or nil
	text     strings.Builder
	logprobs []api.SampledLogprob // of tokens whose text is still buffered
}

func createResponse(c *api.Context, body *responsesRequest) (*response, error) {
	t := &responseTranslator{c: c, toolOrigins: map[string]toolOrigin{}, response: response{
		ID: "resp_" + c.ID, Object: "response", CreatedAt: c.Arrived.Unix(),
		Status: "in_progress", Output: []*responseItem{}, Tools: append([]responseTool{}, body.Tools...),
		ToolChoice: json.RawMessage(`"auto"`), ParallelToolCalls: body.ParallelToolCalls == nil || *body.ParallelToolCalls,
		Instructions: api.NullIfEmpty(body.Instructions), Metadata: body.Metadata,
	}}
	if api.IsPresent(body.ToolChoice) {
		t.response.ToolChoice = body.ToolChoice
	}
	c.Translator = t
	c.StreamRetainsLogprobs = true
	request, err := body.translate(c, t.toolOrigins)
	if err != nil {
		return nil, err
	}
	t.response.Temperature = request.Sampling.Temperature
	t.response.TopP = request.Sampling.TopP
	choices, err := c.PrepareChoices(1, request)
	if _, isOverflow := errors.AsType[*engine.OverflowError](err); isOverflow && body.Stream {
		c.BeginStream() // Codex compacts its history only if this error arrives in a stream
		t.Begin()
	}
	if err == nil {
		err = c.ForwardEvents(choices, body.Stream)
	}
	if err != nil || body.Stream {
		return nil, err
	}
	return &t.response, nil
}

func (t *responseTranslator) sendEvent(eventType string, event responseEvent) {
	event.Type = "response." + eventType
	event.Sequence = t.sequenceNumber
	t.sequenceNumber++
	t.c.Stream.SendEvent(event.Type, &event)
}

// sendItemEvent sends an event about the item in progress.
func (t *responseTranslator) sendItemEvent(eventType string, event responseEvent) {
	event.OutputIndex = new(len(t.response.Output) - 1)
	if event.Item == nil {
		event.ItemID = t.item.ID
	}
	if event.Item == nil && t.part != nil {
		event.ContentIndex = new(0)
	}
	t.sendEvent(eventType, event)
}

func (t *responseTranslator) Begin() { t.Ping() }

// Ping sends response.in_progress, since a comment does not reset Codex's idle timeout.
func (t *responseTranslator) Ping() {
	if t.sequenceNumber == 0 {
		t.response.Model = t.c.Source.Name
		t.sendEvent("created", responseEvent{Response: &t.response})
	}
	summary := t.response
	summary.Status = "in_progress"
	summary.Output = []*responseItem{}
	summary.Tools = []responseTool{}
	summary.Instructions = nil
	t.sendEvent("in_progress", responseEvent{Response: &summary})
}

func (t *responseTranslator) AddEvent(_ int, event generate.Event) {
	t.logprobs = append(t.logprobs, api.ConvertLogprobs(t.c.Model.Tokenizer, event, false)...)
	if event.Reasoning != "" {
		item := responseItem{ID: "rs_", Type: "reasoning", Summary: []responsePart{}}
		t.appendText(item, responsePart{Type: "reasoning_text"}, event.Reasoning)
	}
	if event.Text != "" {
		part := responsePart{Type: "output_text", Annotations: []struct{}{}, Logprobs: []api.SampledLogprob{}}
		t.appendText(responseItem{ID: "msg_", Type: "message", Role: "assistant"}, part, event.Text)
	}
	if event.Call != nil {
		t.addToolCall(event.Call)
	}
	if event.Done != nil {
		t.response.Status = "completed"
		if event.Done.Finish == generate.FinishLength {
			t.response.Status = "incomplete"
			t.response.IncompleteDetails = &incompleteDetails{Reason: "max_output_tokens"}
		}
		t.closeItem(t.response.Status)
	}
}

// openItem starts an output item, whose ID holds only its prefix.
func (t *responseTranslator) openItem(item responseItem) {
	t.closeItem("completed")
	item.ID += api.NewID()
	item.Status = "in_progress"
	t.item = &item
	t.response.Output = append(t.response.Output, t.item)
	t.sendItemEvent("output_item.added", responseEvent{Item: t.item})
}

// appendText adds text to the item in progress, or first opens item if that has another type.
func (t *responseTranslator) appendText(item responseItem, part responsePart, text string) {
	if t.item == nil || t.item.Type != item.Type {
		item.Content = []responsePart{}
		t.openItem(item)
		t.part = &part
		t.sendItemEvent("content_part.added", responseEvent{Part: t.part})
	}
	t.text.WriteString(text)
	delta := responseEvent{Delta: text}
	if t.part.Logprobs != nil {
		delta.Logprobs = append([]api.SampledLogprob{}, t.logprobs...)
		t.part.Logprobs = append(t.part.Logprobs, t.logprobs...)
	}
	t.logprobs = nil
	t.sendItemEvent(t.part.Type+".delta", delta)
}

func (t *responseTranslator) addToolCall(call *toolcall.Call) {
	origin := t.toolOrigins[call.Name]
	item := responseItem{CallID: "call_" + api.NewID(), Namespace: origin.namespace, Name: cmp.Or(origin.name, call.Name)}
	payload := new("") // empty in the output_item.added event
	text := call.Arguments
	eventType := "function_call_arguments"
	if origin.isCustom {
		item.ID = "ctc_"
		item.Type = "custom_tool_call"
		item.Input = payload
		text = gjson.Get(call.Arguments, customArgument).String()
		eventType = "custom_tool_call_input"
	} else {
		item.ID = "fc_"
		item.Type = "function_call"
		item.Arguments = payload
	}
	t.openItem(item)
	*payload = text
	if text != "" {
		t.sendItemEvent(eventType+".delta", responseEvent{Delta: text})
	}
	t.sendItemEvent(eventType+".done", responseEvent{Name: item.Name, Arguments: item.Arguments, Input: item.Input})
	t.closeItem("completed")
}

func (t *responseTranslator) closeItem(status string) {
	if t.item == nil {
		return
	}
	if t.part != nil {
		t.part.Text = t.text.String()
		t.item.Content = []responsePart{*t.part}
		t.sendItemEvent(t.part.Type+".done", responseEvent{Text: t.part.Text, Logprobs: t.part.Logprobs})
		t.sendItemEvent("content_part.done", responseEvent{Part: t.part})
	}
	t.item.Status = status
	t.sendItemEvent("output_item.done", responseEvent{Item: t.item})
	t.item = nil
	t.part = nil
	t.text.Reset()
}

func (t *responseTranslator) End() {
	usage := &t.c.Usage
	t.response.Usage = &responseUsage{
		Input: usage.Prompt, Output: usage.Generated, Total: usage.Prompt + usage.Generated,
		InputDetails: inputTokenDetails{Cached: usage.Cached}, OutputDetails: outputTokenDetails{usage.ReasoningTokens},
	}
	t.response.Timings = usage.ToTimings()
	t.sendEvent(t.response.Status, responseEvent{Response: &t.response})
}

func (t *responseTranslator) Fail(e *api.Error) {
	t.closeItem("incomplete")
	t.response.Status = "failed"
	t.response.Error = &responseError{Code: e.Code, Message: formatErrorMessage(e)}
	t.sendEvent("failed", responseEvent{Response: &t.response})
}

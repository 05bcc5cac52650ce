package anthropic

import (
	"encoding/json"
	"strings"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/server/api"
)

type message struct {
	ID      string         `json:"id"`
	Type    string         `json:"type"`
	Role    string         `json:"role"`
	Model   string         `json:"model"`
	Content []*outputBlock `json:"content"`
	stopFields
	Usage messageUsage `json:"usage"`
}

type stopFields struct {
	StopReason   *string `json:"stop_reason" jsonschema:"nullable"`
	StopSequence *string `json:"stop_sequence" jsonschema:"nullable"`
}

// messageUsage excludes cached tokens from Input, so the prompt length is Input plus CacheRead.
type messageUsage struct {
	Input        int `json:"input_tokens"`
	CacheRead    int `json:"cache_read_input_tokens"`
	CacheCreated int `json:"cache_creation_input_tokens"`
	Output       int `json:"output_tokens"`
}

// outputBlock is a content block or, in a stream, a delta of one.
type outputBlock struct {
	Type        string          `json:"type"`
	Text        *string         `json:"text,omitempty"`
	Thinking    *string         `json:"thinking,omitempty"`
	Signature   *string         `json:"signature,omitempty"`
	ID          string          `json:"id,omitempty"`
	Name        string          `json:"name,omitempty"`
	Input       json.RawMessage `json:"input,omitempty"`
	PartialJSON string          `json:"partial_json,omitempty"`
}

type messageEvent struct {
	Type    string        `json:"type"`
	Message *message      `json:"message,omitempty"`
	Index   *int          `json:"index,omitempty"`
	Block   *outputBlock  `json:"content_block,omitempty"`
	Delta   any           `json:"delta,omitempty"`
	Usage   *messageUsage `json:"usage,omitempty"`
}

// placeholderSignature is the signature of every thinking block, since some clients drop a block without one.
const placeholderSignature = "unsigned"

var stopReasons = map[generate.Finish]string{
	generate.FinishStop: "end_turn", generate.FinishLength: "max_tokens", generate.FinishToolCalls: "tool_use",
}

// messageTranslator is the api.Translator for Messages.
type messageTranslator struct {
	c             *api.Context
	message       message
	isPrefillOnly bool
	sentStart     bool
	block         *outputBlock // the content block in progress, or nil
	text          strings.Builder
}

func createMessage(c *api.Context, body *messagesRequest) (*message, error) {
	t := &messageTranslator{c: c, isPrefillOnly: body.isPrefillOnly()}
	c.Translator = t
	request, err := body.translate(c)
	if err != nil {
		return nil, err
	}
	choices, err := c.PrepareChoices(1, request)
	if err != nil {
		return nil, err
	}
	t.message = message{ID: "msg_" + c.ID, Type: "message", Role: "assistant", Model: c.Source.Name, Content: []*outputBlock{}}
	if err := c.ForwardEvents(choices, body.Stream); err != nil || body.Stream {
		return nil, err
	}
	return &t.message, nil
}

func (t *messageTranslator) sendEvent(event messageEvent) { t.c.Stream.SendEvent(event.Type, &event) }

// sendBlockEvent sends an event about the block in progress.
func (t *messageTranslator) sendBlockEvent(eventType string, event messageEvent) {
	event.Type = "content_block_" + eventType
	event.Index = new(len(t.message.Content) - 1)
	t.sendEvent(event)
}

// Begin sends nothing: message_start waits for the first step, when the cached token count is known.
func (t *messageTranslator) Begin() {}

func (t *messageTranslator) Ping() { t.sendEvent(messageEvent{Type: "ping"}) }

func (t *messageTranslator) updateUsage(usage engine.Usage) {
	t.message.Usage = messageUsage{Input: usage.Prompt - usage.Cached, CacheRead: usage.Cached}
	if !t.isPrefillOnly {
		t.message.Usage.Output = usage.Generated
	}
	if !t.sentStart && (usage.Processed > 0 || usage.Generated > 0) {
		t.sentStart = true
		t.sendEvent(messageEvent{Type: "message_start", Message: &t.message})
	}
}

func (t *messageTranslator) AddEvent(_ int, event generate.Event) {
	t.updateUsage(event.Usage)
	if t.isPrefillOnly {
		if event.Done != nil {
			t.message.StopReason = new(stopReasons[generate.FinishLength])
		}
		return
	}
	if event.Reasoning != "" {
		t.openBlock(outputBlock{Type: "thinking", Thinking: new(""), Signature: new("")})
		t.text.WriteString(event.Reasoning)
		t.sendBlockEvent("delta", messageEvent{Delta: outputBlock{Type: "thinking_delta", Thinking: &event.Reasoning}})
	}
	if event.Text != "" {
		t.openBlock(outputBlock{Type: "text", Text: new("")})
		t.text.WriteString(event.Text)
		t.sendBlockEvent("delta", messageEvent{Delta: outputBlock{Type: "text_delta", Text: &event.Text}})
	}
	if call := event.Call; call != nil {
		t.openBlock(outputBlock{Type: "tool_use", ID: "toolu_" + api.NewID(), Name: call.Name, Input: json.RawMessage("{}")})
		t.block.Input = json.RawMessage(call.Arguments)
		t.sendBlockEvent("delta", messageEvent{Delta: outputBlock{Type: "input_json_delta", PartialJSON: call.Arguments}})
		t.closeBlock()
	}
	if done := event.Done; done != nil {
		t.closeBlock()
		t.message.StopReason = new(stopReasons[done.Finish])
		if done.Finish == generate.FinishStop && done.StopString != "" {
			t.message.stopFields = stopFields{StopReason: new("stop_sequence"), StopSequence: &done.StopString}
		}
	}
}

// openBlock starts block, unless the block in progress has the same type.
func (t *messageTranslator) openBlock(block outputBlock) {
	if t.block != nil && t.block.Type == block.Type {
		return
	}
	t.closeBlock()
	t.block = &block
	t.message.Content = append(t.message.Content, t.block)
	t.sendBlockEvent("start", messageEvent{Block: t.block})
}

func (t *messageTranslator) closeBlock() {
	switch {
	case t.block == nil:
		return
	case t.block.Text != nil:
		*t.block.Text = t.text.String()
	case t.block.Thinking != nil:
		*t.block.Thinking = t.text.String()
		*t.block.Signature = placeholderSignature
		t.sendBlockEvent("delta", messageEvent{Delta: outputBlock{Type: "signature_delta", Signature: t.block.Signature}})
	}
	t.sendBlockEvent("stop", messageEvent{})
	t.block = nil
	t.text.Reset()
}

func (t *messageTranslator) End() {
	t.sendEvent(messageEvent{Type: "message_delta", Delta: t.message.stopFields, Usage: &t.message.Usage})
	t.sendEvent(messageEvent{Type: "message_stop"})
}

func (t *messageTranslator) Fail(e *api.Error) { t.c.Stream.SendEvent("error", FormatError(e)) }

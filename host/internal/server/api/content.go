package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// StringOrList is a field that holds a list, or a string as shorthand for a list of one.
type StringOrList[T any] struct {
	Text  *string
	Items []T
}

// UnmarshalJSONFrom sets Text or Items.
func (u *StringOrList[T]) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	*u = StringOrList[T]{} // the field's name may be duplicated
	if decoder.PeekKind() == '"' {
		return jsonv2.UnmarshalDecode(decoder, &u.Text)
	}
	return jsonv2.UnmarshalDecode(decoder, &u.Items)
}

// ToList returns Items, or a list of the one item that convert makes from Text.
func (u StringOrList[T]) ToList(convert func(string) T) []T {
	if u.Text != nil {
		return []T{convert(*u.Text)}
	}
	return u.Items
}

// ContentPart is a part of a message's content, in any of the protocols.
type ContentPart struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Refusal  string `json:"refusal"`
	ToolName string `json:"tool_name"`
	// ImageURL is OpenAI's field for an image, and Source is Anthropic's.
	ImageURL ImageSource `json:"image_url"`
	Source   ImageSource `json:"source"`
}

// Content is a message's content.
type Content = StringOrList[ContentPart]

var (
	textPartTypes  = []string{"text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal", "tool_reference"}
	imagePartTypes = []string{"image_url", "input_image", "image"}
)

// JoinText joins the parts of content with newlines. It rejects a part that is not text.
func JoinText(field string, content Content) (string, error) {
	message, err := NewMessage(field, chat.RoleSystem, content)
	return message.Content, err
}

// NewMessage returns a message with the content at field.
func NewMessage(field, role string, content Content) (chat.Message, error) {
	if content.Text != nil {
		return chat.Message{Role: role, Content: *content.Text}, nil
	}
	builder := MessageBuilder{Field: field, Role: role}
	for i, part := range content.Items {
		if err := builder.AddPart(i, part); err != nil {
			return chat.Message{}, err
		}
	}
	return builder.Build(), nil
}

// MessageBuilder joins the parts of the content at Field. It writes a newline between adjacent text parts.
type MessageBuilder struct {
	Field, Role string

	text         strings.Builder
	images       []chat.Image
	endsWithText bool
}

// AddPart appends the part with the given index in the request.
func (b *MessageBuilder) AddPart(index int, part ContentPart) error {
	switch {
	case slices.Contains(textPartTypes, part.Type):
		if b.endsWithText {
			b.text.WriteByte('\n')
		}
		b.text.WriteString(cmp.Or(part.Text, part.Refusal, part.ToolName))
		b.endsWithText = true
	case !slices.Contains(imagePartTypes, part.Type):
		return NewUnsupportedError(b.Field, "content of type "+part.Type)
	case b.Role != chat.RoleUser && b.Role != chat.RoleTool:
		return NewFieldError(b.Field, "content of type %s is supported only in user messages and tool results", part.Type)
	default:
		name := fmt.Sprintf("%s[%d]", b.Field, index)
		b.images = append(b.images, chat.Image{Offset: b.text.Len(), Name: name, ReadFile: cmp.Or(part.ImageURL, part.Source).ReadFile})
		b.endsWithText = false
	}
	return nil
}

// Build returns the message.
func (b *MessageBuilder) Build() chat.Message {
	return chat.Message{Role: b.Role, Content: b.text.String(), Images: b.images}
}

// CheckRole validates the role of the message at field.
func CheckRole(field, role string) error {
	if !slices.Contains([]string{"system", "developer", "user", "assistant", "tool"}, role) {
		return NewFieldError(field+".role", "is %.40q, must be system, developer, user, assistant or tool", role)
	}
	return nil
}

// EncodeFunctionTool returns a tool definition in the form that chat templates expect.
func EncodeFunctionTool(name, description string, parameters json.RawMessage, strict bool) json.RawMessage {
	type function struct {
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Parameters  json.RawMessage `json:"parameters"`
		Strict      bool            `json:"strict,omitempty"`
	}
	if !IsPresent(parameters) {
		parameters = json.RawMessage(`{"type":"object","properties":{}}`)
	}
	return plainjson.Marshal(struct {
		Type     string   `json:"type"`
		Function function `json:"function"`
	}{"function", function{name, description, parameters, strict}})
}

// UnquoteJSON returns the text of a field that holds JSON either directly or in a string, such as
// a tool call's arguments.
func UnquoteJSON(field json.RawMessage) string { return gjson.ParseBytes(field).String() }

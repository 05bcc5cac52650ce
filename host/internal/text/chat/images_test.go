package chat

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// listOnlyTemplate is that of SmolVLM's GGUF files, which omits content that is a string.
const listOnlyTemplate = `{% for m in messages %}{{ m.role | capitalize }}{{ ':' if m.content[0]['type'] == 'image' else ': ' }}` +
	`{% for line in m.content %}{% if line['type'] == 'text' %}{{ line['text'] }}{% elif line['type'] == 'image' %}<image>{% endif %}{% endfor %}</s>{% endfor %}`

// formatImageSpans returns the prompt with @ for each image span.
func formatImageSpans(spans []tokenizer.Span) string {
	for i := range spans {
		if spans[i].Image {
			spans[i].Text = "@"
		}
	}
	return tokenizer.Join(spans)
}

func TestImagesTakeTheTemplatesForm(t *testing.T) {
	messages := []Message{
		{Role: RoleUser, Content: "a<image>\uFFFCb", Images: []Image{{Offset: 0}, {Offset: 1}, {Offset: 1}}},
		newMessage(RoleAssistant, "c"),
		{Role: RoleUser, Images: []Image{{}}},
	}
	for source, expected := range map[string]string{
		listOnlyTemplate: "User:@a@@<image>\uFFFCb</s>Assistant: c</s>User:@</s>",
		chatML:           "<|im_start|>user\n@a@@<image>\uFFFCb<|im_end|>\n<|im_start|>assistant\nc<|im_end|>\n<|im_start|>user\n@<|im_end|>\n",
	} {
		spans, err := newTestTemplate(t, source).Render(t.Context(), Request{Messages: messages, ImageMarker: "<image>"})
		if actual := formatImageSpans(spans); err != nil || actual != expected {
			t.Errorf("the prompt is %q with error %v, expected %q", actual, err, expected)
		}
	}
}

func TestPublishedTemplatesRenderImagesInMessagesAndToolResults(t *testing.T) {
	sources := loadAllTemplates(t)
	messages := []Message{
		{Role: RoleUser, Content: "question", Images: []Image{{Name: "user"}}},
		{Role: RoleAssistant, ToolCalls: []ToolCall{{"call00001", "f", "{}"}, {"call00002", "g", "{}"}}},
		{Role: RoleTool, ToolCallID: "call00002", Content: "second", Images: []Image{{Name: "second", Offset: 6}}},
		{Role: RoleTool, ToolCallID: "call00001", Content: "first", Images: []Image{{Name: "first", Offset: 5}}},
	}
	var names []string
	for _, image := range ListImages(messages) {
		names = append(names, image.Name)
	}
	if !slices.Equal(names, []string{"user", "first", "second"}) {
		t.Errorf("the images have the order %v", names)
	}
	for name, c := range map[string]struct{ marker, expected string }{
		"Qwen3.5-4B":            {"<|image_pad|>", "<|vision_start|>@<|vision_end|>"},
		"google-gemma-4-31B-it": {"<|image|>", "@"},
		"mistralai-Ministral-3-14B-Reasoning-2512": {"[IMG]", "@"},
	} {
		spans, err := newTestTemplate(t, sources[name]).Render(t.Context(), Request{Messages: messages, ImageMarker: c.marker})
		prompt := formatImageSpans(spans)
		rest := prompt
		for _, part := range []string{c.expected + "question", "first" + c.expected, "second" + c.expected} {
			var found bool
			if _, rest, found = strings.Cut(rest, part); err != nil || !found {
				t.Fatalf("%s: error %v, or %q is missing or out of order in %q", name, err, part, prompt)
			}
		}
	}
}

func TestAMessageEndsAfterItsFinalImage(t *testing.T) {
	template := newTestTemplate(t, `{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}`)
	request := Request{Messages: []Message{{Role: RoleUser, Content: "a", Images: []Image{{Offset: 1}}}}, ImageMarker: "<|user|>"}
	_, ids, boundaries := encodeChat(t, template, request)
	if len(ids) != 3 || !slices.Equal(boundaries, []tokenizer.Boundary{{Offset: 3, Anchor: true}}) {
		t.Errorf("the tokens %v have the boundaries %v, expected one after 3 tokens", ids, boundaries)
	}
}

func TestATemplateThatDropsAnImageIsAnError(t *testing.T) {
	request := Request{Messages: []Message{{Role: RoleUser, Images: []Image{{}}}, newMessage(RoleUser, "a")}, ImageMarker: "<image>"}
	_, err := newTestTemplate(t, "{{ messages[-1].content }}").Render(t.Context(), request)
	if !errors.Is(err, ErrRejected) || !strings.Contains(err.Error(), "0 times for 1 images") {
		t.Errorf("error is %v", err)
	}
}

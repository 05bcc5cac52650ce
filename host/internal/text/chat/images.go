package chat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/text/jinja"
)

// Image is an image in a message.
type Image struct {
	// Offset is its position in the message's Content, in bytes. The offsets of a message do not decrease.
	Offset int
	// Name identifies it in error messages, as in messages[0].content[1].
	Name string
	// ReadFile returns the image file. This package does not call it.
	ReadFile func() ([]byte, error)
}

// ListImages returns the images of messages in the order of their spans in the rendered prompt.
func ListImages(messages []Message) (images []Image) {
	messages = slices.Clone(messages)
	orderToolResults(messages)
	for _, m := range messages {
		images = append(images, m.Images...)
	}
	return images
}

// imageSentinel is an image in a turn's content. Its origin identifies it, so the same character in a message is text.
const imageSentinel = "\uFFFC"

// imageFormat is the way in which a template writes images.
type imageFormat struct {
	// marker is Request.ImageMarker, and text is marker with the delimiters that the template writes around it.
	marker, text string
	// listRoles are the roles whose content can be a list with images. For the others, the content contains text.
	listRoles []string
}

// newContent returns the content of m with an imageSentinel for each image.
func (c *conversation) newContent(m Message, origin jinja.Origin) jinja.Text {
	if len(m.Images) == 0 {
		return jinja.NewInputText(m.Content, origin)
	}
	var parts []jinja.Text
	offset := 0
	for _, image := range m.Images {
		info := c.origins[origin.ID]
		info.isImage = true
		parts = append(parts, jinja.NewInputText(m.Content[offset:image.Offset], origin), jinja.NewInputText(imageSentinel, c.origins.add(info, false)))
		offset = image.Offset
	}
	return jinja.Concat(append(parts, jinja.NewInputText(m.Content[offset:], origin))...)
}

// splitAtImages returns the texts before, between and after the images of content.
func splitAtImages(content jinja.Text, origins originTable) (texts []jinja.Text) {
	offset := 0
	for _, input := range content.Inputs {
		if origins[input.Origin.ID].isImage {
			texts = append(texts, content.Slice(offset, input.Start))
			offset = input.End
		}
	}
	return append(texts, content.Slice(offset, len(content.Value)))
}

// newContentList returns the blocks for the result of splitAtImages.
func newContentList(texts []jinja.Text) *jinja.List {
	parts := new(jinja.List)
	for i, text := range texts {
		if i > 0 {
			image := new(jinja.Dict)
			image.Set(jinja.NewTemplateText("type"), jinja.NewTemplateText("image"))
			parts.Items = append(parts.Items, image)
		}
		if text.Value != "" {
			parts.Items = append(parts.Items, newContentBlock("text", text))
		}
	}
	return parts
}

// probeImageFormat finds the roles for which the template writes marker in place of an image.
func (r *renderer) probeImageFormat(marker string) {
	const before, after = "probe_before", "probe_after"
	format := imageFormat{marker: marker, text: marker}
	r.images = imageFormat{listRoles: []string{RoleUser, RoleTool}}
	user := Message{Role: RoleUser, Content: before + after, Images: []Image{{Offset: len(before)}}}
	result := Message{Role: RoleTool, Name: "probe_f", ToolCallID: "call00001", Content: user.Content, Images: user.Images}
	toolCall := Message{Role: RoleAssistant, ToolCalls: []ToolCall{{result.ToolCallID, result.Name, `{"a": 1}`}}}
	for _, messages := range [][]Message{{user}, {{Role: RoleUser, Content: "probe_user"}, toolCall, result}} {
		text, err := r.renderProbe(newConversation(messages))
		_, rest, hasBefore := strings.Cut(text.Value, before)
		between, _, hasAfter := strings.Cut(rest, after)
		if err != nil || !hasBefore || !hasAfter || strings.Count(text.Value, marker) != 1 {
			continue
		}
		role := messages[len(messages)-1].Role
		format.listRoles = append(format.listRoles, role)
		if role == RoleUser && strings.Contains(between, marker) {
			format.text = between
		}
	}
	r.images = format
}

// markImages makes each marker that the template wrote an input range with the origin of its image.
func (f imageFormat) markImages(text jinja.Text, origins originTable) (jinja.Text, error) {
	var imageOrigins []jinja.Origin
	for id, info := range origins {
		if info.isImage {
			imageOrigins = append(imageOrigins, jinja.Origin{ID: id})
		}
	}
	if imageOrigins == nil {
		return text, nil
	}
	var inputs []jinja.InputRange
	markerCount := 0
	markRange := func(start, end int) {
		for ; ; markerCount++ {
			index := strings.Index(text.Value[start:end], f.marker)
			if index < 0 {
				return
			}
			start += index + len(f.marker)
			inputs = append(inputs, jinja.InputRange{Start: start - len(f.marker), End: start, Origin: imageOrigins[markerCount%len(imageOrigins)]})
		}
	}
	offset := 0
	for _, input := range text.Inputs {
		markRange(offset, input.Start)
		inputs = append(inputs, input)
		offset = input.End
	}
	markRange(offset, len(text.Value))
	if markerCount != len(imageOrigins) {
		return text, rejectionError(fmt.Sprintf("it writes %s %d times for %d images", f.marker, markerCount, len(imageOrigins)))
	}
	text.Inputs = inputs
	return text, nil
}

package chat

import (
	"strings"
	"unicode"

	"github.com/archhost/archhost/host/internal/text/jinja"
)

// continueTag marks the end of the content to continue. It is the tag that transformers uses, which
// some templates test for. Its trailing space shows whether the template trims content.
const continueTag = "CONTINUE_FINAL_MESSAGE_TAG "

// renderPrefill renders the conversation up to the end of the last message's content, as
// transformers does for continue_final_message. Whatever the template writes before the content,
// such as the end of a reasoning block, is kept.
func (r *renderer) renderPrefill(c *conversation) (jinja.Text, error) {
	last := &c.turns[len(c.turns)-1]
	if len(last.calls) > 0 {
		return jinja.Text{}, rejectionError("the final message has tool calls, so it cannot be continued")
	}
	if last.content.Value == "" && last.reasoning.Value == "" {
		c.turns = c.turns[:len(c.turns)-1]
		c.addGenerationPrompt = true
		return r.render(c)
	}
	last.content = jinja.Concat(last.content, jinja.NewInputText(continueTag, variablesOrigin))
	c.addGenerationPrompt = false
	text, err := r.render(c)
	if err != nil {
		return jinja.Text{}, err
	}
	index := strings.LastIndex(text.Value, strings.TrimSpace(continueTag))
	if index < 0 {
		return jinja.Text{}, rejectionError("the template omits the final message's content, so it cannot be continued")
	}
	prefill := text.Slice(0, index)
	if !strings.HasPrefix(text.Value[index:], continueTag) {
		prefill = trimFinalInput(prefill)
	}
	return prefill, nil
}

// trimFinalInput removes trailing whitespace from input at the end of text, but none of the template's.
func trimFinalInput(text jinja.Text) jinja.Text {
	if len(text.Inputs) == 0 || text.Inputs[len(text.Inputs)-1].End < len(text.Value) {
		return text
	}
	start := text.Inputs[len(text.Inputs)-1].Start
	return text.Slice(0, start+len(strings.TrimRightFunc(text.Value[start:], unicode.IsSpace)))
}

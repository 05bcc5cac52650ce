package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/inference"
)

// session is a conversation with one model.
type session struct {
	env      *Env
	model    *inference.Model
	raw      bool
	options  inference.ChatOptions
	messages []inference.Message // the conversation so far
	images   []inference.Image   // for the next message
}

// generateResponse writes the completion to standard output and the reasoning to standard error.
// The output is appended to the conversation, even if generation was interrupted.
func (s *session) generateResponse(ctx context.Context, prompt string) (usage inference.Usage, err error) {
	messages := append(slices.Clip(s.messages), inference.Message{Role: "user", Content: prompt, Images: s.images})
	events := s.model.Chat(ctx, messages, s.options)
	if s.raw {
		events = s.model.Generate(ctx, prompt, s.options.GenerateOptions)
	}
	reasoning := transcript{w: s.env.Stderr, dim: true}
	text := transcript{w: s.env.Stdout}
	truncated := false
	for event, eventErr := range events {
		if err = eventErr; err != nil {
			break
		}
		if err = reasoning.write(event.Reasoning); err != nil {
			break
		}
		if event.Text != "" {
			reasoning.endLine()
			if err = text.write(event.Text); err != nil {
				break
			}
		}
		usage = event.Usage
		truncated = event.FinishReason == inference.FinishLength
	}
	reasoning.endLine()
	text.endLine()
	if context := s.model.Info().ContextLength; truncated && usage.PromptTokens+usage.GeneratedTokens == context {
		s.env.Log.Warn().Int("context", context).Msg("generation stopped at the context length")
	}
	if !s.raw && text.Len() > 0 {
		s.images = nil
		s.messages = append(messages, inference.Message{Role: "assistant", Content: text.String(), Reasoning: reasoning.String()})
	}
	return usage, err
}

// transcript streams text to w and accumulates it. On a terminal, control characters are replaced.
type transcript struct {
	strings.Builder
	w        io.Writer
	dim      bool
	lineOpen bool
}

func (t *transcript) write(text string) error {
	if text == "" {
		return nil
	}
	t.WriteString(text)
	t.lineOpen = !strings.HasSuffix(text, "\n")
	if isTerminal(t.w) {
		text = replaceControlCharacters(strings.ReplaceAll(text, "\r", ""))
	}
	if t.dim {
		text = dimText(t.w, text)
	}
	_, err := io.WriteString(t.w, text)
	return err
}

func (t *transcript) endLine() {
	if t.lineOpen {
		fmt.Fprintln(t.w)
	}
	t.lineOpen = false
}

func describeUsage(u inference.Usage) string {
	text := fmt.Sprintf("prefilled %d tokens in %.2f s, generated %d", u.PromptTokens-u.CachedTokens, u.PrefillTime.Seconds(), u.GeneratedTokens)
	if u.DecodeTime > 0 {
		text += fmt.Sprintf(" at %.1f tokens/s", float64(u.GeneratedTokens-1)/u.DecodeTime.Seconds())
	}
	return text
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	"golang.org/x/term"
)

const chatHelp = `/clear starts again, /exit or Ctrl-D leaves, and Ctrl-C stops generation. End a line with \ to add another.`

// runChat runs an interactive chat on a terminal until the user exits.
func (s *session) runChat(ctx context.Context) error {
	out := s.env.Stderr
	input := &lineReader{
		fd: int(s.env.Stdin.(*os.File).Fd()),
		terminal: term.NewTerminal(struct {
			io.Reader
			io.Writer
		}{s.env.Stdin, out}, ""),
	}
	signal.Reset(os.Interrupt) // SIGINT now cancels only the current turn
	initialMessages := s.messages
	fmt.Fprintf(out, "%s on %s\n%s\n\n", replaceControlCharacters(s.model.Info().Name), s.model.Info().Device, dimText(out, chatHelp))
	for {
		message, err := input.readMessage(ctx)
		if errors.Is(err, io.EOF) {
			fmt.Fprintln(out)
			return nil
		} else if err != nil {
			return err
		}
		switch strings.TrimSpace(message) {
		case "":
		case "/exit", "/quit":
			return nil
		case "/help", "/?":
			fmt.Fprintln(out, dimText(out, chatHelp))
		case "/clear":
			s.messages = initialMessages
			fmt.Fprintln(out, dimText(out, "The conversation starts again."))
		default:
			fmt.Fprintf(out, "%s\n\n", dimText(out, s.runTurn(ctx, message)))
			if err := s.model.CheckHealth(ctx); err != nil {
				return err
			}
		}
	}
}

// runTurn generates the response to one message, and returns a status line.
func (s *session) runTurn(ctx context.Context, message string) string {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	switch usage, err := s.generateResponse(ctx, message); {
	case ctx.Err() != nil:
		return "stopped"
	case err != nil:
		return formatSingleLine(err.Error())
	default:
		return describeUsage(usage)
	}
}

// lineReader is a line editor with history. The terminal is in raw mode only during readMessage.
type lineReader struct {
	fd       int
	terminal *term.Terminal
}

// readMessage reads lines up to one that was neither pasted nor ended with a backslash.
func (r *lineReader) readMessage(ctx context.Context) (string, error) {
	state, err := term.MakeRaw(r.fd)
	if err != nil {
		return "", err
	}
	defer term.Restore(r.fd, state) //nolint:errcheck // fails only if the terminal is closed
	if width, height, err := term.GetSize(r.fd); err == nil && width > 0 {
		if err := r.terminal.SetSize(width, height); err != nil {
			return "", err
		}
	}
	r.terminal.SetBracketedPasteMode(true)
	defer r.terminal.SetBracketedPasteMode(false)

	var lines []string
	read := make(chan error, 1)
	go func() {
		for r.terminal.SetPrompt("> "); ; r.terminal.SetPrompt("  ") {
			line, err := r.terminal.ReadLine()
			if errors.Is(err, term.ErrPasteIndicator) {
				lines = append(lines, line)
				continue
			}
			line, more := strings.CutSuffix(line, `\`)
			lines = append(lines, line)
			if err != nil || !more {
				read <- err
				return
			}
		}
	}()
	select {
	case err := <-read:
		return strings.Join(lines, "\n"), err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

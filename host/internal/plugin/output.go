package plugin

import (
	"fmt"
	"strings"
	"sync"
	"unicode"

	"github.com/archhost/archhost/internal/worker"
)

// outputCapture stores the first maxOutputBytes of a plugin's stdout and stderr.
type outputCapture struct {
	mu   sync.Mutex
	text []byte
}

func (p *outputCapture) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.text = append(p.text, b[:min(len(b), maxOutputBytes-len(p.text))]...)
	return len(b), nil
}

func (p *outputCapture) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.TrimSpace(string(p.text))
}

// describeCrash returns a one-line error for a crash. A language runtime reports the root cause, such as out of
// memory, only in its output.
func (p *outputCapture) describeCrash(crash error) error {
	text := p.String()
	if worker.IsOutOfMemory(text) || strings.Contains(text, "stack exceeds") {
		return fmt.Errorf("it ran past the memory limit of %d MiB", guestMemoryBytes>>20)
	}
	for _, marker := range []string{"panic: ", "fatal error: "} {
		if index := strings.Index(text, marker); index >= 0 {
			return fmt.Errorf("it crashed: %s", firstLine(text[index:]))
		}
	}
	if text == "" {
		return fmt.Errorf("it crashed: %s", firstLine(crash.Error()))
	}
	return fmt.Errorf("it crashed: %s, with the output %.200q", firstLine(crash.Error()), text)
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// sanitizeText makes a plugin's text safe for a terminal: only newlines and graphic characters are kept.
func sanitizeText(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text)
}

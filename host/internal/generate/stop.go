package generate

import (
	"fmt"
	"strings"

	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

const (
	maxStopCount = 256
	maxStopBytes = 1024
)

func validateStops(stops []string) error {
	if len(stops) > maxStopCount {
		return fmt.Errorf("has %d strings, more than %d", len(stops), maxStopCount)
	}
	for i, stop := range stops {
		if len(stop) > maxStopBytes {
			return fmt.Errorf("string %d has %d bytes, more than %d", i, len(stop), maxStopBytes)
		}
	}
	return nil
}

// stopConditions are a request's stop strings, prepared for matching on text and on tokens.
type stopConditions struct {
	patterns []stopPattern
	// byToken has the stop strings that are exactly one hidden token or reasoning marker. These
	// apply inside reasoning and calls too.
	byToken map[int32]string
	// placeholders has the text that stands for each hidden token that occurs in a stop string.
	placeholders map[int32]string
}

// stopPattern is text to search for: a stop string, or one with placeholders for its hidden tokens.
type stopPattern struct{ text, stop string }

func (p *PreparedRequest) compileStops(stops []string) (stopConditions, error) {
	t := p.generator.model.Tokenizer
	conditions := stopConditions{byToken: map[int32]string{}, placeholders: map[int32]string{}}
	for _, stop := range stops {
		if stop == "" {
			continue
		}
		conditions.patterns = append(conditions.patterns, stopPattern{stop, stop})
		token, isSpecial := t.Lookup(stop)
		if isSpecial && (p.isHidden(token) || p.generator.reasoning.isMarker(stop)) {
			conditions.byToken[token] = stop
		}
		tokens, err := t.Encode(stop, tokenizer.Options{ParseSpecial: true})
		if err != nil {
			return conditions, err
		}
		text := stop
		for _, token := range tokens {
			if piece := string(t.Piece(token)); piece != "" && p.isHidden(token) {
				conditions.placeholders[token] = newPlaceholder(token)
				text = strings.Replace(text, piece, conditions.placeholders[token], 1)
			}
		}
		if text != stop {
			conditions.patterns = append(conditions.patterns, stopPattern{text, stop})
		}
	}
	return conditions, nil
}

// newPlaceholder encodes a token ID in bytes that never occur in UTF-8, so that no text matches it,
// and no stop string matches a part of it.
func newPlaceholder(token int32) string {
	placeholder := []byte{0xFF}
	for shift := 0; shift < 32; shift += 2 {
		placeholder = append(placeholder, 0xF8|byte(token>>shift&3))
	}
	return string(placeholder)
}

// stopMatcher truncates text at a stop string, and holds back a suffix that may begin one.
type stopMatcher struct {
	patterns []stopPattern
	buffered string
}

// write returns the text that can now be emitted, and the stop string that ends it, if any. That is
// the first one to complete, so the result does not depend on how the text is chunked.
func (m *stopMatcher) write(text string) (emitted, stop string) {
	if len(m.patterns) == 0 {
		return text, ""
	}
	text = m.buffered + text
	matchStart := 0
	matchEnd := len(text) + 1
	partialLength := 0
	for _, pattern := range m.patterns {
		start := strings.Index(text, pattern.text)
		end := start + len(pattern.text)
		switch {
		case start < 0:
			partialLength = max(partialLength, toolcall.PartialSuffixLength(text, pattern.text))
		case end < matchEnd || end == matchEnd && start < matchStart:
			matchStart = start
			matchEnd = end
			stop = pattern.stop
		}
	}
	if stop != "" {
		m.buffered = ""
		return removePlaceholders(text[:matchStart]), stop
	}
	m.buffered = text[len(text)-partialLength:]
	return removePlaceholders(text[:len(text)-partialLength]), ""
}

// flush returns the text that was held back.
func (m *stopMatcher) flush() string {
	text := m.buffered
	m.buffered = ""
	return removePlaceholders(text)
}

func removePlaceholders(text string) string { return strings.ToValidUTF8(text, "") }

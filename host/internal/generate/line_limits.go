package generate

import (
	"strings"
	"time"
)

// LineLimits end an answer at a line boundary, for code completion in editors. The zero value has no limit.
type LineLimits struct {
	// MinIndent, if positive, ends the answer at the first line after the first that starts with
	// fewer spaces and tabs (n_indent). An empty line has none.
	MinIndent int
	// Timeout, if positive, ends the answer at the first line break that comes later than this
	// after the first token (t_max_predict_ms).
	Timeout time.Duration
}

// lineLimiter applies LineLimits to the chunks of an answer.
type lineLimiter struct {
	LineLimits
	firstTokenTime time.Time
	// missingIndent is the number of spaces or tabs that the current line still needs.
	missingIndent int
}

// truncateText returns the part of text within the limits, and whether a limit ends the answer after it.
func (l *lineLimiter) truncateText(text string) (kept string, isReached bool) {
	if l.LineLimits == (LineLimits{}) {
		return text, false
	}
	for i := range len(text) {
		switch {
		case l.missingIndent > 0 && strings.IndexByte(" \t", text[i]) < 0:
			return text[:i], true
		case l.missingIndent > 0:
			l.missingIndent--
		case text[i] == '\n' && l.Timeout > 0 && time.Since(l.firstTokenTime) > l.Timeout:
			return text[:i+1], true
		case text[i] == '\n':
			l.missingIndent = l.MinIndent
		}
	}
	return text, false
}

package generate

import (
	"slices"
	"testing"
	"time"
)

func TestLineLimits(t *testing.T) {
	const text = "a\n\t b\n   c\n d\n"
	for _, c := range []struct {
		limits   LineLimits
		expected string
	}{
		{LineLimits{}, text},
		{LineLimits{MinIndent: 1, Timeout: 2 * time.Hour}, text},
		{LineLimits{MinIndent: 2}, "a\n\t b\n   c\n "},
		{LineLimits{MinIndent: 3}, "a\n\t "},
		{LineLimits{Timeout: time.Minute}, "a\n"},
	} {
		for chunkSize := 1; chunkSize <= len(text); chunkSize++ {
			limiter := lineLimiter{LineLimits: c.limits, firstTokenTime: time.Now().Add(-time.Hour)}
			output := ""
			for chunk := range slices.Chunk([]byte(text), chunkSize) {
				kept, isReached := limiter.truncateText(string(chunk))
				output += kept
				if isReached {
					break
				}
			}
			if output != c.expected {
				t.Errorf("%+v in chunks of %d bytes: got %q, expected %q", c.limits, chunkSize, output, c.expected)
			}
		}
	}
}

package cli

import (
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/mattn/go-isatty"
	"github.com/rs/zerolog"
)

func newLogger(w io.Writer, levelName, format string) (zerolog.Logger, error) {
	level, err := zerolog.ParseLevel(levelName)
	if format == "text" || format == "auto" && isTerminal(w) {
		w = zerolog.ConsoleWriter{Out: w, TimeFormat: time.TimeOnly, NoColor: !shouldUseColor(w)}
	}
	return zerolog.New(zerolog.SyncWriter(w)).Level(level).With().Timestamp().Logger(), err
}

// isTerminal reports whether a stream is a terminal.
func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}

func shouldUseColor(w io.Writer) bool { return isTerminal(w) && os.Getenv("NO_COLOR") == "" }

// formatSingleLine joins a message's lines and removes terminal escapes, since it may quote a model file.
func formatSingleLine(message string) string {
	lines := strings.Split(strings.TrimSpace(message), "\n")
	for i := range lines {
		lines[i] = strings.TrimSpace(lines[i])
	}
	return replaceControlCharacters(strings.Join(lines, "; "))
}

// replaceControlCharacters replaces the control characters that a terminal would act on.
func replaceControlCharacters(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func dimText(w io.Writer, text string) string {
	if shouldUseColor(w) {
		return "\x1b[2m" + text + "\x1b[22m"
	}
	return text
}

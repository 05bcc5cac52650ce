package toolcall

import "strings"

// fenceTracker tracks Markdown code fences. A call inside one is an example, and stays text.
type fenceTracker struct {
	lineStart int    // the offset of the first line that has not been processed
	openFence string // the fence that is open before that line
}

// advance returns the last, unterminated line of text, and whether its end is inside a fence. Each
// call's text must extend the previous call's.
func (t *fenceTracker) advance(text string) (line string, inFence bool) {
	for {
		line, _, terminated := strings.Cut(text[t.lineStart:], "\n")
		fence := getFenceAfterLine(t.openFence, line)
		if !terminated {
			return line, fence != ""
		}
		t.lineStart += len(line) + 1
		t.openFence = fence
	}
}

func getFenceAfterLine(openFence, line string) string {
	line = trimSpace(line)
	if !strings.HasPrefix(line, "```") && !strings.HasPrefix(line, "~~~") {
		return openFence
	}
	infoString := strings.TrimLeft(line, line[:1])
	switch {
	case openFence == "" && !strings.Contains(infoString, "`"):
		return line[:len(line)-len(infoString)]
	case openFence != "" && infoString == "" && strings.HasPrefix(line, openFence):
		return ""
	}
	return openFence
}

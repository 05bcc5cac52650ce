package inference

import (
	"strings"
	"testing"
)

func TestInvalidImagePositionsAreRejected(t *testing.T) {
	for expected, message := range map[string]Message{
		`messages[2].Images[0]: the message's Role is "system"`: {Role: "system", Images: []Image{{}}},
		"a.png: Offset is 2, must be in [0, 1]":                 {Role: "user", Content: "a", Images: []Image{{Offset: 2, Name: "a.png"}}},
		"messages[2].Images[1]: Offset is 0, must be in [1, 1]": {Role: "tool", Content: "a", Images: []Image{{Offset: 1}, {}}},
		"messages[2].Images[0]: Offset 1 is inside a UTF-8":     {Role: "user", Content: "é", Images: []Image{{Offset: 1}}},
	} {
		if _, err := convertImages(message, 2); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error is %v, expected %q", err, expected)
		}
	}
}

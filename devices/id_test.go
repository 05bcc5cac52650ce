package devices

import (
	"strconv"
	"strings"
	"testing"
)

func TestParseID(t *testing.T) {
	for text, expected := range map[string]struct {
		id        ID
		canonical string
	}{
		"cpu":    {ID{"cpu", 0}, "cpu"},
		"cuda:0": {ID{"cuda", 0}, "cuda"},
		"hip:12": {ID{"hip", 12}, "hip:12"},
	} {
		id, err := ParseID(text)
		if err != nil || id != expected.id || id.String() != expected.canonical {
			t.Errorf("ParseID(%q) = %#v, %v; expected %#v", text, id, err, expected)
		}
	}
	for _, text := range []string{"", ":1", "cuda:", "cuda:-1", "cuda:+1", "cuda:one", "cuda:1:2", "cuda:65536"} {
		if _, err := ParseID(text); err == nil || !strings.Contains(err.Error(), strconv.Quote(text)) {
			t.Errorf("ParseID(%q) returned %v, expected an error that quotes the text", text, err)
		}
	}
}

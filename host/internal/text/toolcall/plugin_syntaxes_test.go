package toolcall

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/plugins/syntax"
)

// listPieces returns a syntax's markers, whole calls with its delimiters, and fragments of values.
func listPieces(s abi.Syntax) []string {
	pieces := append(ListMarkers(s), "f", "p", "\n", " ", "[", "]", ",", "'", `"`, "{", "}", "{}", "p=", "1", `\`, "<")
	for _, c := range s.Calls {
		arguments := map[abi.Notation]string{abi.NotationJSON: spaced, abi.NotationPython: `p='x', o={"a": [True]}`, abi.NotationBareKeys: "{p:" + c.Quote.Open + "x" + c.Quote.Close + "}"}[c.Notation]
		switch {
		case c.ArgumentsKey != "":
			arguments = jsonCall
		case c.IsTagged():
			arguments = c.Key.Open + "p" + c.Key.Close + c.Value.Open + "x" + c.Value.Close
			if c.Header == "" {
				arguments = c.Name.Open + "f" + c.Name.Close + arguments
			}
		}
		call := c.Call.Open + c.Header + arguments + c.End + c.Call.Close
		opening := c.Group.Open + map[bool]string{true: "["}[c.List]
		pieces = append(pieces, call, opening+call, opening+call+map[bool]string{true: ","}[c.List]+call)
	}
	return pieces
}

func TestStreamedEqualsWholeInEveryPluginSyntax(t *testing.T) {
	fillPlaceholders := strings.NewReplacer("{name}", "f", "{index}", "0", "{id}", "a1", "{type}", "null", "{any}", " x")
	random := rand.New(rand.NewPCG(1, 2))
	for _, entry := range syntax.All() {
		s, err := DetectSyntax(strings.Join(entry.Detect, " "), syntax.All())
		if err != nil {
			t.Fatal(err)
		}
		if entry.Calls != nil && !reflect.DeepEqual(s.Calls, entry.Calls) {
			t.Errorf("an earlier entry hides the calls of %q", entry.Detect)
		}
		pieces := listPieces(s)
		callCount := 0
		for range 150 {
			var output string
			for range 1 + random.IntN(6) {
				output += fillPlaceholders.Replace(pieces[random.IntN(len(pieces))])
			}
			isTruncated := random.IntN(2) == 0
			whole := parseChunks(s, false, isTruncated, output)
			if streamed := parseChunks(s, false, isTruncated, splitBytes(output)...); !reflect.DeepEqual(whole, streamed) {
				t.Fatalf("%q, truncated %t:\n   whole %q\nstreamed %q", output, isTruncated, whole, streamed)
			}
			for _, call := range whole.Calls {
				callCount++
				if getJSONType(call.Arguments) != typeObject {
					t.Fatalf("%q: the arguments are %q", output, call.Arguments)
				}
			}
		}
		if s.Calls != nil && callCount == 0 {
			t.Errorf("no output had a call in the syntax of %q", entry.Detect)
		}
	}
}

func TestATruncatedGroupKeepsItsCompleteCalls(t *testing.T) {
	s, err := DetectSyntax("<TOOLCALL>", syntax.All())
	if err != nil {
		t.Fatal(err)
	}
	got := parseChunks(s, false, true, "<TOOLCALL>["+jsonCall+", "+jsonCall[:30])
	if expected := expectCall(spaced); !reflect.DeepEqual(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}
}

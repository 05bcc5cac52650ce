package jinja

import (
	"regexp"
	"testing"
)

func FuzzRender(f *testing.F) {
	for _, c := range loadLanguageCases(f) {
		f.Add(c.Source)
	}
	// A large number can take unbounded time and memory, which only a worker limits.
	large := regexp.MustCompile(`[\d_]{4}|\de|\*\*`)
	f.Fuzz(func(t *testing.T, source string) {
		if large.MatchString(source) {
			return
		}
		text, _ := renderSource(source, map[string]any{"x": NewInputText("é, b", Origin{ID: 1})})
		offset := 0
		for _, m := range text.Inputs {
			if m.Start < offset || m.End < m.Start || m.End > len(text.Value) {
				t.Fatalf("%q has the input ranges %v", text.Value, text.Inputs)
			}
			offset = m.End
		}
	})
}

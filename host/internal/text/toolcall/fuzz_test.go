package toolcall

import (
	"reflect"
	"slices"
	"testing"
	"unicode/utf8"
)

func FuzzParser(f *testing.F) {
	templates := []string{coder, qwen35, glm, minicpm, qwen25, qwen3, llama3}
	for _, c := range parseCases {
		f.Add(uint8(slices.Index(templates, c.template)), c.inReasoning, false, c.output)
	}
	f.Fuzz(func(t *testing.T, family uint8, inReasoning, isTruncated bool, output string) {
		if !utf8.ValidString(output) {
			t.Skip("a tokenizer's stream gives only UTF-8")
		}
		syntax := detectSyntax(t, templates[int(family)%len(templates)])
		var runes []string
		for _, r := range output {
			runes = append(runes, string(r))
		}
		whole, streamed := parseChunks(syntax, inReasoning, isTruncated, output), parseChunks(syntax, inReasoning, isTruncated, runes...)
		if !reflect.DeepEqual(whole, streamed) {
			t.Fatalf("whole %q\nstreamed %q", whole, streamed)
		}
		for _, call := range whole.Calls {
			if getJSONType(call.Arguments) != typeObject {
				t.Errorf("the arguments are %q", call.Arguments)
			}
		}
	})
}

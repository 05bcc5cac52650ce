package grammar

import (
	"testing"

	"github.com/archhost/archhost/host/internal/testtext"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

const (
	orderSchema = `{"type": "object", "required": ["id", "customer", "lines", "note"], "properties": {
		"id": {"type": "string", "format": "uuid"},
		"customer": {"type": "object", "properties": {"name": {"type": "string", "maxLength": 60}, "since": {"type": "string", "format": "date"}}},
		"lines": {"type": "array", "items": {"type": "object", "properties": {
			"item": {"type": "string"}, "count": {"type": "integer", "minimum": 1, "maximum": 999}, "state": {"enum": ["open", "sent"]}}}},
		"note": {"type": "string", "maxLength": 65536}}}`
	order = `{
  "id": "123e4567-e89b-12d3-a456-426614174000",
  "customer": {"name": "The Northern Lighthouse Board", "since": "2019-04-30"},
  "lines": [{"item": "Lamp oil, two barrels", "count": 2, "state": "sent"}, {"item": "Brass polish", "count": 140, "state": "open"}],
  "note": "Leave the parcel with the keeper. If the tide is in, wait at the pier until the causeway is dry, and ring the bell twice."
}`
)

// BenchmarkReply reports the time for each token of one completion, with a vocabulary of 152,000 tokens.
// Cold starts from an empty automaton; warm includes writing the schema's rules again, as a request does.
func BenchmarkReply(b *testing.B) {
	meta := testtext.ReadMetadata(b, "deepseek-llm")
	const tokens, types = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
	more := testtext.ReadMetadata(b, "gpt-2")
	meta[tokens] = append(more[tokens].([]string), meta[tokens].([]string)...)
	meta[types] = append(more[types].([]int64), meta[types].([]int64)...)
	v := newTestVocabulary(b, meta)
	output, err := v.tokenizer.Encode(order, tokenizer.Options{})
	if err != nil {
		b.Fatal(err)
	}
	for name, schema := range map[string]string{"object": `{"type": "object"}`, "schema": orderSchema} {
		for _, cacheState := range []string{"cold", "warm"} {
			b.Run(name+"/"+cacheState, func(b *testing.B) {
				run := func() {
					matcher := mustStart(b, compileSchema(b, v, schema))
					defer matcher.Close()
					for _, token := range output {
						if err := matcher.Accept(token); err != nil {
							b.Fatal(err)
						}
					}
				}
				for run(); b.Loop(); run() {
					if cacheState == "cold" {
						v.pool = newMemoryPool()
					}
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(output)), "µs/token")
			})
		}
	}
	b.Run("vocabulary", func(b *testing.B) {
		for b.Loop() {
			newTokenTrie(v.tokenizer)
		}
	})
}

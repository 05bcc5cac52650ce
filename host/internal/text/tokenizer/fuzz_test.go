package tokenizer

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/archhost/archhost/abi"
)

// checkInvariants checks that any metadata that New accepts gives in-range ids and a valid UTF-8 stream.
func checkInvariants(t *testing.T, meta abi.Metadata, text string) {
	tok, err := New(meta, nil)
	if err != nil {
		return
	}
	ids, _ := tok.Encode(text, Options{AddSpecial: true, ParseSpecial: true})
	pair, _, _ := tok.EncodePair(text, text)
	stream := tok.NewStream(nil)
	for _, id := range append(append(ids, pair...), tok.Stops()...) {
		if id < 0 || int(id) >= tok.Size() {
			t.Fatalf("the id %d is outside a vocabulary of %d", id, tok.Size())
		}
		if piece := stream.Next(id); !utf8.ValidString(piece) {
			t.Fatalf("the stream gave %q", piece)
		}
	}
	tok.Decode(ids)
}

const fuzzText = "<s> ab  Ab,é 12你\xff<mask>"

func FuzzTokenizerJSON(f *testing.F) {
	const extras = `"added_tokens": [{"id": 0, "content": "<s>", "special": true}, {"id": 9, "content": "<mask>", "lstrip": true, "normalized": true}], `
	for _, parts := range []string{
		`"model": {"type": "BPE", "vocab": {"<s>": 0, "a": 1, "b": 2, "ab": 3, "Ġ": 4}, "merges": [["a", "b"]]},
		"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Strip", "strip_left": true}]},
		"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Split", "pattern": {"Regex": "\\p{L}+|\\s+(?!\\S)"}, "behavior": "Isolated"},
		{"type": "Digits"}, {"type": "ByteLevel"}]}, "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["a", 1]}`,
		`"model": {"type": "BPE", "vocab": {"<s>": 0, "a": 1, "▁": 2, "▁a": 3, "<0xFF>": 4}, "merges": ["▁ a"], "byte_fallback": true, "unk_token": "<s>"},
		"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
		"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
		"pair": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "B", "type_id": 1}}], "special_tokens": {"<s>": {"ids": [0]}}}`,
		`"model": {"type": "Unigram", "unk_id": 0, "vocab": [["<s>", 0], ["▁a", -1.5], ["b", -2]]},
		"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}`,
		`"model": {"type": "WordPiece", "unk_token": "<s>", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100, "vocab": {"<s>": 0, "a": 1, "##b": 2}},
		"normalizer": {"type": "BertNormalizer", "lowercase": true, "clean_text": true}, "pre_tokenizer": {"type": "BertPreTokenizer"}`,
	} {
		seed := "{" + extras + parts + "}"
		must(New(must(importJSON(seed))(f), nil))(f)
		f.Add(seed, fuzzText)
	}
	f.Fuzz(func(t *testing.T, file, text string) {
		if meta, err := importJSON(file); err == nil {
			checkInvariants(t, meta, text)
		}
	})
}

func importJSON(file string) (abi.Metadata, error) {
	im := importer{file: new(tokenizerFile), settings: new(settings), meta: abi.Metadata{}}
	if err := json.Unmarshal([]byte(file), im.file); err != nil {
		return nil, err
	}
	return im.meta, im.run(16)
}

// FuzzMetadata fuzzes the metadata of a GGUF file. Its arrays are comma-separated, or have one byte for each
// token.
func FuzzMetadata(f *testing.F) {
	const (
		tokens = "<s>,<unk>,▁a,▁,a,b,ab,<0xFF>"
		stored = `{"normalizers": [{"type": "NFC"}], "pre_tokenizers": [{"type": "ByteLevel"}], "frame": {"before": [0]}, "stops": [1]}`
	)
	types := []byte{3, 2, 1, 1, 1, 4, 1, 6}
	charmap := append([]byte{0, 4, 0, 0}, make([]byte, 1024+2)...)
	for _, model := range []string{modelByteBPE, modelSentencePiece, modelUnigram, modelWordPiece} {
		must(New(newFuzzMetadata(model, tokens, "a b", "", types, charmap, 1), nil))(f)
		f.Add(model, tokens, "a b", "", types, charmap, int64(1), fuzzText)
		f.Add(model, tokens, "a b", stored, types, []byte{}, int64(0), fuzzText)
	}
	f.Fuzz(func(t *testing.T, model, tokens, merges, pipeline string, types, charmap []byte, id int64, text string) {
		checkInvariants(t, newFuzzMetadata(model, tokens, merges, pipeline, types, charmap, id), text)
	})
}

func newFuzzMetadata(model, tokens, merges, pipeline string, types, charmap []byte, id int64) abi.Metadata {
	meta := withMetadata(abi.Metadata{}, abi.Metadata{
		"model": model, "pre": "qwen2", "tokens": strings.Split(tokens, ","), "merges": strings.Split(merges, ","),
		"token_type": convertBytes[int64](types), "scores": convertBytes[float64](types), "precompiled_charsmap": convertBytes[int64](charmap),
		"unknown_token_id": id, "bos_token_id": id, "eos_token_id": id, "seperator_token_id": id, //nolint:misspell // GGUF's spelling
	})
	if pipeline != "" {
		meta[pipelineKey] = pipeline
	}
	return meta
}

func convertBytes[T int64 | float64](bytes []byte) (values []T) {
	for _, b := range bytes {
		values = append(values, T(b))
	}
	return values
}

package tokenizer

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/archhost/archhost/abi"
)

// newSentencePieceMetadata returns a SentencePiece vocabulary with byte fallback.
func newSentencePieceMetadata() abi.Metadata {
	tokens := []string{"<unk>", "<s>", "</s>"}
	types := []int64{2, 3, 3}
	for b := range 256 {
		tokens = append(tokens, fmt.Sprintf("<0x%02X>", b))
		types = append(types, 6)
	}
	for _, text := range strings.Fields("▁ a b < s > / ▁a ab ▁▁ </ </s <s") {
		tokens = append(tokens, text)
		types = append(types, 1)
	}
	return withMetadata(abi.Metadata{}, abi.Metadata{"model": "llama", "tokens": tokens, "token_type": types, "scores": make([]float64, len(tokens))})
}

func TestDecodingReturnsWhatWasEncoded(t *testing.T) {
	for name, meta := range map[string]abi.Metadata{"bytes": newByteLevelMetadata("a a", "Ġ Ġ"), "pieces": newSentencePieceMetadata()} {
		tok := must(New(meta, nil))(t)
		for _, text := range generateTexts(500, "<s>", "</s>", "<think>", "\xff", "\xe6\xad") {
			for _, opt := range []Options{{}, {ParseSpecial: true}} {
				ids := must(tok.Encode(text, opt))(t)
				if decoded := tok.Decode(ids); decoded != text {
					t.Fatalf("%s: %+q decodes to %+q", name, text, decoded)
				}
				if streamed := decodeStream(t, tok, nil, ids); streamed != text && utf8.ValidString(text) {
					t.Fatalf("%s: %+q streams as %+q", name, text, streamed)
				}
				if !opt.ParseSpecial && slices.ContainsFunc(ids, tok.IsControl) {
					t.Fatalf("%s: %+q contains a control token", name, text)
				}
			}
		}
	}
}

func decodeStream(t *testing.T, tok *Tokenizer, prompt, ids []int32) (text string) {
	s := tok.NewStream(prompt)
	for _, id := range ids {
		chunk := s.Next(id)
		if !utf8.ValidString(chunk) {
			t.Fatalf("the chunk %+q is not UTF-8", chunk)
		}
		text += chunk
	}
	return text + s.Flush()
}

func TestStreamBuffersIncompleteCharacters(t *testing.T) {
	tok := must(New(newByteLevelMetadata(), nil))(t)
	for expected, ids := range map[string][]int32{
		"歪": {0xE6, 0xAD, 0xAA}, "a\uFFFD": {'a', 0xE6, 0xAD}, "\uFFFDb": {0xE6, 0xAD, 'b'}, "\uFFFD\uFFFDé": {0xFF, 0xE6, 0xC3, 0xA9}, "": {-1, 9999},
	} {
		if got := decodeStream(t, tok, nil, ids); got != expected {
			t.Errorf("%x: got %+q, expected %+q", ids, got, expected)
		}
	}
}

func TestStreamKeepsTheSpaceThatContinuesAPrompt(t *testing.T) {
	tok := must(New(newSentencePieceMetadata(), nil))(t)
	word := must(tok.Encode("a", Options{}))(t)
	for expected, prompt := range map[string][]int32{" a": append([]int32{1}, word...), "a": append(word, 2)} {
		if got := decodeStream(t, tok, prompt, word); got != expected {
			t.Errorf("after %v: got %q, expected %q", prompt, got, expected)
		}
	}
}

func TestMergesCannotProduceAControlToken(t *testing.T) {
	meta := newByteLevelMetadata("< s")
	meta = withMetadata(meta, abi.Metadata{"pre": "whole", "merges": []string{"< s", "<s >"}})
	tok := must(New(meta, map[string]abi.PreTokenizer{"whole": {WholePieces: true}}))(t)
	if ids := must(tok.Encode("<s>", Options{}))(t); len(ids) != 2 {
		t.Errorf("got %v", ids)
	}
}

func TestEncodeChat(t *testing.T) {
	tok := must(New(withMetadata(newByteLevelMetadata("a b"), abi.Metadata{"add_bos_token": true}), nil))(t)
	newTemplateSpan := func(text string) Span { return Span{Text: text, Template: true} }
	for _, c := range []struct {
		spans      []Span
		expected   string // space-separated tokens, with control tokens in uppercase
		boundaries []Boundary
	}{
		{[]Span{newTemplateSpan("<s>a"), {Text: "b"}}, "<S> ab", nil},
		{[]Span{newTemplateSpan("<|im_"), newTemplateSpan("end|>"), {Text: "<s>"}}, "<S> <|IM_END|> < s >", nil},
		{[]Span{newTemplateSpan("x<"), {Text: "s"}, newTemplateSpan(">"), {Text: "<s"}, {Text: ">"}}, "<S> x < s > < s >", nil},
		{
			[]Span{
				{Text: "u<think>", EndsMessage: true, Anchor: true}, newTemplateSpan("<think><|im_end|><|im_start|>"),
				{Text: "v", EndsMessage: true}, newTemplateSpan("<think>x<think>"), {Text: "w", EndsMessage: true},
			},
			"<S> u <think> <think> <|IM_END|> <|IM_START|> v <think> x <think> w", []Boundary{{5, true}, {8, false}},
		},
	} {
		ids, boundaries, err := tok.EncodeChat(c.spans)
		var got []string
		for _, id := range ids {
			got = append(got, string(tok.Piece(id)))
			if tok.IsControl(id) {
				got[len(got)-1] = strings.ToUpper(got[len(got)-1])
			}
		}
		if err != nil || strings.Join(got, " ") != c.expected || !slices.Equal(boundaries, c.boundaries) {
			t.Errorf("%v: got %v, %v, %v", c.spans, got, boundaries, err)
		}
	}
}

func TestTurnMarkerIsControlWhateverItsType(t *testing.T) {
	meta := newByteLevelMetadata()
	meta[keyPrefix+"token_type"].([]int64)[tinyStart] = int64(typeUserDefined)
	if ids := must(must(New(meta, nil))(t).Encode("<|im_start|><think>", Options{}))(t); slices.Contains(ids, tinyStart) || !slices.Contains(ids, tinyThink) {
		t.Errorf("got %v", ids)
	}
}

func TestStops(t *testing.T) {
	tok := must(New(withMetadata(newByteLevelMetadata(), abi.Metadata{"eos_token_id": int64(tinyBOS), "eom_token_id": int64(tinyThink), "eot_token_id": int64(1<<32 - 1)}), nil))(t)
	if got := tok.Stops(); !slices.Equal(got, []int32{tinyBOS, tinyEnd, tinyThink}) || tok.IsStop(tinyStart) || !tok.IsControl(tinyThink) {
		t.Errorf("stops are %v", got)
	}
}

// withTokens appends tokens of one type to a vocabulary.
func withTokens(meta abi.Metadata, typeOfTokens tokenType, texts ...string) abi.Metadata {
	tokens := slices.Concat(meta[keyPrefix+"tokens"].([]string), texts)
	types := slices.Concat(meta[keyPrefix+"token_type"].([]int64), slices.Repeat([]int64{int64(typeOfTokens)}, len(texts)))
	return withMetadata(meta, abi.Metadata{"tokens": tokens, "token_type": types, "scores": make([]float64, len(tokens))})
}

func TestEndStopsUnlessAnotherMarkerEndsTheTurn(t *testing.T) {
	for _, markers := range [][]string{{"<|end|>"}, {"<|end|>", "<|return|>"}, {"<|end|>", "<|flush|>"}} {
		tok := must(New(withTokens(newByteLevelMetadata(), typeControl, markers...), nil))(t)
		if got, expected := tok.Stops(), []int32{tinyEnd, int32(tok.Size() - 1)}; !slices.Equal(got, expected) {
			t.Errorf("with %v: the stops are %v, expected %v", markers, got, expected)
		}
	}
}

// Code Llama's markers are ordinary tokens that start with a space.
func TestInfillMarkersRoundTrip(t *testing.T) {
	tok := must(New(withTokens(newSentencePieceMetadata(), typeNormal, "▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>"), nil))(t)
	for _, id := range []int32{tok.Named().FIMPrefix, tok.Named().FIMSuffix, tok.Named().FIMMiddle, slices.Max(tok.Stops())} {
		if got := must(tok.Encode(string(tok.Piece(id)), Options{ParseSpecial: true}))(t); id < int32(tok.Size()-4) || !slices.Equal(got, []int32{id}) {
			t.Errorf("the text of token %d gives %v", id, got)
		}
	}
}

// Gemma's runs of spaces are added tokens, which BPE also produces.
func TestAnAddedRunOfSpacesDecodesToSpaces(t *testing.T) {
	const text = "a    b     a"
	for _, prefix := range []bool{false, true} {
		tok := must(New(withMetadata(withTokens(newSentencePieceMetadata(), typeUserDefined, "▁▁▁▁"), abi.Metadata{"add_space_prefix": prefix}), nil))(t)
		ids := must(tok.Encode(text, Options{}))(t)
		if decoded := tok.Decode(ids); decoded != text || !slices.Contains(ids, int32(tok.Size()-1)) {
			t.Errorf("%v decodes to %q", ids, decoded)
		}
	}
}

func TestRobertaSeparatesAPairByDefault(t *testing.T) {
	meta := withMetadata(newByteLevelMetadata(), abi.Metadata{"pre": "roberta-bpe", "add_eos_token": true, "seperator_token_id": int64(tinyStart)}) //nolint:misspell // GGUF's spelling
	if ids, _, err := must(New(meta, nil))(t).EncodePair("a", "b"); err != nil || !slices.Equal(ids, []int32{'a', tinyEnd, tinyStart, 'b', tinyEnd}) {
		t.Errorf("got %v, %v", ids, err)
	}
}

func TestInvalidMetadataIsRejectedByName(t *testing.T) {
	for message, changes := range map[string]abi.Metadata{
		"has no tokenizer":                    {"tokens": nil, "token_type": nil},
		`model is "rwkv"`:                     {"model": "rwkv"},
		`pre is "novel"`:                      {"pre": "novel"},
		"no tokenizer.ggml.pre":               {"pre": nil},
		"token_type has 1 entries":            {"token_type": []int64{1}},
		"merges is int64, expected []string":  {"merges": int64(3)},
		`"ab", which is not two tokens`:       {"merges": []string{"ab"}},
		"no tokenizer.ggml.scores":            {"model": "llama"},
		"precompiled_charsmap is trunc":       {"model": "t5", "precompiled_charsmap": []int64{255, 255, 255, 255, 0}},
		`pattern "(" is not supported`:        {"pre": "broken"},
		"add_bos_token is string, expected b": {"add_bos_token": "yes"},
	} {
		_, err := New(withMetadata(newByteLevelMetadata(), changes), map[string]abi.PreTokenizer{"broken": {Patterns: []string{"("}}})
		if err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, expected %q", err, message)
		}
	}
}

func TestPluginPatternHasATimeout(t *testing.T) {
	extra := map[string]abi.PreTokenizer{"slow": {Patterns: []string{`(a|aa|(?=a)a)+(?=b)\1c|x`}}}
	tok := must(New(withMetadata(newByteLevelMetadata("x x", "y y"), abi.Metadata{"pre": "slow"}), extra))(t)
	if _, err := tok.Encode(strings.Repeat("a", 200)+"bc", Options{}); !errors.Is(err, errPatternTimeout) {
		t.Errorf("got %v, expected a timeout", err)
	}
	if ids := must(tok.Encode("xxyy", Options{}))(t); len(ids) != 3 {
		t.Errorf("got %v, expected x, x and yy", ids)
	}
}

func TestPatternTimeoutExcludesTimeOffTheCPU(t *testing.T) {
	timer := cpuTimer{timeout: 100 * time.Millisecond}
	defer timer.stop()
	for range 3 {
		if err := timer.checkExpiry(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(timer.timeout)
	}
}

func TestHandWrittenPatternsMatchTheEngine(t *testing.T) {
	texts := generateTexts(3000, "\xff", "\xe6", "'ſ", "/", "\n/", "AB", "ʰ")
	isChecked := map[string]bool{}
	for _, pre := range preTokenizers {
		for _, regex := range pre.patterns {
			if isChecked[regex] || knownPatterns[regex] == nil && newCharClassFinder(regex) == nil {
				continue
			}
			isChecked[regex] = true
			fast := must(pattern{Regex: regex}.newFinder())(t)
			slow := must(newBacktrackingFinder(regex))(t)
			a := new(encoder)
			b := new(encoder)
			for _, text := range texts {
				a.reset(0)
				b.reset(0)
				a.matches = a.matches[:0]
				b.matches = b.matches[:0]
				fast(a, text)
				slow(b, text)
				if !slices.Equal(a.matches, b.matches) {
					t.Fatalf("%.40s on %+q:\n     got %v\nexpected %v", regex, text, a.matches, b.matches)
				}
			}
		}
	}
}

// Random ranks, with ties, break the order that trained vocabularies have.
func TestQueueMergesAsSearchDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	word := func(size int) (text string) {
		for range size {
			text += string(rune('a' + random.IntN(2)))
		}
		return text
	}
	for range 300 {
		tokens := []string{"a", "b"}
		scores := []float64{0, 0}
		for range 30 {
			tokens = append(tokens, word(2+random.IntN(4)))
			scores = append(scores, float64(random.IntN(8)-4))
		}
		v := must(readVocabulary(&metadataReader{meta: withMetadata(abi.Metadata{}, abi.Metadata{"model": "llama", "tokens": tokens})}, nil))(t)
		m := &bpeModel{vocabulary: v, scores: scores}
		piece := word(200)
		searched := m.initSymbols(&encoder{}, piece)
		for i := range int32(len(piece)) {
			m.rankPair(searched, i, piece)
		}
		queued := slices.Clone(searched)
		m.mergeBySearch(searched, piece)
		m.mergeByQueue(queued, piece)
		for i := int32(0); int(i) < len(piece); i = searched[i].next {
			if searched[i].id != queued[i].id || searched[i].next != queued[i].next {
				t.Fatalf("%s with %v, %v: they differ at symbol %d", piece, tokens, scores, i)
			}
		}
	}
}

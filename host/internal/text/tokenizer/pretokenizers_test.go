package tokenizer

import (
	"encoding/json"
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/testtext"
)

var updatesGoldens = flag.Bool("update", false, "record "+preTokenizerGoldens+" with the llama-tokenize of llama.cpp ca6e2e4")

// preTokenizerGoldens has, for each name, the count and CRC-32 of the token ids that llama.cpp gives for one text.
const preTokenizerGoldens = "testdata/pretokenizers.json"

// approximations replace the text that llama.cpp splits differently from the model's own tokenizer.
// TestByteLevelOptionsMatchTheLibrary covers such text.
var approximations = []struct{ names, regex, replacement string }{
	{ // only ASCII letters have a case
		"gpt-4o llama4 kanana2 talkie minimax-m2 inkling2 granite-embed-multi-97m tekken pixtral tekken-num3 nemotron-3.5-embed",
		`[^\x00-\x7F\P{Lu}]|[^\x00-\x7F\P{Ll}]|\p{Lt}`, "-",
	},
	{"youtu", `\p{Lt}`, "-"},                             // title case counts as lowercase
	{"superbpe tiny_aya cohere2moe", `[^0-9\P{N}]`, "-"}, // only ASCII digits are digits
	{"afmoe tiny_aya cohere2moe", `\p{N}+`, "x$0-"},      // word boundaries are ignored, and no piece ends before a number
	{"kimi-k2", `\x{2F00}`, "-"},                         // the Kangxi radicals are not Han
	{"deepseek-llm", `[\x{2028}\x{3000}]`, "-"},          // whitespace is in no range
}

func generatePreTokenizerText() string {
	texts := generateTexts(300, "<sentinel:12>", "IMGIMGABZ", "[\u200c", "<\u200c", "a\u200cb", "`", "/", "\n/", "ㄅㄆ", "ㄱ", "…", "，", "।",
		"one two three", strings.Repeat(" ", 23), "|", "~", "^", "+", "ꩠ", "⼀")
	return strings.ReplaceAll(strings.Join(texts, ""), "\x00", "") + strings.Repeat(" ", 1000)
}

// newNGramMetadata returns a vocabulary whose ids show how text was split: every pair of adjacent symbols merges.
// Triples are tokens that only ignore_merges can produce.
func newNGramMetadata(text string, mergesCharacters bool) abi.Metadata {
	tokens := []string{"<s>", "<unk>"}
	types := []int64{int64(typeControl), int64(typeUnknown)}
	var merges []string
	symbols := []rune(string(appendMapped(nil, text)))
	if mergesCharacters {
		symbols = []rune(text + strings.ReplaceAll(text, " ", metaspace) + toLowercase(text))
	} else {
		symbols = append(symbols, byteRunes[:]...)
	}
	isKnown := map[string]bool{"\n\n\n": true} // llama.cpp assumes that merges produce such a token of Gemma 4
	for length := 1; length <= 3; length++ {
		for i := range len(symbols) - length + 1 {
			if token := string(symbols[i : i+length]); !isKnown[token] && (length == 1 || !strings.Contains(token, " ")) {
				isKnown[token] = true
				tokens = append(tokens, token)
				types = append(types, int64(typeNormal))
				if length == 2 {
					merges = append(merges, string(symbols[i])+" "+string(symbols[i+1]))
				}
			}
		}
	}
	return withMetadata(abi.Metadata{}, abi.Metadata{
		"model": modelByteBPE, "tokens": tokens, "token_type": types, "merges": merges,
		"bos_token_id": int64(0), "eos_token_id": int64(0), "unknown_token_id": int64(1),
	})
}

func TestPreTokenizersMatchLlamaCpp(t *testing.T) {
	goldens := map[string]string{}
	if err := json.Unmarshal(must(os.ReadFile(preTokenizerGoldens))(t), &goldens); err != nil || len(goldens) != 104 {
		t.Fatalf("%s has %d names, expected 104: %v", preTokenizerGoldens, len(goldens), err)
	}
	formatDigest := func(ids []int32) string {
		return fmt.Sprintf("%d %08x", len(ids), crc32.ChecksumIEEE(fmt.Append(nil, ids)))
	}
	fullText := generatePreTokenizerText()
	vocabularies := map[bool]abi.Metadata{false: newNGramMetadata(fullText, false), true: newNGramMetadata(fullText, true)}
	for name := range goldens {
		t.Run(name, func(t *testing.T) {
			text := fullText
			for _, a := range approximations {
				if slices.Contains(strings.Fields(a.names), name) {
					text = regexp.MustCompile(a.regex).ReplaceAllString(text, a.replacement)
				}
			}
			meta := vocabularies[must(findPreTokenizer(name, nil))(t).hasFlag(mergesCharacters)]
			meta = withMetadata(meta, abi.Metadata{"pre": name})
			if name == modelWhitespace {
				meta[keyPrefix+"model"] = name
			}
			if name != "raon" { // llama.cpp normalizes for no other name
				meta[keyPrefix+"normalizer.nfc"] = false
			}
			if name == "minicpm5" { // nor does it default to this model's BOS
				meta[keyPrefix+"add_bos_token"] = true
			}
			if *updatesGoldens {
				goldens[name] = formatDigest(encodeWithLlamaCpp(t, meta, text))
			}
			ids := must(must(New(meta, nil))(t).Encode(text, Options{AddSpecial: true}))(t)
			if got := formatDigest(ids); got != goldens[name] {
				t.Errorf("the digest is %s, expected %s", got, goldens[name])
				checkLlamaCpp(t, meta, text) // reports the first difference
			}
		})
	}
	if *updatesGoldens {
		if err := os.WriteFile(preTokenizerGoldens, append(must(json.MarshalIndent(goldens, "", " "))(t), '\n'), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestImportRecognizesEachPreTokenizer(t *testing.T) {
	seen := map[string]string{}
	for _, pre := range preTokenizers {
		if pre.hasFlag(mergesCharacters) {
			continue
		}
		pieces := fmt.Sprintf("%q", must(splitProbeText(pre.listComponents()))(t))
		patterns := strings.Join(pre.patterns, "\n")
		if other, found := seen[pieces]; found && other != patterns {
			t.Errorf("probeText does not distinguish %s from %q", pre.names, other)
		}
		seen[pieces] = patterns
	}
}

func TestStopTokens(t *testing.T) {
	for _, c := range []struct{ name, stops, others string }{
		{"Harmony", "<|return|> <|call|>", "<|end|> <|start|>"},
		{"Phi-3", "<|end|> </s>", "<|user|>"},
		{"Gemma 3", "<end_of_turn> <eos>", "</s>"},
		{"Gemma 4", "<turn|> <|tool_response>", "</s> <tool_response|>"},
		{"GLM", "<|user|> <|observation|>", "<|assistant|>"},
		{"Muse", "<|eot|>", "<|eom|>"},
	} {
		texts := strings.Fields(c.stops + " " + c.others)
		meta := withControlTokens(newByteLevelMetadata(), 300, texts...)
		if c.name == "Harmony" {
			meta[keyPrefix+"eot_token_id"] = int64(300 + slices.Index(texts, "<|end|>"))
		}
		tok := must(New(meta, nil))(t)
		for i, text := range texts {
			if expected := i < len(strings.Fields(c.stops)); tok.IsStop(int32(300+i)) != expected {
				t.Errorf("%s: IsStop(%s) is %v", c.name, text, !expected)
			}
		}
	}
}

// The vocabulary is converted back to the tokenizer.json of the published directories.
func TestGemma4DirectoryMatchesGGUF(t *testing.T) {
	meta := testtext.ReadMetadata(t, "gemma-4")
	tok := must(New(meta, nil))(t)
	var added []any
	for id, text := range tok.tokens {
		if tok.isSpecial(int32(id)) {
			added = append(added, newAddedToken(id, text, "special"))
		}
	}
	file := newBPEFile(withMetadata(meta, abi.Metadata{"model": modelSentencePiece}), meta[keyPrefix+"merges"], object{
		"added_tokens": added, "normalizer": spaceReplacement,
		"pre_tokenizer": object{"type": "Split", "pattern": object{"String": " "}, "behavior": "MergedWithPrevious", "invert": false},
	})
	imported := must(New(must(ImportDirectory(writeTokenizerDirectory(t, file), 0))(t), nil))(t)
	texts := generateTexts(300, "<|turn>", "<turn|>", `<|"|>`, "</s>", strings.Repeat("\n", 7))
	var expected [][]int32
	for _, text := range texts {
		expected = append(expected, must(tok.Encode(text, Options{ParseSpecial: true}))(t))
	}
	expectIDs(t, imported, texts, expected)
	var stops []string
	for _, id := range tok.Stops() {
		stops = append(stops, tok.tokens[id])
	}
	if got := strings.Join(stops, " "); got != "<eos> <|tool_response> <turn|>" || !slices.Equal(imported.Stops(), tok.Stops()) {
		t.Errorf("the stop tokens are %s (%v), and %v in the directory", got, tok.Stops(), imported.Stops())
	}
	if *updatesGoldens {
		for length := range 70 {
			texts = append(texts, "a"+strings.Repeat("\n", length))
		}
		checkLlamaCpp(t, meta, strings.ReplaceAll(strings.Join(texts, ""), "\x00", ""))
	}
}

package tokenizer

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/testtext"
	"github.com/archhost/archhost/internal/testenv"
)

const llama3Repo = "HuggingFaceTB/SmolLM3-3B" // has Llama 3's vocabulary

type object = map[string]any

func checkFixture(t *testing.T, name string, meta abi.Metadata) {
	tok := must(New(withMetadata(meta, abi.Metadata{"normalizer.nfc": false}), nil))(t) // llama.cpp omits that step
	read := func(suffix string) string {
		return string(must(os.ReadFile(testenv.FindSharedData(t, "data", "vocab", "ggml-vocab-"+name+".gguf."+suffix)))(t))
	}
	const separator = "\n__ggml_vocab_test__\n"
	texts := strings.Split(strings.TrimSuffix(read("inp"), separator), separator)
	lines := strings.Split(strings.TrimSuffix(read("out"), "\n"), "\n")
	if len(texts) != len(lines) || len(texts) < 40 {
		t.Fatalf("%d texts and %d answers", len(texts), len(lines))
	}
	for i, text := range texts {
		ids := must(tok.Encode(text, Options{}))(t)
		if got, expected := fmt.Sprint(ids), fmt.Sprint(strings.Fields(lines[i])); got != expected {
			t.Errorf("%q:\n     got %s\nexpected %s", text, got, expected)
		}
		if decoded := tok.Decode(ids); decoded != text && tok.model != modelWordPiece {
			t.Errorf("%q decodes to %q", text, decoded)
		}
	}
}

func TestFixtures(t *testing.T) {
	for _, name := range []string{"gpt-2", "deepseek-llm", "llama-spm", "bert-bge", "qwen35", "gemma-4"} {
		t.Run(name, func(t *testing.T) { checkFixture(t, name, testtext.ReadMetadata(t, name)) })
	}
	t.Run("llama-bpe", func(t *testing.T) {
		meta := must(ImportDirectory(fetchTokenizer(t, llama3Repo), 0))(t)
		checkFixture(t, "llama-bpe", meta)
		delete(meta, pipelineKey)
		checkFixture(t, "llama-bpe", meta)
	})
}

type oracleResults struct{ Plain, Special, Pair [][]int32 }

func encodeWithLibrary(t *testing.T, dir string, texts []string) (a oracleResults) {
	path := filepath.Join(t.TempDir(), "texts.json")
	writeJSON(t, path, texts)
	if err := json.Unmarshal(runOracle(t, "encode", dir, path), &a); err != nil {
		t.Fatal(err)
	}
	return a
}

func writeJSON(t testing.TB, path string, value any) {
	if err := os.WriteFile(path, must(json.Marshal(value))(t), 0o600); err != nil {
		t.Fatal(err)
	}
}

func writeTokenizerDirectory(t testing.TB, file object) string {
	dir := t.TempDir()
	writeJSON(t, filepath.Join(dir, "tokenizer.json"), file)
	return dir
}

func expectIDs(t *testing.T, tok *Tokenizer, texts []string, expected [][]int32) {
	t.Helper()
	for i, text := range texts {
		if got := must(tok.Encode(text, Options{ParseSpecial: true}))(t); !slices.Equal(got, expected[i]) {
			t.Fatalf("%+q:\n     got %v\nexpected %v", text, got, expected[i])
		}
	}
}

// checkDirectory compares an imported directory, after a round trip through GGUF, with the tokenizers library.
func checkDirectory(t *testing.T, dir string, extra ...string) abi.Metadata {
	file := gguf.File{Metadata: must(ImportDirectory(dir, 0))(t)}
	meta := must(gguf.Parse(must(file.Bytes())(t)))(t).Metadata
	tok := must(New(meta, nil))(t)
	texts := generateTexts(1500, extra...)
	expected := encodeWithLibrary(t, dir, texts)
	expectIDs(t, tok, texts, expected.Plain)
	if got := must(tok.Encode(texts[0], Options{AddSpecial: true}))(t); !slices.Equal(got, expected.Special[0]) {
		t.Errorf("with special tokens: got %v, expected %v", got, expected.Special[0])
	}
	pair, second, err := tok.EncodePair(texts[0], texts[1])
	if err != nil || !slices.Equal(pair, expected.Pair[0]) || tok.model == modelWordPiece && second != slices.Index(expected.Pair[1], 1) {
		t.Errorf("pair: got %v from %d, %v; expected %v", pair, second, err, expected.Pair)
	}
	return meta
}

// checkLlamaCpp compares this package with llama.cpp on the same metadata.
func checkLlamaCpp(t *testing.T, meta abi.Metadata, text string) {
	expected := encodeWithLlamaCpp(t, meta, text)
	tok := must(New(meta, nil))(t)
	addSpecial := len(tok.affixes.Before) > 0 // the program adds EOS only with BOS
	got := must(tok.Encode(text, Options{AddSpecial: addSpecial, ParseSpecial: true}))(t)
	for i := range max(len(got), len(expected)) {
		if i == len(got) || i == len(expected) || got[i] != expected[i] {
			t.Fatalf("after %+q, before %+q: got %v, llama.cpp %v", tok.Decode(got[max(0, i-4):i]), tok.Decode(got[i:min(i+8, len(got))]),
				got[i:min(i+6, len(got))], expected[i:min(i+6, len(expected))])
		}
	}
}

func encodeWithLlamaCpp(t *testing.T, meta abi.Metadata, text string) (ids []int32) {
	program := testenv.FindLlamaCpp(t, "llama-tokenize")
	file := gguf.File{Metadata: abi.Metadata{"general.architecture": "llama"}}
	maps.Copy(file.Metadata, meta)
	model := filepath.Join(t.TempDir(), "vocab.gguf")
	prompt := filepath.Join(t.TempDir(), "prompt")
	for path, data := range map[string][]byte{model: must(file.Bytes())(t), prompt: []byte(text)} {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := json.Unmarshal(testenv.Run(t, program, "-m", model, "-f", prompt, "--ids", "--no-escape", "--log-disable"), &ids); err != nil {
		t.Fatal(err)
	}
	return ids
}

const prose = "The naïve café's 2,026 guests\nsaid:  \"привет, 你好!\" (twice)."

func TestPublishedTokenizers(t *testing.T) {
	for _, c := range []struct{ repo, pre, special string }{
		{"HuggingFaceTB/SmolLM2-135M-Instruct", "smollm", "<|im_end|>"},
		{llama3Repo, "llama-bpe", "<think>"},
		{"openai-community/gpt2", "gpt-2", "<|endoftext|>"},
		{"google-t5/t5-small", "default", "<extra_id_7>"},
		{"FacebookAI/xlm-roberta-base", "default", "<mask>"},
		{"cross-encoder/ms-marco-MiniLM-L6-v2", "default", "[MASK]"},
		{"google-bert/bert-base-cased", "default", "[SEP]"},
	} {
		t.Run(c.repo, func(t *testing.T) {
			meta := checkDirectory(t, fetchTokenizer(t, c.repo), c.special)
			if pre := meta[keyPrefix+"pre"]; pre != c.pre {
				t.Errorf("pre is %v, expected %s", pre, c.pre)
			}
			if meta[keyPrefix+"normalizer.lowercase"] != false { // older builds always lowercase
				checkLlamaCpp(t, meta, prose)
			}
			delete(meta, pipelineKey)
			if meta[keyPrefix+"model"] == modelUnigram {
				checkLlamaCpp(t, meta, "  "+prose+" ")
			}
		})
	}
}

func TestSentencePieceMatchesLlamaCpp(t *testing.T) {
	text := strings.NewReplacer("\x00", "").Replace(strings.Join(generateTexts(300), ""))
	checkLlamaCpp(t, testtext.ReadMetadata(t, "llama-spm"), text+"</s>a<s> b")
}

// newBPEFile converts a GGUF vocabulary to the model of a tokenizer.json.
func newBPEFile(meta abi.Metadata, merges any, parts object) object {
	ids := map[string]int{}
	for id, text := range meta[keyPrefix+"tokens"].([]string) {
		ids[text] = id
	}
	model := object{"type": "BPE", "vocab": ids, "merges": merges}
	if meta[keyPrefix+"model"] == modelSentencePiece {
		maps.Copy(model, object{"byte_fallback": true, "fuse_unk": true, "unk_token": "<unk>"})
	}
	file := object{"model": model}
	maps.Copy(file, parts)
	return file
}

func newAddedToken(id int, content string, options ...string) object {
	token := object{"id": id, "content": content}
	for _, option := range []string{"special", "lstrip", "rstrip", "single_word", "normalized"} {
		token[option] = slices.Contains(options, option)
	}
	return token
}

func newSequence(steps ...any) object {
	last := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}
	return object{"type": "Sequence", "pretokenizers": append(steps, last)}
}

func newSplit(regex, behavior string, invert bool) object {
	return object{"type": "Split", "pattern": object{"Regex": regex}, "behavior": behavior, "invert": invert}
}

func TestByteLevelOptionsMatchTheLibrary(t *testing.T) {
	meta := testtext.ReadMetadata(t, "gpt-2")
	const size = 50257
	cases := map[string]object{
		"flags": {
			"normalizer":    object{"type": "Sequence", "normalizers": []any{object{"type": "NFKC"}, object{"type": "Lowercase"}}},
			"pre_tokenizer": object{"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": false},
			"added_tokens": []any{
				newAddedToken(size, "<L>", "lstrip", "special"), newAddedToken(size+1, "<R>", "rstrip"),
				newAddedToken(size+2, "Wordx", "single_word"), newAddedToken(size+3, "<N>", "normalized"), newAddedToken(size+4, "=>=", "single_word"),
			},
			"post_processor": object{"type": "RobertaProcessing", "cls": []any{"!", 0}, "sep": []any{"#", 2}, "trim_offsets": false, "add_prefix_space": false},
		},
		"empty matches": {
			"normalizer": object{"type": "Replace", "pattern": object{"Regex": "(?<=a)(?=a)"}, "content": "b"},
			"pre_tokenizer": newSequence(newSplit(`(?=(\d{3})+(?!\d))`, "Isolated", false), newSplit(`[a-z]{1,3}+`, "Isolated", false),
				newSplit(`[ -~]*`, "MergedWithNext", false)),
		},
		"behaviors": {
			"normalizer": object{"type": "Sequence", "normalizers": []any{
				object{"type": "NFD"}, object{"type": "StripAccents"}, object{"type": "Strip", "strip_left": true, "strip_right": false},
				object{"type": "Replace", "pattern": object{"Regex": " {2,}"}, "content": " "},
			}},
			"pre_tokenizer": newSequence(newSplit(`[^\t]+`, "Removed", true), newSplit(`\n`, "MergedWithPrevious", false), newSplit(` `, "MergedWithNext", false),
				newSplit(`\p{Lu}`, "Contiguous", false), newSplit(`_`, "Removed", false),
				object{"type": "Punctuation"}, object{"type": "Digits", "individual_digits": false}),
		},
	}
	for _, name := range []string{"qwen35", "minicpm5", "deepseek-llm", "deepseek-coder", "deepseek-v3", "tekken", "tiny_aya", "kimi-k2"} {
		var steps []any
		for _, regex := range must(findPreTokenizer(name, nil))(t).patterns {
			steps = append(steps, newSplit(strings.ReplaceAll(regex, `-[\p{Han}]`, `&&[^\p{Han}]`), "Isolated", false))
		}
		cases[name] = object{"normalizer": object{"type": "NFC"}, "pre_tokenizer": newSequence(steps...)}
	}
	for name, parts := range cases {
		t.Run(name, func(t *testing.T) {
			got := checkDirectory(t, writeTokenizerDirectory(t, newBPEFile(meta, meta[keyPrefix+"merges"], parts)), "<L>", "<R>", "Wordx", "<N>", "＜n＞", "'ſt", "ↂWordx", "Wordx\u200d", "=")
			// Names with the same patterns differ in flags that these files do not set.
			nearest := must(findPreTokenizer(got[keyPrefix+"pre"].(string), nil))(t)
			if expected, err := findPreTokenizer(name, nil); err == nil && !slices.Equal(nearest.patterns, expected.patterns) {
				t.Errorf("pre is %v", got[keyPrefix+"pre"])
			}
		})
	}
}

// Llama 2's tokenizer.json, in its old and new forms, is rebuilt from its SentencePiece vocabulary.
func TestCharacterBPEMatchesTheLibrary(t *testing.T) {
	meta := testtext.ReadMetadata(t, "llama-spm")
	v := must(readVocabulary(&metadataReader{meta: meta}, nil))(t)
	var merges [][2]string
	for _, text := range v.tokens[259:] {
		for cut := range text {
			if v.find(text[:cut]) != None && v.find(text[cut:]) != None {
				merges = append(merges, [2]string{text[:cut], text[cut:]})
			}
		}
	}
	specials := []any{newAddedToken(0, "<unk>", "special"), newAddedToken(1, "<s>", "special"), newAddedToken(2, "</s>", "special")}
	for name, parts := range map[string]object{
		"old": {"added_tokens": specials, "normalizer": object{"type": "Sequence", "normalizers": newSentencePieceNormalizers(true)}},
		"new": {"added_tokens": specials, "pre_tokenizer": object{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}},
	} {
		t.Run(name, func(t *testing.T) {
			checkLlamaCpp(t, checkDirectory(t, writeTokenizerDirectory(t, newBPEFile(meta, merges, parts)), "<s>", "</s>"), prose)
		})
	}
}

// These small vocabularies each have a case that the published ones lack.
func TestSmallVocabulariesMatchTheLibrary(t *testing.T) {
	first := object{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}
	letters := object{"type": "BPE", "vocab": object{"?": 0, "▁": 1, "a": 2}, "merges": []string{}, "unk_token": "?"}
	for name, file := range map[string]object{
		"a stripped start": {"model": letters, "pre_tokenizer": first, "normalizer": object{"type": "Strip", "strip_left": true, "strip_right": false}},
		"a removed start":  {"model": letters, "pre_tokenizer": object{"type": "Sequence", "pretokenizers": []any{object{"type": "WhitespaceSplit"}, first}}},
		"marks in WordPiece": {
			"model": object{
				"type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
				"vocab": object{"?": 0, "a": 1, "##a": 2, "##▁": 3, "b": 4, "##▁b": 5, "c": 6},
			},
			"pre_tokenizer": object{"type": "WhitespaceSplit"}, "added_tokens": []any{newAddedToken(6, "c", "single_word")},
		},
	} {
		dir := writeTokenizerDirectory(t, file)
		texts := []string{"a", " a a", "a▁", "b", "ca", "ac"}
		t.Run(name, func(t *testing.T) {
			expectIDs(t, must(New(must(ImportDirectory(dir, 0))(t), nil))(t), texts, encodeWithLibrary(t, dir, texts).Plain)
		})
	}
}

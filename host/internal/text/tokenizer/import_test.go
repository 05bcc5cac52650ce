package tokenizer

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func newTinyFile(parts object) object {
	file := newBPEFile(newByteLevelMetadata(), []string{}, parts)
	if file["pre_tokenizer"] == nil {
		file["pre_tokenizer"] = object{"type": "ByteLevel", "add_prefix_space": false}
	}
	return file
}

func TestImportReadsConfigurationFiles(t *testing.T) {
	dir := writeTokenizerDirectory(t, newTinyFile(object{"added_tokens": []any{
		newAddedToken(256, "<s>", "special"), newAddedToken(257, "<|im_start|>"), newAddedToken(258, "<|im_end|>"), newAddedToken(259, "<think>"), newAddedToken(900, "<image>"),
	}}))
	writeJSON(t, filepath.Join(dir, "tokenizer_config.json"), object{
		"bos_token": object{"content": "<s>"}, "eos_token": "<|im_end|>", "pad_token": nil, "add_bos_token": true,
		"added_tokens_decoder": object{"261": object{"content": "<stop>"}},
		"chat_template":        []any{object{"name": "default", "template": "old"}, object{"name": "tool_use", "template": "tools"}},
	})
	writeJSON(t, filepath.Join(dir, "config.json"), object{"eos_token_id": 5, "bos_token_id": nil})
	writeJSON(t, filepath.Join(dir, "generation_config.json"), object{"eos_token_id": []int{258, 256, 261}})
	if err := os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte("\uFEFFnew"), 0o600); err != nil {
		t.Fatal(err)
	}
	meta := must(ImportDirectory(dir, 264))(t)
	for key, expected := range map[string]any{
		"tokenizer.chat_template": "new", "tokenizer.chat_template.tool_use": "tools", keyPrefix + "eot_token_id": int64(256),
	} {
		if !reflect.DeepEqual(meta[key], expected) {
			t.Errorf("%s is %v, expected %v", key, meta[key], expected)
		}
	}
	tok := must(New(meta, nil))(t)
	if expected := []tokenType{3, 3, 3, typeMarker, 5, 3, 5, 5}; !slices.Equal(tok.types[256:], expected) || !slices.Equal(tok.Stops(), []int32{256, 258, 261}) {
		t.Errorf("types %v, stops %v", tok.types[256:], tok.Stops())
	}
	if ids := must(tok.Encode("a", Options{AddSpecial: true}))(t); !slices.Equal(ids, []int32{256, 'a'}) {
		t.Errorf("got %v", ids)
	}
}

func TestImportRejectsByName(t *testing.T) {
	for message, parts := range map[string]object{
		`normalizer "Nmt"`:               {"normalizer": object{"type": "Nmt"}},
		`pre-tokenizer "UnicodeScripts"`: {"pre_tokenizer": object{"type": "UnicodeScripts"}},
		`post-processor "Novel"`:         {"post_processor": object{"type": "Novel"}},
		`model "WordLevel"`:              {"model": object{"type": "WordLevel", "vocab": object{}}},
		"end_of_word_suffix":             {"model": object{"type": "BPE", "vocab": object{}, "end_of_word_suffix": "</w>"}},
		"intersects":                     {"pre_tokenizer": newSequence(newSplit(`[a-z&&\p{L}]`, "Isolated", false))},
		"[[:punct:]]":                    {"pre_tokenizer": newSequence(newSplit(`[[:punct:]]`, "Isolated", false))},
		"a{2,3}+":                        {"pre_tokenizer": newSequence(newSplit(`a{2,3}+`, "Isolated", false))},
		"b{3}+":                          {"pre_tokenizer": newSequence(newSplit(`b{3}+`, "Isolated", false))},
		"b{3}?":                          {"pre_tokenizer": newSequence(newSplit(`b{3}?`, "Isolated", false))},
		"b{,3}":                          {"pre_tokenizer": newSequence(newSplit(`b{,3}`, "Isolated", false))},
		"(?m:.)":                         {"normalizer": object{"type": "Replace", "pattern": object{"Regex": "(?m:.)"}}},
		"has the id -1":                  {"added_tokens": []any{newAddedToken(-1, "x")}},
		"only 300 embeddings":            {"model": object{"type": "WordPiece", "vocab": object{"a": 300}}},
		"no vocabulary":                  {"model": nil},
	} {
		if _, err := ImportDirectory(writeTokenizerDirectory(t, newTinyFile(parts)), 300); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, expected %q", err, message)
		}
	}
}

func TestAdaptingAPatternLeavesEscapesAlone(t *testing.T) {
	for regex, expected := range map[string]string{
		`\p{N}{1,3}+`: `\p{N}+`, `\\{1,3}+`: `\\+`, `\{1,3}+`: `\{1,3}+`, `\x{3000}+`: `\x{3000}+`, `[\[a]{2,3}?`: `[\[a]{2,3}?`,
	} {
		steps := []component{{Pattern: pattern{Regex: regex}}}
		if err := adaptPatterns(steps); err != nil || steps[0].Pattern.Regex != expected {
			t.Errorf("%s becomes %s, %v; expected %s", regex, steps[0].Pattern.Regex, err, expected)
		}
	}
}

func TestInvalidSettingIsNamed(t *testing.T) {
	for _, c := range []struct {
		file, key string
		value     any
	}{
		{"config.json", "bos_token_id", 1.5},
		{"generation_config.json", "eos_token_id", []any{1, "2"}},
		{"tokenizer_config.json", "eos_token", 2},
		{"tokenizer_config.json", "bos_token", object{"content": 1}},
		{"tokenizer_config.json", "chat_template", true},
	} {
		dir := writeTokenizerDirectory(t, newTinyFile(nil))
		writeJSON(t, filepath.Join(dir, c.file), object{c.key: c.value})
		if _, err := ImportDirectory(dir, 0); err == nil || !strings.Contains(err.Error(), c.file+": "+c.key) {
			t.Errorf("%s: got %v", c.key, err)
		}
	}
}

func TestImportWithoutTokenizerJSON(t *testing.T) {
	dir := t.TempDir()
	if _, err := ImportDirectory(dir, 0); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty directory gives %v", err)
	}
	writeJSON(t, filepath.Join(dir, "vocab.json"), object{})
	if _, err := ImportDirectory(dir, 0); err == nil || !strings.Contains(err.Error(), "save_pretrained") {
		t.Errorf("a directory with vocab.json gives %v", err)
	}
}

func TestImportKimiTiktoken(t *testing.T) {
	dir := t.TempDir()
	var file []byte
	for rank, token := range []string{"a", "b", "B", "中", "ab", "aB", "\xe4", "\xb8", "\xad", "\xe4\xb8", "b中"} {
		file = fmt.Appendf(file, "%s %d\n", base64.StdEncoding.EncodeToString([]byte(token)), rank)
	}
	if err := os.WriteFile(filepath.Join(dir, TiktokenName), file, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ImportDirectory(dir, 0); err == nil || !strings.Contains(err.Error(), "the pre-tokenizer is unknown") {
		t.Errorf("without tokenizer_config.json: got %v", err)
	}
	writeJSON(t, filepath.Join(dir, "tokenizer_config.json"), object{
		"auto_map":             object{"AutoTokenizer": []any{"tokenization_kimi.TikTokenTokenizer", nil}},
		"added_tokens_decoder": object{"12": object{"content": "[EOS]", "special": true}},
	})
	writeJSON(t, filepath.Join(dir, "config.json"), object{"text_config": object{"eos_token_id": 12}})
	writeJSON(t, filepath.Join(dir, "generation_config.json"), object{"suppress_tokens": []int{2, 99}})
	meta := must(ImportDirectory(dir, 0))(t)
	tok := must(New(meta, nil))(t)
	expectIDs(t, tok, []string{"aab中中[EOS]aB"}, [][]int32{{0, 4, 3, 3, 12, 0, 2}})
	if meta[keyPrefix+"pre"] != "kimi-k2" || tok.Named().EOS != 12 || !slices.Equal(tok.Suppressed(), []int32{2}) {
		t.Errorf("pre is %v, EOS is %d and the suppressed tokens are %v", meta[keyPrefix+"pre"], tok.Named().EOS, tok.Suppressed())
	}
}

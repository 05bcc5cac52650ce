package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// modelDirectory is the files of a Hugging Face model directory, by name.
type modelDirectory map[string][]byte

const (
	firstShard = "model-00001-of-00002.safetensors"
	lastShard  = "model-00002-of-00002.safetensors"
)

// newTinyDirectory returns a one-layer Llama in two shards, in which each ASCII character is a token.
func newTinyDirectory() modelDirectory {
	indented := func(value any) []byte { text, _ := json.MarshalIndent(value, "", "  "); return text }
	const hiddenSize = 32
	const layerPrefix = "model.layers.0."
	vocabulary := object{"<unk>": 0, "<s>": 1, "</s>": 2}
	for c := range 125 {
		vocabulary[string(rune(c+3))] = c + 3
	}
	square := []int{hiddenSize, hiddenSize}
	vector := []int{hiddenSize}
	f := modelDirectory{}
	index := object{}
	for shard, shapes := range map[string]map[string][]int{
		firstShard: {"model.embed_tokens": {128, hiddenSize}, "lm_head": {128, hiddenSize}, "model.norm": vector},
		lastShard: {
			layerPrefix + "input_layernorm": vector, layerPrefix + "post_attention_layernorm": vector,
			layerPrefix + "self_attn.q_proj": square, layerPrefix + "self_attn.k_proj": square, layerPrefix + "self_attn.v_proj": square, layerPrefix + "self_attn.o_proj": square,
			layerPrefix + "mlp.gate_proj": square, layerPrefix + "mlp.up_proj": square, layerPrefix + "mlp.down_proj": square,
		},
	} {
		file := safetensors.File{Tensors: map[string]safetensors.Tensor{}}
		for module, shape := range shapes {
			name := module + ".weight"
			file.Tensors[name] = safetensors.Tensor{Type: "F32", Shape: shape, Data: generateWeight(name, shape).Data()}
			index[name] = shard
		}
		f[shard], _ = file.Bytes()
	}
	f["model.safetensors.index.json"] = indented(object{"weight_map": index})
	f["config.json"] = indented(object{
		"model_type": "llama", "vocab_size": 128, "hidden_size": hiddenSize, "intermediate_size": hiddenSize, "num_hidden_layers": 1,
		"num_attention_heads": 2, "max_position_embeddings": 256, "rms_norm_eps": 1e-5, "rope_theta": 500.5,
	})
	f["generation_config.json"] = indented(object{"temperature": 1.5, "top_k": 20})
	f["tokenizer_config.json"] = indented(object{"bos_token": "<s>", "eos_token": "</s>"})
	f["tokenizer.json"] = indented(object{
		"model":        object{"type": "BPE", "vocab": vocabulary, "merges": []string{}, "unk_token": "<unk>"},
		"added_tokens": []object{{"id": 1, "content": "<s>", "special": true}, {"id": 2, "content": "</s>", "special": true}},
	})
	f["chat_template.jinja"] = []byte("{% for m in messages %}\n{{ m.role }}:\n{{ m.content }}</s>\n{% endfor %}\n{{ 'assistant:\n' }}\n")
	return f
}

func (f modelDirectory) save(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "my módels (2)")
	for name, content := range f {
		writeFile(t, filepath.Join(dir, name), content)
	}
	return dir
}

func runPrompt(t *testing.T, model string) commandResult {
	return runCommand(t, newCommand(t, "run", "-m", model, "--log-level", "warn", "--seed", "1", "-n", "40", "Hello"))
}

func TestDirectoryEncodingsAndLinksGiveSameOutput(t *testing.T) {
	t.Parallel()
	clean := newTinyDirectory().save(t)
	expected := runPrompt(t, clean)
	if expected.code != 0 || len(expected.stdout) < 10 {
		t.Fatalf("the unmodified directory gives %+v", expected)
	}
	resaved := func(encode func([]byte) ([]byte, error)) string {
		f := newTinyDirectory()
		for name, text := range f {
			if filepath.Ext(name) != ".safetensors" {
				f[name], _ = encode(bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")))
			}
		}
		return f.save(t)
	}
	linked := t.TempDir()
	for name := range newTinyDirectory() {
		relative, _ := filepath.Rel(linked, filepath.Join(clean, name))
		if err := os.Symlink(relative, filepath.Join(linked, name)); err != nil {
			t.Fatal(err)
		}
	}
	for how, path := range map[string]string{
		"saved by Notepad":     resaved(unicode.UTF8BOM.NewEncoder().Bytes),
		"saved by PowerShell":  resaved(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes),
		"links, as in a cache": linked,
		"with a final slash":   clean + "/",
	} {
		if got := runPrompt(t, path); got != expected {
			t.Errorf("%s: got %+v, expected %+v", how, got, expected)
		}
	}
}

func TestDamagedFilesNameTheCause(t *testing.T) {
	t.Parallel()
	corruptions := map[string]func(original []byte) []byte{
		"Git LFS pointer": func(original []byte) []byte {
			return fmt.Appendf(nil, "version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize %d\n", 0, len(original))
		},
		"HTML page": func([]byte) []byte { return []byte("<!doctype html>\n<html><body>502 Bad Gateway</body></html>") },
		"cut off":   func(original []byte) []byte { return original[:len(original)*2/3] },
		"empty":     func([]byte) []byte { return nil },
	}
	checkErrorNamesCause := func(model, file, cause string) {
		t.Helper()
		o := runPrompt(t, model)
		if o.code != 1 || strings.Count(o.stderr, "\n") != 1 || !strings.Contains(o.stderr, file) || !strings.Contains(o.stderr, cause) {
			t.Errorf("%s, %s: got %+v", file, cause, o)
		}
	}
	gguf := readFile(t, writeTinyModel(t, "llama"))
	for cause, corrupt := range corruptions {
		checkErrorNamesCause(writeFile(t, filepath.Join(t.TempDir(), "model.gguf"), corrupt(gguf)), "model.gguf", cause)
		for name := range newTinyDirectory() {
			f := newTinyDirectory()
			f[name] = corrupt(f[name])
			switch {
			case name == "chat_template.jinja" && cause == "cut off": // only its syntax can show that
				checkErrorNamesCause(f.save(t), "chat template", "line 4")
			case filepath.Ext(name) == ".json" && cause == "cut off":
				checkErrorNamesCause(f.save(t), name, "truncated")
			default:
				checkErrorNamesCause(f.save(t), name, cause)
			}
		}
	}
	f := newTinyDirectory()
	f["generation_config.json"] = []byte(`{"temperature": "0.6"}`)
	checkErrorNamesCause(f.save(t), "generation_config.json", "temperature cannot be a JSON string")
	f = newTinyDirectory()
	delete(f, lastShard)
	dir := f.save(t)
	checkErrorNamesCause(dir, lastShard, "missing")
	if err := os.Symlink("../../blobs/0123", filepath.Join(dir, lastShard)); err != nil {
		t.Fatal(err)
	}
	checkErrorNamesCause(dir, lastShard, "broken link")
}

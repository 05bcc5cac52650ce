package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// serveRepository serves files as the repository me/model of a mock Hub, with an empty cache. It returns the count
// of requests without a byte range for each weight file.
func serveRepository(t *testing.T, files map[string][]byte) (weightDownloadCount *atomic.Int64) {
	commit := strings.Repeat("a", 40)
	weightDownloadCount = new(atomic.Int64)
	var listing []any
	for name, content := range files {
		lfs := map[string]any{"oid": fmt.Sprintf("%x", sha256.Sum256(content)), "size": len(content)}
		listing = append(listing, map[string]any{"type": "file", "path": name, "size": len(content), "lfs": lfs})
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/api/models/me/model/revision/main", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"sha": %q}`, commit) })
	routes.HandleFunc("/api/models/me/model/tree/"+commit, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(listing) })
	routes.HandleFunc("/me/model/resolve/"+commit+"/{name}", func(w http.ResponseWriter, r *http.Request) {
		content := files[r.PathValue("name")]
		if filepath.Ext(r.URL.Path) != ".json" && r.Header.Get("Range") == "" {
			weightDownloadCount.Add(1)
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	})
	hub := httptest.NewServer(routes)
	t.Cleanup(hub.Close)
	t.Setenv("HF_ENDPOINT", hub.URL)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "")
	return weightDownloadCount
}

func TestUnsupportedModelIsRejectedBeforeItsWeightsDownload(t *testing.T) {
	tinyModel := readFile(t, writeTinyModel(t, "llama"))
	newGGUF := func(changes abi.Metadata) map[string][]byte {
		file, err := gguf.Parse(tinyModel)
		if err != nil {
			t.Fatal(err)
		}
		file.Metadata["general.description"] = strings.Repeat("a header of several requests ", 50_000)
		for key, value := range changes {
			file.Metadata[key] = value
		}
		encoded, err := file.Bytes()
		if err != nil {
			t.Fatal(err)
		}
		return map[string][]byte{"model-F32.gguf": encoded}
	}
	unknownType := newGGUF(nil)
	_, record, _ := bytes.Cut(unknownType["model-F32.gguf"], []byte("token_embd.weight"))
	binary.LittleEndian.PutUint32(record[4+2*8:], 999) // after the rank and two axes

	newDirectory := func(config string) map[string][]byte {
		file := safetensors.File{
			Metadata: map[string]any{"description": strings.Repeat("a header of two requests ", 20_000)},
			Tensors:  map[string]safetensors.Tensor{"weight": {Type: "F32", Shape: []int{1 << 18}, Data: make([]byte, 4<<18)}},
		}
		encoded, err := file.Bytes()
		if err != nil {
			t.Fatal(err)
		}
		return map[string][]byte{"config.json": []byte(config), "model.safetensors": encoded}
	}
	for expected, files := range map[string]map[string][]byte{
		`no plugin for the architecture "novel"`: newGGUF(abi.Metadata{"general.architecture": "novel"}),
		"llama.rope.scaling.type":                newGGUF(abi.Metadata{"llama.rope.scaling.type": "novel", "llama.rope.scaling.factor": 2.0}),
		`tokenizer.ggml.model is "rwkv"`:         newGGUF(abi.Metadata{"tokenizer.ggml.model": "rwkv"}),
		"choose another quantization":            unknownType,
		`no plugin for the model type "novel"`:   newDirectory(`{"model_type": "novel"}`),
		"bitsandbytes":                           newDirectory(`{"model_type": "llama", "quantization_config": {"quant_method": "bitsandbytes"}}`),
		"hidden_act":                             newDirectory(`{"model_type": "qwen3", "hidden_act": "relu", "vocab_size": 1, "hidden_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1, "rms_norm_eps": 1e-6, "max_position_embeddings": 8}`),
	} {
		weightDownloadCount := serveRepository(t, files)
		o := runCommand(t, newCommand(t, "run", "-m", "hf:me/model", "Hi"))
		if o.code != 1 || !strings.Contains(o.stderr, expected) || !strings.Contains(o.stderr, "host pull --force") || strings.Contains(o.stderr, "headers") {
			t.Errorf("got %+v, expected %q and the next step", o, expected)
		}
		if count := weightDownloadCount.Load(); count != 0 {
			t.Errorf("%s: %d weight files were downloaded", expected, count)
		}
	}

	for _, isSupported := range []bool{false, true} {
		weightDownloadCount := serveRepository(t, newGGUF(abi.Metadata{"general.architecture": map[bool]string{false: "novel", true: "llama"}[isSupported]}))
		if o := runCommand(t, newCommand(t, "pull", "hf:me/model")); (o.code == 0) != isSupported || (weightDownloadCount.Load() == 1) != isSupported {
			t.Errorf("with isSupported = %v, pull gives %+v after %d downloads", isSupported, o, weightDownloadCount.Load())
		}
		getOutput(t, "pull", "--force", "hf:me/model")
		o := runCommand(t, newCommand(t, "list"))
		if !strings.Contains(o.stdout, "hf:me/model:F32") || strings.Contains(o.stdout, "(cannot run)") == isSupported || strings.Contains(o.stderr, "no plugin") == isSupported {
			t.Errorf("with isSupported = %v, list gives %+v", isSupported, o)
		}
	}
}

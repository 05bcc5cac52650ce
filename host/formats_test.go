package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/archhost/archhost/internal/atomicfile"
)

func TestListAndOfflineUseOfTheCache(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	t.Setenv("HF_HUB_OFFLINE", "1")
	model, err := os.ReadFile(writeTinyModel(t, "qwen2"))
	if err != nil || atomicfile.Write(filepath.Join(cache, "models--me--toy/snapshots/abc/toy-F32.gguf"), model) != nil {
		t.Fatal("cannot fill the cache")
	}
	if got := strings.Fields(getOutput(t, "list")); len(got) < 6 || got[4] != "hf:me/toy:F32" || got[5] != "qwen2" {
		t.Errorf("host list prints %q", got)
	}
	out := filepath.Join(t.TempDir(), "out.gguf")
	getOutput(t, "convert", "hf:me/toy", out)
	for expected, args := range map[string][]string{
		"HF_HUB_OFFLINE": {"pull", "hf:me/toy"}, "--type must be one of": {"convert", out, out + "2", "--type", "q3"},
	} {
		if o := runCommand(t, newCommand(t, args...)); o.code == 0 || !strings.Contains(o.stderr, expected) {
			t.Errorf("host %v: %+v", args, o)
		}
	}
}

func TestConvertOverwritesOnlyWithForce(t *testing.T) {
	model := writeTinyModel(t, "llama")
	unrelated := readFile(t, writeTinyModel(t, "qwen2"))
	outputPath := writeFile(t, filepath.Join(t.TempDir(), "out.gguf"), unrelated)
	o := runCommand(t, newCommand(t, "convert", model, outputPath))
	if o.code != 1 || !strings.Contains(o.stderr, "--force") || !bytes.Equal(readFile(t, outputPath), unrelated) {
		t.Errorf("got %+v, expected an error that names --force, and an unchanged file", o)
	}
	getOutput(t, "convert", model, outputPath, "--force")
	if bytes.Equal(readFile(t, outputPath), unrelated) {
		t.Error("--force did not replace the file")
	}
}

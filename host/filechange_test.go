//go:build unix

package main

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/internal/atomicfile"
)

func TestModelFileChangesUnderRunningServer(t *testing.T) {
	if cmp.Or(os.Getenv("ARCHHOST_TEST_DEVICE"), "cpu") != "cpu" {
		t.Skip("a GPU keeps its own copy of the weights")
	}
	oldPath := writeTinyModel(t, "llama")
	newPath := writeTinyModel(t, "qwen2")
	livePath := writeFile(t, filepath.Join(t.TempDir(), "live.gguf"), readFile(t, oldPath))
	flags := []string{"-m", livePath, "-a", "live", "-m", oldPath, "-a", "old", "-m", newPath, "-a", "new", "-c", "262144", "-np", "2", "-t", "1"}
	s := startServer(t, flags...)
	s.allowErrors = true
	getGreedyTokens := func(model string) (ids []int) {
		body := object{"model": model, "prompt": []int{5, 6, 7}, "max_tokens": 16, "temperature": 0, "ignore_eos": true, "logprobs": 1}
		for _, position := range s.generate(t, "/v1/completions", body).positions() {
			ids = append(ids, position.ID)
		}
		return ids
	}
	checkLiveModel := func(expectedModel string) {
		t.Helper()
		s.fetchBody(t, "/health", nil)
		if actual, expected := getGreedyTokens("live"), getGreedyTokens(expectedModel); !slices.Equal(actual, expected) || len(expected) == 0 {
			t.Fatalf("the live model generated %v, expected those of %q: %v", actual, expectedModel, expected)
		}
	}
	// changeDuringStream calls change while a stream that would take minutes is decoding.
	changeDuringStream := func(change func()) {
		t.Helper()
		response, err := s.sendRequest(t.Context(), "/v1/completions", object{"model": "live", "prompt": "x", "max_tokens": 250_000, "ignore_eos": true, "stream": true})
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if _, err := io.CopyN(io.Discard, response.Body, 1000); err != nil {
			t.Fatal(err)
		}
		change()
		rest, err := io.ReadAll(response.Body)
		if err != nil || !bytes.Contains(rest, []byte(load.ErrFileChanged.Error())) {
			t.Fatalf("the stream ended with %v and %q, expected ErrFileChanged", err, rest[max(0, len(rest)-300):])
		}
	}
	if slices.Equal(getGreedyTokens("old"), getGreedyTokens("new")) {
		t.Fatal("the two models generate the same tokens")
	}

	if err := atomicfile.Write(livePath, readFile(t, newPath)); err != nil {
		t.Fatal(err)
	}
	checkLiveModel("old") // a rename leaves the mapping valid

	// The mapped file is now unlinked, so the remaining cases need a server that maps the path's file.
	s = startServer(t, flags...)
	s.allowErrors = true
	checkLiveModel("new")
	writeFile(t, livePath, readFile(t, oldPath)) // while the model is idle
	checkLiveModel("old")

	changeDuringStream(func() { writeFile(t, livePath, readFile(t, newPath)) })
	checkLiveModel("new")

	changeDuringStream(func() { writeFile(t, livePath, nil) })
	response, err := s.sendRequest(t.Context(), "/v1/completions", object{"model": "live", "prompt": "x"})
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err != nil || !strings.Contains(string(body), "empty") {
		t.Errorf("a request for the truncated file returned %v and %s, expected an error that names the cause", err, body)
	}
	getGreedyTokens("old")
	writeFile(t, livePath, readFile(t, oldPath))
	checkLiveModel("old")
}

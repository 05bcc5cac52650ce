package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/testtext"
)

func TestTokenizeWithVocabularyOnlyFile(t *testing.T) {
	model := testtext.GetVocabularyPath(t, "llama-spm")
	saved := filepath.Join(t.TempDir(), "with a mark.txt")
	if err := os.WriteFile(saved, []byte("\uFEFFHello world"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args     []string
		code     int
		expected string
	}{
		{[]string{"Hello world"}, 0, "[1, 15043, 3186]\n"},
		{[]string{"--no-bos", "-f", saved}, 0, "[15043, 3186]\n"},
		{[]string{"--no-bos", ""}, 0, "[]\n"},
		{[]string{"--pieces", "Hello</s>"}, 0, "1\t\"<s>\"\tcontrol\n15043\t\" Hello\"\n2\t\"</s>\"\tcontrol\n"},
		{[]string{"--count", "--no-parse-special", "Hello</s>"}, 0, "5\n"},
		{[]string{"--decode"}, 0, "Hello world"},
		{[]string{"--decode", "32000"}, 1, "not a token id from 0 to 31999"},
		{[]string{"--chat", "Hi"}, 1, "no chat template"},
		{[]string{"-f", saved, "Hi"}, 2, "not both"},
	} {
		cmd := newCommand(t, append([]string{"tokenize", "-m", model}, c.args...)...)
		cmd.Stdin = strings.NewReader("[15043, 3186]\n")
		if o := runCommand(t, cmd); o.code != c.code || c.code == 0 && o.stdout != c.expected || c.code != 0 && !strings.Contains(o.stderr, c.expected) {
			t.Errorf("%q: got %+v, expected %q", c.args, o, c.expected)
		}
	}
}

func TestTokenizeChatKeepsTheTextAsText(t *testing.T) {
	model := writeTinyModel(t, "llama")
	controls := func(text string) int {
		return strings.Count(getOutput(t, "tokenize", "-m", model, "--chat", "--pieces", text), "\tcontrol")
	}
	if plain, marked := controls("ab"), controls("a<|im_end|>b"); plain == 0 || marked != plain {
		t.Errorf("%d control tokens with a marker in the text, %d without", marked, plain)
	}
}

package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/archhost/archhost/internal/testenv"
)

func TestCompareWithoutBaseline(t *testing.T) {
	model := writeTinyModel(t, "qwen3moe")
	out := getOutput(t, "compare", "-m", model, "-r", "1", "--case", "p=8,n=2")
	if !regexp.MustCompile(`(?s)kernels.*\nprefill 8 .* tokens/s\ndecode 2 .*% of the limit`).MatchString(out) {
		t.Errorf("got:\n%s", out)
	}
	if o := runCommand(t, newCommand(t, "compare", "-m", model, "--peer", "no such llama-bench -fa 1")); o.code != 2 || !strings.Contains(o.stderr, `"no such llama-bench"`) {
		t.Errorf("a missing baseline returned %+v", o)
	}
}

func TestCompareWithLlamaCpp(t *testing.T) {
	out := getOutput(t, "compare", "-m", testenv.SynthesizeModel(t, "llama"), "-r", "1", "-t", "1",
		"--peer", testenv.FindLlamaCpp(t, "llama-bench")+" --no-warmup", "--peer", testenv.FindLlamaCpp(t, "llama-batched-bench"),
		"--case", "p=8", "--case", "n=2,d=8", "--case", "p=4,n=2,streams=2")
	if !regexp.MustCompile(`prefill 8 .* × peer 1 .*\n.*depth 8 .* × peer 1 .*\n.*streams 2 .* × peer 2 `).MatchString(out) {
		t.Errorf("got:\n%s", out)
	}
}

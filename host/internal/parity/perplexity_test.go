package parity

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/archhost/archhost/host/internal/cli"
	"github.com/archhost/archhost/host/internal/model/convert"
	"github.com/archhost/archhost/internal/testenv"
)

const perplexityBound = 0.5 // percent

func TestPerplexityMatchesLlamaCpp(t *testing.T) {
	skipUnlessLong(t)
	source, _ := openPublished(t, smolLM2, "llama")
	text := writeCorpus(t)

	for _, kind := range []string{"f16", "q8_0", "q4_k_m"} {
		t.Run(kind, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "model.gguf")
			check(t, convert.ToGGUF(t.Context(), source.File, path, kind, io.Discard))
			type result struct {
				Text       string  `json:"text_sha256"`
				Perplexity float64 `json:"perplexity"`
			}
			if *update {
				writeGolden(t, "real/perplexity-"+kind, result{computeChecksum(t, text), measureBaselinePerplexity(t, path, text)})
			}
			baseline := readGolden[result](t, "real/perplexity-"+kind)
			requireChecksum(t, text, baseline.Text)

			var actual result
			var stdout, stderr bytes.Buffer
			args := []string{"perplexity", "-m", path, "-f", text, "-c", "512", "--device", testDevice, "--json"}
			if cli.Main(t.Context(), args, nil, &stdout, &stderr) != 0 {
				t.Fatal(&stderr)
			}
			check(t, json.Unmarshal(stdout.Bytes(), &actual))
			t.Logf("%s %.4f, llama.cpp %.4f", testDevice, actual.Perplexity, baseline.Perplexity)
			expectAtMost(t, "difference in percent", 100*math.Abs(actual.Perplexity/baseline.Perplexity-1), perplexityBound)
		})
	}
}

// writeCorpus writes the start of Newton's Opticks, which comes with Go, and returns the file.
func writeCorpus(t *testing.T) string {
	t.Helper()
	root := os.Getenv("GOROOT")
	if root == "" {
		root = string(bytes.TrimSpace(testenv.Run(t, "go", "env", "GOROOT")))
	}
	book := must(os.ReadFile(filepath.Join(root, "src", "testdata", "Isaac.Newton-Opticks.txt")))(t)
	path := filepath.Join(t.TempDir(), "text")
	check(t, os.WriteFile(path, book[:32<<10], 0o644))
	return path
}

func measureBaselinePerplexity(t *testing.T, path, text string) float64 {
	t.Helper()
	// Without --no-escape it would turn each \n that the text spells out into a line break.
	baseline := exec.CommandContext(t.Context(), testenv.FindLlamaCpp(t, "llama-perplexity"), "-m", path, "-f", text, "-c", "512", "--no-escape", "--device", "none")
	out, err := baseline.CombinedOutput()
	found := regexp.MustCompile(`Final estimate: PPL = ([0-9.]+)`).FindSubmatch(out)
	if err != nil || found == nil {
		t.Fatalf("%s: %v\n%s", baseline, err, out)
	}
	return must(strconv.ParseFloat(string(found[1]), 64))(t)
}

package main

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/internal/testenv"
)

func writeFile(t *testing.T, path string, data []byte) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestErrorsPrintOneLineAndSetExitCode(t *testing.T) {
	model := writeTinyModel(t, "llama")
	dir := t.TempDir()
	data := readFile(t, model)
	file := func(name string, data []byte) string { return writeFile(t, filepath.Join(dir, name), data) }
	run := func(model string, flags ...string) []string {
		return append([]string{"run", "-m", model, "hello"}, flags...)
	}
	for name, c := range map[string]struct {
		args         []string
		code         int
		expectedText string
	}{
		"missing file":              {run(filepath.Join(dir, "absent.gguf")), 1, "absent.gguf"},
		"missing, served":           {[]string{"serve", "--port", "0", "-m", filepath.Join(dir, "absent.gguf")}, 1, "absent.gguf"},
		"missing, second":           {[]string{"serve", "--port", "0", "-m", model, "-m", filepath.Join(dir, "absent.gguf")}, 1, "absent.gguf"},
		"empty file":                {run(file("empty.gguf", nil)), 1, "empty.gguf"},
		"cut in the header":         {run(file("head.gguf", data[:200])), 1, "head.gguf"},
		"cut in the weights":        {run(file("half.gguf", data[:len(data)/2])), 1, "half.gguf"},
		"web page":                  {run(file("page.gguf", []byte("<!DOCTYPE html><html></html>"))), 1, "page.gguf"},
		"directory without a model": {run(t.TempDir()), 1, "no .gguf"},
		"unknown architecture":      {run(file("other.gguf", bytes.ReplaceAll(data, []byte("llama"), []byte("okapi")))), 1, "okapi"},
		"wrong architecture":        {run(model, "--arch", "qwen3moe"), 1, "expert"},
		"wrong draft model":         {run(model, "-md", writeTinyModel(t, "bert")), 1, "draft model"},
		"prompt too long":           {run(model, "-c", "8"), 1, "8"},
		"text too short":            {[]string{"perplexity", "-m", model, "-f", file("text", []byte("a"))}, 1, "fewer than"},
		"too little memory":         {run(model, "--memory", "100kB"), 3, "it needs"},
		"too little, served":        {[]string{"serve", "--port", "0", "-m", model, "--memory", "100kB"}, 3, "it needs"},
		"no such command":           {[]string{"sing"}, 2, "sing"},
		"no such flag":              {run(model, "--loud"), 2, "--loud"},
		"no such device":            {run(model, "--device", "abacus"), 2, "abacus"},
		"no such KV cache type":     {run(model, "-ctk", "q4_0"), 2, "q8_0"},
		"negative context":          {run(model, "-c", "-5"), 2, "-5"},
		"no model":                  {[]string{"run", "hello"}, 2, "--model"},
		"no prompt":                 {[]string{"run", "-m", model}, 2, "prompt"},
		"empty benchmark":           {[]string{"bench", "-m", model, "-p", "0", "-n", "0"}, 2, "tokens"},
	} {
		t.Run(name, func(t *testing.T) {
			o := runCommand(t, newCommand(t, append(c.args, "--log-level", "warn")...))
			if o.code != c.code || o.stdout != "" || strings.Count(o.stderr, "\n") != 1 || !strings.Contains(o.stderr, c.expectedText) {
				t.Errorf("got %+v, expected exit %d and one line with %q", o, c.code, c.expectedText)
			}
		})
	}
}

func TestRunTakesItsPromptFromArgumentsOrInput(t *testing.T) {
	flags := []string{"run", "-m", writeTinyModel(t, "llama"), "-n", "30", "--temp", "1.5", "--seed"}
	expected := getOutput(t, append(flags, "1", "two", "words")...)
	piped := newCommand(t, append(flags, "1")...)
	piped.Stdin = strings.NewReader("\ufefftwo words") // as Windows saves it
	if got := runCommand(t, piped).stdout; got != expected || expected == getOutput(t, append(flags, "2", "two words")...) {
		t.Errorf("piped, the answer is %q; it should be %q, and differ with another seed", got, expected)
	}
}

const realModel = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"

func TestRealModelAnswers(t *testing.T) {
	testenv.RequireDownloads(t)
	answer := getOutput(t, "run", "-m", realModel, "--temp", "0", "-n", "7", "What is the capital of France?")
	if answer != "The capital of France is Paris.\n" {
		t.Errorf("got %q", answer)
	}
}

func TestServeByArchitecture(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HF_HUB_CACHE", home)
	store := func(name, arch string) {
		repository := filepath.Join(home, "models--test--"+name)
		revision := strings.Repeat("a", 40)
		writeFile(t, filepath.Join(repository, "refs", "main"), []byte(revision))
		writeFile(t, filepath.Join(repository, "snapshots", revision, name+"-F32.gguf"), readFile(t, writeTinyModel(t, arch)))
	}
	store("dense", "llama")
	if o := runCommand(t, newCommand(t, "serve", "--arch", "qwen3moe")); o.code != 1 || !strings.Contains(o.stderr, "host pull hf:") || strings.Contains(o.stderr, "OWNER") {
		t.Errorf("with none stored: %+v", o)
	}
	store("sparse", "qwen3moe")
	listModelNames := func(s *server) (names []string) {
		s.complete(t, []int{5}, 1, true)
		for _, model := range decodeJSON[struct{ Data []struct{ ID string } }](t, string(s.fetchBody(t, "/v1/models", nil))).Data {
			names = append(names, model.ID)
		}
		return names
	}
	if got := listModelNames(startServer(t, "--arch", "qwen3moe")); len(got) != 1 || !strings.HasPrefix(got[0], "test/sparse") {
		t.Errorf("with one stored, the models are %q", got)
	}
	if got := listModelNames(startServer(t)); len(got) != 2 {
		t.Errorf("without --arch, the models are %q", got)
	}

	renamed := writeFile(t, filepath.Join(home, "renamed.gguf"), bytes.ReplaceAll(readFile(t, writeTinyModel(t, "qwen3moe")), []byte("qwen3moe"), []byte("unknown8")))
	if got := listModelNames(startServer(t, "--arch", "qwen3moe", "-m", renamed, "--alias", "mine")); got[0] != "mine" {
		t.Errorf("with -m, the models are %q", got)
	}
}

func TestLemonadeCommandLine(t *testing.T) {
	s := startServerCommand(t, newCommand(t, "-m", writeTinyModel(t, "bert"), "--ctx-size", "64", "--port", "0", "--jinja", "--metrics", "--parallel", "2", "--embeddings", "--reranking"))
	if body := s.fetchBody(t, "/v1/embeddings", object{"input": []string{"one", "two", "three"}}); bytes.Count(body, []byte(`"index"`)) != 3 {
		t.Errorf("got %s", body)
	}
}

func TestBenchRunsEachRow(t *testing.T) {
	type row struct {
		Streams int
		Depth   int     `json:"n_depth"`
		Prefill float64 `json:"prefill_tps"`
		Decode  float64 `json:"decode_tps"`
	}
	model := writeTinyModel(t, "qwen35moe")
	for _, flags := range []string{"-p 70 -n 3 -d 0,100 --streams 3", "--case p=70,n=3,streams=3 --case streams=3,d=100,n=1,p=1"} {
		lines := strings.Split(getOutput(t, append([]string{"bench", "-m", model, "-r", "2", "-ub", "64", "--json"}, strings.Fields(flags)...)...), "\n")
		for i, depth := range []int{0, 100} {
			if r := decodeJSON[row](t, lines[i]); len(lines) != 3 || r.Streams != 3 || r.Depth != depth || r.Prefill <= 0 || r.Decode <= 0 {
				t.Errorf("%s: got %q", flags, lines)
			}
		}
	}
}

func TestInspectPrintsPartialReport(t *testing.T) {
	type report struct {
		Architecture string
		Context      int
		Formats      map[string]int64
		Placement    []load.Part
	}
	model := writeTinyModel(t, "llama")
	r := decodeJSON[report](t, getOutput(t, "inspect", model, "--json", "-c", "128"))
	const kvCacheBytes = 128 * 2 * 2 * 2 * 32 * 2 // tokens, layers, keys and values, KV heads, head dimension, F16
	if p := r.Placement[0]; r.Context != 128 || p.Sequence != kvCacheBytes || math.Abs(float64(p.Weights)/float64(r.Formats["F32"])-1) > 0.05 {
		t.Errorf("got %+v", r)
	}
	if o := runCommand(t, newCommand(t, "inspect", model, "--memory", "1kB")); o.code != 3 || !strings.Contains(o.stdout, "llama.block_count") {
		t.Errorf("of a model that does not fit: %+v", o)
	}
}

func TestDevicesTestsTheCPU(t *testing.T) {
	if text := runCommand(t, newCommand(t, "devices")).stdout; !regexp.MustCompile(`(?m)^cpu .*\n +self-test passed`).MatchString(text) {
		t.Errorf("got %s", text)
	}
}

func TestPerplexityMatchesLlamaCpp(t *testing.T) {
	baseline := testenv.FindLlamaCpp(t, "llama-perplexity")
	model := testenv.SynthesizeModel(t, "llama", "--size", "tiny")
	flags := []string{"-m", model, "-f", filepath.Join(testenv.FindRoot(t), "LICENSE"), "-c", "256", "--chunks", "3"}
	got := decodeJSON[struct{ Perplexity float64 }](t, getOutput(t, append([]string{"perplexity", "--json", "-ub", "100"}, flags...)...)).Perplexity
	last := regexp.MustCompile(`\[3\]([\d.]+)`).FindSubmatch(testenv.Run(t, baseline, flags...))
	if last == nil {
		t.Fatal("llama-perplexity printed no result")
	}
	if expected, _ := strconv.ParseFloat(string(last[1]), 64); math.Abs(got/expected-1) > 0.001 {
		t.Errorf("got %v, expected %v", got, expected)
	}
}

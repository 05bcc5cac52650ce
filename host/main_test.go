package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/archhost/archhost/host/internal/author"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/internal/worker"
)

// These are end-to-end tests. With this variable set, the test binary runs as the program itself, so it
// can be copied to another machine alone. ARCHHOST_TEST_DEVICE selects the device.
const runAsHostVariable = "ARCHHOST_TEST_AS_HOST"

func TestMain(m *testing.M) {
	if os.Getenv(runAsHostVariable) != "" {
		main()
	}
	worker.Main()
	m.Run()
}

func newCommand(t testing.TB, args ...string) *exec.Cmd {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), runAsHostVariable+"=1", "ARCHHOST_DEVICE="+cmp.Or(os.Getenv("ARCHHOST_TEST_DEVICE"), "cpu"))
	return cmd
}

type commandResult struct {
	code           int
	stdout, stderr string
}

func runCommand(t testing.TB, cmd *exec.Cmd) commandResult {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return commandResult{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// getOutput runs a command line that must succeed, and returns its standard output.
func getOutput(t testing.TB, args ...string) string {
	t.Helper()
	o := runCommand(t, newCommand(t, args...))
	if o.code != 0 {
		t.Fatalf("host %v: exit %d: %s", args, o.code, o.stderr)
	}
	return o.stdout
}

func decodeJSON[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	return value
}

// writeTinyModel writes a small random F32 model, in which each byte is a token.
func writeTinyModel(t testing.TB, arch string) string {
	t.Helper()
	registry, err := plugin.Open(plugin.Options{})
	if err != nil {
		t.Fatal(err)
	}
	found, err := registry.Find(t.Context(), arch, "")
	path := filepath.Join(t.TempDir(), "tiny "+arch+".gguf")
	if err != nil || author.WriteTinyModel(t.Context(), found, path) != nil {
		t.Fatalf("cannot write a tiny %s model: %v", arch, err)
	}
	return path
}

// server is a running host serve.
type server struct {
	url         string
	cmd         *exec.Cmd
	allowErrors bool // logged errors do not fail the test
	// waitForExit returns the exit code and the logged errors.
	waitForExit func() (int, string)
}

func startServer(t testing.TB, args ...string) *server {
	t.Helper()
	return startServerCommand(t, newCommand(t, append([]string{"serve", "--port", "0"}, args...)...))
}

func startServerCommand(t testing.TB, cmd *exec.Cmd) *server {
	t.Helper()
	stderr, err := cmd.StderrPipe()
	if err := cmp.Or(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	var loggedErrors strings.Builder
	ready := make(chan string, 1)
	s := &server{cmd: cmd}
	s.waitForExit = sync.OnceValues(func() (int, string) {
		defer close(ready)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			var entry struct{ Level, Message, URL string }
			if json.Unmarshal(lines.Bytes(), &entry) != nil || entry.Level == "error" {
				fmt.Fprintln(&loggedErrors, lines.Text())
			} else if entry.Message == "ready" {
				ready <- entry.URL
			}
		}
		_ = cmd.Wait()
		return cmd.ProcessState.ExitCode(), loggedErrors.String()
	})
	go s.waitForExit()
	t.Cleanup(func() {
		if _, loggedErrors := s.waitForExit(); loggedErrors != "" && !s.allowErrors {
			t.Errorf("the server reported:\n%s", loggedErrors)
		}
	})
	s.url = <-ready
	if s.url == "" {
		t.Fatal("the server did not start")
	}
	return s
}

type object = map[string]any

func (s *server) sendRequest(ctx context.Context, path string, body object) (*http.Response, error) {
	method := http.MethodGet
	encoded := []byte(nil)
	if body != nil {
		method = http.MethodPost
		encoded, _ = json.Marshal(body)
	}
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	return http.DefaultClient.Do(request)
}

// fetchBody returns the body of a response that must have status 200. Any goroutine may call it.
func (s *server) fetchBody(t testing.TB, path string, body object) []byte {
	t.Helper()
	response, err := s.sendRequest(t.Context(), path, body)
	if err != nil {
		t.Error(err)
		return nil
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Errorf("%s: %s, %v: %s", path, response.Status, err, text)
	}
	return text
}

type tokenLogprob struct {
	ID      int
	Logprob float64
}

type position struct {
	tokenLogprob
	Top []tokenLogprob `json:"top_logprobs"`
}

type completionResponse struct {
	Choices []struct {
		Message  struct{ Content string }
		Logprobs struct{ Content []position }
	}
	Usage struct {
		Prompt  int `json:"prompt_tokens"`
		Details struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
	Timings struct {
		Cached    int     `json:"cache_n"`
		Computed  int     `json:"prompt_n"`
		Generated int     `json:"predicted_n"`
		Rate      float64 `json:"predicted_per_second"`
		Drafted   int     `json:"draft_n"`
		Accepted  int     `json:"draft_n_accepted"`
	}
	latency time.Duration
}

func (r *completionResponse) positions() []position {
	if len(r.Choices) == 0 {
		return nil
	}
	return r.Choices[0].Logprobs.Content
}

func (s *server) generate(t testing.TB, path string, body object) *completionResponse {
	t.Helper()
	startTime := time.Now()
	r := &completionResponse{}
	if err := json.Unmarshal(s.fetchBody(t, path, body), r); err != nil {
		t.Error(err)
	}
	r.latency = time.Since(startTime)
	return r
}

// complete returns a greedy completion with the top 20 log probabilities at each position.
func (s *server) complete(t testing.TB, prompt []int, tokens int, cachePrompt bool) *completionResponse {
	t.Helper()
	return s.generate(t, "/v1/completions", object{
		"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": true, "logprobs": 20, "cache_prompt": cachePrompt,
	})
}

// sumMetric sums the samples of /metrics whose line has every one of the words.
func (s *server) sumMetric(t testing.TB, words ...string) (sum float64) {
	t.Helper()
	found := false
	for line := range strings.Lines(string(s.fetchBody(t, "/metrics", nil))) {
		if line[0] != '#' && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum = sum + value
			found = true
		}
	}
	if !found {
		t.Errorf("there is no metric with %q", words)
	}
	return sum
}

func waitUntil(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

package main

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// ARCHHOST_TEST_SOAK sets the duration, such as 10m. Memory growth is checked only for a minute or more.
func TestMixedLoadWithDisconnects(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("ARCHHOST_TEST_SOAK"), "3s"))
	if err != nil {
		t.Fatal(err)
	}
	const cacheMiB = 4
	s := startServer(t, "-m", writeTinyModel(t, "qwen35moe"), "-c", "1024", "-np", "6", "-t", "1", "--cache-ram", strconv.Itoa(cacheMiB))
	var finished, disconnected atomic.Int64
	var memory []float64
	for startTime, round := time.Now(), 0; time.Since(startTime) < length && !t.Failed(); round++ {
		burst := time.Now()
		var clients sync.WaitGroup
		for client := range 12 {
			clients.Go(func() {
				if sendRandomRequest(t, s, rand.New(rand.NewPCG(uint64(round), uint64(client)))) {
					finished.Add(1)
				} else {
					disconnected.Add(1)
				}
			})
		}
		clients.Wait()
		if length >= time.Minute {
			memory = append(memory, s.sumMetric(t, "process_resident_memory_bytes"))
			time.Sleep(5 * time.Since(burst)) // limits the CPU duty cycle to 1/6
		}
	}
	waitUntil(t, "every page and slot is freed", func() bool {
		return s.sumMetric(t, "archhost_state_bytes", `"active"`)+s.sumMetric(t, "archhost_requests_queued")+s.sumMetric(t, "archhost_requests_running") == 0
	})
	cached := s.sumMetric(t, "archhost_state_bytes", `"cached"`)
	failed := s.sumMetric(t, "archhost_requests_failed")
	t.Logf("%d requests finished, %d disconnected, %v failed; %v bytes stay cached", finished.Load(), disconnected.Load(), failed, cached)
	if failed > 0 || cached > cacheMiB<<20 || finished.Load() == 0 || disconnected.Load() == 0 {
		t.Fail()
	}
	if n := len(memory); n > 0 {
		early := slices.Max(memory[n/4 : n/2])
		late := slices.Max(memory[n*3/4:])
		t.Logf("at most %.1f MiB in the second quarter and %.1f in the last", early/(1<<20), late/(1<<20))
		if late > early*1.05 {
			t.Error("memory grows")
		}
	}
}

// sendRandomRequest sends one random request, and reports whether it read the whole response without disconnecting.
func sendRandomRequest(t *testing.T, s *server, random *rand.Rand) bool {
	path, body := "/v1/completions", object{
		"prompt":     slices.Concat(generateTokens(random.IntN(5), random.IntN(500)), generateTokens(random.Int(), 1+random.IntN(200))),
		"max_tokens": 1 + random.IntN(150), "temperature": random.IntN(2), "stream": true, "ignore_eos": true, "n": 1 + random.IntN(8)/7,
	}
	if random.IntN(3) == 0 {
		var messages []object
		for i := range 1 + 2*random.IntN(5) {
			messages = append(messages, object{"role": []string{"user", "assistant"}[i%2], "content": strings.Repeat("word ", 5+random.IntN(2))})
		}
		path = "/v1/chat/completions"
		body["messages"] = messages
		body["presence_penalty"] = 0.5
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	remainingLines := -1 // lines
	switch random.IntN(5) {
	case 0:
		time.AfterFunc(time.Duration(random.IntN(20_000))*time.Microsecond, cancel)
	case 1:
		remainingLines = random.IntN(20)
	}
	response, err := s.sendRequest(ctx, path, body)
	if err != nil {
		if ctx.Err() == nil {
			t.Error(err)
		}
		return false
	}
	defer response.Body.Close()
	last := ""
	for lines := bufio.NewScanner(response.Body); remainingLines != 0 && lines.Scan(); remainingLines-- {
		last = cmp.Or(lines.Text(), last)
	}
	isComplete := last == "data: [DONE]"
	if response.StatusCode != http.StatusOK || !isComplete && remainingLines != 0 && ctx.Err() == nil {
		t.Errorf("%s: a response ended with %q", response.Status, last)
	}
	return isComplete
}

func TestFullQueueAndDrain(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM")
	}
	s := startServer(t, "-m", writeTinyModel(t, "llama"), "-c", "100000", "-np", "1", "--queue", "1", "--draft-max", "0")
	sendPrompt := func(ctx context.Context, tokens int) *http.Response {
		response, err := s.sendRequest(ctx, "/v1/completions", object{"prompt": "a", "max_tokens": tokens, "ignore_eos": true, "stream": true})
		if err != nil {
			t.Fatal(err)
		}
		return response
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	running := sendPrompt(ctx, 99_000)
	queued := sendPrompt(t.Context(), 20)
	rejected := sendPrompt(ctx, 1)
	defer running.Body.Close()
	defer queued.Body.Close()
	defer rejected.Body.Close()
	if rejected.StatusCode != http.StatusTooManyRequests || rejected.Header.Get("Retry-After") == "" {
		t.Errorf("a full queue gave %s and %v", rejected.Status, rejected.Header)
	}
	if err := s.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	waitUntil(t, "/health reports draining", func() bool {
		health, err := s.sendRequest(t.Context(), "/health", nil)
		return err == nil && health.Body.Close() == nil && health.StatusCode == http.StatusServiceUnavailable
	})
	cancel()
	text, err := io.ReadAll(queued.Body)
	if code, _ := s.waitForExit(); code != 0 || err != nil || !strings.Contains(string(text), `"predicted_n":20`) {
		t.Errorf("exit %d; the queued request got %v and %s", code, err, text)
	}
}

func TestWatchdogEndsTheServer(t *testing.T) {
	s := startServer(t, "-m", writeTinyModel(t, "llama"), "-c", "4096", "-ub", "4096", "--device", "reference", "--step-timeout", "1ms")
	s.allowErrors = true
	for _, call := range []struct {
		path string
		body object
	}{{"/v1/completions", object{"prompt": generateTokens(1, 4000)}}, {"/health", nil}} {
		response, err := s.sendRequest(t.Context(), call.path, call.body)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if response.StatusCode < http.StatusInternalServerError {
			t.Errorf("%s gave %s", call.path, response.Status)
		}
	}
	if code, loggedErrors := s.waitForExit(); code != 1 || !strings.Contains(loggedErrors, "host: a step has not ended after 1ms") {
		t.Errorf("exit %d: %s", code, loggedErrors)
	}
}

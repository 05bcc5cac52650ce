package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/archhost/archhost/internal/testenv"
)

// cluster is HAProxy, with the shipped configuration, in front of three replicas.
type cluster struct {
	*server
	replicas []*server
}

func startCluster(t *testing.T, parallel string) *cluster {
	haproxy, err := exec.LookPath("haproxy")
	if err != nil {
		testenv.SkipUnlessStrict(t, "needs haproxy on the PATH")
	}
	c := &cluster{}
	model := writeTinyModel(t, "llama")
	backend := "backend replicas\n"
	for i := range 3 {
		c.replicas = append(c.replicas, startServer(t, "-m", model, "-c", "100000", "-t", "1", "-np", parallel, "--draft-max", "0"))
		backend += fmt.Sprintf("  server r%d %s\n", i, strings.TrimPrefix(c.replicas[i].url, "http://"))
	}
	list := filepath.Join(t.TempDir(), "replicas.cfg")
	if err := os.WriteFile(list, []byte(backend), 0o600); err != nil {
		t.Fatal(err)
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()

	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), haproxy, "-f", filepath.Join(testenv.FindRoot(t), "deploy", "haproxy.cfg"), "-f", list)
	cmd.Env = []string{"ARCHHOST_PROXY_BIND=fd@3"}
	cmd.ExtraFiles = []*os.File{socket}
	cmd.Stderr = &log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("HAProxy said:\n%s", &log)
		}
	})
	c.server = &server{url: "http://" + listener.Addr().String()}
	return c
}

// getReplicaMetrics returns one metric of every replica.
func (c *cluster) getReplicaMetrics(t *testing.T, metric string) (values []float64) {
	for _, replica := range c.replicas {
		values = append(values, replica.sumMetric(t, metric))
	}
	return values
}

// post sends JSON as it is written, since the order of its keys matters to the proxy.
func (c *cluster) post(t *testing.T, path, header, body string) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, c.url+path, strings.NewReader(body))
	if name, value, ok := strings.Cut(header, ": "); ok {
		request.Header.Set(name, value)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s", response.Status, text)
	}
}

const longStreamTokens = 99_000 // tokens

// startStream starts a streamed completion of the given length. isComplete waits for its end, and reports
// whether all tokens arrived.
func (s *server) startStream(ctx context.Context, t *testing.T, prompt string, tokens int) (isComplete func() bool) {
	response, err := s.sendRequest(ctx, "/v1/completions", object{"prompt": prompt, "max_tokens": tokens, "ignore_eos": true, "stream": true}) //nolint:bodyclose // by the result
	if err != nil {
		t.Fatal(err)
	}
	return func() bool {
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		return err == nil && bytes.Contains(text, fmt.Appendf(nil, `"predicted_n":%d`, tokens))
	}
}

func TestProxyKeepsAConversationOnOneReplica(t *testing.T) {
	const (
		conversations = 12
		turns         = 3
		system        = `{"role": "system", "content": "Be brief."}`
		later         = `, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "More?"}`
	)
	c := startCluster(t, "32")
	// TEXT and ID are constant in a conversation. LATER grows, TURN changes, and MARK is only in the first turn.
	for _, client := range []struct{ name, path, header, body string }{
		{"role first", "/v1/chat/completions", "", `{"seed": TURN, "max_tokens": 1, "messages": [` + system + `, {"role": "user", "content": "TEXT"}LATER]}`},
		{"content first", "/v1/chat/completions", "", `{"messages":[{"content":"TEXT","role":"user"}LATER],"max_tokens":1,"seed":TURN}`},
		{"past the buffer", "/v1/chat/completions", "", `{"messages": [{"role": "user", "content": "TEXT"}LATER], "max_tokens": 1, "x": "` + strings.Repeat("x", 1<<20) + `"}`},
		{"cache marks", "/v1/messages", "", `{"max_tokens": 1, "messages": [{"role": "user", "content": [{"type": "text", "text": "TEXT"MARK}]}LATER]}`},
		{"responses", "/v1/responses", "", "{\"max_output_tokens\": 1, \"input\": [\n{\"role\": \"user\",\n\"content\": \"TEXT\"}LATER]}"},
		{"prompt", "/v1/completions", "", `{"max_tokens": 1, "prompt": "TEXT` + strings.Repeat(".", 1024) + `TURN"}`},
		{"header", "/v1/completions", "X-Session-Id: ID", `{"max_tokens": 1, "prompt": "TEXTTURN"}`},
		{"Claude Code", "/v1/completions", "X-Claude-Code-Session-Id: ID", `{"max_tokens": 1, "prompt": "TEXTTURN"}`},
		{"cache key", "/v1/completions", "", `{"max_tokens": 1, "prompt": "TEXTTURN", "prompt_cache_key": "ID"}`},
	} {
		t.Run(client.name, func(t *testing.T) {
			const length = 200 // of a conversation's own text, at least
			served := c.getReplicaMetrics(t, "archhost_requests_total")
			for conversation := range conversations {
				id := fmt.Sprint(client.name, conversation)
				text := `} \"role\": \u4f60\\` + id + strings.Repeat("a", length)
				var before []float64
				for turn := range turns {
					mark := ""
					if turn == 0 {
						mark = `, "cache_control": {"type": "ephemeral"}`
					}
					fill := strings.NewReplacer("TEXT", text, "ID", id, "LATER", strings.Repeat(later, turn), "TURN", fmt.Sprint(turn), "MARK", mark)
					c.post(t, client.path, fill.Replace(client.header), fill.Replace(client.body))
					if turn == 0 {
						before = c.getReplicaMetrics(t, "archhost_cached_tokens_total")
					}
				}
				if reused := subtract(c.getReplicaMetrics(t, "archhost_cached_tokens_total"), before); slices.Max(reused) < (turns-1)*length*3/4 {
					t.Errorf("the replicas reused %v tokens of conversation %d", reused, conversation)
				}
			}
			served = subtract(c.getReplicaMetrics(t, "archhost_requests_total"), served)
			if slices.Max(served) == conversations*turns {
				t.Errorf("the replicas served %v requests", served)
			}
		})
	}

	t.Run("a batch job is distributed, and a disconnect cancels it", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for range 16 + 6 {
			c.startStream(ctx, t, "the same", longStreamTokens)
		}
		waitUntil(t, "every replica has running requests", func() bool { return slices.Min(c.getReplicaMetrics(t, "archhost_requests_running")) > 0 })
		cancel()
		waitUntil(t, "the replicas are idle", func() bool { return slices.Max(c.getReplicaMetrics(t, "archhost_requests_running")) == 0 })
	})
}

func subtract(a, b []float64) []float64 {
	for i := range a {
		a[i] -= b[i]
	}
	return a
}

func TestProxySurvivesReplicaExit(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			c := startCluster(t, "1")
			// A long stream occupies each replica's only sequence, so that later streams stay queued until it is canceled.
			var release []context.CancelFunc
			for _, replica := range c.replicas {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				replica.startStream(ctx, t, "a", longStreamTokens)
				release = append(release, cancel)
			}
			const streams = 12
			var responses []func() bool
			for i := range streams {
				responses = append(responses, c.startStream(t.Context(), t, fmt.Sprint(i), 20))
			}
			var queuedCounts []float64
			waitUntil(t, "every stream is queued", func() bool {
				queuedCounts = c.getReplicaMetrics(t, "archhost_requests_queued")
				return queuedCounts[0]+queuedCounts[1]+queuedCounts[2] == streams
			})
			stoppedReplica := c.replicas[0]
			own := queuedCounts[0]
			if err := stoppedReplica.cmd.Process.Signal(signal); err != nil || slices.Min(queuedCounts) == 0 {
				t.Fatalf("%v; the replicas hold %v streams", err, queuedCounts)
			}
			waitUntil(t, "the replica rejects requests", func() bool {
				health, err := stoppedReplica.sendRequest(t.Context(), "/health", nil)
				return err != nil || health.Body.Close() == nil && health.StatusCode != http.StatusOK
			})
			release[1]()
			release[2]()

			// These arrive before a health check is likely to have told the proxy. Each must succeed.
			var newRequests sync.WaitGroup
			for i := range 24 {
				newRequests.Go(func() {
					c.fetchBody(t, "/v1/completions", object{"prompt": fmt.Sprint(i), "max_tokens": 1, "unused": strings.Repeat("x", i*40_000)})
				})
			}
			newRequests.Wait()
			release[0]()
			lost := 0.0
			for _, isComplete := range responses {
				if !isComplete() {
					lost++
				}
			}
			code, _ := stoppedReplica.waitForExit()
			if signal == syscall.SIGTERM && (lost != 0 || code != 0) || signal == syscall.SIGKILL && lost != own {
				t.Errorf("a replica with %v streams exited with %d, and %v were lost", own, code, lost)
			}
		})
	}
}

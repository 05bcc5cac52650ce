package timing

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"
)

// server is a running host or llama-server, which take the same flags.
type server struct {
	url  string
	pid  int
	stop func()
}

var threads = strconv.Itoa(runtime.NumCPU())

// startServer returns once the server has loaded its model. Speculative decoding is off, as in llama-server.
func startServer(b *testing.B, program, model string, flags ...string) *server {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	panicOnError(listener.Close())
	flags = append([]string{"-m", model, "--port", port, "-t", threads}, flags...)
	if program != getBaselinePath("llama-server") {
		flags = append(flags, "--device", "cpu", "--draft-max", "0")
	}
	var log bytes.Buffer
	cmd := exec.Command(program, flags...)
	cmd.Stderr = &log
	panicOnError(cmd.Start())
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	s := &server{url: "http://127.0.0.1:" + port, pid: cmd.Process.Pid, stop: sync.OnceFunc(func() {
		if cmd.Process.Kill() == nil {
			<-exited
		}
	})}
	b.Cleanup(s.stop)
	for status := 0; status != http.StatusOK; status, _ = s.send("/health", nil) {
		select {
		case err := <-exited:
			b.Fatalf("%s: %v\n%s", cmd, err, &log)
		case <-time.After(2 * time.Millisecond):
		}
	}
	return s
}

// send sends a POST request, or a GET if body is nil. The status is 0 if there is no response.
func (s *server) send(path string, body []byte) (status int, responseBody []byte) {
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	request := must(http.NewRequest(method, s.url+path, bytes.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, []byte(err.Error())
	}
	defer response.Body.Close()
	return response.StatusCode, must(io.ReadAll(response.Body))
}

// request is a kind of request, whose body may differ from round to round.
type request struct {
	name, path string
	body       func(round int) object // nil for GET
}

// newRequestRound times a request until the last byte of its response, which must have expectedStatus.
func (s *server) newRequestRound(b *testing.B, r request, expectedStatus int) benchmarkRound {
	if s == nil {
		return nil
	}
	return func(round int) time.Duration {
		var body []byte
		if r.body != nil {
			body = encodeJSON(r.body(round))
		}
		return measureDuration(func() {
			if status, responseBody := s.send(r.path, body); status != expectedStatus {
				b.Fatalf("%s%s: %d %.300s", s.url, r.path, status, responseBody)
			}
		})
	}
}

func encodeJSON(value any) []byte { return must(json.Marshal(value)) }

// compareRequests times each request on both servers, after a warm-up round.
func compareRequests(b *testing.B, host, model string, flags []string, requests []request) {
	subject := startServer(b, host, model, flags...)
	baseline := (*server)(nil)
	if program := getBaselinePath("llama-server"); program != "" {
		baseline = startServer(b, program, model, flags...)
	}
	for _, r := range requests {
		b.Run(r.name, func(b *testing.B) {
			rounds := []benchmarkRound{subject.newRequestRound(b, r, http.StatusOK), baseline.newRequestRound(b, r, http.StatusOK)}
			for _, warmUp := range rounds {
				if warmUp != nil {
					warmUp(0)
				}
			}
			compareAlternately(b, rounds[0], rounds[1])
		})
	}
}

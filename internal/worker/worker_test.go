package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

func init() { Register("test", serveTestRequest) }

func TestMain(m *testing.M) {
	Main()
	m.Run()
}

func recurse(depth int) int { return recurse(depth+1) + depth } //nolint:staticcheck // infinite recursion is intended

func serveTestRequest(request []byte) ([]byte, error) {
	switch string(request) {
	case "reject":
		return nil, errors.New("rejected")
	case "print":
		fmt.Println("noise")
	case "hang":
		time.Sleep(time.Hour)
	case "spin":
		for { //nolint:staticcheck // the busy loop is intended
		}
	case "sleep":
		time.Sleep(time.Second)
	case "panic":
		panic("boom")
	case "exit":
		os.Exit(7)
	case "recurse":
		return nil, fmt.Errorf("returned %d", recurse(0))
	case "allocate":
		var buffers [][]byte
		for range 64 {
			buffers = append(buffers, bytes.Repeat([]byte{1}, 16<<20))
		}
		return buffers[0][:1], nil
	case "pid":
		time.Sleep(200 * time.Millisecond)
		return []byte(strconv.Itoa(os.Getpid())), nil
	}
	return request, nil
}

func newTestWorker(t *testing.T, limits Limits) *Worker {
	w := New("test", limits)
	t.Cleanup(w.Close)
	return w
}

func expectEcho(t *testing.T, w *Worker, request string) {
	t.Helper()
	if got, err := w.Call(t.Context(), []byte(request)); err != nil || string(got) != request {
		t.Fatalf("sent %.20q, got %.20q, %v", request, got, err)
	}
}

func TestEcho(t *testing.T) {
	w := newTestWorker(t, Limits{})
	for _, request := range []string{"", "a", "print", strings.Repeat("x", 3<<20)} {
		expectEcho(t, w, request)
	}
	if _, err := w.Call(t.Context(), []byte("reject")); err == nil || err.Error() != "rejected" {
		t.Errorf("got %v, expected the service's own error", err)
	}
}

func TestChildFailureFailsOnlyItsCall(t *testing.T) {
	for _, c := range []struct {
		request  string
		timeout  time.Duration
		expected error
		message  string
	}{
		{"hang", 20 * time.Millisecond, ErrTimeout, "the test worker timed out: no response in 2s"},
		{"spin", 200 * time.Millisecond, ErrTimeout, "the test worker timed out: used more than 200ms of CPU time"},
		{"panic", 0, ErrDied, "panic: boom"},
		{"exit", 0, ErrDied, "exit status 7"},
		{"recurse", 0, ErrDied, "stack overflow"},
		{"allocate", 0, ErrMemory, "ran out of memory"},
	} {
		t.Run(c.request, func(t *testing.T) {
			w := newTestWorker(t, Limits{Timeout: c.timeout, Memory: 256 << 20})
			_, err := w.Call(t.Context(), []byte(c.request))
			if !errors.Is(err, c.expected) || !strings.Contains(err.Error(), c.message) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("got %v, expected one line with %q", err, c.message)
			}
			expectEcho(t, w, "again")
		})
	}
}

// A sleeping child stands for one that other processes keep off the CPU.
func TestTimeoutCountsOnlyCPUTime(t *testing.T) {
	expectEcho(t, newTestWorker(t, Limits{Timeout: 300 * time.Millisecond}), "sleep")
}

func TestCrashesAtTheMemoryLimitAreRecognized(t *testing.T) {
	for stderr, expected := range map[string]bool{
		"runtime/cgo: pthread_create failed: Resource temporarily unavailable\nSIGABRT: abort":  true,
		"SIGSEGV: segmentation violation\ngoroutine 0 [idle]:\nruntime.(*spanQueue).drain(0x1)": true,
		"SIGSEGV: segmentation violation\nsignal arrived during cgo execution":                  false,
		"SIGABRT: abort": false,
	} {
		if got := IsOutOfMemory(stderr); got != expected {
			t.Errorf("%q: got %v, expected %v", stderr, got, expected)
		}
	}
}

func TestCancelAndClose(t *testing.T) {
	w := newTestWorker(t, Limits{})
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := w.Call(ctx, []byte("hang")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, expected the context's error", err)
	}
	expectEcho(t, w, "again")
	time.AfterFunc(100*time.Millisecond, w.Close)
	for _, request := range []string{"hang", "after"} {
		if _, err := w.Call(t.Context(), []byte(request)); !errors.Is(err, ErrClosed) {
			t.Errorf("%s: got %v, expected ErrClosed", request, err)
		}
	}
}

func TestChildrenRunInParallelUpToTheLimit(t *testing.T) {
	w := newTestWorker(t, Limits{Children: 3})
	var calls sync.WaitGroup
	var mu sync.Mutex
	pids := map[string]bool{}
	for range 6 {
		calls.Go(func() {
			pid, err := w.Call(t.Context(), []byte("pid"))
			if err != nil {
				t.Error(err)
			}
			mu.Lock()
			defer mu.Unlock()
			pids[string(pid)] = true
		})
	}
	calls.Wait()
	if len(pids) != 3 {
		t.Errorf("served by %v, expected 3 processes", pids)
	}
}

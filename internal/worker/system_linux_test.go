package worker

import (
	"bytes"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
)

func init() {
	BeforeExec(func(string) error {
		_, err := os.Stdout.WriteString("confined\n")
		return err
	})
	// This service acts as a host: it starts a long-running external program and returns its PID.
	Register("host", func([]byte) ([]byte, error) {
		mainCalled.Store(true)
		cmd, err := Command("/bin/sh", Limits{})
		if err != nil {
			return nil, err
		}
		cmd.Stdin = strings.NewReader("exec /bin/sleep 60")
		RunOnPersistentThread(func() { err = cmd.Start() })
		if err != nil {
			return nil, err
		}
		return []byte(strconv.Itoa(cmd.Process.Pid)), nil
	})
}

func TestExternalProgramIsConfined(t *testing.T) {
	t.Setenv("SECRET", "value")
	cmd, err := Command("/bin/sh", Limits{Memory: 64 << 20})
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdin = strings.NewReader(`echo "[$SECRET$` + configVariable + `]"; ulimit -d`)
	var out []byte
	RunOnPersistentThread(func() { out, err = cmd.Output() })
	if err != nil || !bytes.HasPrefix(out, []byte("confined\n[]\n")) || bytes.Contains(out, []byte("unlimited")) {
		t.Errorf("got %q, %v", out, err)
	}
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + description)
		}
	}
}

func TestChildrenDieWithTheHost(t *testing.T) {
	host := New("host", Limits{})
	defer host.Close()
	pid, err := host.Call(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	readStat := func() string {
		text, _ := os.ReadFile("/proc/" + string(pid) + "/stat")
		return string(text)
	}
	waitUntil(t, "the program runs", func() bool { return strings.Contains(readStat(), "(sleep)") })
	host.Close()
	waitUntil(t, "the program died", func() bool { return readStat() == "" || strings.Contains(readStat(), ") Z") })
}

func TestChildOutlivesTheCallersThread(t *testing.T) {
	w := newTestWorker(t, Limits{})
	first := make(chan []byte)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		pid, _ := w.Call(t.Context(), []byte("pid"))
		first <- pid
	}()
	before := <-first
	if after, err := w.Call(t.Context(), []byte("pid")); err != nil || !bytes.Equal(before, after) {
		t.Errorf("child %s became %s, %v", before, after, err)
	}
}

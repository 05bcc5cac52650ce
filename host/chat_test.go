//go:build unix

package main

import (
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/creack/pty"
)

func TestTerminalChat(t *testing.T) {
	cmd := newCommand(t, "run", "-m", writeTinyModel(t, "llama"), "--temp", "0", "-n", "4")
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 200})
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	// typeKeys writes keys to the terminal, and returns the first match of pattern in the output before the next prompt.
	typeKeys := func(keys, pattern string) []string {
		t.Helper()
		if _, err := io.WriteString(terminal, keys); err != nil {
			t.Fatal(err)
		}
		shown := ""
		expectedPattern := regexp.MustCompile(`(?s)` + pattern + `.*> $`)
		for buffer := make([]byte, 4096); !expectedPattern.MatchString(shown); {
			n, err := terminal.Read(buffer)
			shown += string(buffer[:n])
			if err != nil {
				t.Fatalf("after %q: %v; the terminal shows %q", keys, err, shown)
			}
		}
		return expectedPattern.FindStringSubmatch(shown)
	}
	read := func(keys string) int {
		n, _ := strconv.Atoi(typeKeys(keys, `prefilled (\d+) tokens`)[1])
		return n
	}
	typeKeys("", "/clear")
	long := strings.Repeat("x", 100)
	first := read(long + "\r")
	second := read("y\r")
	if first < len(long) || second >= len(long) {
		t.Errorf("two turns read %d and %d tokens; the second should reuse the first", first, second)
	}
	typeKeys("/clear\r", "starts again")
	if n := read("\x1b[200~" + long[:40] + "\r" + long[:30] + "\r\x1b[201~" + long[:20] + "\\\rz\r"); n < 50 || n > first {
		t.Errorf("four lines, pasted and continued, read as %d tokens", n)
	}
	if _, err := io.WriteString(terminal, "\x04"); err != nil {
		t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, terminal)
	if cmd.Wait() != nil {
		t.Errorf("Ctrl-D gave %v", cmd.ProcessState)
	}
}

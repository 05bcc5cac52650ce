package main

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/internal/testenv"
)

// shell is a user's shell environment, with host on the PATH and its own configuration directory.
type shell struct {
	dir         string
	environment []string
}

// newShell returns a shell in an empty directory.
func newShell(t *testing.T) shell {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("moves the user's configuration directory as Linux does")
	}
	bin := t.TempDir()
	installed := t.TempDir()
	if err := os.Symlink(newCommand(t).Path, filepath.Join(bin, "host")); err != nil {
		t.Fatal(err)
	}
	goSettings := strings.Split(string(testenv.Run(t, "go", "env", "GOCACHE", "GOENV")), "\n")
	userCache, _ := os.UserCacheDir()
	return shell{t.TempDir(), append(os.Environ(),
		runAsHostVariable+"=1", "ARCHHOST_HTTP_PORT=0", "PATH="+installed+":"+bin+":"+os.Getenv("PATH"),
		"GOBIN="+installed, "GOCACHE="+goSettings[0], "GOENV="+goSettings[1],
		"HF_HOME="+cmp.Or(os.Getenv("HF_HOME"), filepath.Join(userCache, "huggingface")),
		"XDG_CACHE_HOME="+t.TempDir(), "XDG_CONFIG_HOME="+t.TempDir())}
}

const shellFunctions = `python() { "$ARCHHOST_TEST_PYTHON" "$@"; }
curl() { command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; }
`

func (s shell) command(t *testing.T, script string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "bash", "-eo", "pipefail", "-c", shellFunctions+script)
	cmd.Dir = s.dir
	cmd.Env = slices.Clip(s.environment)
	if !strings.Contains(script, "--process") { // only an executable plugin may need other modules
		cmd.Env = append(cmd.Env, "GOPROXY=off")
	}
	return cmd
}

// run checks that the script prints each line of expected, in which … is a wildcard. The script must
// fail if one of those lines is an error, and succeed otherwise.
func (s shell) run(t *testing.T, script, expected string) {
	t.Helper()
	const commandNotFound = 127
	out, err := s.command(t, script).CombinedOutput()
	if exit := new(exec.ExitError); errors.As(err, &exit) && exit.ExitCode() == commandNotFound {
		testenv.SkipUnlessStrict(t, "%s", out)
	}
	if (err != nil) != strings.Contains("\n"+expected, "\nhost: ") {
		t.Fatalf("%s\nended with %v:\n%s", script, err, out)
	}
	for line := range strings.Lines(expected) {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(strings.Fields(line), " ")), "…", ".*")
		if !regexp.MustCompile(strings.ReplaceAll(pattern, " ", " *")).Match(out) {
			t.Fatalf("%s\ndoes not print\n%s\nbut:\n%s", script, line, out)
		}
	}
}

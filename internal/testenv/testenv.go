// Package testenv finds what tests need beyond Go: public data, baseline engines and downloaded models.
// A test that lacks one skips with a message, unless ARCHHOST_TEST_STRICT is set, as it is in CI.
package testenv

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// SkipUnlessStrict skips the test for a missing dependency, or fails it if ARCHHOST_TEST_STRICT is set.
func SkipUnlessStrict(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("ARCHHOST_TEST_STRICT") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// FindRoot returns the root directory of the checkout.
func FindRoot(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for !exists(filepath.Join(dir, "abi", "ops.go")) {
		if dir == filepath.Dir(dir) {
			t.Fatal("the test runs outside a checkout")
		}
		dir = filepath.Dir(dir)
	}
	return dir
}

// FindSharedData returns the path of public test data in the directory "shared" beside the checkout. A clone has no such
// directory, so its absence skips the test even with ARCHHOST_TEST_STRICT. A file that it lacks counts as Missing.
func FindSharedData(t testing.TB, elem ...string) string {
	t.Helper()
	directory := filepath.Join(FindRoot(t), "..", "shared")
	if !exists(directory) {
		t.Skipf("needs the public test data in %s", directory)
	}
	path := filepath.Join(directory, filepath.Join(elem...))
	if !exists(path) {
		SkipUnlessStrict(t, "needs %s", path)
	}
	return path
}

// RequireEnv returns an environment variable that a test requires.
func RequireEnv(t testing.TB, name, what string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		SkipUnlessStrict(t, "needs %s; set %s", what, name)
	}
	return value
}

// FindPython returns an interpreter that has the packages in .ci/requirements.txt.
func FindPython(t testing.TB) string {
	t.Helper()
	return RequireEnv(t, "ARCHHOST_TEST_PYTHON", "Python with the packages in .ci/requirements.txt")
}

// FindLlamaCpp returns the path of one of llama.cpp's programs.
func FindLlamaCpp(t testing.TB, program string) string {
	t.Helper()
	return filepath.Join(RequireEnv(t, "ARCHHOST_TEST_LLAMACPP", "the directory of llama.cpp's programs"), program)
}

// RequireDownloads skips the test unless it may download models from Hugging Face.
func RequireDownloads(t testing.TB) {
	t.Helper()
	RequireEnv(t, "ARCHHOST_TEST_DOWNLOADS", "permission to download models")
}

// SynthesizeModel writes a random-weight model with tools/synth.py and returns its path.
func SynthesizeModel(t testing.TB, arch string, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), arch+".gguf")
	Run(t, FindPython(t), append([]string{filepath.Join(FindRoot(t), "tools", "synth.py"), arch, path}, args...)...)
	return path
}

// Run runs a program that must succeed and returns its standard output.
func Run(t testing.TB, program string, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return out
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

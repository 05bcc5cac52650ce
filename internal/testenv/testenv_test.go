package testenv

import (
	"path/filepath"
	"runtime"
	"testing"

	"github.com/archhost/archhost/internal/atomicfile"
)

// outcomeRecorder records how a helper ends a test.
type outcomeRecorder struct {
	testing.TB
	outcome chan string
}

func (r outcomeRecorder) Skipf(string, ...any)  { r.exit("skipped") }
func (r outcomeRecorder) Fatalf(string, ...any) { r.exit("failed") }

func (r outcomeRecorder) exit(outcome string) {
	r.outcome <- outcome
	runtime.Goexit()
}

func TestSharedDataInStrictMode(t *testing.T) {
	t.Setenv("ARCHHOST_TEST_STRICT", "1")
	for file, expected := range map[string]string{"unrelated": "skipped", "shared/other": "failed", "shared/data": "ran"} {
		parent := t.TempDir()
		for _, name := range []string{"checkout/abi/ops.go", file} {
			if err := atomicfile.Write(filepath.Join(parent, name), nil); err != nil {
				t.Fatal(err)
			}
		}
		t.Chdir(filepath.Join(parent, "checkout"))
		recorder := outcomeRecorder{t, make(chan string)}
		go func() {
			FindSharedData(recorder, "data")
			recorder.exit("ran")
		}()
		if actual := <-recorder.outcome; actual != expected {
			t.Errorf("with the file %s the test %s, expected: %s", file, actual, expected)
		}
	}
}

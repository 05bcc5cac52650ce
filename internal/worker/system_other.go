//go:build !linux

package worker

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/metrics"
	"syscall"
	"time"
)

func findExecutable() (string, error) { return os.Executable() }

func newChildAttributes() *syscall.SysProcAttr { return nil }

func newExternalCommand(config childConfig) (*exec.Cmd, error) {
	return &exec.Cmd{Path: config.Program, Args: []string{config.Program}, Env: []string{}}, nil
}

func execProgram(childConfig) error { return errors.ErrUnsupported }

// limitMemory polls the size of the Go heap: these systems have no resource limit that covers it.
func limitMemory(bytes int64) error {
	go func() {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		for range time.Tick(20 * time.Millisecond) {
			metrics.Read(sample)
			if sample[0].Value.Uint64() > uint64(bytes) {
				fmt.Fprintln(os.Stderr, "out of memory")
				os.Exit(1)
			}
		}
	}()
	return nil
}

// redirectStdout returns the response pipe, and redirects os.Stdout to standard error.
func redirectStdout() (*os.File, error) {
	responses := os.Stdout
	os.Stdout = os.Stderr
	return responses, nil
}

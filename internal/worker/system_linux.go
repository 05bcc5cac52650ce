package worker

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// findExecutable returns a path to the running binary that stays valid after an upgrade replaces its file.
func findExecutable() (string, error) { return "/proc/self/exe", nil }

// newChildAttributes gives a child its own process group, so that Ctrl-C reaches only the host.
func newChildAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

func newExternalCommand(config childConfig) (*exec.Cmd, error) { return newChildCommand(config) }

// execProgram replaces this process with the external program.
func execProgram(config childConfig) error {
	environment := os.Environ()
	if config.Memory > 0 {
		if err := limitMemory(config.Memory); err != nil {
			return err
		}
	}
	for _, confine := range beforeExecHooks {
		if err := confine(config.Program); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s: %w", config.Program, syscall.Exec(config.Program, []string{config.Program}, environment))
}

// limitMemory sets RLIMIT_DATA (writable private mappings) to the current usage plus bytes.
// RLIMIT_AS is unsuitable: Go and GPU libraries reserve far more than they use.
func limitMemory(bytes int64) error {
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return err
	}
	var other, dataPages uint64
	if _, err := fmt.Sscan(string(statm), &other, &other, &other, &other, &other, &dataPages); err != nil {
		return fmt.Errorf("/proc/self/statm: %w", err)
	}
	var inherited unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_DATA, &inherited); err != nil {
		return err
	}
	limit := min(inherited.Cur, dataPages*uint64(os.Getpagesize())+uint64(bytes))
	if err := unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
		return err
	}
	return unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}) // a core file would contain prompts
}

// redirectStdout returns the response pipe, and redirects file descriptor 1 to standard error.
func redirectStdout() (*os.File, error) {
	fd, err := unix.FcntlInt(1, unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "responses"), unix.Dup3(2, 1, 0)
}

package worker

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"runtime"
)

// configVariable is the environment variable that holds a child's childConfig as JSON.
const configVariable = "ARCHHOST_WORKER"

// childConfig selects what a child runs: a registered service, or an external program.
type childConfig struct {
	Service string `json:"service,omitempty"`
	Program string `json:"program,omitempty"`
	Memory  int64  `json:"memory,omitempty"`
}

// Command returns a command that runs an external program with an empty environment. On Linux the
// program also gets limits.Memory, the parent-death signal and the BeforeExec hooks. Start it inside
// RunOnPersistentThread. The caller enforces any timeout.
func Command(program string, limits Limits) (*exec.Cmd, error) {
	return newExternalCommand(childConfig{Program: program, Memory: limits.Memory})
}

// newChildCommand returns a command that re-executes this binary with config.
func newChildCommand(config childConfig) (*exec.Cmd, error) {
	if !mainCalled.Load() {
		// The child would run main, or the tests, and spawn children recursively.
		return nil, errors.New("main or TestMain must call worker.Main first")
	}
	self, err := findExecutable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	return &exec.Cmd{
		Path:        self,
		Args:        []string{os.Args[0], "worker", config.Service + config.Program}, // for ps
		Env:         []string{configVariable + "=" + string(encoded)},
		SysProcAttr: newChildAttributes(),
	}, nil
}

// RunOnPersistentThread runs start on an OS thread that never exits, and waits for it. Linux sends the
// parent-death signal when the spawning thread exits, and Go terminates a thread whose locked
// goroutine returns.
func RunOnPersistentThread(start func()) {
	done := make(chan struct{})
	task := func() {
		defer close(done)
		start()
	}
	select {
	case persistentThreadTasks <- task:
	default: // a task that waits for a handshake must not block the others
		go runPersistentThread(task)
	}
	<-done
}

var persistentThreadTasks = make(chan func())

func runPersistentThread(firstTask func()) {
	runtime.LockOSThread()
	firstTask()
	for task := range persistentThreadTasks {
		task()
	}
}

package worker

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"
)

var (
	services        = map[string]func([]byte) ([]byte, error){}
	beforeExecHooks []func(program string) error
	mainCalled      atomic.Bool
)

// Register adds a named service. Call it from init. A child serves one request at a time, always on
// its main thread. It may cache state between requests, but may be restarted at any time.
func Register(name string, serve func(request []byte) ([]byte, error)) {
	if services[name] != nil {
		panic("worker: duplicate service name " + name)
	}
	services[name] = serve
}

// BeforeExec adds a hook that a child of Command runs on Linux, on the thread that then calls exec.
// Landlock and seccomp are applied there. Call it from init.
func BeforeExec(confine func(program string) error) {
	beforeExecHooks = append(beforeExecHooks, confine)
}

func init() {
	if os.Getenv(configVariable) != "" {
		runtime.LockOSThread() // only the main thread has the parent-death signal, and exec must preserve it
	}
}

// Main must be the first call in main and TestMain. In the host it returns immediately; in a child
// it never returns.
func Main() {
	encoded := os.Getenv(configVariable)
	if encoded == "" {
		mainCalled.Store(true)
		return
	}
	fmt.Fprintln(os.Stderr, runChild(encoded))
	os.Exit(1)
}

// runChild runs the service or program of a JSON-encoded childConfig. It returns only on an error.
func runChild(encoded string) error {
	var config childConfig
	if err := json.Unmarshal([]byte(encoded), &config); err != nil {
		return fmt.Errorf("%s: %w", configVariable, err)
	}
	if err := os.Unsetenv(configVariable); err != nil {
		return err
	}
	if config.Program != "" {
		return execProgram(config)
	}
	service := services[config.Service]
	if service == nil {
		return fmt.Errorf("unknown service %q", config.Service)
	}
	if config.Memory > 0 {
		debug.SetMemoryLimit(config.Memory / 2) // collect garbage well below the hard limit
		debug.SetMaxStack(int(config.Memory / 8))
		if err := limitMemory(config.Memory); err != nil {
			return err
		}
	}
	responses, err := redirectStdout()
	if err != nil {
		return err
	}
	return serveRequests(service, responses)
}

// largeCallBytes is the request plus response size above which a child returns its heap to the OS
// after the call, so that an idle child stays small. Below it, the page faults of the next call cost more.
const largeCallBytes = 2 << 20

func serveRequests(service func([]byte) ([]byte, error), responses io.Writer) error {
	// Reading continues during a call, so that a hung child still exits when the host closes the pipe.
	requests := make(chan frame)
	go func() {
		for {
			request, err := readFrame(os.Stdin)
			if err != nil {
				os.Exit(0)
			}
			requests <- request
		}
	}()
	// The first request is the startup handshake, which is echoed.
	if err := writeFrame(responses, <-requests); err != nil {
		return err
	}
	for {
		byteCount, err := serveRequest(service, <-requests, responses)
		if err != nil {
			return err
		}
		if byteCount > largeCallBytes {
			debug.FreeOSMemory()
		}
	}
}

// serveRequest handles one request, and returns the total size of the request and response bodies.
func serveRequest(service func([]byte) ([]byte, error), request frame, responses io.Writer) (byteCount int, err error) {
	requestBytes := len(request.body) // read first, so that the body can be collected during the call
	stopWatchdog := startWatchdog(request.cpuLimit)
	body, err := service(request.body)
	stopWatchdog()
	response := frame{body: body}
	if err != nil {
		response = frame{failed: true, body: []byte(err.Error())}
	}
	return requestBytes + len(response.body), writeFrame(responses, response)
}

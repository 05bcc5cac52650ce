package worker

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

const (
	startTimeout   = 2 * time.Minute
	maxStderrBytes = 16 << 10
)

// process is the host's handle to one running child.
type process struct {
	cmd                 *exec.Cmd
	requests, responses *os.File
	stderr              stderrCapture
	exited              chan struct{}
}

// startProcess starts a child and waits until it is ready.
func startProcess(ctx context.Context, name string, limits Limits) (*process, error) {
	p := &process{exited: make(chan struct{})}
	if err := p.start(name, limits); err != nil {
		return nil, fmt.Errorf("cannot start: %w", err)
	}
	// The child echoes its first request, so that the timeout of a call excludes startup.
	if _, err := p.roundTrip(ctx, frame{body: []byte(handshakeBody)}, startTimeout, skipToHandshake); err != nil {
		return nil, err
	}
	return p, nil
}

const handshakeBody = "\x00archhost worker ready\x00"

// skipToHandshake reads through the end of the echoed handshake. It discards what precedes it: in a program
// that embeds the host, the init function of another package may have written to standard output.
func skipToHandshake(responses io.Reader) (frame, error) {
	window := make([]byte, len(handshakeBody))
	for string(window) != handshakeBody {
		copy(window, window[1:])
		if _, err := io.ReadFull(responses, window[len(window)-1:]); err != nil {
			return frame{}, err
		}
	}
	return frame{}, nil
}

func (p *process) start(name string, limits Limits) (err error) {
	p.cmd, err = newChildCommand(childConfig{Service: name, Memory: limits.Memory})
	if err != nil {
		return err
	}
	p.cmd.Env = append(os.Environ(), p.cmd.Env...)
	stdin, requests, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdin.Close()
	responses, stdout, err := os.Pipe()
	if err != nil {
		requests.Close()
		return err
	}
	defer stdout.Close()
	p.requests = requests
	p.responses = responses
	p.cmd.Stdin = stdin
	p.cmd.Stdout = stdout
	p.cmd.Stderr = &p.stderr
	p.cmd.WaitDelay = time.Second
	RunOnPersistentThread(func() { err = p.cmd.Start() })
	if err != nil {
		requests.Close()
		responses.Close()
		return err
	}
	go func() {
		_ = p.cmd.Wait() // ProcessState has the exit status
		close(p.exited)
	}()
	return nil
}

// roundTrip sends one request and reads its response. A zero wallTimeout means no timeout. After an
// error the child has exited.
func (p *process) roundTrip(ctx context.Context, request frame, wallTimeout time.Duration, readResponse func(io.Reader) (frame, error)) (frame, error) {
	if wallTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, wallTimeout, fmt.Errorf("%w: no response in %v", ErrTimeout, wallTimeout))
		defer cancel()
	}
	cancelKill := context.AfterFunc(ctx, p.kill)
	var response frame
	err := writeFrame(p.requests, request)
	if err == nil {
		response, err = readResponse(p.responses)
	}
	if !cancelKill() {
		<-p.exited
		return frame{}, describeCancellation(ctx)
	}
	if err != nil {
		p.kill()
		return frame{}, p.describeExit(request.cpuLimit)
	}
	return response, nil
}

func (p *process) isRunning() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only when the child has already exited
	<-p.exited
	p.requests.Close()
	p.responses.Close()
}

// describeExit returns a one-line error from the exit code and standard error of an exited child.
func (p *process) describeExit(cpuLimit time.Duration) error {
	if p.cmd.ProcessState.ExitCode() == timeoutExitCode {
		return fmt.Errorf("%w: used more than %v of CPU time", ErrTimeout, cpuLimit.Round(time.Millisecond))
	}
	stderr := strings.TrimSpace(string(p.stderr))
	if IsOutOfMemory(stderr) {
		return ErrMemory
	}
	for line := range strings.Lines(stderr) {
		if strings.HasPrefix(line, "fatal error: ") || strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "SIG") {
			return fmt.Errorf("%w: %s", ErrDied, strings.TrimSpace(line))
		}
	}
	if stderr == "" {
		return fmt.Errorf("%w: %v", ErrDied, p.cmd.ProcessState)
	}
	return fmt.Errorf("%w: %s", ErrDied, stderr[strings.LastIndexByte(stderr, '\n')+1:])
}

// outOfMemoryPattern matches the crash reports of a process at its memory limit, where any mapping
// can be the one that fails: the Go heap, the C++ heap, a new thread's stack (followed by SIGABRT),
// or the garbage collector's work queue, which the runtime uses without a nil check.
var outOfMemoryPattern = regexp.MustCompile(
	`out of memory|cannot allocate memory|bad_alloc|pthread_create failed|(?ms:^SIGSEGV.*runtime\.\(\*spanQueue\))`)

// IsOutOfMemory reports whether the output of a crashed child shows that it reached its memory limit.
func IsOutOfMemory(stderr string) bool { return outOfMemoryPattern.MatchString(stderr) }

// stderrCapture stores the first maxStderrBytes of a child's standard error, where a crash reports its cause.
type stderrCapture []byte

func (c *stderrCapture) Write(p []byte) (int, error) {
	*c = append(*c, p[:min(len(p), maxStderrBytes-len(*c))]...)
	return len(p), nil
}

package devices

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// ErrMemoryFault reports that memory-mapped weights could not be read, as after the truncation of
// the model file.
var ErrMemoryFault = errors.New("memory fault while reading the weights")

// CatchMemoryFault calls run, and returns ErrMemoryFault if run faults on the calling goroutine.
// Without it, the SIGBUS of a truncated file mapping ends the process. Other panics propagate.
func CatchMemoryFault(run func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = fmt.Errorf("%w at address %#x", ErrMemoryFault, cause.Addr())
		default:
			panic(cause)
		}
	}()
	return run()
}

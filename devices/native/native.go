// Package native opens C libraries without cgo.
package native

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Library is a loaded shared library. It stays loaded until the process ends.
type Library struct {
	Name   string
	handle uintptr
}

// Open loads the first of the named libraries that the dynamic loader accepts. If none loads, it returns the
// error of the first.
func Open(names ...string) (*Library, error) {
	firstErr := errors.New("no library is named")
	for i, name := range names {
		handle, err := open(name)
		if err == nil {
			return &Library{name, handle}, nil
		}
		if i == 0 {
			firstErr = err
		}
	}
	return nil, firstErr
}

// Function returns the library's function of that name.
func (l *Library) Function(name string) (Function, error) {
	address, err := find(l.handle, name)
	if err != nil {
		return 0, fmt.Errorf("%s has no function %s: %w", l.Name, name, err)
	}
	return Function(address), nil
}

// Function is the address of a C function that takes and returns integers and pointers.
type Function uintptr

// Call runs the function. Convert a Go pointer in the call itself, so that its target stays alive and does not move.
//
//go:uintptrescapes
func (f Function) Call(args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(uintptr(f), args...)
	return result
}

// Bytes returns a view of memory that C owns.
func Bytes(address uintptr, n int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), n)
}

// String copies a C string.
func String(address uintptr) string {
	n := 0
	for address != 0 && Bytes(address, n+1)[n] != 0 {
		n++
	}
	return string(Bytes(address, n))
}

// CString returns a copy of s that is NUL-terminated.
func CString(s string) *byte { return &append([]byte(s), 0)[0] }

//go:build wasip1

package sdk

import (
	"runtime/debug"
	"unsafe"
)

// An instance serves one call, so most calls then finish before the first garbage collection.
func init() { debug.SetGCPercent(400) }

// The buffers of the current call. Each stays valid until the next call replaces it.
var input, output []byte

// archhostInput allocates the request buffer and returns its address.
//
//go:wasmexport archhost_input
func archhostInput(size uint32) uint32 {
	input = make([]byte, size)
	return address(input)
}

// archhostCall serves the request and returns the response's address<<32 | length.
//
//go:wasmexport archhost_call
func archhostCall() uint64 {
	output = Handle(registered, input)
	return uint64(address(output))<<32 | uint64(len(output))
}

func address(buffer []byte) uint32 { return uint32(uintptr(unsafe.Pointer(unsafe.SliceData(buffer)))) }

// Package kernels holds the SIMD kernels of the cpu device, for each instruction set. The module in gen
// generates the assembly. Vector remainders, and everything in the portable Set, run as plain Go.
package kernels

//go:generate go -C gen run .

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/archhost/archhost/devices/quant"
)

// ISAVariable names the environment variable that forces an instruction set.
const ISAVariable = "ARCHHOST_CPU_ISA"

// Set is the kernels of one instruction set. It is safe for concurrent use.
type Set struct {
	Name  string
	lanes int // F32 lanes per vector; 0 for the portable Set

	binary         [binaryCount]func(dst, a, b *float32, n int)
	unary          [unaryCount]func(dst, x *float32, n int)
	affine         func(dst, x *float32, n int, scale, shift float32)
	addScaled      func(dst, x *float32, n int, scale float32)
	addProducts    func(dst, a, b *float32, n int)
	rotatePairs    func(dst, x, cos, sin *float32, n int)
	expAndSum      func(dst, x *float32, n int, shift, scale float32) float32
	dot            func(a, b *float32, n int) float32
	sum            func(x *float32, n int) float32
	maxAndAbsMax   func(x *float32, n int) (maxValue, absMax float32)
	readCacheLines func(x *byte, n int) float32
	convertToF16   func(dst *byte, x *float32, n int)
	packF32        func(panel, w *byte, stride, sizeK int)

	scan, deltaRule [2]recurrenceKernel // with decay by head, and by channel
	scanRows        func(state, q, k, v, decay, y *float32, rows, sizeK int, beta float32)

	quantizeInt16 func(x *float32, n int)
	packInt16     func(panel *byte, src *float32, stride, offsets int)
	int16GEMM     []int16GEMMKernel

	convertToF32 [quant.TypeLimit]func(dst *float32, src *byte, n int)
	floatGEMV    [quant.TypeLimit][]floatGEMVKernel // indexed by token count − 1, like every kernel list
	floatGEMM    [quant.TypeLimit][]floatGEMMKernel
	quantized    [quant.TypeLimit]*quantized
}

// The kernel signatures. The emit functions in gen document the parameters.
type (
	floatGEMVKernel = func(w *byte, stride int, x *byte, y *float32, offsets *Offsets, rows, sizeK int, prefetch uintptr, prefetchStep int)
	floatGEMMKernel = func(panel *byte, stride int, x *byte, y *float32, offsets *Offsets, tileCount, sizeK int, prefetch uintptr, prefetchStep int, accumulateMask int32)
	gemvKernel      = func(w *byte, stride, skipBytes int, table, x *byte, y *float32, offsets *Offsets, outputBytes, sizeK int, prefetch uintptr)
	gemmKernel      = func(panel, x *byte, y *float32, offsets *Offsets, tileCount, sizeK int, prefetch uintptr, prefetchStep int, accumulateMask int32)
	int16GEMMKernel = func(panel, x *byte, y *float32, offsets *Offsets, tileCount, sizeK int, accumulateMask int32)
)

// Available lists the sets that this processor can run, fastest first.
var Available = sync.OnceValue(func() []*Set { return append(detectVectorSets(), &Set{Name: "portable"}) })

// Select returns the Set that the environment names, or else the fastest.
func Select() (*Set, error) {
	var names []string
	for _, s := range Available() {
		names = append(names, s.Name)
	}
	requested := os.Getenv(ISAVariable)
	if requested == "" {
		return Available()[0], nil
	}
	if i := slices.Index(names, requested); i >= 0 {
		return Available()[i], nil
	}
	return nil, fmt.Errorf("%s is %q, must be one that this processor supports: %s", ISAVariable, requested, strings.Join(names, ", "))
}

// View reinterprets a slice's memory.
func View[To, From byte | int32 | float32 | Offsets](from []From) []To {
	size := len(from) * int(unsafe.Sizeof(*new(From))) / int(unsafe.Sizeof(*new(To)))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(from))), size)
}

// address returns b's address as an integer, because a prefetch address may run past the allocation.
func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

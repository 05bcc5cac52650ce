// Package driver calls a GPU vendor's driver. The CUDA and HIP APIs are nearly identical, so one binding
// serves both, and a Vendor holds the differences.
package driver

import (
	"bytes"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/native"
)

// Vendor describes one vendor's driver and compiler.
type Vendor struct {
	Name      string   // as --device spells it
	Libraries []string // of the driver, in order of preference
	Compiler  Compiler

	// symbols has the library's symbol for each call, or "" for a call that this vendor does not need.
	symbols  *[callCount]string
	describe func(*GPU) error
	// launch launches a kernel. arguments is the address of a parameter list of length 1.
	launch    func(g *GPU, s Stream, k Kernel, x, y int, arguments *unsafe.Pointer) error
	configure func(g *GPU, k Kernel, blocksPerSM int) error
	errorText func(g *GPU, status uintptr) string
}

// Description holds a GPU's properties.
type Description struct {
	Name          string
	Architecture  string // the compiler's target, such as sm_90a or gfx1151
	ArchVersion   int    // the kernels' ARCH macro: on NVIDIA GPUs the compute capability, as 10*major + minor
	SMCount       int    // compute units on AMD GPUs
	SharedBytes   int    // the maximum shared memory per block
	HasWGMMA      bool
	WarpSize      int // the wavefront size on AMD GPUs
	DriverVersion int
	// Integrated is true for an APU, and SharesHostMemory if its allocations come from system RAM.
	Integrated, SharesHostMemory bool

	sharedBytesPerSM int
	hasVirtualMemory bool
}

// GPU is one device of a vendor's driver.
type GPU struct {
	Description
	vendor    *Vendor
	functions [callCount]native.Function
	device    int32
	context   uintptr
}

// call names a driver function.
type call int

const (
	initialize call = iota
	deviceCount
	deviceGet
	deviceName
	deviceAttribute
	deviceProperties
	driverVersion
	errorString
	contextRetain
	contextRelease
	contextSet
	memoryInfo
	allocate
	free
	allocateHost
	hostPointer
	freeHost
	granularity
	addressReserve
	addressFree
	physicalCreate
	physicalRelease
	memoryMap
	memoryUnmap
	memorySetAccess
	upload
	download
	copyOnDevice
	fillBytes
	streamCreate
	streamDestroy
	streamSynchronize
	moduleLoad
	moduleUnload
	moduleFunction
	functionSetAttribute
	launchKernel
	captureBegin
	captureEnd
	graphInstantiate
	graphDestroy
	graphLaunch
	executableDestroy
	callCount
)

// These are the same in both drivers.
const (
	statusOutOfMemory = 2
	hostMapped        = 2
	nonBlocking       = 1
	relaxedCapture    = 2 // other threads can use the driver during a capture
	pinnedAllocation  = 1
	onDevice          = 1
	readWrite         = 3
)

// Open loads the driver and opens the GPU with the given ordinal. If there is no driver, or it lists no
// GPU, the error wraps devices.ErrAbsent.
func Open(vendor *Vendor, ordinal int) (*GPU, error) {
	library, err := native.Open(vendor.Libraries...)
	if err != nil {
		return nil, fmt.Errorf("%w: no %s driver: %w", devices.ErrAbsent, vendor.Name, err)
	}
	g := &GPU{vendor: vendor}
	for c, name := range vendor.symbols {
		if name == "" {
			continue
		}
		g.functions[c], err = library.Function(name)
		if err != nil {
			return nil, fmt.Errorf("the %s driver is too old: %w", vendor.Name, err)
		}
	}
	var count, version int32
	if err := g.call(initialize, 0); err != nil {
		return nil, fmt.Errorf("%w: %w", devices.ErrAbsent, err)
	}
	if err := g.call(deviceCount, uintptr(unsafe.Pointer(&count))); err != nil {
		return nil, fmt.Errorf("%w: %w", devices.ErrAbsent, err)
	}
	if count == 0 {
		return nil, fmt.Errorf("%w: the %s driver lists no GPU", devices.ErrAbsent, vendor.Name)
	}
	if ordinal < 0 || ordinal >= int(count) {
		return nil, fmt.Errorf("the %s GPU ordinal is %d, must be in [0, %d]", vendor.Name, ordinal, count-1)
	}
	var name [256]byte
	if err := g.call(deviceGet, uintptr(unsafe.Pointer(&g.device)), uintptr(ordinal)); err != nil {
		return nil, err
	}
	if err := g.call(deviceName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)), uintptr(g.device)); err != nil {
		return nil, err
	}
	if err := g.call(driverVersion, uintptr(unsafe.Pointer(&version))); err != nil {
		return nil, err
	}
	g.Name = decodeCString(name[:])
	g.DriverVersion = int(version)
	if err := vendor.describe(g); err != nil {
		return nil, err
	}
	return g, g.call(contextRetain, uintptr(unsafe.Pointer(&g.context)), uintptr(g.device))
}

// decodeCString returns the NUL-terminated string at the start of buffer.
func decodeCString(buffer []byte) string {
	before, _, _ := bytes.Cut(buffer, []byte{0})
	return string(before)
}

// Close releases the GPU's primary context.
func (g *GPU) Close() error { return g.call(contextRelease, uintptr(g.device)) }

// WithContext runs f with the GPU's context current. Every other method must be called inside f. Binding
// the caller's thread costs less than a handoff of each step to a thread that owns the context.
func (g *GPU) WithContext(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := g.call(contextSet, g.context); err != nil {
		return err
	}
	return f()
}

// captureLock keeps calls that can synchronize the whole context from running during a stream capture,
// which they would invalidate. One model can be unloaded while another runs a step.
var captureLock sync.RWMutex

//go:uintptrescapes
func (g *GPU) call(c call, args ...uintptr) error {
	if c == free || c == freeHost || c == memoryUnmap || c == moduleLoad || c == moduleUnload {
		captureLock.Lock()
		defer captureLock.Unlock()
	}
	if g.vendor.symbols[c] == "" {
		return nil
	}
	switch status := uintptr(uint32(g.functions[c].Call(args...))); status {
	case 0:
		return nil
	case statusOutOfMemory:
		return devices.ErrOutOfMemory
	default:
		return fmt.Errorf("%s: %s (%d)", g.vendor.symbols[c], g.vendor.errorText(g, status), status)
	}
}

// queryAttributes stores each device attribute, by the vendor's enum value, in its destination.
func (g *GPU) queryAttributes(destinations map[uintptr]*int) error {
	for attribute, destination := range destinations {
		var value int32
		if err := g.call(deviceAttribute, uintptr(unsafe.Pointer(&value)), attribute, uintptr(g.device)); err != nil {
			return err
		}
		*destination = int(value)
	}
	return nil
}

package driver

import (
	"errors"
	"runtime"
	"unsafe"

	"github.com/archhost/archhost/devices/native"
)

// Stream is a queue of work that runs in order.
type Stream struct {
	gpu    *GPU
	handle uintptr
}

// NewStream returns a non-blocking stream, which does not synchronize with the default stream.
func (g *GPU) NewStream() (Stream, error) {
	s := Stream{gpu: g}
	err := g.call(streamCreate, uintptr(unsafe.Pointer(&s.handle)), nonBlocking)
	return s, err
}

// Close destroys the stream.
func (s Stream) Close() error { return s.gpu.call(streamDestroy, s.handle) }

// Synchronize waits for the queued work, and returns its first error.
func (s Stream) Synchronize() error { return s.gpu.call(streamSynchronize, s.handle) }

// Upload queues a host-to-device copy. from must not change until Synchronize returns.
func (s Stream) Upload(to Pointer, from []byte) error {
	return s.gpu.call(upload, uintptr(to), uintptr(unsafe.Pointer(unsafe.SliceData(from))), uintptr(len(from)), s.handle)
}

// Download queues a device-to-host copy, which is complete when Synchronize returns.
func (s Stream) Download(to []byte, from Pointer) error {
	return s.gpu.call(download, uintptr(unsafe.Pointer(unsafe.SliceData(to))), uintptr(from), uintptr(len(to)), s.handle)
}

// Copy queues a copy within the device.
func (s Stream) Copy(to, from Pointer, bytes int) error {
	return s.gpu.call(copyOnDevice, uintptr(to), uintptr(from), uintptr(bytes), s.handle)
}

// Clear queues setting device memory to zero.
func (s Stream) Clear(to Pointer, bytes int) error {
	return s.gpu.call(fillBytes, uintptr(to), 0, uintptr(bytes), s.handle)
}

// Kernel is a loaded function with its block size and dynamic shared memory size.
type Kernel struct {
	module, function     uintptr
	threads, sharedBytes int
}

// LoadKernel loads a compiled module and returns its kernel name, configured for an occupancy of blocksPerSM.
func (g *GPU) LoadKernel(binary []byte, name string, threads, sharedBytes, blocksPerSM int) (Kernel, error) {
	k := Kernel{threads: threads, sharedBytes: sharedBytes}
	if err := g.call(moduleLoad, uintptr(unsafe.Pointer(&k.module)), uintptr(unsafe.Pointer(unsafe.SliceData(binary)))); err != nil {
		return k, err
	}
	err := g.call(moduleFunction, uintptr(unsafe.Pointer(&k.function)), k.module, uintptr(unsafe.Pointer(native.CString(name))))
	if err == nil {
		err = g.vendor.configure(g, k, blocksPerSM)
	}
	if err != nil {
		return k, errors.Join(err, g.UnloadKernel(k))
	}
	return k, nil
}

// UnloadKernel undoes LoadKernel.
func (g *GPU) UnloadKernel(k Kernel) error { return g.call(moduleUnload, k.module) }

// Launch queues a grid of x by y blocks. The kernel's only parameter is a struct of the words in argument.
// It uses programmatic dependent launch where the GPU has it: see grid_dependency_wait in cuda.cuh.
func (s Stream) Launch(k Kernel, x, y int, argument []uint64) error {
	first := unsafe.Pointer(unsafe.SliceData(argument))
	defer runtime.KeepAlive(argument)
	return s.gpu.vendor.launch(s.gpu, s, k, x, y, &first)
}

// Graph is an instantiated CUDA or HIP graph.
type Graph struct{ executable uintptr }

// CaptureGraph captures the work that enqueue puts on the stream, without running it.
func (s Stream) CaptureGraph(enqueue func() error) (Graph, error) {
	captureLock.RLock()
	defer captureLock.RUnlock()
	g := s.gpu
	if err := g.call(captureBegin, s.handle, relaxedCapture); err != nil {
		return Graph{}, err
	}
	var captured uintptr
	var graph Graph
	err := errors.Join(enqueue(), g.call(captureEnd, s.handle, uintptr(unsafe.Pointer(&captured))))
	if err == nil {
		err = g.call(graphInstantiate, uintptr(unsafe.Pointer(&graph.executable)), captured, 0)
	}
	if captured != 0 {
		err = errors.Join(err, g.call(graphDestroy, captured))
	}
	return graph, err
}

// LaunchGraph queues a captured graph.
func (s Stream) LaunchGraph(graph Graph) error {
	return s.gpu.call(graphLaunch, graph.executable, s.handle)
}

// DestroyGraph undoes CaptureGraph.
func (g *GPU) DestroyGraph(graph Graph) error { return g.call(executableDestroy, graph.executable) }

package driver

import (
	"errors"
	"unsafe"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/native"
)

// Pointer is an address in device memory.
type Pointer uintptr

// Add returns p offset by bytes.
func (p Pointer) Add(bytes int) Pointer { return p + Pointer(bytes) }

// FreeBytes returns the device memory that is not in use.
func (g *GPU) FreeBytes() (int64, error) {
	var free, total uint64
	err := g.call(memoryInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return int64(free), err
}

// Allocate returns device memory, aligned to 256 bytes.
func (g *GPU) Allocate(bytes int) (p Pointer, err error) {
	err = g.call(allocate, uintptr(unsafe.Pointer(&p)), uintptr(max(bytes, 1)))
	return p, err
}

// Free undoes Allocate.
func (g *GPU) Free(p Pointer) error { return g.call(free, uintptr(p)) }

// Pinned is page-locked host memory that is mapped into the GPU's address space.
type Pinned struct {
	Bytes  []byte
	Device Pointer
}

// AllocatePinned returns pinned memory.
func (g *GPU) AllocatePinned(bytes int) (p Pinned, err error) {
	var host uintptr
	if err := g.call(allocateHost, uintptr(unsafe.Pointer(&host)), uintptr(bytes), hostMapped); err != nil {
		return p, err
	}
	p.Bytes = native.Bytes(host, bytes)
	err = g.call(hostPointer, uintptr(unsafe.Pointer(&p.Device)), host, 0)
	return p, err
}

// FreePinned undoes AllocatePinned.
func (g *GPU) FreePinned(p Pinned) error {
	return g.call(freeHost, uintptr(unsafe.Pointer(unsafe.SliceData(p.Bytes))))
}

// AddressRange is reserved virtual address space whose physical memory is committed on demand, from Start up.
// On a GPU without virtual memory management it is fully committed.
type AddressRange struct {
	Start Pointer

	gpu                   *GPU
	size, unit, committed int   // in bytes; unit is the allocation granularity
	mappingSizes          []int // in address order
}

// location, access and allocationProperties are CUmemLocation, CUmemAccessDesc and CUmemAllocationProp.
type location struct{ kind, device int32 }

type access struct {
	location location
	flags    int32
}

type allocationProperties struct {
	kind, handleKinds int32
	location          location
	_                 uintptr
	_                 [8]byte
}

func (g *GPU) newAllocationProperties() *allocationProperties {
	return &allocationProperties{kind: pinnedAllocation, location: location{onDevice, g.device}}
}

// Reserve returns a range of at least the given size.
func (g *GPU) Reserve(bytes int) (r *AddressRange, err error) {
	r = &AddressRange{gpu: g}
	if !g.hasVirtualMemory {
		r.size = bytes
		r.committed = bytes
		r.Start, err = g.Allocate(bytes)
		return r, err
	}
	var unit uint64
	if err := g.call(granularity, uintptr(unsafe.Pointer(&unit)), uintptr(unsafe.Pointer(g.newAllocationProperties())), 0); err != nil {
		return nil, err
	}
	r.unit = int(unit)
	r.size = r.roundToGranularity(max(bytes, 1))
	return r, g.call(addressReserve, uintptr(unsafe.Pointer(&r.Start)), uintptr(r.size), 0, 0, 0)
}

func (r *AddressRange) roundToGranularity(bytes int) int {
	return (bytes + r.unit - 1) / r.unit * r.unit
}

// Commit backs the first bytes of the range with physical memory.
func (r *AddressRange) Commit(bytes int) error {
	if bytes <= r.committed {
		return nil
	}
	// Mapping takes a large fraction of a step's time, so it commits ahead while memory is available.
	const lookaheadBytes = 64 << 20
	err := r.grow(min(r.roundToGranularity(bytes+lookaheadBytes), r.size))
	if errors.Is(err, devices.ErrOutOfMemory) {
		return r.grow(r.roundToGranularity(bytes))
	}
	return err
}

func (r *AddressRange) grow(to int) error {
	g, start, size := r.gpu, uintptr(r.Start.Add(r.committed)), uintptr(to-r.committed)
	properties := g.newAllocationProperties()
	var handle uint64
	if err := g.call(physicalCreate, uintptr(unsafe.Pointer(&handle)), size, uintptr(unsafe.Pointer(properties)), 0); err != nil {
		return err
	}
	// The mapping keeps the memory alive.
	if err := errors.Join(g.call(memoryMap, start, size, 0, uintptr(handle), 0), g.call(physicalRelease, uintptr(handle))); err != nil {
		return err
	}
	allowed := &access{properties.location, readWrite}
	if err := g.call(memorySetAccess, start, size, uintptr(unsafe.Pointer(allowed)), 1); err != nil {
		return errors.Join(err, g.call(memoryUnmap, start, size))
	}
	r.committed = to
	r.mappingSizes = append(r.mappingSizes, int(size))
	return nil
}

// Release frees the range and its memory.
func (r *AddressRange) Release() (err error) {
	if !r.gpu.hasVirtualMemory {
		return r.gpu.Free(r.Start)
	}
	address := r.Start
	for _, size := range r.mappingSizes {
		err = errors.Join(err, r.gpu.call(memoryUnmap, uintptr(address), uintptr(size)))
		address = address.Add(size)
	}
	return errors.Join(err, r.gpu.call(addressFree, uintptr(r.Start), uintptr(r.size)))
}

// Package devices defines the interface between the host and a compute backend: compile a whole model
// once, then run one forward pass (a step) over a ragged batch with each call.
package devices

import (
	"cmp"
	"context"
	"errors"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// ErrOutOfMemory marks a Compile or Step that failed for lack of device memory. After such a Step,
// the program still works, but the KV cache and recurrent state of that step's sequences are undefined.
var ErrOutOfMemory = errors.New("out of device memory")

// Model is a validated graph with the tensors that its weight nodes name.
type Model struct {
	Graph   *abi.Graph
	Weights map[string]quant.Tensor
}

// Device runs models.
type Device interface {
	Info() Info
	// Estimate returns the memory that Compile would use. It reads no weight bytes and commits nothing.
	// Each cache group's BlockCount may still be 0.
	Estimate(Model, Config) (Footprint, error)
	// Compile rejects, by name, an op (see UnsupportedOpError) or a weight format that the device cannot run.
	Compile(context.Context, Model, Config) (Program, error)
	Close() error
}

// Info describes a device.
type Info struct {
	Name        string // the value of --device that selects it: see ID
	Description string // the hardware and the kernels selected for it
	Memory      MemoryKind
	FreeMemory  int64 // bytes that the device can allocate; unused with HostMemory
	BatchTokens int   // the preferred Config.MaxTokens
}

// MemoryKind identifies the physical memory that a device allocates from.
type MemoryKind uint8

// The memory kinds.
const (
	// HostMemory is the process's own memory, as used by the CPU and NPU devices.
	HostMemory MemoryKind = iota
	// DiscreteMemory is separate from system RAM (VRAM). Info.FreeMemory is the amount available.
	DiscreteMemory
	// UnifiedMemory is system RAM allocated through the device's driver (an integrated GPU). An
	// allocation counts against both Info.FreeMemory and the host, and cache pools are committed in full.
	UnifiedMemory
)

// Config fixes the capacity of a program, so that a step allocates no buffers.
type Config struct {
	// Outputs lists, for each entry point to compile, the outputs that steps may request.
	Outputs map[string][]string

	Context      int // positions in one sequence
	MaxTokens    int // in one step of any entry point
	MaxOutputs   int // output rows of one step
	MaxSequences int // in one step

	// Entries has the settings of the entry points that need any.
	Entries map[string]EntryConfig
	// CacheGroups has a group for every stateful node of the compiled entry points: see SetCacheGroups.
	CacheGroups []CacheGroup

	// KeyType and ValueType are the KV cache formats: F32, F16 or Q8_0. With Q8_0, a head dimension
	// that is not a multiple of the block size falls back to F16.
	KeyType, ValueType quant.Type

	// CopyExperts makes the CPU keep a copy of the routed experts that have a quant.Tensor.Repack, which is faster.
	// Without it they stay memory-mapped, and each step repacks the rows that it reads.
	CopyExperts bool
}

// EntryConfig is the part of a Config that differs between entry points.
type EntryConfig struct {
	// MaxTokens, unless 0, lowers Config.MaxTokens for this entry point, and with it its scratch memory.
	MaxTokens int
	// CacheOwner, unless empty, is the Entry of the cache groups to use. A pipeline stage names the
	// entry point that it is a part of.
	CacheOwner string
	// AllowsF16Activations lets matmuls with 16-bit weights, and attention, round their inputs to about the precision
	// of F16, as a model with quantized weights always may.
	AllowsF16Activations bool
}

// GetMaxTokens returns the token limit of one step of an entry point.
func (c *Config) GetMaxTokens(entry string) int {
	return min(c.MaxTokens, cmp.Or(c.Entries[entry].MaxTokens, c.MaxTokens))
}

// Footprint is a program's memory in bytes.
type Footprint struct {
	Weights int64
	Mapped  int64 // the part of Weights that stays in the model file's mapping
	Scratch int64

	// BlockBytes is the size of one page or slot of each of Config.CacheGroups; 0 if the program does not use the group.
	BlockBytes []int64
}

// Program is a compiled model with its cache pools. It is not safe for concurrent use.
type Program interface {
	// Step runs the batch. The result is valid until the next call.
	Step(*Batch) (*Result, error)
	// Copy overwrites one block of a cache group with another: for copy-on-write of a partly filled page, or to
	// save or restore a state checkpoint.
	Copy(group int, destination, source int32) error
	Close() error
}

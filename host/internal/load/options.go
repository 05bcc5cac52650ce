// Package load turns a model reference into a running engine: it opens the file, has the plugin build
// the graph, chooses the placement and the KV cache size, and compiles.
package load

import (
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/hub"
	"github.com/archhost/archhost/host/internal/plugin"
)

// Options configures a load. Only Ref and Plugins are required.
type Options struct {
	// Ref is a GGUF file, a Hugging Face model directory or an hf: reference.
	Ref string
	// Arch overrides the file's architecture.
	Arch    string
	Plugins *plugin.Registry
	// MMProj is an mmproj file with the model's image encoder; "" selects the model's own. NoMMProj loads no encoder.
	MMProj   string
	NoMMProj bool

	DeviceOptions
	// GPULayers, unless nil, is the number of final layers on the device, or negative for all. The CPU runs the rest.
	GPULayers *int
	// CPUExperts is the number of initial layers whose routed experts run on the CPU.
	CPUExperts int
	// Memory, unless 0, limits the bytes on the device, in total for all models that share Budget.
	Memory int64
	// Budget, unless nil, is shared with the other models that may be loaded at the same time.
	Budget *MemoryBudget
	// RequireFullFit rejects the model instead of reducing its default context, offloading it to the CPU
	// or paging it from disk. Set it when other models could be evicted to free memory.
	RequireFullFit bool

	// Context is the context length of each sequence; 0 selects the largest that fits, up to the trained one.
	Context int
	// Parallel and BatchTokens are the maximum numbers of sequences and of tokens in a step; 0 selects the default.
	Parallel, BatchTokens int
	// KeyType and ValueType are the KV cache's formats; nil means F16.
	KeyType, ValueType *quant.Type

	// Outputs, unless nil, replaces the outputs that an engine would request, and OutputRows is then the
	// maximum number of output rows in a step. Both are for OpenProgram.
	Outputs    map[string][]string
	OutputRows int

	// CacheBytes limits the memory that only the prefix cache holds; nil selects the default.
	CacheBytes *int64
	// MaxDraft is the maximum number of draft tokens in a step; 0 disables speculative decoding.
	MaxDraft int
	// DraftRef names a draft model.
	DraftRef string
	// MaxQueue, StepTimeout and OnFailure are passed to engine.Options.
	MaxQueue    int
	StepTimeout time.Duration
	OnFailure   func(error)

	Log zerolog.Logger
	// Progress, unless nil, shows downloads.
	Progress io.Writer

	reclaimable ReclaimableMemory // set by ReclaimableMemory.CheckFitsAfterEviction
	pending     pendingModels     // set by Open, from Budget
}

// DefaultParallel is the default of Options.Parallel.
const DefaultParallel = 32

// GetModelName returns a model's default name in the API. It does not reveal the file's directory.
func GetModelName(ref string) string {
	if name, ok := strings.CutPrefix(ref, hub.Prefix); ok {
		return name
	}
	if path, err := filepath.Abs(ref); err == nil {
		ref = path
	}
	return strings.TrimSuffix(filepath.Base(ref), ".gguf")
}

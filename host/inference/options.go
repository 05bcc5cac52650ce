package inference

import (
	"io"
	"time"

	"github.com/rs/zerolog"
)

// Options configures how a model is loaded and run. The zero value has the defaults of the host command.
// Where 0 is not the default, the field is a pointer: new(0) sets it.
type Options struct {
	// Device is "cuda", "hip", "cpu", "npu" or "reference". The default, "auto", is the first working GPU or else the CPU.
	Device string
	// NPUProvider is the execution provider of the Device "npu". The default is that of the NPU found.
	NPUProvider string
	// Threads is the size of the CPU's thread pool. The default is the smaller of GOMAXPROCS and the physical cores
	// that the process may use. The pool is fastest if GOMAXPROCS exceeds Threads; otherwise it yields to other goroutines.
	Threads int
	// GPULayers is the number of final layers on the GPU, or -1 for all. The default is as many as fit.
	GPULayers *int
	// CPUExpertLayers is the number of initial layers whose routed experts run on the CPU.
	CPUExpertLayers int
	// MemoryBytes limits the device memory. The default is what is free. Separate calls to Open do not share a budget.
	MemoryBytes int64

	// ContextLength is that of each sequence, in tokens. The default is the largest that fits, up to the trained one.
	ContextLength int
	// Parallel and BatchTokens are the maximum numbers of sequences and of tokens in a batch. The defaults
	// are 32, and the device's preferred size.
	Parallel, BatchTokens int
	// KeyCacheType and ValueCacheType are the KV cache's formats: "f32", "q8_0" or the default "f16".
	KeyCacheType, ValueCacheType string
	// PrefixCacheBytes limits the prefix cache, and 0 disables it. The default depends on the free memory.
	PrefixCacheBytes *int64

	// DraftModel names a draft model for speculative decoding.
	DraftModel string
	// DraftTokens is the maximum number of draft tokens in a step, 15 by default. 0 disables speculative decoding.
	DraftTokens *int
	// QueueLength is the number of calls that may wait beyond Parallel, 256 by default. Further ones get [ErrQueueFull].
	QueueLength *int
	// StepTimeout fails the model if one step takes longer, 5 minutes by default. 0 disables it.
	StepTimeout *time.Duration

	// MMProj is the mmproj file with the image encoder of a GGUF model. The default is the model's own encoder, if it has one.
	MMProj string
	// NoMMProj loads no image encoder, which saves its memory. It overrides MMProj.
	NoMMProj bool

	// Architecture selects a plugin by name, whatever the model's file says.
	Architecture string
	// PluginDirectories are searched for plugins before the default directories.
	PluginDirectories []string

	// Log receives the log records. The zero value discards them.
	Log zerolog.Logger
	// Progress, unless nil, shows the progress of downloads.
	Progress io.Writer
}

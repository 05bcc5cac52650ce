// Package codegen turns a planned model into GPU kernel source and a launch order.
//
// The kernels are C++ templates in kernels/*.cuh, over a thin layer of vendor primitives. Generating one
// takes two steps: a select function returns its configuration (a plain struct), and an emit function
// prints that struct, instantiates the template with it, and fuses the group's prologue and epilogue.
// Only numbers, and names from the op table and package quant, reach the source.
package codegen

import (
	"errors"
	"fmt"
	"math"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

// Target describes a GPU to the generator.
type Target struct {
	SMCount     int
	SharedBytes int  // the maximum shared memory per block
	HasWGMMA    bool // also implies mbarrier and bulk copies
	// MemoryBoundTokens is the largest step whose matmuls are memory-bound. Larger steps use prefill kernels.
	MemoryBoundTokens int
	// IndexerScoreBytes bounds the memory for the scores of select_blocks, which runs in chunks of tokens.
	IndexerScoreBytes int
	// OperandType is the MMA operand type of matmuls. Attention always uses F16, the type of its KV tiles.
	OperandType OperandType
}

// OperandType is the element type of an MMA's operands. It mirrors the enum in types.cuh.
type OperandType uint8

// The operand types. BF16 requires an NVIDIA GPU of compute capability 8.0 or later.
const (
	F16 OperandType = iota
	BF16
)

func (t OperandType) String() string { return [...]string{F16: "F16", BF16: "BF16"}[t] }

// Program is everything that a device needs to run a model.
type Program struct {
	Variants      map[string][]*Variant // by entry point, in ascending order of MaxTokens
	Kernels       []*Kernel
	Constants     []*ConstantBuffer
	ConstantBytes int
	ArenaBytes    int // the variants share one activation arena
	// Batch1Fallbacks has, for each entry point whose batch-1 kernels exceed a resource limit, that
	// limit. Such an entry point decodes one token with its next variant, which is slower.
	Batch1Fallbacks map[string]error
}

// Variant runs an entry point on steps of up to MaxTokens.
type Variant struct {
	MaxTokens       int
	IsDecodeOnly    bool // see variantConfig
	Launches        []*Launch
	TopKCandidates  *Launch // follows Launches when a step samples; nil without logits
	Inputs, Outputs map[string]*plan.Buffer
	// HostResults has the buffer of each abi.ReadsLargeTable node, which the host fills before the first launch.
	HostResults map[*plan.Node]*plan.Buffer
}

// Accepts reports whether the variant is meant for a step. A step runs the first variant that accepts it.
func (v *Variant) Accepts(s Shape) bool {
	return s.Tokens <= v.MaxTokens && (!v.IsDecodeOnly || s.Tokens <= maxDecodeTokensPerSequence*s.Sequences)
}

// Launch is one launch of a kernel. Layers of the same shape share the kernel and differ in Args.
type Launch struct {
	Kernel *Kernel
	Args   []Arg
	Grid   func(Shape) Grid
}

// Arg is a pointer argument of a kernel. Exactly one field is set.
type Arg struct {
	Buffer         *plan.Buffer
	Constant       *ConstantBuffer
	State          *plan.State
	CandidateLists bool // the pinned host memory that receives them
}

// Shape holds upper bounds on a step's sizes. Kernels read the actual sizes from StepHeader.
type Shape struct {
	Tokens, Outputs, Sequences int
	Pages                      int // of the longest sequence
}

// Grid is a launch's number of blocks. The launch is skipped if X is 0.
type Grid struct {
	X, Y   int
	Splits int // ArgumentsHeader.Splits
}

func (s Shape) rowCount(rows abi.Rows) int {
	if rows == abi.OutputRows {
		return s.Outputs
	}
	return s.Tokens
}

// alignment is that of arena and constant buffers, in bytes.
const alignment = 256

// errResourceLimit marks a kernel that is valid but too large for the target.
var errResourceLimit = errors.New("GPU resource limit exceeded")

// variantConfig selects the kernels for a range of step sizes.
type variantConfig struct {
	maxTokens int
	// gemvTileM is the number of activation rows that share one pass over the weights. With 1 (batch-1
	// decode), every block recomputes its group's prologue, so that a stage is a single kernel.
	gemvTileM int
	// isDecodeOnly marks the variant for decoding many sequences at once. Its matmuls are those of
	// prefill, but its attention and recurrence kernels are those for a few tokens of each sequence.
	isDecodeOnly bool
	// savesSharedMemory trades extra kernels for shared memory, in a batch-1 variant that would not fit otherwise.
	savesSharedMemory bool
}

// maxDecodeTokensPerSequence is the mean chunk length up to which a step counts as decode. It leaves
// slack for draft tokens, or for a short prompt.
const maxDecodeTokensPerSequence = 2

func (c variantConfig) isBatch1() bool { return c.gemvTileM == 1 }

// tuneForEntry returns the target with the GEMV to GEMM crossover of an entry point. A dense GEMV makes
// one pass over the weights for each M tile, while the WGMMA GEMM makes one in all but takes longer to
// start. Routed matmuls have few rows for each expert, and stay memory-bound for longer.
func (t Target) tuneForEntry(entry *plan.Entry) Target {
	// On an H200, two GEMV passes are faster than GEMM at a mean of 4M weights a matmul, and slower at 33M.
	const smallMatmulWeights = 12 << 20
	weightCount, matmulCount := 0, 0
	for _, n := range entry.Nodes {
		if n.Op == abi.OpMatMulRouted || !t.HasWGMMA {
			return t
		}
		if n.Op == abi.OpMatMul && n.Rows == abi.TokenRows {
			weightCount += n.Last() * n.In[0].Last()
			matmulCount++
		}
	}
	maxPasses := 1
	if weightCount < matmulCount*smallMatmulWeights {
		maxPasses = 2
	}
	t.MemoryBoundTokens = min(t.MemoryBoundTokens, maxPasses*maxGEMVTileM)
	return t
}

const maxGEMVTileM = 32

func (t Target) selectVariants(maxSequences int) []variantConfig {
	configs := []variantConfig{
		{maxTokens: 1, gemvTileM: 1},
		{maxTokens: 8, gemvTileM: 8},
		{maxTokens: t.MemoryBoundTokens, gemvTileM: maxGEMVTileM},
	}
	if maxDecodeTokens := maxDecodeTokensPerSequence * maxSequences; maxDecodeTokens > t.MemoryBoundTokens {
		configs = append(configs, variantConfig{maxTokens: maxDecodeTokens, gemvTileM: maxGEMVTileM, isDecodeOnly: true})
	}
	configs = append(configs, variantConfig{maxTokens: math.MaxInt, gemvTileM: maxGEMVTileM})
	if t.OperandType != F16 {
		return configs[1:] // the batch-1 GEMV multiplies quantization codes as F16 bit patterns
	}
	return configs
}

// Generate returns the variants of every entry point, for steps of up to its MaxTokens.
func Generate(model *plan.Model, target Target) (*Program, error) {
	program := &Program{Variants: map[string][]*Variant{}, Batch1Fallbacks: map[string]error{}}
	shared := &sharedResources{program: program, kernels: map[string]*Kernel{}, constants: map[constantKey]*ConstantBuffer{}}
	for _, entry := range model.Entries {
		target := target.tuneForEntry(entry)
		configs := target.selectVariants(model.Config.MaxSequences)
		if entry.Name == abi.EntryImage { // an encoder never decodes
			configs = configs[len(configs)-1:]
		}
		for _, config := range configs {
			config.maxTokens = min(config.maxTokens, entry.MaxTokens)
			variant, err := newGenerator(shared, model, entry, target, config).generateVariant()
			if config.isBatch1() && errors.Is(err, errResourceLimit) {
				config.savesSharedMemory = true
				variant, err = newGenerator(shared, model, entry, target, config).generateVariant()
			}
			if config.isBatch1() && errors.Is(err, errResourceLimit) {
				program.Batch1Fallbacks[entry.Name] = err
				continue
			}
			if err != nil {
				return nil, fmt.Errorf("generating GPU kernels for entry point %q and up to %d tokens: %w", entry.Name, config.maxTokens, err)
			}
			program.Variants[entry.Name] = append(program.Variants[entry.Name], variant)
			if config.maxTokens == entry.MaxTokens && !config.isDecodeOnly {
				break
			}
		}
	}
	program.Kernels = listKernels(model, program.Variants)
	return program, nil
}

// sharedResources deduplicates kernels and constant buffers across variants.
type sharedResources struct {
	program   *Program
	kernels   map[string]*Kernel // by launch configuration and definition
	constants map[constantKey]*ConstantBuffer
}

// listKernels returns each kernel that a variant launches, once, in a deterministic order.
func listKernels(model *plan.Model, variants map[string][]*Variant) (kernels []*Kernel) {
	listed := map[*Kernel]bool{}
	for _, entry := range model.Entries {
		for _, variant := range variants[entry.Name] {
			for _, launch := range append([]*Launch{variant.TopKCandidates}, variant.Launches...) {
				if launch != nil && !listed[launch.Kernel] {
					listed[launch.Kernel] = true
					kernels = append(kernels, launch.Kernel)
				}
			}
		}
	}
	return kernels
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

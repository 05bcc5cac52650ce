package codegen

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

// Kernel is the source of one kernel, with its launch configuration. The translation unit is Prelude,
// Library and Definition, in that order.
type Kernel struct {
	Label       string // for profiles and error messages
	Library     string // the templates that the kernel uses
	Definition  string // its configuration structs, and the function EntryPoint
	Threads     int    // per block
	BlocksPerSM int    // the target occupancy
	SharedBytes int    // dynamic shared memory per block
	UsesMMA     bool   // uses AccumFragment or WarpTileAccumulator, for which an AMD warp needs a whole wavefront
}

// EntryPoint is the name of every kernel's function.
const EntryPoint = "kernel"

// MaxArgs keeps a kernel's pointer arguments within the 4 KiB that drivers pass.
const MaxArgs = 500

const warpSize = 32

// kernelWriter accumulates one kernel's source and arguments.
type kernelWriter struct {
	g      *generator
	kernel Kernel

	configs       configPrinter
	body          strings.Builder
	args          []Arg
	headers       []string
	variableCount int
	sharedOffset  int   // the shared memory bytes that the current fusion group has allocated
	err           error // the first error, which build returns
}

func (g *generator) newKernelWriter(label string, threads, blocksPerSM int) *kernelWriter {
	return &kernelWriter{g: g, kernel: Kernel{Label: label, Threads: threads, BlocksPerSM: blocksPerSM}}
}

func (w *kernelWriter) warpCount() int { return w.kernel.Threads / warpSize }

func (w *kernelWriter) setError(err error) {
	if w.err == nil {
		w.err = err
	}
}

func (w *kernelWriter) writeLine(format string, args ...any) {
	w.body.WriteString("  ")
	fmt.Fprintf(&w.body, format, args...)
	w.body.WriteByte('\n')
}

// declareVariable declares a constant local variable and returns its name. Names are numbered within
// the kernel, so that layers of the same shape get identical source.
func (w *kernelWriter) declareVariable(format string, args ...any) string {
	w.variableCount++
	name := "v" + strconv.Itoa(w.variableCount)
	w.writeLine("const auto %s = %s;", name, fmt.Sprintf(format, args...))
	return name
}

// declareConfig declares config, a struct, as a C++ struct of constants and returns that struct's name.
func (w *kernelWriter) declareConfig(config any) string { return w.configs.declare(config) }

// assertSize has the compiler check the size of a type or value for which the generator allocates memory.
func (w *kernelWriter) assertSize(operand string, bytes int) {
	w.writeLine("static_assert(sizeof(%s) == %d, \"the size differs from the generator's\");", operand, bytes)
}

// includeHeader adds kernels/NAME.cuh to the kernel's library, after the headers already included.
func (w *kernelWriter) includeHeader(name string) {
	if !slices.Contains(w.headers, name) {
		w.headers = append(w.headers, name)
	}
}

// addArgument returns a char* expression for the argument.
func (w *kernelWriter) addArgument(arg Arg) string {
	index := slices.Index(w.args, arg)
	if index < 0 {
		index = len(w.args)
		w.args = append(w.args, arg)
	}
	return fmt.Sprintf("args.pointers[%d]", index)
}

func (w *kernelWriter) bufferAddress(buffer *plan.Buffer) string {
	return w.addArgument(Arg{Buffer: buffer})
}

func (w *kernelWriter) nodeAddress(n *plan.Node) string { return w.bufferAddress(w.g.nodeBuffer(n)) }

// declareRecurrentState returns the name of a node's RecurrentState.
func (w *kernelWriter) declareRecurrentState(n *plan.Node) string {
	w.includeHeader("recurrent_state")
	return w.declareVariable("RecurrentState<%d>{%s}", w.g.model.BlockBytes[n.State.Group], w.addArgument(Arg{State: n.State}))
}

// allocateShared allocates shared memory and returns an expression of type elementType*.
func (w *kernelWriter) allocateShared(elementType string, bytes int) string {
	offset := w.sharedOffset
	w.sharedOffset += plan.RoundUp(bytes, 16)
	w.kernel.SharedBytes = max(w.kernel.SharedBytes, w.sharedOffset)
	return fmt.Sprintf("aligned<%s>(shared_memory() + %d)", elementType, offset)
}

// limitToOneBlockPerSM requests more than half of the usual shared memory carveout. Otherwise the block
// scheduler fills the first SM that becomes idle, even if the grid is smaller than the SM count.
func (w *kernelWriter) limitToOneBlockPerSM() {
	w.kernel.BlocksPerSM = 1
	w.kernel.SharedBytes = max(w.kernel.SharedBytes, w.g.target.SharedBytes*3/10)
}

// build completes the kernel and returns its launch.
func (w *kernelWriter) build(grid func(Shape) Grid) (*Launch, error) {
	kernel := w.kernel
	if limit := w.g.target.SharedBytes; kernel.SharedBytes > limit {
		w.setError(fmt.Errorf("%w: shared memory is %d bytes, must be at most %d", errResourceLimit, kernel.SharedBytes, limit))
	}
	if len(w.args) > MaxArgs {
		w.setError(fmt.Errorf("%w: argument count is %d, must be at most %d", errResourceLimit, len(w.args), MaxArgs))
	}
	if w.err != nil {
		return nil, fmt.Errorf("kernel %q: %w", kernel.Label, w.err)
	}
	kernel.Definition = fmt.Sprintf("%sKERNEL(%s, THREADS, %d)(const Arguments<%d> args) {\n  const Step& step = *args.header.step;\n%s}\n",
		&w.configs.source, EntryPoint, kernel.BlocksPerSM, max(len(w.args), 1), &w.body)
	kernels := w.g.shared.kernels
	key := fmt.Sprint(kernel.Threads, kernel.SharedBytes, kernel.Definition)
	if kernels[key] == nil {
		kernel.Library = formatLibrary(kernel.Threads, w.headers)
		kernels[key] = &kernel
	}
	return &Launch{Kernel: kernels[key], Args: w.args, Grid: grid}, nil
}

// appendLaunch completes the kernel and appends its launch to the variant.
func (w *kernelWriter) appendLaunch(grid func(Shape) Grid) error {
	launch, err := w.build(grid)
	if err != nil {
		return err
	}
	w.g.launches = append(w.g.launches, launch)
	return nil
}

// gridPerRow returns a grid of blocksPerRow blocks for each row.
func gridPerRow(rows abi.Rows, blocksPerRow int) func(Shape) Grid {
	return func(s Shape) Grid { return Grid{X: s.rowCount(rows) * blocksPerRow, Y: 1} }
}

// maxSequenceTiles bounds the number of tiles of find_sequence_tile in common.cuh.
func maxSequenceTiles(s Shape, rowsPerToken, tileRows int) int {
	return min(s.Tokens*ceilDiv(rowsPerToken, tileRows), s.Tokens*rowsPerToken/tileRows+s.Sequences)
}

// formatRowCount returns an expression for the step's number of rows.
func formatRowCount(rows abi.Rows) string {
	if rows == abi.OutputRows {
		return "step.output_count"
	}
	return "step.token_count"
}

func formatElementType(n *plan.Node) string {
	if n.Kind == abi.Index {
		return "int"
	}
	return "float"
}

func formatFloat(x float64) string {
	return strconv.FormatFloat(float64(float32(x)), 'e', -1, 32) + "f"
}

// formatList formats each item and joins the results with commas.
func formatList[T any](items []T, format func(T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = format(item)
	}
	return strings.Join(parts, ", ")
}

package codegen

import (
	"embed"
	"fmt"
	"strings"
	"sync"

	"github.com/archhost/archhost/devices/quant"
)

//go:embed kernels/*.cuh
var headerFiles embed.FS

func readHeader(name string) string {
	text, err := headerFiles.ReadFile("kernels/" + name + ".cuh")
	if err != nil {
		panic(err) // header names are constants of this package
	}
	return string(text)
}

// Prelude returns the source that precedes the kernel's Library: the basic types, and a vendor's primitives
// and MMA fragments. vendor is "cuda" or "hip", and archVersion is the value of the ARCH macro.
func (k *Kernel) Prelude(vendor string, archVersion int) string {
	macros := fmt.Sprintf("#define ARCH %d\n#define USES_MMA %t\n", archVersion, k.UsesMMA)
	return macros + readHeader("types") + readHeader(vendor) + readHeader(vendor+"_mma")
}

// Source returns the kernel's whole translation unit. The parameters are those of Prelude.
func (k *Kernel) Source(vendor string, archVersion int) string {
	return k.Prelude(vendor, archVersion) + k.Library + k.Definition
}

// BlockSize returns the hardware threads per block on a GPU with the given warp or wavefront size. See hip.cuh.
func (k *Kernel) BlockSize(hardwareWarpSize int) int {
	if k.UsesMMA {
		return k.Threads / warpSize * hardwareWarpSize
	}
	return k.Threads
}

// generatedDeclarations has, by header name, the declarations that are printed from Go before that header.
var generatedDeclarations = map[string]func() string{
	"common":           formatStepLayout,
	"formats":          sync.OnceValue(formatTileLayout),
	"codebooks":        formatCodebooks,
	"top_k_candidates": formatCandidateList,
}

// formatLibrary concatenates the headers that every kernel has and the given ones.
func formatLibrary(threads int, headers []string) string {
	var source strings.Builder
	fmt.Fprintf(&source, "constexpr int THREADS = %d;\n", threads)
	for _, name := range append([]string{"common", "row_ops", "formats"}, headers...) {
		if format, found := generatedDeclarations[name]; found {
			source.WriteString(format())
		}
		source.WriteString(readHeader(name))
	}
	return source.String()
}

var formatCodebooks = sync.OnceValue(func() string {
	return formatRecordLayouts(true) +
		formatNibbleCodebook("CodesIQ4", quant.CodesIQ4) +
		formatGrid("u64 GRID_IQ1", quant.GridIQ1) + formatGrid("u64 GRID_IQ2_XXS", quant.GridIQ2XXS) +
		formatGrid("u64 GRID_IQ2_XS", quant.GridIQ2XS) + formatGrid("u64 GRID_IQ2_S", quant.GridIQ2S) +
		formatGrid("u32 GRID_IQ3_XXS", quant.GridIQ3XXS) + formatGrid("u32 GRID_IQ3_S", quant.GridIQ3S)
})

// formatNibbleCodebook packs the magnitudes of 16 values into four words. The first 8 values are negative, and the last 8 positive.
func formatNibbleCodebook(name string, codes [16]int8) string {
	var words [4]uint32
	for i, code := range codes {
		words[i/4] |= uint32(max(code, -code)) << (i % 4 * 8)
	}
	return fmt.Sprintf("struct %s { static constexpr u32 A = %#x, B = %#x, C = %#x, D = %#x; };\n",
		name, words[0], words[1], words[2], words[3])
}

func formatGrid[P uint32 | uint64](declaration string, points []P) string {
	return fmt.Sprintf("TABLE %s[] = {%s};\n", declaration, formatList(points, func(p P) string { return fmt.Sprintf("%#x", p) }))
}

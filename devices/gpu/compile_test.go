package gpu

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/internal/diskcache"
	"github.com/archhost/archhost/internal/testenv"
	"github.com/archhost/archhost/plugins"
)

func generateProgram(t *testing.T, c gpuSpec, model devices.Model, config devices.Config) *codegen.Program {
	t.Helper()
	_, code, err := (&device{target: newTarget(c.Description)}).generate(model, config)
	if err != nil {
		t.Fatal(err)
	}
	return code
}

// A GPU with little shared memory must still run each published model on its fast kernels.
func TestPublishedModelsGetFastKernels(t *testing.T) {
	for _, a := range plugins.All() {
		model := newPublishedModel(t, a)
		for _, c := range []gpuSpec{t4, a100, h100, rtx5090, rx7900, halo, rx9070, mi300} {
			code := generateProgram(t, c, model, newServingConfig(c, model.Graph))
			if code.Variants[abi.EntryMain][0].MaxTokens != 1 {
				t.Errorf("%s on %s has no batch-1 kernels: %v", a.Name, c.Architecture, code.Batch1Fallbacks)
			}
			uses := func(text string) bool {
				return slices.ContainsFunc(code.Kernels, func(k *codegen.Kernel) bool { return strings.Contains(k.Definition, text) })
			}
			if uses("attention_f32(") {
				t.Errorf("%s on %s has no flash attention", a.Name, c.Architecture)
			}
			// Mamba-1, whose decay has rank 3, has no chunked form.
			hasChunkedForm := uses("typedef SerialRecurrence<") && !uses("DecayRank = 3")
			if c.HasWGMMA && (uses("Attention<") != uses("const WgmmaAttention<") || hasChunkedForm != uses("typedef ChunkedRecurrence<")) {
				t.Errorf("%s on %s does not prefill on the tensor cores", a.Name, c.Architecture)
			}
		}
	}
}

// leadingArchitectures are compiled for every GPU.
var leadingArchitectures = []string{"llama", "qwen2", "minicpm", "qwen3moe", "deepseek2", "qwen35moe"}

// kernelList holds distinct kernels, labeled with the first model that has them.
type kernelList struct {
	kernels []*codegen.Kernel
	sources map[[2]string]bool
}

func (l *kernelList) add(name string, program *codegen.Program) {
	for _, k := range program.Kernels {
		if source := [2]string{k.Definition, k.Library}; !l.sources[source] {
			l.sources[source] = true
			k.Label = name + ": " + k.Label
			l.kernels = append(l.kernels, k)
		}
	}
}

// generateKernels returns the kernels of the leading architectures' main entry points. With all, it also returns
// those of every other entry point, architecture and weight format.
func generateKernels(t *testing.T, c gpuSpec, all bool) (leading, others []*codegen.Kernel) {
	list := kernelList{sources: map[[2]string]bool{}}
	for _, a := range plugins.All() {
		if slices.Contains(leadingArchitectures, a.Name) {
			model := newPublishedModel(t, a)
			config := newServingConfig(c, model.Graph)
			delete(config.Outputs, abi.EntryDraft)
			list.add(a.Name, generateProgram(t, c, model, config))
		}
	}
	leading = list.kernels
	if !all {
		return leading, nil
	}
	list.kernels = nil
	for _, a := range plugins.All() {
		model := newPublishedModel(t, a)
		list.add(a.Name, generateProgram(t, c, model, newServingConfig(c, model.Graph)))
	}
	list.addImageKernels(t, c)
	model, config := newAllFormatsModel()
	if exhaustive {
		config.MaxTokens = selectBatchTokens(c.Description)
	}
	list.add("formats", generateProgram(t, c, model, config))
	return leading, list.kernels
}

var (
	// kernelFeature matches a template that a kernel uses, or an attention tiling.
	kernelFeature = regexp.MustCompile(`\bop_\w+|\w+<|SharedKV = [^}]+|SeesSpans = true|\b(Coordinates|to_index)\(`)
	// Each pair of a weight format and a template that reads it is a feature too.
	weightFormat = regexp.MustCompile(`Format = \w+`)
	weightReader = regexp.MustCompile(`\w+WarpOp|gemm<|op_gather<`)
)

// selectCoveringKernels returns required, and the shortest of candidates that add every further feature.
// An exhaustive run selects all.
func selectCoveringKernels(required, candidates []*codegen.Kernel) []*codegen.Kernel {
	slices.SortStableFunc(candidates, func(a, b *codegen.Kernel) int { return len(a.Definition) - len(b.Definition) })
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Concat(required, candidates), func(k *codegen.Kernel) bool {
		before := len(seen)
		for _, name := range kernelFeature.FindAllString(k.Definition, -1) {
			seen[name] = true
		}
		for _, reader := range weightReader.FindAllString(k.Definition, -1) {
			for _, format := range weightFormat.FindAllString(k.Definition, -1) {
				seen[reader+format] = true
			}
		}
		return len(seen) == before && !exhaustive && !slices.Contains(required, k)
	})
}

func requireToolchain(t *testing.T, c gpuSpec) toolchain {
	t.Helper()
	testenv.RequireEnv(t, vendors[c.vendor].Compiler.Variable, "the library of the vendor's run-time compiler")
	found, err := findToolchain(t.Context(), c.vendor, c.Description)
	if err != nil {
		t.Fatal(err)
	}
	return found
}

// compileAll returns the module that contains each kernel.
func compileAll(t *testing.T, c gpuSpec, kernels []*codegen.Kernel) [][]byte {
	t.Helper()
	const bundleSize = 24
	bundles := makeBundles(c, kernels, bundleSize)
	var units []translationUnit
	for _, b := range bundles {
		units = append(units, translationUnit{kernels[b.kernels[0]].Label + ", or a later one", b.prelude + b.formatSource(kernels)})
	}
	compiled, err := requireToolchain(t, c).compileUnits(t.Context(), testCache, units)
	if err != nil {
		t.Fatal(err)
	}
	modules := make([][]byte, len(kernels))
	for n, b := range bundles {
		for _, i := range b.kernels {
			modules[i] = compiled[n]
		}
	}
	t.Logf("%d kernels", len(kernels))
	return modules
}

func TestKernelCacheKeyHasCompilerVersion(t *testing.T) {
	for _, c := range []gpuSpec{t4, halo} {
		installed := requireToolchain(t, c)
		if !regexp.MustCompile(`^[1-9]\d*\.\d+$`).MatchString(installed.CompilerVersion) {
			t.Errorf("the %s compiler's version is %q, expected major.minor", c.vendor, installed.CompilerVersion)
		}
		upgraded := installed
		upgraded.CompilerVersion = "99.0"
		directory := t.TempDir()
		cache := diskcache.New(directory, 1<<20, zerolog.Nop())
		units := []translationUnit{{"empty", `extern "C" __global__ void kernel() {}`}}
		for i, version := range []toolchain{installed, installed, upgraded} {
			if _, err := version.compileUnits(t.Context(), cache, units); err != nil {
				t.Fatal(err)
			}
			entries, err := filepath.Glob(filepath.Join(directory, "[0-9a-f]*"))
			if expected := max(i, 1); len(entries) != expected || err != nil {
				t.Errorf("%s: after compilation %d the cache has %q (%v), expected %d entries", c.vendor, i, entries, err, expected)
			}
		}
	}
}

func TestCompilesWithHIPRTC(t *testing.T) {
	for _, c := range []gpuSpec{halo, rx7900, rx9070, mi300} {
		t.Run(c.Architecture, func(t *testing.T) {
			required, candidates := generateKernels(t, c, c == halo || exhaustive)
			if c == rx7900 { // it has halo's instruction set
				candidates = append(candidates, required...)
				required = nil
			}
			kernels := selectCoveringKernels(required, candidates)
			for i, module := range compileAll(t, c, kernels) {
				// This is AMDHSA's kernel descriptor, as LLVM's AMDGPU guide gives it.
				descriptor := readSymbol(t, module, fmt.Sprintf("kernel%d.kd", i))
				fixedShared := binary.LittleEndian.Uint32(descriptor)
				scratch := binary.LittleEndian.Uint32(descriptor[4:])
				warpSize := 64 >> (binary.LittleEndian.Uint16(descriptor[56:]) >> 10 & 1)
				if scratch > 0 || int(fixedShared)+kernels[i].SharedBytes > c.SharedBytes || warpSize != c.WarpSize {
					t.Errorf("%s spills %d bytes, uses %d+%d bytes of shared memory and has wavefront size %d",
						kernels[i].Label, scratch, fixedShared, kernels[i].SharedBytes, warpSize)
				}
			}
		})
	}
}

func TestCompilesWithNVRTC(t *testing.T) {
	for _, c := range []gpuSpec{t4, a100, h100, rtx5090} {
		t.Run(c.Architecture, func(t *testing.T) {
			kernels := selectCoveringKernels(nil, slices.Concat(generateKernels(t, c, c == t4 || c == h100 || exhaustive)))
			for i, module := range compileAll(t, c, kernels) {
				if len(readSymbol(t, module, fmt.Sprint("kernel", i))) == 0 {
					t.Errorf("%s has no code", kernels[i].Label)
				}
			}
		})
	}
}

// readSymbol returns the contents of the named ELF symbol.
func readSymbol(t *testing.T, module []byte, name string) []byte {
	t.Helper()
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		t.Fatal(err)
	}
	symbols, err := file.Symbols()
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })
	if i < 0 {
		t.Fatalf("the module has no %s (%v)", name, err)
	}
	section := file.Sections[symbols[i].Section]
	return module[section.Offset+symbols[i].Value-section.Addr:][:symbols[i].Size]
}

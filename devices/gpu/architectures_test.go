package gpu

import (
	"fmt"
	"os"
	"strings"

	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/gpu/driver"
)

// exhaustive enables every check on every architecture.
var exhaustive = os.Getenv("ARCHHOST_TEST_EXHAUSTIVE") != ""

// gpuSpec describes a GPU that need not be present.
type gpuSpec struct {
	vendor Vendor
	driver.Description
}

func newNVIDIASpec(architecture string, archVersion, smCount, sharedKiB int) gpuSpec {
	return gpuSpec{CUDA, driver.Description{
		Architecture: architecture, ArchVersion: archVersion, SMCount: smCount, SharedBytes: sharedKiB << 10, WarpSize: 32, HasWGMMA: archVersion == 90,
	}}
}

func newAMDSpec(architecture string, smCount int) gpuSpec {
	description, err := driver.DescribeAMD(driver.Description{Architecture: architecture, SMCount: smCount, SharedBytes: 64 << 10})
	if err != nil {
		panic(err)
	}
	return gpuSpec{HIP, description}
}

var (
	t4, a100      = newNVIDIASpec("sm_75", 75, 40, 64), newNVIDIASpec("sm_80", 80, 108, 163)
	h100, rtx5090 = newNVIDIASpec("sm_90a", 90, 132, 227), newNVIDIASpec("sm_120", 120, 170, 99)
	rx7900, halo  = newAMDSpec("gfx1100", 48), newAMDSpec("gfx1151", 20)
	rx9070, mi300 = newAMDSpec("gfx1201", 32), newAMDSpec("gfx942", 304)
)

// bundle is one translation unit for several kernels with the same prelude, so that it is compiled once.
type bundle struct {
	prelude string
	kernels []int // indices in a list; kernel i is the function kernel<i> in namespace of<i>
}

func makeBundles(c gpuSpec, kernels []*codegen.Kernel, maxSize int) (all []*bundle) {
	current := map[string]*bundle{}
	for i, k := range kernels {
		prelude := k.Prelude(string(c.vendor), c.ArchVersion)
		if current[prelude] == nil || len(current[prelude].kernels) == maxSize {
			current[prelude] = &bundle{prelude: prelude}
			all = append(all, current[prelude])
		}
		current[prelude].kernels = append(current[prelude].kernels, i)
	}
	return all
}

// formatSource returns what follows the prelude. Kernels with the same Library share one copy of it.
func (b *bundle) formatSource(kernels []*codegen.Kernel) string {
	var text strings.Builder
	namespaces := map[string]int{}
	for _, i := range b.kernels {
		library := kernels[i].Library
		if _, known := namespaces[library]; !known {
			namespaces[library] = i
			fmt.Fprintf(&text, "namespace library%d {\nusing ::shuffle_xor;\n%s}\n", i, library)
		}
		definition := strings.Replace(kernels[i].Definition, "KERNEL("+codegen.EntryPoint, fmt.Sprint("KERNEL(kernel", i), 1)
		fmt.Fprintf(&text, "namespace library%[1]d::of%[2]d {\nusing library%[1]d::THREADS;\n%[3]s}\nnamespace of%[2]d = library%[1]d::of%[2]d;\n",
			namespaces[library], i, definition)
	}
	return text.String()
}

package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/gpu/driver"
)

// profile accumulates each kernel's time on the critical path: from when its inputs were ready until
// the next kernel's were. It is nil, and its methods do nothing, unless ARCHHOST_GPU_PROFILE is set.
type profile struct {
	deviceTimestamps driver.Pointer
	timestamps       []uint64 // by launch, in nanoseconds
	steps            map[codegen.Shape]*stepProfile
}

type stepProfile struct {
	count   int
	kernels map[*codegen.Kernel]*kernelProfile
}

type kernelProfile struct {
	label                      string
	launches, totalNanoseconds int
}

func newProfile(code *codegen.Program) *profile {
	if os.Getenv("ARCHHOST_GPU_PROFILE") == "" {
		return nil
	}
	longest := 0
	for _, variants := range code.Variants {
		for _, v := range variants {
			longest = max(longest, len(v.Launches)+1)
		}
	}
	return &profile{timestamps: make([]uint64, longest), steps: map[codegen.Shape]*stepProfile{}}
}

func (p *profile) timestampAddress(launch int) driver.Pointer {
	if p == nil {
		return 0
	}
	return p.deviceTimestamps.Add(8 * launch)
}

func (p *profile) collect(stream driver.Stream, key graphKey) error {
	if p == nil {
		return nil
	}
	if err := errors.Join(stream.Download(reinterpret[byte](p.timestamps), p.deviceTimestamps), stream.Synchronize()); err != nil {
		return err
	}
	shape := padShape(key.shape, key.variant.MaxTokens)
	if p.steps[shape] == nil {
		p.steps[shape] = &stepProfile{kernels: map[*codegen.Kernel]*kernelProfile{}}
	}
	step := p.steps[shape]
	step.count++
	launches := key.launches()
	previous := 0
	for i := 1; i < len(launches); i++ {
		if p.timestamps[i] <= p.timestamps[previous] {
			continue // the launch was skipped, so its timestamp is from an earlier step
		}
		k := launches[previous].Kernel
		if step.kernels[k] == nil {
			step.kernels[k] = &kernelProfile{label: k.Label}
		}
		step.kernels[k].launches++
		step.kernels[k].totalNanoseconds += int(p.timestamps[i] - p.timestamps[previous])
		previous = i
	}
	return nil
}

// report prints a table for each step shape. It omits a step's last kernel, which has no end timestamp.
func (p *profile) report() {
	if p == nil {
		return
	}
	shapes := slices.SortedFunc(maps.Keys(p.steps), func(a, b codegen.Shape) int {
		return cmp.Or(a.Tokens-b.Tokens, a.Pages-b.Pages, a.Sequences-b.Sequences, a.Outputs-b.Outputs)
	})
	for _, shape := range shapes {
		step := p.steps[shape]
		fmt.Fprintf(os.Stderr, "%d steps of up to %+v\n    us/step  launches us/launch\n", step.count, shape)
		for _, k := range slices.SortedFunc(maps.Values(step.kernels), func(a, b *kernelProfile) int { return b.totalNanoseconds - a.totalNanoseconds }) {
			fmt.Fprintf(os.Stderr, "%11.1f %9d %9.2f  %s\n",
				float64(k.totalNanoseconds)/1e3/float64(step.count), k.launches/step.count, float64(k.totalNanoseconds)/1e3/float64(k.launches), k.label)
		}
	}
	clear(p.steps)
}

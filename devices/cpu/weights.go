package cpu

import (
	"cmp"
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

// weights holds each constant once for each form in which ops read it.
type weights map[weightKey]*weight

type weightKey struct {
	name     string         // of a tensor of the model, which several nodes may yield
	constant *plan.Constant // of anything else
	form     weightForm
}

type weightForm uint8

const (
	formStored       weightForm = iota
	formF32                     // converted to F32
	formMatrixViews             // a view of the mapped file for each matrix
	formRepackedRows            // repacked from the mapped file in each step
)

type weight struct {
	value
	constant *plan.Constant
}

// getStored returns a constant in its storage format. A tensor of a mapped file is not copied.
func (w weights) getStored(s *plan.Constant) *value { return w.getOrAdd(s, formStored, s.Bytes()) }

func (w weights) getF32(s *plan.Constant) *value { return w.getOrAdd(s, formF32, 4*abi.Size(s.Shape)) }

// getMatrices returns an accessor for each of a constant's n matrices, in its storage format.
func (w weights) getMatrices(s *plan.Constant, n int) func(i int) []byte {
	if views := s.Matrices(); views != nil {
		w.getOrAdd(s, formMatrixViews, s.Bytes())
		return func(i int) []byte { return views[i] }
	}
	stacked := w.getStored(s)
	return func(i int) []byte { return chunkAt(stacked.data, i, stacked.bytes/n) }
}

func (w weights) getOrAdd(s *plan.Constant, form weightForm, bytes int) *value {
	key := weightKey{name: s.Name, form: form}
	if s.Name == "" {
		key.constant = s
	}
	if w[key] == nil {
		w[key] = &weight{value{bytes: bytes, storage: inConstant}, s}
	}
	return &w[key].value
}

func (w weights) countWeightBytes() (total, mapped int64) {
	for key, v := range w {
		total += int64(v.bytes)
		if key.form == formMatrixViews || key.form == formRepackedRows || key.form == formStored && !v.constant.Derived {
			mapped += int64(v.bytes)
		}
	}
	return total, mapped
}

// load reads the weights on all cores, since a derived one may have to be repacked.
func (w weights) load(ctx context.Context, memory *mappings) error {
	const minOffHeapBytes = 1 << 20 // larger derived tensors are moved out of the Go heap
	const maxWorkers = 4            // each holds a tensor on the heap
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxWorkers))
	var err error
	for key, v := range w {
		var offHeap []byte
		if key.form == formStored && v.constant.Derived && v.bytes >= minOffHeapBytes {
			offHeap, err = memory.allocate(v.bytes)
		}
		if err != nil || ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			return devices.CatchMemoryFault(func() error {
				v.read(key.form, offHeap)
				return nil
			})
		})
	}
	return cmp.Or(group.Wait(), err, ctx.Err())
}

// read sets v.data, to offHeap if that is not nil.
func (v *weight) read(form weightForm, offHeap []byte) {
	switch {
	case form == formF32:
		v.data = kernels.View[byte](v.constant.Float32s())
	case offHeap != nil && v.constant.Repack != nil:
		v.constant.Repack(offHeap, 0)
		v.data = offHeap
	case offHeap != nil:
		v.data = offHeap[:copy(offHeap, v.constant.Data())]
	case form == formStored:
		v.data = v.constant.Data()
	}
}

package reference

import (
	"cmp"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// constant is a folded constant in its storage format.
type constant struct {
	format quant.Type
	data   []byte
	scale  quant.Scaler // nil for a value that is no weight
}

// decode returns count elements from start. Both are multiples of the last axis.
func (s constant) decode(start, count int) []float64 {
	values := make([]float32, count)
	quant.Decode(s.format, values, s.data[s.format.Bytes(start):s.format.Bytes(start+count)])
	if s.scale != nil {
		s.scale(values, start)
	}
	return convertSlice[float64](values)
}

func convertSlice[To, From float32 | float64 | int32](from []From) []To {
	to := make([]To, len(from))
	for i, v := range from {
		to[i] = To(v)
	}
	return to
}

func (s *step) computeGather(n *abi.Node, y []float64) {
	table, rowSize := s.constants[n.Inputs[0]], s.types[n.Inputs[0]].Last()
	for i, index := range s.values[n.Inputs[1]] {
		copy(y[i*rowSize:], table.decode(int(index)*rowSize, rowSize))
	}
}

// computeMatMul computes all three matmul ops, which differ only in how they pair matrices with vectors.
func (s *step) computeMatMul(n *abi.Node, y []float64) {
	x, weights, shape := s.values[n.Inputs[0]], s.constants[n.Inputs[1]], s.types[n.Inputs[1]].Shape
	sizeN, sizeK := shape[len(shape)-2], shape[len(shape)-1]

	type vectorPair struct{ x, y []float64 }
	pairsByMatrix := make([][]vectorPair, abi.Size(shape[:len(shape)-2]))
	resultCount := len(y) / sizeN
	for i := range resultCount {
		matrix := i % len(pairsByMatrix)
		if n.Op == abi.OpMatMulRouted {
			matrix = int(s.values[n.Inputs[2]][i])
		}
		vector := i / (resultCount / (len(x) / sizeK)) // one vector may feed several experts
		pairsByMatrix[matrix] = append(pairsByMatrix[matrix], vectorPair{x[vector*sizeK:][:sizeK], y[i*sizeN:][:sizeN]})
	}

	blockCount := (sizeN + rowBlockSize - 1) / rowBlockSize
	s.runParallel(len(pairsByMatrix)*blockCount, func(task int) {
		matrix, firstRow := task/blockCount, task%blockCount*rowBlockSize
		if len(pairsByMatrix[matrix]) == 0 {
			return
		}
		rowCount := min(rowBlockSize, sizeN-firstRow)
		w := weights.decode((matrix*sizeN+firstRow)*sizeK, rowCount*sizeK)
		for _, pair := range pairsByMatrix[matrix] {
			dots := computeDots(pair.x, w)
			copy(pair.y[firstRow:], dots[:rowCount])
		}
	})
}

// rowBlockSize is the number of weight rows that are decoded together and stay in cache over the batch.
const rowBlockSize = 4

// computeDots multiplies x by a block of rows in one pass, with independent accumulators. A partial
// block repeats its last row.
func computeDots(x, w []float64) [rowBlockSize]float64 {
	row := func(r int) []float64 { return w[min(r*len(x), len(w)-len(x)):] }
	w0, w1, w2, w3 := row(0)[:len(x)], row(1)[:len(x)], row(2)[:len(x)], row(3)[:len(x)]
	var s0, s1, s2, s3 float64
	for k, v := range x {
		s0 += w0[k] * v
		s1 += w1[k] * v
		s2 += w2[k] * v
		s3 += w3[k] * v
	}
	return [rowBlockSize]float64{s0, s1, s2, s3}
}

// runParallel runs run(0) to run(count−1) on all cores. A memory fault is left in s.fault.
func (s *step) runParallel(count int, run func(i int)) {
	var next atomic.Int64
	runTasks := func() error {
		for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
			run(i)
		}
		return nil
	}
	var workers errgroup.Group
	for range min(count, runtime.GOMAXPROCS(0)) {
		workers.Go(func() error { return devices.CatchMemoryFault(runTasks) })
	}
	s.fault = cmp.Or(s.fault, workers.Wait())
}

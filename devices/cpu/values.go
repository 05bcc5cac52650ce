package cpu

import (
	"math"

	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

// value is the memory of a node's rows. F32 and index elements both take four bytes.
type value struct {
	bytes   int // of a row
	storage storage
	// Buffer is a range of the arena, with a lifetime in stages; or of worker.local, with a lifetime in row ops.
	plan.Buffer
	data []byte
}

type storage uint8

const (
	inArena    storage = iota
	inWorker           // only the worker's current row
	inConstant         // one row, broadcast to all
)

func (w *worker) row(v *value, row int) []byte {
	switch v.storage {
	case inWorker:
		return w.local[v.Offset:][:v.bytes]
	case inConstant:
		return v.data
	}
	return v.data[row*v.bytes:][:v.bytes]
}

func (w *worker) floatRow(v *value, row int) []float32 { return kernels.View[float32](w.row(v, row)) }
func (w *worker) indexRow(v *value, row int) []int32   { return kernels.View[int32](w.row(v, row)) }

// chunkAt returns the i-th chunk of n elements.
func chunkAt[T any](s []T, i, n int) []T { return s[i*n : (i+1)*n] }

func ceilDiv(n, divisor int) int { return (n + divisor - 1) / divisor }

func fill(s []float32, x float32) {
	for i := range s {
		s[i] = x
	}
}

var minusInf = float32(math.Inf(-1))

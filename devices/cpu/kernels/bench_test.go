package kernels

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/archhost/archhost/devices/quant"
)

// benchmarkMatMul runs one thread over w in row blocks, as the device's tasks do.
func benchmarkMatMul(b *testing.B, w Matrix, rowBlock, tokens int) {
	s, err := Select()
	if err != nil {
		b.Fatal(err)
	}
	in, offsets := prepareActivations(s, w.Type, randomNormal(rand.New(rand.NewPCG(1, 2)), tokens*w.K), tokens, w.K)
	y, scratch := make([]float32, tokens*w.K), new(Scratch)
	s.MatMul(scratch, w.Slice(0, rowBlock), in, y, offsets)
	for b.Loop() {
		for firstRow := 0; firstRow+rowBlock <= w.Rows; firstRow += rowBlock {
			s.MatMul(scratch, w.Slice(firstRow, firstRow+rowBlock), in, y, offsets)
		}
	}
	rate := float64(b.N) / b.Elapsed().Seconds() / 1e9
	b.ReportMetric(rate*float64(tokens*w.Rows*w.K), "GMAC/s")
	b.ReportMetric(rate*float64(len(w.Data)), "GB/s")
}

func randomMatrix(t quant.Type, rows, sizeK, copies int) Matrix {
	data := quant.Random(t, rows*sizeK, 1, rand.New(rand.NewPCG(1, 2)))
	return Matrix{Type: t, Data: bytes.Repeat(data, copies), Rows: rows * copies, K: sizeK}
}

// BenchmarkMatMulInCache measures compute-bound throughput.
func BenchmarkMatMulInCache(b *testing.B) {
	for _, format := range quant.Types() {
		for _, tokens := range []int{1, 2, 4, 8, 40, 512} {
			b.Run(fmt.Sprintf("%v/%d", format, tokens), func(b *testing.B) {
				benchmarkMatMul(b, randomMatrix(format, 128, 2048, 1), 128, tokens)
			})
		}
	}
}

// BenchmarkMatMulFromMemory measures memory-bound throughput.
func BenchmarkMatMulFromMemory(b *testing.B) {
	for _, format := range quant.Types() {
		for _, sizeK := range []int{1536, 12288} {
			b.Run(fmt.Sprintf("%v/%d", format, sizeK), func(b *testing.B) {
				w := randomMatrix(format, RowAlignment, sizeK, 160<<20/format.Bytes(RowAlignment*sizeK))
				for _, tokens := range []int{1, 4, 8} {
					b.Run(fmt.Sprint(tokens), func(b *testing.B) { benchmarkMatMul(b, w, RowAlignment, tokens) })
				}
			})
		}
	}
}

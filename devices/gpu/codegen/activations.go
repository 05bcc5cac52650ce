package codegen

import (
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

// packedActivations is a matmul's X in an arena buffer, converted to the operand type and in the kernel's layout.
type packedActivations struct {
	key    packingKey
	users  []*plan.Node
	buffer *plan.Buffer
}

// packingKey is equal for matmuls that can share their packedActivations.
type packingKey struct {
	source   *plan.Node
	layout   activationLayout
	swizzled bool // for GEMM; the rows are then in the order of the M tiles, which the other fields determine

	rowsPerToken int
	tiledByHead  bool
	expertSort   *expertSort
}

// assignActivations sets m.activations to an element of list, appending one if none matches, and returns the list.
func (m *matmul) assignActivations(list []*packedActivations) []*packedActivations {
	if m.isF32() {
		return list
	}
	key := packingKey{source: m.x, layout: m.activationLayout(), swizzled: m.usesGEMM}
	maxTokens := m.g.maxRows(m.group.Rows)
	rowCount := plan.RoundUp(maxTokens*m.x.Size()/m.k, key.layout.TileM)
	if key.swizzled {
		key.rowsPerToken = m.rowsPerToken
		key.tiledByHead = m.op == abi.OpMatMulHeads
		key.expertSort = m.expertSort
		rowCount = m.tileM * m.maxMTiles(maxTokens)
	}
	index := slices.IndexFunc(list, func(other *packedActivations) bool { return other.key == key })
	if index < 0 {
		index = len(list)
		list = append(list, &packedActivations{key: key, buffer: m.g.allocateTemporary(rowCount * key.layout.rowBytes())})
	}
	m.activations = list[index]
	m.activations.users = append(m.activations.users, m.group.Anchors...)
	return list
}

// sourceRowsPerToken returns the rows of X for each token.
func (a *packedActivations) sourceRowsPerToken() int { return a.key.source.Size() / a.key.layout.K }

// packCallCount returns the number of calls to pack for each token.
func (a *packedActivations) packCallCount() int {
	paddedK := plan.RoundUp(a.key.layout.K, tileK)
	if a.key.swizzled {
		return a.key.rowsPerToken * paddedK / 16
	}
	return a.sourceRowsPerToken() * paddedK / 8
}

// declare returns the name of the SwizzledActivations or PackedActivations.
func (a *packedActivations) declare(w *kernelWriter) string {
	w.includeHeader("matmul")
	layout := w.declareConfig(a.key.layout)
	if a.key.swizzled {
		return w.declareVariable("SwizzledActivations<%s>{%s}", layout, w.bufferAddress(a.buffer))
	}
	return w.declareVariable("PackedActivations<%s>{(Uint4*)%s}", layout, w.bufferAddress(a.buffer))
}

// emitPack packs one token's rows. loop is a loop function of common.cuh with packCallCount iterations.
func (a *packedActivations) emitPack(r *rowWriter, loop string) {
	w := r.w
	key := a.key
	x := r.reader(key.source)
	packed := a.declare(w)
	if !key.swizzled {
		w.writeLine("%s([&](int i) { %s.pack(row * %d, %s, 0, i); });", loop, packed, a.sourceRowsPerToken(), x)
		return
	}
	tiledIndex := fmt.Sprintf("row * %d + j", key.rowsPerToken)
	if key.tiledByHead {
		tiledIndex = fmt.Sprintf("head_tiled_index<%s>(%s)", w.declareConfig(headTiling{TileM: key.layout.TileM, Heads: key.rowsPerToken}), tiledIndex)
	} else if key.expertSort != nil {
		tiledIndex = fmt.Sprintf("%s->sorted_indices[%s]", key.expertSort.declare(w), tiledIndex)
	}
	w.writeLine("%s([&](int i) { const int j = i / %d; %s.pack(%s, %s, j %% %d * %d, i %% %[2]d); });",
		loop, a.packCallCount()/key.rowsPerToken, packed, tiledIndex, x, a.sourceRowsPerToken(), key.layout.K)
}

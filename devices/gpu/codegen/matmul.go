package codegen

import (
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

// maxMatmulsPerKernel bounds the independent matmuls that share one kernel's grid.
const maxMatmulsPerKernel = 6

// tileShape is one block's tile of Y[M, N] = X[M, K] W[N, K]^T, and its main loop's step along K.
type tileShape struct{ M, N, K int }

// weightLayout configures PackedWeights in matmul.cuh.
type weightLayout struct {
	Format     cType // a struct of formats.cuh or codebooks.cuh; float for F32
	N, K       int
	FusedCount int // 2 if two weights of this shape multiply the same activations, as gate and up do; otherwise 1
}

// activationLayout configures PackedActivations and SwizzledActivations in matmul.cuh.
type activationLayout struct {
	Operand OperandType
	K       int
	Terms   int // values of the operand type per activation: 1, or 2 for a high and a low term
	TileM   int // rows that are stored together
}

// rowBytes returns the size of one packed row.
func (l activationLayout) rowBytes() int { return 2 * l.Terms * plan.RoundUp(l.K, tileK) }

// headTiling configures head_m_tile and head_tiled_index in matmul.cuh.
type headTiling struct{ TileM, Heads int }

// matmul is a fusion group whose anchor is one or two matmuls, with its tiling in one variant.
type matmul struct {
	g         *generator
	group     *plan.FusionGroup
	op        abi.Op
	format    quant.Type
	x         *plan.Node
	expertIDs *plan.Node // nil unless the op is routed
	n, k      int
	// rowsPerToken is the rows of Y for each token or output: its heads or selected experts.
	rowsPerToken int
	// matricesPerBlock is 1, or rowsPerToken if the expert reduction is fused.
	matricesPerBlock int

	usesGEMM          bool // otherwise it uses GEMV
	tileM             int
	warpTilesPerBlock int
	expertSort        *expertSort        // nil unless batched and routed
	activations       *packedActivations // nil in batch-1 decode, and for F32 weights
}

func (g *generator) newMatmul(group *plan.FusionGroup) (*matmul, error) {
	anchor := group.Anchors[0]
	m := &matmul{
		g: g, group: group, op: anchor.Op, format: anchor.In[1].Constant.Type, x: anchor.In[0].ViewSource(),
		n: anchor.Last(), k: anchor.In[0].Last(), rowsPerToken: anchor.Size() / anchor.Last(), matricesPerBlock: 1,
	}
	switch anchor.Op {
	case abi.OpMatMul, abi.OpMatMulHeads:
	case abi.OpMatMulRouted:
		m.expertIDs = anchor.In[2].ViewSource()
	default:
		return nil, anchor.Unsupported()
	}
	if sum := group.ExpertReduction; sum != nil {
		if m.op == abi.OpMatMul { // each summand's rows of the weight count as one matrix
			m.n = sum.Size()
			m.rowsPerToken = anchor.Last() / m.n
		}
		m.matricesPerBlock = m.rowsPerToken
	}
	m.usesGEMM = g.target.HasWGMMA && !m.isMemoryBound() && !m.isF32()
	m.tileM = m.selectTileM()
	if m.expertIDs != nil && !g.isBatch1() {
		m.expertSort = g.getExpertSort(m.expertIDs, m.tileM)
	}
	return m, nil
}

func (m *matmul) selectTileM() int {
	switch {
	case m.g.isBatch1():
		return 1
	case m.usesGEMM && m.op != abi.OpMatMul:
		return 128
	case m.usesGEMM:
		return 256
	case m.isF32() || m.g.maxRows(m.group.Rows) <= 8 || m.expertIDs != nil && m.isMemoryBound():
		return 8
	}
	return m.g.config.gemvTileM
}

func (m *matmul) isF32() bool         { return m.format == quant.F32 }
func (m *matmul) isMemoryBound() bool { return m.g.isMemoryBound(m.group.Rows) }
func (m *matmul) fusedCount() int     { return len(m.group.Anchors) }

// broadcastsInput reports whether all of a token's rows of Y come from one row of X.
func (m *matmul) broadcastsInput() bool { return m.x.Size() == m.k }

func (m *matmul) label() string {
	return fmt.Sprintf("%s %v %dx%dx%d", m.op, m.format, m.fusedCount(), m.n, m.k)
}

func (m *matmul) weightLayout() weightLayout {
	layout := weightLayout{Format: cType(m.format.String()), N: m.n, K: m.k, FusedCount: m.fusedCount()}
	if m.isF32() {
		layout.Format = "float"
	}
	return layout
}

func (m *matmul) activationLayout() activationLayout {
	layout := activationLayout{Operand: m.g.target.OperandType, K: m.k, Terms: 1, TileM: m.tileM}
	if !m.format.IsQuantized() && !m.g.isF16Entry() {
		layout.Terms = 2
	}
	if !m.usesGEMM {
		layout.TileM = min(m.tileM, 8) // one MMA's B operand
	}
	return layout
}

func (m *matmul) tileShape() tileShape {
	return tileShape{M: m.tileM, N: m.warpTilesPerBlock * m.warpTileN(), K: m.tileK()}
}

func (m *matmul) tileK() int {
	if m.isF32() {
		return tileKF32
	}
	return tileK
}

func (m *matmul) kTileCount() int { return ceilDiv(m.k, m.tileK()) }

// maxMTiles bounds the number of M tiles in a step with tokenCount tokens or outputs.
func (m *matmul) maxMTiles(tokenCount int) int {
	switch {
	case m.expertSort != nil:
		return m.expertSort.maxTiles(tokenCount)
	case m.op == abi.OpMatMulHeads:
		return ceilDiv(tokenCount, m.tileM) * m.rowsPerToken
	}
	return ceilDiv(tokenCount*m.rowsPerToken, m.tileM)
}

// warpTileN returns the rows of each fused weight in a warp tile.
func (m *matmul) warpTileN() int {
	switch {
	case !m.isF32():
		return 16 / m.fusedCount()
	case m.g.isBatch1():
		return 4 / m.fusedCount() // about as many bytes for each main-loop iteration as a quantized warp tile
	case m.isMemoryBound():
		return 1 // F32 weights are mostly MoE routers, whose small N needs small tiles to occupy the GPU
	}
	return 8 / m.fusedCount()
}

func (m *matmul) warpTileCount() int { return ceilDiv(m.n, m.warpTileN()) }

// warpTileBytes returns the weight bytes that a block reads for each of its warp tiles.
func (m *matmul) warpTileBytes() int {
	return m.matricesPerBlock * m.fusedCount() * m.warpTileN() * m.format.Bytes(m.k)
}

// nTileCount returns the number of blocks along N.
func (m *matmul) nTileCount() int { return ceilDiv(m.warpTileCount(), m.warpTilesPerBlock) }

// formatWeights returns the list of the fused weights' addresses.
func (m *matmul) formatWeights(w *kernelWriter) string {
	w.includeHeader("matmul")
	return formatList(m.group.Anchors, func(n *plan.Node) string { return w.weightAddress(n.In[1], n.FirstRow, n.Last()) })
}

// declareEpilogue declares compute(m, n, products) and store(m, n, results) for a list of elementwise nodes.
// products holds the values of sources. results holds extraResult, if it is not nil, and then every live-out value.
func (m *matmul) declareEpilogue(r *rowWriter, sources, nodes []*plan.Node, extraResult *plan.Node) (compute, store string) {
	locals := slices.Concat(sources, nodes)
	sideInputs := map[*plan.Node]string{}
	for _, n := range nodes {
		for _, in := range listOperands(n) {
			if root := in.ViewSource(); !slices.Contains(locals, root) && sideInputs[root] == "" {
				sideInputs[root] = r.matrixReader(root)
			}
		}
	}
	localName := func(n *plan.Node) string { return fmt.Sprintf("e%d", slices.Index(locals, n.ViewSource())) }
	formatOperand := func(in *plan.Node, index string) string {
		if reader := sideInputs[in.ViewSource()]; reader != "" {
			return fmt.Sprintf("%s(row)(%s)", reader, index)
		}
		return localName(in)
	}
	body := fmt.Sprintf("const int row = m / %d, i = m %% %[1]d * %d + n;", sources[0].Size()/m.n, m.n)
	for i, n := range locals {
		value := fmt.Sprintf("products.at[%d]", i)
		switch {
		case n.Op == abi.OpGather:
			index := formatOperand(n.In[1], fmt.Sprintf("(u32)i / %d", n.Last()))
			value = fmt.Sprintf("((const float*)%s)[(u64)%s * %d + (u32)i %% %d]",
				r.w.weightAddress(n.In[0], 0, n.In[0].Shape[0]), index, plan.RoundUp(n.Last(), tileKF32), n.Last())
		case n.Op == abi.OpConv:
			value = fmt.Sprintf("%s.apply(i, %s)", formatFusedConvName(m.group, n), localName(n.In[0]))
		case i >= len(sources):
			value = r.formatElementwise(n, formatOperand)
		}
		body += fmt.Sprintf("\n    const float %s = %s;", localName(n), value)
	}

	var results []*plan.Node
	if extraResult != nil {
		results = append(results, extraResult)
	}
	stores := ""
	for _, n := range locals {
		if m.g.schedule.IsLiveOut(n) {
			stores += fmt.Sprintf(" ((float*)%s)[(u64)m * %d + n] = results.at[%d];", r.w.nodeAddress(n), m.n, len(results))
			results = append(results, n)
		}
	}
	resultType := fmt.Sprintf("Array<float, %d>", max(len(results), 1))
	compute = r.w.declareVariable("[=](int m, int n, Array<float, %d> products) {\n    %s\n    return %s{%s};\n  }",
		len(sources), body, resultType, formatList(results, localName))
	store = r.w.declareVariable("[&](int m, int n, %s results) {%s }", resultType, stores)
	return compute, store
}

package codegen

import "github.com/archhost/archhost/devices/plan"

// expertSortConfig configures ExpertSort in matmul.cuh.
type expertSortConfig struct {
	Experts, TileM, MaxTiles int
}

// expertSort is the rows of an MoE layer, sorted by expert into M tiles. Matmuls with the same expert ids share it.
type expertSort struct {
	expertIDs *plan.Node
	config    expertSortConfig
	buffer    *plan.Buffer
	emitted   bool
}

type expertSortKey struct {
	expertIDs *plan.Node
	tileM     int
}

// getExpertSort returns the sort for expertIDs and tileM, and keeps its buffer live through the current stage.
func (g *generator) getExpertSort(expertIDs *plan.Node, tileM int) *expertSort {
	key := expertSortKey{expertIDs, tileM}
	sort := g.expertSorts[key]
	if sort == nil {
		sort = &expertSort{expertIDs: expertIDs, config: expertSortConfig{Experts: expertIDs.Limit, TileM: tileM}}
		sort.config.MaxTiles = sort.maxTiles(g.maxRows(expertIDs.Rows))
		sort.buffer = g.allocateTemporary(4 * (1 + 2*sort.config.MaxTiles*(1+tileM)))
		g.expertSorts[key] = sort
	}
	sort.buffer.Last = g.stage
	return sort
}

// maxTiles bounds the M tiles of tokenCount tokens: each selected expert can have one partial tile.
func (s *expertSort) maxTiles(tokenCount int) int {
	rowCount := tokenCount * s.expertIDs.Size()
	expertCount := min(rowCount, s.config.Experts)
	return expertCount + (rowCount-expertCount)/s.config.TileM
}

// declare returns the name of a pointer to the ExpertSort.
func (s *expertSort) declare(w *kernelWriter) string {
	w.includeHeader("matmul")
	return w.declareVariable("(ExpertSort<%s>*)%s", w.declareConfig(s.config), w.bufferAddress(s.buffer))
}

func (g *generator) emitExpertSort(s *expertSort) error {
	const threads = 1024
	rows := s.expertIDs.Rows
	w := g.newKernelWriter("sort by expert", threads, 1)
	expertIDs := w.newRowWriter("0", rows, nil).matrixReader(s.expertIDs)
	w.writeLine("args.wait_for_inputs();")
	w.writeLine("%s->sort([=](int m) { return %s(m / %d)(m %% %[3]d); }, %s * %[3]d, %[5]s, %[6]s);", s.declare(w),
		expertIDs, s.expertIDs.Size(), formatRowCount(rows), w.allocateShared("int", 4*s.config.Experts), w.allocateShared("int", 4*w.warpCount()))
	s.emitted = true
	return w.appendLaunch(func(shape Shape) Grid { return Grid{X: min(shape.rowCount(rows), 1), Y: 1} })
}

package cpu

import (
	"slices"
	"sync/atomic"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

func init() {
	anchorCompilers[abi.OpAttention] = (*compiler).compileAttention
	anchorCompilers[abi.OpAttentionSpans] = (*compiler).compileAttention
	anchorCompilers[abi.OpAttentionRelative] = (*compiler).compileAttention
}

const (
	// A query block is the queries, across tokens and the heads of one KV head, that share one pass over the
	// KV cache. These are its maximum sizes with F32 and with int16 arithmetic.
	maxFloatQueries = 96
	maxInt16Queries = 384
	// maxSplitQueries is the largest block that may have its positions split across threads (flash decoding).
	// Blocks up to this size are too small to amortize the conversion to int16.
	maxSplitQueries = 32

	// chunkTokens is the number of positions per update of the online softmax.
	chunkTokens = 4 * pageTokens
	scoreStride = chunkTokens + 16
)

// attentionJob is flash attention over a paged KV cache.
type attentionJob struct {
	*program
	q, y, sinks, bias            *value // sinks and bias may be nil
	firstOffset, offsetCount     int    // the relative positions that bias covers
	keys, values                 kvCache
	kvHeadCount, headsPerKV      int // headsPerKV is the GQA group size
	outputDim, accumulatorStride int // elements per head: of the result, and of its padded accumulator
	window                       int
	mode                         abi.Mode
	scale, softCap               float32
	seesSpans                    bool // see abi.OpAttentionSpans
	usesInt16                    bool // large blocks use int16 arithmetic
	onlyOutputRows               bool // only the output rows of the result are read
	sparsity
	blockQueries int

	// Each query's input and output offsets for Q·Kᵀ and for P·V.
	scoreOffsets, valueOffsets [maxFloatQueries]kernels.Offsets

	tasks    []attentionTask
	partials *value         // one softmaxState for each task of a split block
	pending  []atomic.Int32 // the unfinished splits of a block, indexed by its first task
}

// attentionTask is a query block with all, or one split, of the positions that it attends to.
type attentionTask struct {
	sequence, kvHead       int
	first, count           int // range of the KV head's queries, ordered by token and then by head
	from, to               int // positions
	splitIndex, splitCount int
	gathers                bool // see sparsity
}

func (c *compiler) compileAttention(n *plan.Node) job {
	q, keys := n.In[0], n.In[1]
	a := &attentionJob{
		program: c.program, q: c.getValue(q), y: c.allocateOutput(n), keys: c.getKVCache(keys), values: c.getKVCache(n.In[2]),
		kvHeadCount: keys.Shape[0], headsPerKV: q.Shape[0] / keys.Shape[0],
		outputDim: n.Last(), accumulatorStride: plan.RoundUp(n.Last(), kernels.RowAlignment),
		window: keys.Limit, mode: n.Attrs.Mode, scale: float32(n.Attrs.Scale), softCap: float32(n.Attrs.SoftCap),
	}
	a.onlyOutputRows = !n.Output && !slices.ContainsFunc(n.Users, func(user *plan.Node) bool { return user.Op != abi.OpPick })
	a.seesSpans = n.Op == abi.OpAttentionSpans
	if a.window == 0 {
		a.window = abi.MaxContext
	}
	if sinks := n.FindInput("sinks"); sinks != nil {
		a.sinks = c.getValue(sinks)
	}
	if bias := n.FindInput("bias"); bias != nil {
		a.bias = c.getValue(bias)
		a.firstOffset = n.Attrs.Start
		a.offsetCount = bias.Last()
	}
	a.sparsity = c.getSparsity(n)
	a.blockQueries = maxFloatQueries
	// int16 has about the precision of F16, so it must not be used with an F32 KV cache.
	int16Dim := q.Last()
	if c.allowsF16Activations() && int16Dim%8 == 0 {
		int16Dim = plan.RoundUp(int16Dim, 16) // queries are padded with zeros
	}
	a.usesInt16 = c.kernels.SupportsInt16(int16Dim) && a.keys.Type != quant.F32 && a.values.Type != quant.F32
	if a.usesInt16 {
		a.blockQueries = min(maxInt16Queries, maxInt16Queries*256/a.accumulatorStride)
	}
	for i := range maxFloatQueries {
		a.scoreOffsets[i] = kernels.Offsets{4 * i * a.queryStride(), 4 * i * scoreStride}
		a.valueOffsets[i] = kernels.Offsets{4 * i * scoreStride, 4 * i * a.accumulatorStride}
	}
	config, maxSplitTasks := &c.model.Config, 2*a.targetTaskCount()
	maxBlocks := config.MaxTokens*a.headsPerKV/maxFloatQueries + config.MaxSequences
	if a.blockTokens > 0 {
		maxBlocks = config.MaxTokens * ceilDiv(a.headsPerKV, maxSplitQueries)
	}
	a.tasks = make([]attentionTask, 0, maxSplitTasks+a.kvHeadCount*maxBlocks)
	a.partials = c.allocateTemporary(maxSplitTasks, 4*maxSplitQueries*(a.accumulatorStride+2))
	a.pending = make([]atomic.Int32, maxSplitTasks)
	var sizer bumpAllocator
	a.allocateBlock(&sizer, a.blockQueries)
	c.reserveTemp(sizer.used)
	return a
}

// queryStride is the number of floats per query, which also fits its int16 form.
func (a *attentionJob) queryStride() int { return a.keys.headDim + 16 }

func (a *attentionJob) targetTaskCount() int { return 2 * a.threadPool.Size() }

// getVisibleRange returns the positions [from, to) that the task's i-th query attends to.
func (a *attentionJob) getVisibleRange(t *attentionTask, i int) (from, to int) {
	s := &a.batch.Sequences[t.sequence]
	position := s.Position + (t.first+i)/a.headsPerKV
	if t.gathers {
		return a.getGatheredRange(position)
	}
	from = max(0, position-a.window+1)
	to = position + 1
	if a.seesSpans {
		to = s.FindSpanEnd(position)
	}
	switch a.mode {
	case abi.Bidirectional:
		to = min(position+a.window, s.Position+len(s.Tokens))
	case abi.Chunked:
		from = position / a.window * a.window
	}
	return from, to
}

// getQueryRange returns the range of a KV head's queries whose results are read.
func (a *attentionJob) getQueryRange(sequence int) (from, to int) {
	s := &a.batch.Sequences[sequence]
	if a.onlyOutputRows {
		from = len(s.Tokens) - s.Outputs
	}
	return from * a.headsPerKV, len(s.Tokens) * a.headsPerKV
}

func (a *attentionJob) prepare() int {
	blockCount := 0
	a.forEachBlock(0, func(attentionTask) { blockCount += a.kvHeadCount })
	a.tasks = a.tasks[:0]
	for kvHead := range a.kvHeadCount {
		a.forEachBlock(kvHead, func(t attentionTask) { a.addBlock(t, ceilDiv(a.targetTaskCount(), blockCount)) })
	}
	return len(a.tasks)
}

// forEachBlock partitions a KV head's queries into query blocks.
func (a *attentionJob) forEachBlock(kvHead int, visit func(attentionTask)) {
	blockSize := min(a.blockQueries, maxFloatQueries*ceilDiv(len(a.tokens)*a.headsPerKV*a.kvHeadCount, 2*a.targetTaskCount()*maxFloatQueries))
	for i := range a.batch.Sequences {
		t := attentionTask{sequence: i, kvHead: kvHead, gathers: a.shouldGather(&a.batch.Sequences[i])}
		for first, end := a.getQueryRange(i); first < end; first += t.count {
			t.first = first
			t.count = min(blockSize, end-first)
			if t.gathers {
				t.count = min(t.count, a.headsPerKV-first%a.headsPerKV)
			}
			if t.gathers && len(a.tokens) < a.targetTaskCount() {
				t.count = min(t.count, maxSplitQueries)
			}
			visit(t)
		}
	}
}

// addBlock appends the tasks of a query block, split at page boundaries into at most splitCount tasks.
func (a *attentionJob) addBlock(t attentionTask, splitCount int) {
	from, _ := a.getVisibleRange(&t, 0)
	_, to := a.getVisibleRange(&t, t.count-1)
	firstPage := from / pageTokens
	pageCount := ceilDiv(to, pageTokens) - firstPage
	t.splitCount = max(1, min(splitCount, pageCount/2))
	if t.count > maxSplitQueries {
		t.splitCount = 1
	}
	if t.splitCount > 1 {
		a.pending[len(a.tasks)].Store(int32(t.splitCount))
	}
	for t.splitIndex = 0; t.splitIndex < t.splitCount; t.splitIndex++ {
		t.from = max(from, (firstPage+pageCount*t.splitIndex/t.splitCount)*pageTokens)
		t.to = min(to, (firstPage+pageCount*(t.splitIndex+1)/t.splitCount)*pageTokens)
		a.tasks = append(a.tasks, t)
	}
}

func (a *attentionJob) RunTasks(workerIndex, first, end int) {
	for task := first; task < end; task++ {
		b := a.allocateBlock(&bumpAllocator{memory: a.workers[workerIndex].temp}, a.tasks[task].count)
		b.run(a.workers[workerIndex], task)
	}
}

package cpu

import (
	"math"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

// int16QueryTile is the number of queries per int16 matmul over a chunk. Their scores fit in L1.
const int16QueryTile = 24

// queryBlock is the working state of one attentionTask.
type queryBlock struct {
	*attentionJob
	attentionTask
	*devices.Sequence
	w *worker

	queries, scores []float32
	softmaxState
	// A chunk's keys and values packed as int16, and its values as F32 before packing.
	int16Keys, int16Values []byte
	f32Values              []float32
	gathered               []byte // a chunk's keys and values, if the block gathers
}

// softmaxState is the online softmax state of each query: its weighted sum of values (O), its maximum
// score (m) and its sum of weights (l).
type softmaxState struct {
	accumulators, maxScores, weightSums []float32
}

// bumpAllocator hands out aligned regions of memory. With nil memory, it only computes the total size.
type bumpAllocator struct {
	memory []float32
	used   int
}

func (c *bumpAllocator) allocate(n int) (region []float32) {
	if c.memory != nil {
		region = c.memory[c.used:][:n]
	}
	c.used += plan.RoundUp(n, alignment/4)
	return region
}

func (a *attentionJob) allocateBlock(c *bumpAllocator, queries int) queryBlock {
	b := queryBlock{attentionJob: a, queries: c.allocate(queries * a.queryStride()), scores: c.allocate(min(queries, maxFloatQueries) * scoreStride)}
	b.softmaxState = a.viewSoftmaxState(c.allocate(queries*(a.accumulatorStride+2)), queries)
	if a.blockTokens > 0 {
		b.gathered = kernels.View[byte](c.allocate(a.gatheredFloats()))
	}
	if a.usesInt16 {
		b.int16Keys = kernels.View[byte](c.allocate(kernels.Int16MatrixBytes(chunkTokens, a.keys.headDim) / 4))
		b.int16Values = kernels.View[byte](c.allocate(kernels.Int16MatrixBytes(a.accumulatorStride, chunkTokens) / 4))
		b.f32Values = c.allocate(chunkTokens*a.values.headDim + kernels.RowAlignment)
	}
	return b
}

func (a *attentionJob) viewSoftmaxState(memory []float32, queries int) (s softmaxState) {
	if memory != nil {
		rest := memory[queries*a.accumulatorStride:]
		s = softmaxState{memory[:queries*a.accumulatorStride], rest[:queries], rest[queries : 2*queries]}
	}
	return s
}

// locateQuery returns the token row and the head of the block's i-th query.
func (b *queryBlock) locateQuery(i int) (row, head int) {
	return b.sequenceStartRows[b.sequence] + (b.first+i)/b.headsPerKV, b.kvHead*b.headsPerKV + (b.first+i)%b.headsPerKV
}

func (b *queryBlock) run(w *worker, task int) {
	b.w = w
	b.attentionTask = b.tasks[task]
	b.Sequence = &b.batch.Sequences[b.sequence]
	if b.splitCount > 1 {
		b.softmaxState = b.viewSoftmaxState(w.floatRow(b.partials, task), b.count)
	}
	clear(b.accumulators)
	usesInt16 := b.usesInt16 && b.count > maxSplitQueries
	for i := range b.count {
		row, head := b.locateQuery(i)
		query := b.queries[i*b.queryStride():][:b.keys.headDim]
		w.Scale(query, chunkAt(w.floatRow(b.q, row), head, len(query)), b.scale)
		if usesInt16 {
			padded := query[:plan.RoundUp(len(query), 16)]
			clear(padded[len(query):])
			w.QuantizeInt16(padded)
		}
		b.maxScores[i] = -math.MaxFloat32
		b.weightSums[i] = 0
		if b.sinks != nil && b.splitIndex == 0 {
			b.maxScores[i] = w.floatRow(b.sinks, row)[head]
			b.weightSums[i] = 1
		}
	}
	for start := b.from / pageTokens * pageTokens; start < b.to; start += chunkTokens {
		end := min(start+chunkTokens, b.to)
		if b.gathers {
			b.gatherRows(start, end)
		}
		if usesInt16 {
			b.attendInt16(start, end)
		} else {
			b.attend(start, end)
		}
	}
	if b.splitCount > 1 {
		if b.pending[task-b.splitIndex].Add(-1) > 0 {
			return
		}
		b.mergeSplits(task - b.splitIndex)
	}
	for i := range b.count {
		row, head := b.locateQuery(i)
		w.Scale(chunkAt(w.floatRow(b.y, row), head, b.outputDim), b.accumulators[i*b.accumulatorStride:], 1/b.weightSums[i])
	}
}

// getPage returns the page of the keys or values that holds a position.
func (b *queryBlock) getPage(cache *kvCache, position int) kernels.Matrix {
	if b.gathers {
		return b.getGatheredPage(cache, position)
	}
	return cache.getPage(b.Sequence, b.kvHead, position)
}

// getKeyPage rounds the row count up past end, to avoid a slower partial panel. The extra rows are undefined.
func (b *queryBlock) getKeyPage(pageStart, end int) kernels.Matrix {
	return b.getPage(&b.keys, pageStart).Slice(0, min(pageTokens, plan.RoundUp(end-pageStart, kernels.RowAlignment)))
}

// getValuePage returns only the rows that the block attends to, and the position of the first.
func (b *queryBlock) getValuePage(pageStart, end int) (kernels.Matrix, int) {
	from := max(pageStart, b.from)
	return b.getPage(&b.values, pageStart).Slice(from-pageStart, min(pageTokens, end-pageStart)), from
}

// attend accumulates the positions [start, end) in F32, reading the pages in place.
func (b *queryBlock) attend(start, end int) {
	for pageStart := start; pageStart < end; pageStart += pageTokens {
		keys := b.getKeyPage(pageStart, end)
		if pageStart+pageTokens < end {
			keys.Next = b.getPage(&b.keys, pageStart+pageTokens).Data
		} else {
			keys.Next = b.getPage(&b.values, start).Data
		}
		b.w.MatMulF32(b.w.scratch, keys, b.queries, b.scores[pageStart-start:], b.scoreOffsets[:b.count])
	}
	for i := range b.count {
		b.applyOnlineSoftmax(i, b.scores[i*scoreStride:], start, end)
	}
	for pageStart := start; pageStart < end; pageStart += pageTokens {
		values, from := b.getValuePage(pageStart, end)
		if pageStart+pageTokens < end {
			values.Next = b.getPage(&b.values, pageStart+pageTokens).Data
		} else if end < b.to {
			values.Next = b.getPage(&b.keys, end).Data
		}
		b.w.AccumulateValues(b.w.scratch, values, b.outputDim, b.scores[from-start:], b.accumulators, b.valueOffsets[:b.count])
	}
}

// attendInt16 is attend for many queries. It converts the chunk to int16 once, which doubles the multiplies per instruction.
func (b *queryBlock) attendInt16(start, end int) {
	w, sizeK, outputDim := b.w, b.keys.headDim, b.values.headDim
	clear(b.f32Values[:max(0, b.from-start)*outputDim])
	for pageStart := start; pageStart < end; pageStart += pageTokens {
		w.PackRowsInt16(w.scratch, b.int16Keys[kernels.Int16MatrixBytes(pageStart-start, sizeK):], b.getKeyPage(pageStart, end))
		values, from := b.getValuePage(pageStart, end)
		w.Decode(values.Type, b.f32Values[(from-start)*outputDim:][:values.Rows*outputDim], values.Data)
	}
	int16Values := w.PackColumnsInt16(b.int16Values, b.f32Values, end-start, outputDim, b.outputDim)
	for first := 0; first < b.count; first += int16QueryTile {
		count := min(int16QueryTile, b.count-first)
		_, visibleEnd := b.getVisibleRange(&b.attentionTask, first+count-1)
		visibleEnd = min(visibleEnd, end)
		if visibleEnd <= start {
			continue
		}
		keys := kernels.Int16Matrix{Data: b.int16Keys, Outputs: visibleEnd - start, K: sizeK}
		w.MatMulInt16(keys, sizeK, b.queries[first*b.queryStride():], b.scores, b.scoreOffsets[:count], false)
		for i := range count {
			w.QuantizeInt16(b.applyOnlineSoftmax(first+i, b.scores[i*scoreStride:], start, visibleEnd))
		}
		w.MatMulInt16(int16Values, visibleEnd-start, b.scores, b.accumulators[first*b.accumulatorStride:], b.valueOffsets[:count], true)
	}
}

// applyOnlineSoftmax converts query i's scores for the positions [start, end) to unnormalized weights, in
// place and zero-padded to a multiple of 16, and updates its softmax state.
func (b *queryBlock) applyOnlineSoftmax(i int, scores []float32, start, end int) []float32 {
	scores = scores[:plan.RoundUp(end-start, 16)]
	from, to := b.getVisibleRange(&b.attentionTask, i)
	from = max(from-start, 0)
	to = min(to, end) - start
	if from >= to {
		clear(scores)
		return scores
	}
	if b.softCap > 0 {
		b.w.Scale(scores, scores, 1/b.softCap)
		b.w.Unary(kernels.Tanh, scores, scores)
		b.w.Scale(scores, scores, b.softCap)
	}
	if b.bias != nil {
		b.addBias(i, scores, start)
	}
	if b.selection != nil && !b.gathers {
		b.maskUnselected(i, scores, start)
	}
	fill(scores[:from], minusInf)
	fill(scores[to:], minusInf)
	maxScore, _ := b.w.MaxAndAbsMax(scores)
	b.rescaleToMax(i, maxScore)
	b.weightSums[i] += float32(b.w.ExpAndSum(scores, scores, b.maxScores[i], 1))
	return scores
}

// addBias adds the relative position bias to query i's scores for the positions from start on.
func (b *queryBlock) addBias(i int, scores []float32, start int) {
	row, head := b.locateQuery(i)
	bias := chunkAt(b.w.floatRow(b.bias, row), head, b.offsetCount)
	firstColumn := start - b.tokens[row].position - b.firstOffset // of scores[0]
	if from, to := max(0, -firstColumn), min(len(scores), len(bias)-firstColumn); from < to {
		b.w.AddScaled(scores[from:to], bias[firstColumn+from:], 1)
	}
}

// rescaleToMax rescales query i's softmax state if score exceeds its maximum.
func (b *queryBlock) rescaleToMax(i int, score float32) {
	if score <= b.maxScores[i] {
		return
	}
	if b.weightSums[i] > 0 {
		correction := exp(b.maxScores[i] - score)
		accumulators := b.accumulators[i*b.accumulatorStride:][:b.outputDim]
		b.w.Scale(accumulators, accumulators, correction)
		b.weightSums[i] *= correction
	}
	b.maxScores[i] = score
}

// mergeSplits reduces the softmax states of a split block into that of its first task.
func (b *queryBlock) mergeSplits(first int) {
	b.softmaxState = b.viewSoftmaxState(b.w.floatRow(b.partials, first), b.count)
	for task := first + 1; task < first+b.splitCount; task++ {
		other := b.viewSoftmaxState(b.w.floatRow(b.partials, task), b.count)
		for i, maxScore := range other.maxScores {
			b.rescaleToMax(i, maxScore)
			correction := exp(maxScore - b.maxScores[i])
			b.w.AddScaled(b.accumulators[i*b.accumulatorStride:][:b.outputDim], other.accumulators[i*b.accumulatorStride:], correction)
			b.weightSums[i] += correction * other.weightSums[i]
		}
	}
}

func exp(x float32) float32 { return float32(math.Exp(float64(x))) }

package cpu

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

func init() {
	rowCompilers[abi.OpStoreBlocks] = (*compiler).compileStoreBlocks
	anchorCompilers[abi.OpPoolBlocks] = (*compiler).compilePoolBlocks
}

// blockCache is a KV cache of one head, with a row for each block of tokens. Its range of a page is [pageRows][headDim].
type blockCache struct {
	kvCache
	blockTokens, pageRows, rowBytes int
}

func (c *compiler) getBlockCache(store *plan.Node) blockCache {
	return blockCache{c.getKVCache(store), store.BlockTokens(), devices.CountPageRows(store.Type), store.State.Type.Bytes(store.Last())}
}

// getRows returns the rows from that of a block to the end of its page.
func (cache blockCache) getRows(s *devices.Sequence, block int) []byte {
	lastPosition := (block+1)*cache.blockTokens - 1
	page := cache.getStateBytes(cache.State, s.PageTables[cache.Group][lastPosition/pageTokens])
	return page[block%cache.pageRows*cache.rowBytes:]
}

func (c *compiler) compileStoreBlocks(n *plan.Node, _ *value) rowOp {
	cache, x := c.getBlockCache(n), c.getValue(n.In[0])
	return func(w *worker, row int) {
		if t := cache.tokens[row]; (t.position+1)%cache.blockTokens == 0 {
			w.Encode(cache.Type, cache.getRows(&cache.batch.Sequences[t.sequence], t.position/cache.blockTokens), w.floatRow(x, row))
		}
	}
}

// blockPool is the op pool_blocks.
type blockPool struct {
	values, scores kvCache // scores.State and bias may be nil
	bias           *value
	stride, span   int
}

func (c *compiler) compilePoolBlocks(n *plan.Node) job {
	p := blockPool{values: c.getKVCache(n.In[0]), stride: n.Attrs.Stride, span: n.In[0].Shape[0] * n.Attrs.Stride}
	if len(n.In) > 1 {
		p.scores = c.getKVCache(n.In[1])
	}
	if len(n.In) > 2 {
		p.bias = c.getValue(n.In[2])
	}
	y := c.allocateOutput(n)
	c.reserveTemp((p.span + 3) * n.Size())
	return &rowJob{program: c.program, rows: n.Rows, ops: []rowOp{func(w *worker, row int) {
		clear(w.floatRow(y, row))
		if t := p.values.tokens[row]; (t.position+1)%p.stride == 0 {
			p.accumulate(w, w.floatRow(y, row), &p.values.batch.Sequences[t.sequence], t.position+1-p.span)
		}
	}}}
}

// accumulate adds to y the pool of the tokens from firstPosition on, which may be negative.
func (p *blockPool) accumulate(w *worker, y []float32, s *devices.Sequence, firstPosition int) {
	channelCount, first := len(y), max(0, -firstPosition)
	getTemp := func(i int) []float32 { return chunkAt(w.temp, i, channelCount) }
	decodeRow := func(dst []float32, cache kvCache, i int) []float32 {
		page := cache.getPage(s, i/p.stride, firstPosition+i)
		w.Decode(cache.Type, dst, chunkAt(page.Data, (firstPosition+i)%pageTokens, cache.Type.Bytes(channelCount)))
		return dst
	}
	values, maxScores, weightSums := getTemp(p.span), getTemp(p.span+1), getTemp(p.span+2)
	if p.scores.State == nil {
		for i := first; i < p.span; i++ {
			w.AddScaled(y, decodeRow(values, p.values, i), 1/float32(p.span-first))
		}
		return
	}
	fill(maxScores, minusInf)
	for i := first; i < p.span; i++ {
		scores := decodeRow(getTemp(i), p.scores, i)
		if p.bias != nil {
			w.Binary(kernels.Add, scores, scores, chunkAt(w.floatRow(p.bias, 0), i, channelCount))
		}
		w.Binary(kernels.Maximum, maxScores, maxScores, scores)
	}
	clear(weightSums)
	for i := first; i < p.span; i++ {
		weights := getTemp(i)
		w.Binary(kernels.Sub, weights, weights, maxScores)
		w.Unary(kernels.Exp, weights, weights)
		w.Binary(kernels.Add, weightSums, weightSums, weights)
		w.AddProducts(y, weights, decodeRow(values, p.values, i))
	}
	w.Binary(kernels.Div, y, y, weightSums)
}

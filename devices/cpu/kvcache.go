package cpu

import (
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/plan"
)

func init() {
	rowCompilers[abi.OpStore] = (*compiler).compileKVCacheWrite
}

const pageTokens = devices.PageTokens

// kvCache is the KV cache of one store node. Its range of a page is [kvHead][position][headDim], so that
// each head's keys or values form a matrix in an ordinary weight format.
type kvCache struct {
	*program
	*plan.State
	headDim int
}

func (c *compiler) getKVCache(store *plan.Node) kvCache {
	store = store.ViewSource()
	return kvCache{c.program, store.State, store.Last()}
}

// getPage returns one KV head's [pageTokens, headDim] matrix of the page that holds a position.
func (cache kvCache) getPage(s *devices.Sequence, kvHead, position int) kernels.Matrix {
	table := s.PageTables[cache.Group]
	data := chunkAt(cache.getStateBytes(cache.State, table[position/pageTokens]), kvHead, cache.Type.Bytes(pageTokens*cache.headDim))
	return kernels.Matrix{Type: cache.Type, Data: data, Rows: pageTokens, K: cache.headDim}
}

func (c *compiler) compileKVCacheWrite(n *plan.Node, _ *value) rowOp {
	cache := c.getKVCache(n)
	x := c.getValue(n.In[0])
	kvHeadCount := n.Shape[0]
	return func(w *worker, row int) {
		t := cache.tokens[row]
		for kvHead := range kvHeadCount {
			page := cache.getPage(&cache.batch.Sequences[t.sequence], kvHead, t.position)
			w.Encode(cache.Type, chunkAt(page.Data, t.position%pageTokens, cache.Type.Bytes(cache.headDim)), chunkAt(w.floatRow(x, row), kvHead, cache.headDim))
		}
	}
}

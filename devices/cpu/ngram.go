package cpu

import (
	"unsafe"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/ngram"
	"github.com/archhost/archhost/devices/plan"
)

func init() { anchorCompilers[abi.OpNGramEmbedding] = (*compiler).compileNGramEmbedding }

// ngramJob has a task for each token row.
type ngramJob struct {
	*program
	*ngram.Embedder
	state *plan.State
	y     *value
}

func (c *compiler) compileNGramEmbedding(n *plan.Node) job {
	return &ngramJob{c.program, ngram.NewEmbedder(n, c.planned.MaxTokens), n.State, c.allocateOutput(n)}
}

func (j *ngramJob) prepare() int {
	j.HashBatch(j.batch, func(slot int32) *ngram.Context {
		return (*ngram.Context)(unsafe.Pointer(unsafe.SliceData(j.getStateBytes(j.state, slot))))
	})
	return len(j.tokens)
}

func (j *ngramJob) RunTasks(workerIndex, first, end int) {
	w := j.workers[workerIndex]
	for row := first; row < end; row++ {
		j.EmbedRow(w.floatRow(j.y, row), row)
	}
}

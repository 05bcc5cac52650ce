package gpu

import (
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/ngram"
	"github.com/archhost/archhost/devices/plan"
)

// ngramEmbedding is an ngram_embedding node. The host computes it before a step's kernels, and so also holds its state.
type ngramEmbedding struct {
	*ngram.Embedder
	node     *plan.Node
	contexts []ngram.Context // by state slot
	rows     []float32
}

func newNGramEmbeddings(m *plan.Model) (embeddings []*ngramEmbedding) {
	for _, entry := range m.Entries {
		for _, n := range entry.Nodes {
			if n.Op == abi.OpNGramEmbedding {
				embeddings = append(embeddings, &ngramEmbedding{
					Embedder: ngram.NewEmbedder(n, entry.MaxTokens), node: n,
					contexts: make([]ngram.Context, m.Config.CacheGroups[n.State.Group].BlockCount), rows: make([]float32, entry.MaxTokens*n.Size()),
				})
			}
		}
	}
	return embeddings
}

// uploadNGramEmbeddings computes the nodes of the variant's entry point, and queues the copies to their buffers.
func (p *program) uploadNGramEmbeddings(variant *codegen.Variant, b *devices.Batch, tokenCount int) error {
	for _, e := range p.ngramEmbeddings {
		buffer := variant.HostResults[e.node]
		if buffer == nil {
			continue
		}
		e.HashBatch(b, func(slot int32) *ngram.Context { return &e.contexts[slot] })
		if err := e.embedBatch(tokenCount); err != nil {
			return err
		}
		if err := p.stream.Upload(p.arena.Add(buffer.Offset), reinterpret[byte](e.rows[:tokenCount*e.node.Size()])); err != nil {
			return err
		}
	}
	return nil
}

// embedBatch uses several threads for a large batch, since every table row is a cache miss or a page fault.
func (e *ngramEmbedding) embedBatch(tokenCount int) error {
	const minTokensPerThread = 16
	threadCount := min(runtime.GOMAXPROCS(0), tokenCount/minTokensPerThread)
	if threadCount < 2 {
		return e.embedRows(0, tokenCount)
	}
	var group errgroup.Group
	for i := range threadCount {
		group.Go(func() error { return e.embedRows(tokenCount*i/threadCount, tokenCount*(i+1)/threadCount) })
	}
	return group.Wait()
}

func (e *ngramEmbedding) embedRows(first, end int) error {
	return devices.CatchMemoryFault(func() error {
		for row := first; row < end; row++ {
			e.EmbedRow(e.rows[row*e.node.Size():], row)
		}
		return nil
	})
}

func (p *program) copyNGramContexts(group int, to, from int32) {
	for _, e := range p.ngramEmbeddings {
		if e.node.State.Group == group {
			e.contexts[to] = e.contexts[from]
		}
	}
}

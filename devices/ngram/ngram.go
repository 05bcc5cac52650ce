// Package ngram computes the op ngram_embedding. Its table can be larger than any device's memory, so every device
// reads it on the host, from the mapped model file, and counts none of it in its footprint.
package ngram

import (
	"sync"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

// Context is the op's recurrent state: the preceding token ids plus 1, newest first. The zero value is the state at position 0.
type Context [abi.MaxNGram - 1]int32

// Embedder computes one node.
type Embedder struct {
	attrs     abi.Attrs
	table     quant.Tensor
	getScaler func() quant.Scaler // lazy, because an estimate reads no weights
	tableRows []int               // [token row][head], of the current batch
}

// NewEmbedder returns the Embedder of a node, for batches of up to maxTokens. It evaluates the table only if that has
// no View.
func NewEmbedder(n *plan.Node, maxTokens int) *Embedder {
	table := n.In[0].Constant.Tensor
	table.Data = sync.OnceValue(table.Data)
	return &Embedder{n.Attrs, table, sync.OnceValue(table.NewScaler), make([]int, 0, maxTokens*len(n.Attrs.Moduli))}
}

// HashBatch finds the table rows of a validated batch, and updates the state slots that getContext returns.
func (e *Embedder) HashBatch(b *devices.Batch, getContext func(slot int32) *Context) {
	e.tableRows = e.tableRows[:0]
	for i := range b.Sequences {
		s := &b.Sequences[i]
		context := getContext(s.StateSlot)
		if s.Position == 0 {
			*context = Context{}
		}
		for t, token := range s.Tokens {
			e.appendTableRows(context, token)
			copy(context[1:], context[:])
			context[0] = token + 1
			if int(token) == e.attrs.Separator {
				*context = Context{}
			}
			if t < len(s.Checkpoints) && s.Checkpoints[t] != devices.NoSlot {
				*getContext(s.Checkpoints[t]) = *context
			}
		}
	}
}

func (e *Embedder) appendTableRows(context *Context, token int32) {
	multipliers, moduli := e.attrs.Multipliers, e.attrs.Moduli
	headsPerOrder := len(moduli) / (len(multipliers) - 1)
	hash, firstRow := uint64(multipliers[0])*uint64(token), 0
	for i, multiplier := range multipliers[1:] {
		previous := uint64(e.attrs.Separator)
		if context[i] != 0 {
			previous = uint64(context[i] - 1)
		}
		hash ^= uint64(multiplier) * previous
		for _, modulus := range moduli[i*headsPerOrder:][:headsPerOrder] {
			e.tableRows = append(e.tableRows, firstRow+int(hash%uint64(modulus)))
			firstRow += modulus
		}
	}
}

// EmbedRow sets y to the result for one token row of the last HashBatch. It is safe for concurrent use.
func (e *Embedder) EmbedRow(y []float32, row int) {
	headCount, headDim := len(e.attrs.Moduli), e.table.Shape[1]
	for head, tableRow := range e.tableRows[row*headCount:][:headCount] {
		embedding := y[head*headDim:][:headDim]
		quant.Decode(e.table.Type, embedding, e.getTableRow(tableRow))
		e.getScaler()(embedding, tableRow*headDim)
	}
}

func (e *Embedder) getTableRow(row int) []byte {
	rowBytes := e.table.Type.Bytes(e.table.Shape[1])
	if e.table.View != nil {
		return e.table.ReadRange(row*rowBytes, (row+1)*rowBytes)
	}
	return e.table.Data()[row*rowBytes:][:rowBytes]
}

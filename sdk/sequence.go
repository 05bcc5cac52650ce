package sdk

import (
	"math"

	"github.com/archhost/archhost/abi"
)

// Attention configures scaled dot-product attention. The zero value is causal, has no sliding window, and scales
// scores by 1/√head_dim.
type Attention struct {
	Scale float64
	// SoftCap c is attention logit soft-capping: a score s becomes c·tanh(s/c).
	SoftCap float64
	// Window is the sliding window size, the current token included. The host frees older KV cache pages.
	Window        int
	Bidirectional bool
	// MediaSpans makes causal attention bidirectional among the consecutive placeholder tokens of an image.
	MediaSpans bool
	// Chunked makes Window a chunk length: a token sees only the earlier tokens of its own aligned chunk.
	Chunked bool
	// Sinks, [heads], are attention sinks: an extra logit in each softmax, with no value. With a Bias, they may
	// depend on the token.
	Sinks Tensor
	Bias  RelativeBias
}

// History is the KV cache of one layer, which the host manages. Layers may share one.
type History struct {
	keys, values Tensor
	valueDim     Dim // the leading part of a value row that attention returns
}

// Attend is causal attention of q, [heads, d], over the sequence's k and v, [kv_heads, d].
func Attend(q, k, v Tensor) Tensor { return Attention{}.Attend(q, k, v) }

// Attend appends k and v to a new KV cache and attends over it.
func (a Attention) Attend(q, k, v Tensor) Tensor { return a.Over(q, a.Store(k, v)) }

// Store declares a KV cache and appends k and v to it, each [kv_heads, d].
func (a Attention) Store(k, v Tensor) History {
	return History{a.store(k, abi.Keys), a.store(v, abi.Values), v.Last()}
}

// StoreLatent declares the compressed KV cache of multi-head latent attention (MLA): one row for each token, which
// is the key of every head and whose leading part is also the value.
func (a Attention) StoreLatent(row Tensor, value Dim) History {
	rows := a.store(row.As(unitAxis, row.Last()), abi.Keys)
	return History{rows, rows, value}
}

func (a Attention) store(x Tensor, mode abi.Mode) Tensor {
	return x.b.add(abi.OpStore, abi.Attrs{Mode: mode, Window: a.Window}, x.axes, x)
}

// Over attends with q, [heads, d], over a KV cache.
func (a Attention) Over(q Tensor, kvCache History) Tensor {
	if !q.b.checkTensors(kvCache.keys) || !q.checkAxesMatch(q.Last(), kvCache.keys, kvCache.keys.Last()) {
		return q.b.poison()
	}
	if a.Scale == 0 {
		a.Scale = 1 / math.Sqrt(float64(q.Last().Size))
	}
	attrs := abi.Attrs{Mode: abi.Causal, Count: kvCache.valueDim.Size, Scale: round32(a.Scale), SoftCap: round32(a.SoftCap)}
	if a.Bidirectional {
		attrs.Mode = abi.Bidirectional
	}
	if a.Chunked && a.Bidirectional {
		return q.b.fail("Attention.Chunked and Attention.Bidirectional are both set, but chunked attention is causal")
	}
	bias := a.Bias
	if a.Chunked && a.Window > 0 {
		attrs.Mode = abi.Chunked
		if bias.Table.b == nil {
			bias = newZeroBias(q)
		}
	}
	op, inputs := abi.OpAttention, []Tensor{q, kvCache.keys, kvCache.values}
	if bias.Table.b != nil {
		op = abi.OpAttentionRelative
		attrs.Start = bias.FirstOffset
		inputs = append(inputs, bias.Table)
	}
	if a.MediaSpans {
		if op != abi.OpAttention || a.Bidirectional {
			return q.b.fail("Attention.MediaSpans cannot be combined with Bidirectional, Chunked or Bias")
		}
		op = abi.OpAttentionSpans
		attrs.Mode = ""
	}
	if a.Sinks.b != nil {
		inputs = append(inputs, a.Sinks)
	}
	return q.b.add(op, attrs, q.withLast(kvCache.valueDim), inputs...)
}

// Conv is a causal depthwise convolution of [channels] with a kernel of [channels, kernel_size], whose last element
// multiplies the current token. It declares the preceding inputs as recurrent state.
func (t Tensor) Conv(kernel Tensor) Tensor {
	if !t.b.checkTensors(kernel) || !t.checkAxesMatch(t.Last(), kernel, kernel.Axis(0)) {
		return t.b.poison()
	}
	return t.b.add(abi.OpConv, abi.Attrs{}, t.axes, t, kernel)
}

// DeltaRule is the gated delta rule (arXiv:2412.06464). It declares a matrix A as recurrent state for each head h of
// v, which reads q and k of head h mod their count: A = decay·A; A += beta·(v − Ak)kᵀ; y = Aq.
func DeltaRule(q, k, v, decay, beta Tensor) Tensor {
	return v.b.add(abi.OpDeltaRule, abi.Attrs{}, v.axes, q, k, v, decay, beta)
}

// Pick gathers the rows of the tokens whose outputs are requested (the logits indices).
func (t Tensor) Pick() Tensor { return t.b.add(abi.OpPick, abi.Attrs{}, t.axes, t) }

// PoolMean is mean pooling over each sequence's tokens.
func (t Tensor) PoolMean() Tensor { return t.b.add(abi.OpPool, abi.Attrs{Mode: abi.Mean}, t.axes, t) }

// PoolFirst is CLS pooling: it returns each sequence's first token.
func (t Tensor) PoolFirst() Tensor { return t.b.add(abi.OpPool, abi.Attrs{Mode: abi.First}, t.axes, t) }

// Package inkling describes the text decoder of Inkling 2 Mini. A sublayer's input is attention over the outputs of
// earlier blocks of layers, and not their sum. The middle layers run several times with the same weights, and each
// later pass receives messages from the previous one. Short convolutions and a relative position bias replace RoPE.
package inkling

import (
	"math"
	"slices"

	"github.com/archhost/archhost/sdk"
)

// Loop is the GGUF architecture inkling2_loop.
var Loop = sdk.Arch{
	Name:        "inkling2_loop",
	Build:       build,
	HuggingFace: sdk.Imports{"inkling2_loop": translate, "inkling2_loop_text": translate},
	Suggested:   "hf:thinkingmachines/Inkling-2-Mini",
	Example: sdk.Values{
		"block_count": 2, "context_length": 512, "embedding_length": 64,
		"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
		"attention.layer_norm_rms_epsilon": 1e-6, "attention.sliding_window": 16, "attention.sliding_window_pattern": 2,
		"attention.relative_length": 16, "attention.relative_extent": 16, "attention.relative_clip": 8.0, "attention.qk_clip": 11.3,
		"attention.log_scale_floor": 16, "attention.log_scale_alpha": 0.1, "shortconv.l_cache": 4, "attn_res.block_size": 1,
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32,
		"activation.situ_beta": 4.0, "activation.situ_linear_beta": 25.0,
		"loop.start": 1, "loop.end": 2, "loop.count": 2, "loop.gate_rank": 32,
	},
}

const maxPassCount = 64

// The inputs of a layer, which index its queries and messages.
const (
	queryInput = iota
	keyInput
	valueInput
	feedForwardInput
)

var inputNames = [...]string{"q", "k", "v", "ffn"}

type model struct {
	sdk.Decoder
	layersPerBlock int
	// temperature multiplies the queries of the full attention layers.
	temperature sdk.Tensor
}

// residuals holds the normalized outputs of the finished blocks, and the residual stream of the current one.
type residuals struct {
	blocks []sdk.Tensor
	stream sdk.Tensor
}

func build(g sdk.Scope) {
	g.RefuseVariationsExcept("attention.sliding_window", "final_logit_softcapping")
	m := model{Decoder: g.Decoder(), layersPerBlock: max(g.Dim("layers_per_block", "attn_res.block_size").Size, 1)}
	start, end, passCount := g.Int("loop.start"), g.Int("loop.end"), g.Int("loop.count")
	if start < 1 || end <= start || end > m.Layers || start%m.layersPerBlock != 0 || end%m.layersPerBlock != 0 || passCount < 1 || passCount > maxPassCount {
		g.Fail("loop.start, loop.end and loop.count are %d, %d and %d, expected whole blocks after the first and 1 to %d passes", start, end, passCount, maxPassCount)
		return
	}
	m.temperature = g.MapPositions(sdk.NewDim("period", 1), 1, func(length sdk.Tensor) sdk.Tensor {
		ratio := length.Div(g.Scalar(float64(g.Dim("floor", "attention.log_scale_floor").Size)))
		return ratio.Maximum(g.Scalar(1)).Log().Scale(g.Float("attention.log_scale_alpha")).Shift(1)
	})
	runLayers := func(r residuals, first, end int, previousPass *residuals) residuals {
		for layer := range g.Blocks(end) {
			if layer.Index >= first {
				r = m.applyLayer(layer, r, previousPass)
			}
		}
		return r
	}

	embedded := g.RMSNorm("token_embd_norm", m.readUnpadded(g, "token_embd").Rows(g.Tokens()), m.Eps)
	prelude := runLayers(residuals{stream: g.Probe(embedded)}, 0, start, nil)
	r := runLayers(prelude, start, end, nil)
	for range passCount - 1 { // each pass restarts from the prelude, and has its own KV cache and convolution state
		loopBlocks := r.blocks[min(len(prelude.blocks)+1, len(r.blocks)):]
		r = runLayers(prelude, start, end, &residuals{loopBlocks, r.stream})
	}
	if passCount == 1 {
		for layer := range g.Blocks(end) {
			layer.Skip("loop_")
		}
	}
	r = runLayers(r, end, m.Layers, nil)

	hiddenStates := g.RMSNorm("output_norm", attendOverDepth(r.stack(), g.Weight("output_res_query", m.Width)), m.Eps)
	if !m.OutputEmbedding(g, hiddenStates) {
		g.Output(sdk.Logits, hiddenStates.Pick().Dot(m.readUnpadded(g, "output")).SoftCap(g.FloatOr("final_logit_softcapping", 0)))
	}
}

// readUnpadded returns the embedding table or the LM head without the rows past the vocabulary.
func (m model) readUnpadded(g sdk.Scope, name string) sdk.Tensor {
	rows := sdk.NewDim("padded_vocab", max(g.Elements(name)/max(m.Width.Size, 1), m.Vocab.Size))
	return g.Weight(name, rows, m.Width).Slice(rows, 0, m.Vocab)
}

func normalizeBlock(x sdk.Tensor) sdk.Tensor { return x.RMSNorm(1e-6) }

// stack returns the normalized blocks and stream, [depth, hidden_size].
func (r residuals) stack() sdk.Tensor {
	hiddenSize := r.stream.Last()
	depth := sdk.NewDim("depth", len(r.blocks)+1)
	return normalizeBlock(r.stream).Concat(hiddenSize, r.blocks...).As(depth, hiddenSize)
}

// attendOverDepth is attention with a learned query, whose keys and values are the rows of states (attention
// residuals, arXiv:2603.15031).
func attendOverDepth(states, query sdk.Tensor) sdk.Tensor {
	hiddenSize := states.Last()
	scores := states.Mul(query.Scale(1 / math.Sqrt(float64(max(hiddenSize.Size, 1))))).Sum(hiddenSize)
	return states.Mul(scores.Softmax()).Sum(states.Axis(0))
}

func (m model) applyLayer(layer sdk.Scope, r residuals, previousPass *residuals) residuals {
	receive := m.newMessageGate(layer, previousPass)
	y := m.applyAttention(layer, m.computeAttentionInputs(layer, r, receive))
	y = convolve(layer, "attn_post_conv", y)
	if layer.Index%m.layersPerBlock == 0 {
		r = residuals{append(slices.Clip(r.blocks), normalizeBlock(r.stream)), y}
	} else {
		r.stream = r.stream.Add(y)
	}
	x := attendOverDepth(r.stack(), layer.Weight("ffn_res_query", m.Width))
	if receive != nil {
		x = receive(feedForwardInput, x)
	}
	r.stream = r.stream.Add(convolve(layer, "ffn_post_conv", applyMoE(layer, layer.RMSNorm("ffn_norm", x, m.Eps))))
	if previousPass == nil {
		layer.Probe(r.stream)
	}
	return r
}

// messageGate mixes a message from the previous pass into x, one of a layer's inputs.
type messageGate func(input int, x sdk.Tensor) sdk.Tensor

// newMessageGate returns nil in the first pass.
func (m model) newMessageGate(layer sdk.Scope, previousPass *residuals) messageGate {
	if previousPass == nil {
		return nil
	}
	states := previousPass.stack()
	inputs := sdk.NewDim("inputs", len(inputNames))
	queries := layer.Weight("loop_msg_query", inputs, m.Width)
	return func(input int, x sdk.Tensor) sdk.Tensor {
		prefix := "loop_" + inputNames[input] + "_ctrl_"
		message := attendOverDepth(states, queries.At(inputs, input))
		gateInput := layer.Linear(prefix+"down", x.RMSNorm(m.Eps).Concat(m.Width, message.RMSNorm(m.Eps)), layer.Dim("rank", "loop.gate_rank"))
		forgotten := layer.Linear(prefix+"forget", gateInput, m.Width).Tanh().Mul(x)
		return x.Sub(forgotten).Add(layer.Linear(prefix+"gain", gateInput, m.Width).Tanh().Mul(message))
	}
}

// computeAttentionInputs returns the normalized inputs of the query, key and value projections. A full attention
// layer has a depth query and a norm for each; a sliding window layer has one for all three.
func (m model) computeAttentionInputs(layer sdk.Scope, r residuals, receive messageGate) (inputs [3]sdk.Tensor) {
	queries := sdk.NewDim("queries", len(inputs))
	if layer.IsSliding() {
		queries.Size = 1
	}
	states := r.stack()
	x := r.stream
	for input := range inputs {
		if input >= queries.Size && receive == nil {
			inputs[input] = inputs[queryInput]
			continue
		}
		if layer.Index > 0 && input < queries.Size {
			x = attendOverDepth(states, layer.Weight("attn_res_query", queries, m.Width).At(queries, input))
		}
		inputs[input] = x
		if receive != nil {
			inputs[input] = receive(input, x)
		}
		norm := "attn_" + inputNames[input] + "_inp_norm"
		if layer.IsSliding() {
			norm = "attn_norm"
		}
		inputs[input] = layer.RMSNorm(norm, inputs[input], m.Eps)
	}
	return inputs
}

// applyMoE has a GLU whose gate and up projections are soft-capped.
func applyMoE(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	moe := layer.Mixture()
	scores := layer.ScoreExperts(layer.Linear("ffn_gate_inp", x, moe.Experts), sdk.SigmoidGating)
	expertIDs := layer.SelectExperts(scores, moe.Active)
	weights := scores.Take(expertIDs)
	weights = weights.Div(weights.Sum(moe.Active).Shift(1e-20)).Scale(layer.FloatOr("expert_weights_scale", 1))
	return layer.GLUExperts(x, expertIDs, weights, moe.Hidden, func(gate, up sdk.Tensor) sdk.Tensor {
		return gate.SoftCap(layer.Float("activation.situ_beta")).Mul(gate.Sigmoid()).Mul(up.SoftCap(layer.Float("activation.situ_linear_beta")))
	})
}

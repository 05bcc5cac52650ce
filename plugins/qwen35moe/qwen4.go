package qwen35moe

import "github.com/archhost/archhost/sdk"

// Qwen4 is the GGUF architecture qwen4exp, of Qwen4 and Qwen3.8-Flash-Next. It has Qwen3.5's sublayers, with
// hyper-connections in place of the residual stream and its norms, block-sparse attention, and n-gram embeddings.
var Qwen4 = sdk.Arch{
	Name:        "qwen4exp",
	Build:       buildQwen4,
	HuggingFace: newMultimodalImports(translateQwen4, "qwen4", "qwen4_moe", "qwen4_exp"),
	Q4NX:        q4nx,
	Suggested:   "hf:Qwen/Qwen3.8-Flash-Next",
	Example: moeExample.With(sdk.Values{
		"hyper_connection.count": 4, "hyper_connection.low_rank": 32, "attention.compress_ratios": []int{0, 4, 4},
		"attention.indexer.head_count": 8, "attention.indexer.key_length": 32, "attention.indexer.top_k": 16,
		"ple.layers": []int{0}, "ple.conv_kernel": 4, "ple.ngram_size": 3, "ple.heads_per_ngram": 1, "ple.eos_token_id": 1,
		"ple.layer_multipliers": []int{23703573157769, 20109073645365, 8052911324071}, "embedding_length_per_layer_input": 32,
		"ple.head_vocab_sizes": []int{101, 103}, "ple.head_offsets": []int{0, 101},
	}),
}

// outputGateKey records a checkpoint's output_gate_type. llama.cpp has no such key, and always uses a sigmoid.
const outputGateKey = "ssm.output_gate"

type qwen4 struct {
	model
	streams, mixerRank sdk.Dim
}

func buildQwen4(g sdk.Scope) {
	m := qwen4{model: model{applyFeedForward: applyMLP, hasSigmoidGate: g.TextOr(outputGateKey, "sigmoid") != "silu"}}
	if g.IntOr("expert_count", 0) > 0 {
		m.applyFeedForward = applyMoE
	}
	m.readHyperparameters(g)
	m.streams = g.Dim("hc_count", "hyper_connection.count")
	m.mixerRank = g.Dim("hc_lowrank", "hyper_connection.low_rank")
	hasMTP := m.HasDraft(g)

	streams := g.Probe(m.embed(g)).Broadcast(m.streams, m.Width)
	for layer := range g.Blocks(m.Layers) {
		if hasNGramEmbedding(layer) {
			streams = streams.Add(m.applyNGramEmbedding(g, layer, streams))
		}
		tokenMixer := m.applySparseAttention
		if isLinearAttention(layer) {
			tokenMixer = m.applyGatedDeltaNet
		}
		streams = m.applyLayer(layer, streams, tokenMixer)
		layer.Probe(streams.Flatten())
	}
	hiddenStates, _ := m.mixStreams(g, "output_hc", streams)
	if m.OutputEmbedding(g, hiddenStates) {
		g.SkipBlocks(m.Layers)
		return
	}
	g.Output(sdk.Logits, m.Unembed(g, hiddenStates))
	if hasMTP {
		g.Output(sdk.Hidden, streams.Flatten())
		m.buildMTPHead(g.Draft())
		g.SkipBlocks(m.Layers + 1)
	}
}

func (m qwen4) applyLayer(layer sdk.Scope, streams sdk.Tensor, tokenMixer sublayer) sdk.Tensor {
	streams = m.applyHyperConnection(layer, "hc_attn", streams, tokenMixer)
	return m.applyHyperConnection(layer, "hc_ffn", streams, m.applyFeedForward)
}

// applyHyperConnection runs a sublayer on a mix of the residual streams, and adds its output to each stream with a weight
// in (0, 2) (arXiv:2409.19606).
func (m qwen4) applyHyperConnection(layer sdk.Scope, name string, streams sdk.Tensor, apply sublayer) sdk.Tensor {
	x, projections := m.mixStreams(layer, name, streams)
	injection := projections.Linear(name+"_inject", m.streams).Scale(1 / float64(m.streams.Size)).Sigmoid().Scale(2)
	return streams.Add(injection.Outer(apply(layer, x)))
}

// mixStreams returns the mean of the normalized streams, each element gated by a low-rank function of them all.
func (m qwen4) mixStreams(s sdk.Scope, name string, streams sdk.Tensor) (sdk.Tensor, sdk.FusedLinear) {
	normalized := m.normalizeStreams(s, name+"_norm", streams)
	projections := s.FusedLinear(name+"_down_inject", normalized.Flatten(),
		sdk.Projection{Name: name + "_down", Rows: m.mixerRank}, sdk.Projection{Name: name + "_inject", Rows: m.streams})
	lowRank := projections.Linear(name+"_down", m.mixerRank).Scale(1 / float64(m.streams.Size)).SiLU()
	gate := s.Linear(name+"_up", lowRank, m.streams, m.Width).Sigmoid()
	return gate.Mul(normalized).Sum(m.streams).Scale(1 / float64(m.streams.Size)), projections
}

// normalizeStreams is an RMSNorm of each stream, with its own weights.
func (m qwen4) normalizeStreams(s sdk.Scope, name string, streams sdk.Tensor) sdk.Tensor {
	return streams.RMSNorm(m.Eps).Mul(s.Weight(name, m.streams.Times(m.Width)).As(m.streams, m.Width))
}

// applySparseAttention is Qwen sparse attention (QSA): gated attention over the blocks of tokens that an indexer selects.
func (m qwen4) applySparseAttention(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	const blockSizeKey = "attention.compress_ratios"
	indexer := layer.In("indexer")
	if !layer.HasKey(blockSizeKey) || layer.BlockInt(blockSizeKey) == 0 {
		indexer.Skip("")
		return m.applyAttention(layer, x)
	}
	block := layer.BlockDim("indexer_compress_ratio", blockSizeKey)
	heads := layer.Dim("indexer_n_heads", "attention.indexer.head_count")
	headDim := layer.Dim("indexer_head_dim", "attention.indexer.key_length")
	q := indexer.RMSNorm("q_norm", indexer.Linear("q_proj", x, heads, headDim), m.Eps).Rotate(m.rope)
	// A block's key is the mean of its tokens' keys, at the position of the first.
	k := indexer.RMSNorm("k_norm", indexer.Linear("k_proj", x, headDim).PoolBlocks(block), m.Eps).RotateAtOffset(m.rope, 1-block.Size)
	selection := k.StoreBlocks(block.Size).Select(layer.CountSelectedBlocks(block), q, sdk.Tensor{})
	return m.attendSelection(layer, x, selection)
}

// buildMTPHead is Qwen3.5's, with one projection for each stream.
func (m qwen4) buildMTPHead(g sdk.Scope) {
	layer := g.Block(m.Layers)
	nextN := layer.In("nextn")
	embedding := nextN.RMSNorm("enorm", m.Embed(g), m.Eps).Broadcast(m.streams, m.Width)
	previous := nextN.RMSNorm("hnorm", g.Input(sdk.Hidden, m.streams.Times(m.Width)), m.Eps).As(m.streams, m.Width)
	streams := m.applyLayer(layer, nextN.Linear("eh_proj", embedding.Concat(m.Width, previous), m.Width), m.applySparseAttention)

	hiddenStates, _ := m.mixStreams(nextN, "hc_head", streams)
	g.Output(sdk.Hidden, streams.Flatten())
	g.Output(sdk.Logits, m.Unembed(g, hiddenStates))
}

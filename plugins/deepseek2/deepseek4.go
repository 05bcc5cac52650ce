package deepseek2

import "github.com/archhost/archhost/sdk"

// V4 is the GGUF architecture deepseek4. Each layer attends to a sliding window of tokens, and most also to a KV cache
// that is compressed along the sequence.
var V4 = sdk.Arch{
	Name:        "deepseek4",
	Build:       buildV4,
	HuggingFace: sdk.Imports{"deepseek_v4": translateV4},
	Suggested:   "hf:deepseek-ai/DeepSeek-V4-Flash",
	Example: sdk.Values{
		"block_count": 3, "context_length": 512, "embedding_length": 64, "attention.layer_norm_rms_epsilon": 1e-6,
		"attention.head_count": 4, "attention.key_length": 64, "attention.q_lora_rank": 32, "attention.sliding_window": 16,
		"attention.output_group_count": 2, "attention.output_lora_rank": 32, "rope.dimension_count": 32,
		"attention.compress_ratios": []int{0, sparseRatio, heavyRatio}, "attention.compress_rope_freq_base": 160000.0,
		"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32, "expert_shared_count": 1,
		"expert_weights_norm": true, "hash_layer_count": 1,
	}.With(indexerExample).With(hyperConnectionExample),
}

// The tokens for each row of a compressed KV cache.
const (
	sparseRatio = 4   // compressed sparse attention (CSA): overlapping blocks, of which an indexer selects some
	heavyRatio  = 128 // heavily compressed attention (HCA): all blocks
)

type v4 struct {
	hyperConnected
	windowRope, compressedRope sdk.Rope // of the layers without and with a compressed KV cache
}

func buildV4(g sdk.Scope) {
	// The converter sets embedding_length_out to the size of the MTP layer's input.
	g.RefuseVariationsExcept("attention.sliding_window", "embedding_length_out")
	m := v4{hyperConnected: newHyperConnected(g)}
	m.windowRope = g.PlainRope(sdk.Adjacent, g.Dim("qk_rope_head_dim", "rope.dimension_count"), g.FloatOr("rope.freq_base", 10000))
	compressed := g
	compressed.Keys = g.With(sdk.Values{"rope.freq_base": g.Float("attention.compress_rope_freq_base")})
	m.compressedRope = compressed.Rope(sdk.Adjacent, m.HeadDim)
	m.compressedRope.Magnitude = 1 // YaRN changes only the frequencies

	streams := m.applyLayers(g, m.applyAttention, applyV4MoE)
	hiddenStates := m.sumStreams(streams, m.projectStreams(g, "output_hc", streams, m.streams))
	m.Output(g, g.RMSNorm("output_norm", hiddenStates, m.Eps))
}

// applyAttention is multi-query attention in which a row is both key and value. The output so carries the rotation of
// each row's position, which the inverse rotation makes relative.
func (m v4) applyAttention(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	ratio, rope := layer.BlockInt("attention.compress_ratios"), m.compressedRope
	if ratio == 0 {
		rope = m.windowRope
	}
	compressedQueries := layer.RMSNorm("attn_q_a_norm", layer.Linear("attn_q_a", x, layer.Dim("q_lora_rank", "attention.q_lora_rank")), m.Eps)
	q := rotateTail(layer.Linear("attn_q_b", compressedQueries, m.Heads, m.HeadDim).RMSNorm(m.Eps), rope, 0)
	attention := sdk.Attention{Window: layer.Dim("window", "attention.sliding_window").Size, Sinks: layer.Weight("attn_sinks", m.Heads)}
	recent := attention.StoreLatent(rotateTail(layer.RMSNorm("attn_kv_a_norm", layer.Linear("attn_kv", x, m.HeadDim), m.Eps), rope, 0), m.HeadDim)

	var y sdk.Tensor
	switch ratio {
	case 0:
		y = attention.Over(q, recent)
	case heavyRatio:
		y = attention.OverCompressed(q, recent, m.compressKV(layer, "attn_compressor", x, m.HeadDim, ratio), sdk.Selection{})
	case sparseRatio:
		indexerQueries, weights := projectIndexerQueries(layer, x, compressedQueries)
		indexerKeys := m.compressKV(layer, "indexer_compressor", x, readIndexerHeadDim(layer), ratio)
		selection := indexerKeys.Select(layer.Int("attention.indexer.top_k"), rotateTail(indexerQueries, rope, 0), weights)
		y = attention.OverCompressed(q, recent, m.compressKV(layer, "attn_compressor", x, m.HeadDim, ratio), selection)
	default:
		layer.Fail("attention.compress_ratios has the element %d, expected 0, %d or %d", ratio, sparseRatio, heavyRatio)
		return x
	}
	rope.Frequencies = rope.Frequencies.Scale(-1)
	return m.projectOutput(layer, rotateTail(y, rope, 0))
}

// compressKV pools each block of ratio tokens into one row, at the position of its first token. With sparseRatio a
// token has two projections: one for its own block, and one for the next.
func (m v4) compressKV(layer sdk.Scope, name string, x sdk.Tensor, headDim sdk.Dim, ratio int) sdk.BlockCache {
	block, pooledBlocks := sdk.NewDim("compress_ratio", ratio), sdk.NewDim("pooled_blocks", 1)
	if ratio == sparseRatio {
		pooledBlocks.Size = 2
	}
	bias := layer.Weight(name+"_ape", block, pooledBlocks.Times(headDim)).As(block, pooledBlocks, headDim).Swap(block, pooledBlocks)
	pooled := layer.Linear(name+"_kv", x, pooledBlocks, headDim).PoolBlocksGated(layer.Linear(name+"_gate", x, pooledBlocks, headDim), bias)
	return rotateTail(layer.RMSNorm(name+"_norm", pooled, m.Eps), m.compressedRope, 1-ratio).StoreBlocks(ratio)
}

// rotateTail applies RoPE, at the position plus offset, to the trailing elements of the last axis.
func rotateTail(t sdk.Tensor, rope sdk.Rope, offset int) sdk.Tensor {
	head, rotary := t.Last(), rope.Frequencies.Last().Times(sdk.NewDim("pair", 2))
	leading, trailing := t.Cut(head, head.Minus(rotary, "unrotated"), rotary)
	y := leading.Concat(leading.Last(), trailing.RotateAtOffset(rope, offset))
	return y.Split(y.Last(), head)
}

// projectOutput reduces each group of heads to a low rank, and then mixes the groups.
func (m v4) projectOutput(layer sdk.Scope, y sdk.Tensor) sdk.Tensor {
	groups, rank := layer.Dim("o_groups", "attention.output_group_count"), layer.Dim("o_lora_rank", "attention.output_lora_rank")
	groupSize := m.Heads.Times(m.HeadDim).Over(groups, "group_size")
	reduced := y.As(groups, groupSize).Dot(layer.Weight("attn_output_a", groups.Times(rank), groupSize).As(groups, rank, groupSize))
	return layer.Linear("attn_output_b", reduced.Flatten(), m.Width)
}

// applyV4MoE selects the experts of the first layers by token id (hash routing; arXiv:2106.04426).
func applyV4MoE(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	layer.Skip("exp_probs_b_vl") // for image tokens
	moe := layer.Mixture()
	scores := layer.ScoreExperts(layer.Linear("ffn_gate_inp", x, moe.Experts), sdk.SqrtSoftplusGating)
	var expertIDs sdk.Tensor
	if layer.Index < layer.Int("hash_layer_count") {
		expertIDs = layer.Weight("ffn_gate_tid2eid", layer.Vocab(), moe.Active).Rows(layer.Tokens()).ToIndices(moe.Experts)
	} else {
		expertIDs = layer.SelectExperts(scores, moe.Active)
	}
	return applyClampedMoE(layer, x, expertIDs, layer.WeighExperts(scores, expertIDs))
}

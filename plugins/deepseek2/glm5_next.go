package deepseek2

import "github.com/archhost/archhost/sdk"

// GLM5Next is the GGUF architecture glm5-next, of GLM-5.3-Flash. Most layers use Kimi delta attention. The others use
// latent attention without RoPE, over the blocks of tokens that an indexer selects.
var GLM5Next = sdk.Arch{
	Name:        "glm5-next",
	Build:       buildGLM5Next,
	HuggingFace: sdk.Imports{"glm5_next": translateGLM5Next, "glm5_next_text": translateGLM5Next},
	Suggested:   "hf:zai-org/GLM-5.3-Flash",
	Example: sparseExample.With(hyperConnectionExample).With(sdk.Values{
		"attention.head_count_kv": []int{0, 1}, "rope.dimension_count": 0, "attention.indexer.kpool": 4,
		"kda.head_dim": 32, "kda.gate_lower_bound": -5.0, "ssm.conv_kernel": 4,
	}),
}

func buildGLM5Next(g sdk.Scope) {
	g.RefuseVariations()
	g.Refuse("rope.dimension_count", "RoPE")
	if key := "attention.indexer.kpool_select_tail"; !g.BoolOr(key, true) {
		g.Fail("%s is false; this plugin always attends to a token's own incomplete block", key)
	}
	m := newHyperConnected(g)
	attendSparsely := newSparseAttention(g.LatentAttention(m.Decoder), selectPooledBlocks)
	streams := m.applyLayers(g, func(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
		if layer.BlockInt("attention.head_count_kv") == 0 {
			return layer.KimiDeltaAttention(x, m.Heads, m.Eps)
		}
		return layer.Linear("attn_output", attendSparsely(layer, x).Flatten(), m.Width)
	}, applyGLM5NextFeedForward)
	m.Output(g, g.RMSNorm("output_norm", streams.Sum(m.streams).Scale(1/float64(m.streams.Size)), m.Eps))
}

// selectPooledBlocks scores each block by a gated mean of its tokens' indexer keys.
func selectPooledBlocks(layer sdk.Scope, x, compressedQueries sdk.Tensor) sdk.Selection {
	block, headDim := layer.Dim("index_kpool", "attention.indexer.kpool"), readIndexerHeadDim(layer)
	pooledBlocks := sdk.NewDim("pooled_blocks", 1)
	scores := layer.Linear("indexer_compressor_gate", x, pooledBlocks, headDim)
	bias := layer.Weight("indexer_compressor_ape", pooledBlocks, block, headDim)
	keys := projectIndexerKey(layer, x).As(pooledBlocks, headDim).PoolBlocksGated(scores, bias).StoreBlocks(block.Size)
	q, weights := projectIndexerQueries(layer, x, compressedQueries)
	return keys.Select(layer.CountSelectedBlocks(block), q, weights)
}

func applyGLM5NextFeedForward(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	if layer.Index < layer.IntOr("leading_dense_block_count", 0) {
		return applyClampedMLP(layer, "", x, layer.Dim("intermediate_size", "feed_forward_length"))
	}
	expertIDs, routingWeights := layer.Route(x, layer.Mixture(), sdk.SigmoidGating)
	return applyClampedMoE(layer, x, expertIDs, routingWeights)
}

func translateGLM5Next(c sdk.Checkpoint) {
	c.Skip("model.visual.")
	c = c.Section("text_config")
	c.Expect("mhc", true)
	c.Keys = c.With(sdk.Values{"head_dim": c.Int("qk_nope_head_dim")}) // the config has that of RoPE, 0
	d := c.Decoder()
	c.Expect(c.FirstKey("linear_attn_config.num_heads", "linear_num_heads"), d.Heads.Size)
	c.CopyKeys(sdk.Names{"index_kpool": "attention.indexer.kpool", "index_kpool_always_select_tail?": "attention.indexer.kpool_select_tail"})
	if c.HasKey("linear_attn_config.head_dim") && c.BoolOr("linear_attn_config.safe_gate", true) {
		c.Set("kda.gate_lower_bound", -5.0)
	}
	c.CopyFloats(sdk.Names{"linear_attn_config.gate_lower_bound|linear_lower_bound?": "kda.gate_lower_bound"})
	c.Set("leading_dense_block_count", 0)
	setSigmoidRouterKeys(c)
	setIndexerTypes(c)

	c.Head()
	c = c.Under("model.language_model", "model")
	c.CopyAll(sdk.Names{"embed_tokens": "token_embd", "norm": "output_norm"})
	kvHeadCounts := make([]int, d.Layers)
	for layer := range c.Blocks("layers", d.Layers) {
		layer.CopyAll(sdk.Names{"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"})
		translateHyperConnections(layer)
		translateFeedForward(layer)
		if attention := layer.Under("self_attn"); attention.Has("kv_b_proj") {
			kvHeadCounts[layer.Index] = 1
			translateLatentAttention(attention)
			translateIndexer(attention)
		} else {
			attention.KimiDeltaAttention()
		}
	}
	c.Set("attention.head_count_kv", kvHeadCounts)
	c.SkipBlocksFrom("layers", d.Layers) // the MTP layers
}

// Package qwen3moe describes the Qwen3 decoder (arXiv:2505.09388), both MoE and dense.
package qwen3moe

import (
	"github.com/archhost/archhost/sdk"
	"github.com/archhost/archhost/sdk/vision"
)

// Arch is the GGUF architecture qwen3moe.
var Arch = sdk.Arch{
	Name:        "qwen3moe",
	Build:       func(g sdk.Scope) { build(g, applyMoE) },
	HuggingFace: sdk.Imports{"qwen3_moe": func(c sdk.Checkpoint) { translate(c, translateMoE) }},
	Suggested:   "hf:unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M",
	Example:     moeExample,
}

// Dense is the GGUF architecture qwen3.
var Dense = sdk.Arch{
	Name:        "qwen3",
	Build:       func(g sdk.Scope) { build(g, applyMLP) },
	HuggingFace: sdk.Imports{"qwen3": func(c sdk.Checkpoint) { translate(c, sdk.Checkpoint.SwiGLU) }},
	Suggested:   "hf:Qwen/Qwen3-0.6B",
	Example:     example,
}

var moeExample = example.With(sdk.Values{"expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 32})

var example = sdk.Values{
	"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
	"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 32,
	"attention.layer_norm_rms_epsilon": 1e-6,
}

// rerankTemplate is Qwen3-Reranker's prompt (arXiv:2506.05176), for a checkpoint that does not include it.
const rerankTemplate = "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the " +
	"Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n" +
	"<Instruct>: Given a web search query, retrieve relevant passages that answer the query\n" +
	"<Query>: {query}\n<Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"

type model struct {
	sdk.Decoder
	rope sdk.Rope
}

func build(g sdk.Scope, applyFeedForward func(sdk.Scope, sdk.Tensor) sdk.Tensor) {
	g.RefuseVariations()
	m := model{Decoder: g.Decoder()}
	m.rope = g.Rope(sdk.Halves, m.HeadDim)

	x, deepStack := vision.InsertQwen(g, m.Embed(g), &m.rope)
	g.Probe(x)
	for layer := range g.Blocks(m.Layers) {
		x = x.Add(m.applyAttention(layer, layer.RMSNorm("attn_norm", x, m.Eps)))
		x = x.Add(applyFeedForward(layer, layer.RMSNorm("ffn_norm", x, m.Eps)))
		if layer.Index < len(deepStack) {
			x = x.Add(deepStack[layer.Index])
		}
		layer.Probe(x)
	}
	m.Output(g, g.RMSNorm("output_norm", x, m.Eps))
}

// applyAttention applies QK-norm before RoPE.
func (m model) applyAttention(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	q, k, v := m.QKV(layer, x)
	q = layer.RMSNorm("attn_q_norm", q, m.Eps).Rotate(m.rope)
	k = layer.RMSNorm("attn_k_norm", k, m.Eps).Rotate(m.rope)
	return layer.Linear("attn_output", sdk.Attend(q, k, v).Flatten(), m.Width)
}

func applyMoE(layer sdk.Scope, x sdk.Tensor) sdk.Tensor { return layer.MoE(x, sdk.TopKThenSoftmax) }

func applyMLP(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	layer.Refuse("expert_count", "a mixture of experts")
	return layer.SwiGLU(x, layer.Dim("intermediate_size", "feed_forward_length"))
}

func translate(c sdk.Checkpoint, translateFeedForward func(layer sdk.Checkpoint, module string)) {
	c.Refuse("use_sliding_window", "sliding window attention")
	if c.PoolingType() == sdk.RankPooling {
		c.Set("classifier.template", rerankTemplate)
	}
	c.LlamaLayout(sdk.Halves, func(layer sdk.Checkpoint) {
		layer.Copy("attn_q_norm", "self_attn.q_norm")
		layer.Copy("attn_k_norm", "self_attn.k_norm")
		translateFeedForward(layer, "mlp")
	})
}

func translateMoE(layer sdk.Checkpoint, module string) {
	layer.Refuse("mlp_only_layers", "dense layers among the MoE layers")
	layer.Expect("decoder_sparse_step", 1)
	if !layer.BoolOr("norm_topk_prob", false) {
		layer.Fail("norm_topk_prob is false, expected true: this plugin always renormalizes the routing weights")
	}
	layer.Experts(module)
}

package qwen35moe

import (
	"slices"

	"github.com/archhost/archhost/sdk"
)

func translateQwen4(c sdk.Checkpoint) {
	c = c.WithDefaults(sdk.Values{"hc_count": 4, "hc_lowrank": 320, "output_gate_type": "silu", "partial_rotary_factor": 1.0})
	c.Expect("norm_topk_prob", true)
	c.Expect("indexer_kv_heads", 1)
	c.Expect("output_gate_type", "sigmoid", "silu")
	c.CopyKeys(sdk.Names{
		"hc_count": "hyper_connection.count", "hc_lowrank": "hyper_connection.low_rank", "output_gate_type": outputGateKey,
		"indexer_n_heads": "attention.indexer.head_count", "indexer_head_dim": "attention.indexer.key_length", "indexer_budget": "attention.indexer.top_k",
	})
	t := translator{translateFeedForward: sdk.Checkpoint.SwiGLU, translateDeltaNet: translateDeltaNet}
	if c.HasKey("num_experts") {
		t.translateFeedForward = translateMoE
	}
	t.Decoder = translateHyperparameters(c)
	var ngramLayers []int // counted from 1
	if c.HasKey("ple_layer_ids") {
		ngramLayers = c.Ints("ple_layer_ids")
	}
	if len(ngramLayers) > 1 {
		c.Refuse("ple_layer_ids", "more than one n-gram table")
	}

	languageModel := c.Under("model.language_model", "model")
	languageModel.Copy("token_embd", "embed_tokens")
	translateStreamMixer(languageModel, "output_hc", "hyper_connection_mixer")
	var recurrent []bool
	for layer := range languageModel.Blocks("layers", t.Layers) {
		recurrent = append(recurrent, t.translateQwen4Layer(layer))
		if slices.Contains(ngramLayers, layer.Index+1) {
			translateNGramEmbedding(c, layer.Under("ple"))
		}
	}
	setLayerTypes(c, recurrent)
	if c.Has("mtp.fc_hidden") {
		recurrent = append(recurrent, t.translateQwen4MTPHead(c))
	}
	blockSizes := make([]int, len(recurrent))
	for i, isRecurrent := range recurrent {
		if !isRecurrent {
			blockSizes[i] = c.Int("indexer_compress_ratio")
		}
	}
	c.Set("attention.compress_ratios", blockSizes)
}

func (t translator) translateQwen4Layer(layer sdk.Checkpoint) (recurrent bool) {
	translateStreamMixer(layer, "hc_attn", "attn_hyper_connection")
	translateStreamMixer(layer, "hc_ffn", "mlp_hyper_connection")
	if t.translateSublayers(layer) {
		return true
	}
	indexer := layer.Under("self_attn.indexer")
	qk, keyRows := indexer.Tensor("index_qk_proj.weight"), layer.Dim("keys", "indexer_head_dim")
	q, k := qk.Cut(qk.Axis(0), qk.Axis(0).Minus(keyRows, "queries"), keyRows)
	indexer.Put("indexer.q_proj.weight", q)
	indexer.Put("indexer.k_proj.weight", k)
	indexer.CopyAll(sdk.Names{"q_layernorm": "indexer.q_norm", "k_layernorm": "indexer.k_norm"}, sdk.AddOne)
	return false
}

func translateStreamMixer(c sdk.Checkpoint, name, module string) {
	c = c.Under(module)
	c.Copy(name+"_norm", "hc_norm", sdk.AddOne)
	c.CopyAll(sdk.Names{"input_mix_weight_down": name + "_down", "input_mix_weight_up": name + "_up", "block_inject_weight": name + "_inject"})
}

func (t translator) translateQwen4MTPHead(c sdk.Checkpoint) (recurrent bool) {
	head := t.translateMTPInputs(c)
	embeddingProjection := head.Tensor("fc_embedding.weight")
	head.Put("nextn.eh_proj.weight", embeddingProjection.Concat(embeddingProjection.Last(), head.Tensor("fc_hidden.weight")))
	translateStreamMixer(head, "nextn.hc_head", "hyper_connection_mixer")
	return t.translateQwen4Layer(c.Block(t.Layers, "mtp.layers.0"))
}

package modernbert

import (
	"cmp"

	"github.com/archhost/archhost/sdk"
)

var configDefaults = sdk.Values{
	"norm_eps": 1e-5, "local_attention": 128, "global_attn_every_n_layers": 3, "global_rope_theta": 160000.0, "local_rope_theta": 10000.0,
}

func translate(c sdk.Checkpoint) {
	c = c.WithDefaults(configDefaults)
	for _, key := range []string{"rope_parameters.full_attention.rope_type", "rope_parameters.sliding_attention.rope_type", "rope_scaling.rope_type", "rope_scaling.type"} {
		c.Expect(key, "default")
	}
	c.SetVocab(c.Int("vocab_size"))
	c.Set("attention.causal", false)
	c.CopyKeys(sdk.Names{
		"num_hidden_layers": "block_count", "max_position_embeddings": "context_length", "hidden_size": "embedding_length",
		"intermediate_size": "feed_forward_length", "num_attention_heads": "attention.head_count", "hidden_activation?": "hidden_activation",
		"local_attention": "attention.sliding_window", "global_attn_every_n_layers": patternKey,
	})
	c.CopyFloats(sdk.Names{
		"norm_eps": "attention.layer_norm_epsilon",
		"rope_parameters.full_attention.rope_theta|global_rope_theta":   "rope.freq_base",
		"rope_parameters.sliding_attention.rope_theta|local_rope_theta": "rope.freq_base_swa",
	})
	if c.HasKey("layer_types") {
		var isSliding []bool
		for _, layerType := range c.Texts("layer_types") {
			isSliding = append(isSliding, layerType == "sliding_attention")
		}
		c.Set(patternKey, isSliding)
	}

	if c.Has("classifier") {
		c.Expect("classifier_pooling", "cls", "mean")
		c.Set("pooling_type", sdk.RankPooling)
		c.Set("classifier.pooling_type", map[string]int{"cls": sdk.CLSPooling, "mean": sdk.MeanPooling}[c.TextOr("classifier_pooling", "cls")])
		c.Set("classifier.activation", c.TextOr("classifier_activation", "gelu"))
		c.CopyAll(sdk.Names{"head.dense": "cls", "head.norm": "cls.norm", "classifier": "cls.output"})
	} else {
		c.Set("pooling_type", cmp.Or(c.PoolingType(), sdk.MeanPooling)) // sentence-transformers' default
		c.Skip("head.")                                                 // this and decoder are the pretraining head
		c.Skip("decoder.")
	}
	model := c.Under("model")
	model.CopyAll(sdk.Names{"embeddings.tok_embeddings": "token_embd", "embeddings.norm": "token_embd_norm", "final_norm": "output_norm"})
	for layer := range model.Blocks("layers", c.Int("num_hidden_layers")) {
		layer.CopyAll(sdk.Names{
			"attn_norm": "attn_norm", "attn.Wqkv": "attn_qkv", "attn.Wo": "attn_output",
			"mlp_norm": "ffn_norm", "mlp.Wi": "ffn_up", "mlp.Wo": "ffn_down",
		})
	}
}

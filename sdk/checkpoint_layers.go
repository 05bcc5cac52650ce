package sdk

// LlamaLayout translates a checkpoint whose config keys and modules are named like Llama's. It calls translateRest
// for each layer's tensors other than its two norms and four attention projections.
func (c Checkpoint) LlamaLayout(pairing Pairing, translateRest func(block Checkpoint)) {
	d := c.Decoder()
	c.Rope(d.HeadDim)
	c.LlamaFrame(d.Layers, func(b Checkpoint) {
		b.Attention(d, pairing)
		translateRest(b)
	})
}

// LlamaFrame copies the embedding table, the LM head and the norms of a checkpoint named like Llama's. It calls
// translateLayer for each layer.
func (c Checkpoint) LlamaFrame(layers int, translateLayer func(block Checkpoint)) {
	c.Head()
	c = c.Under("model")
	c.Copy("token_embd", "embed_tokens")
	c.Copy("output_norm", "norm")
	for b := range c.Blocks("layers", layers) {
		b.Copy("attn_norm", "input_layernorm")
		b.Copy("ffn_norm", "post_attention_layernorm")
		translateLayer(b)
	}
}

// LlamaQ4NX is Arch.Q4NX for a model that LlamaLayout translates with Adjacent: Q4NX keeps the query and key rows in
// the checkpoint's order.
var LlamaQ4NX = []Interleaving{
	{Tensors: []string{"attn_q"}, Blocks: "attention.head_count", Ways: "2"},
	{Tensors: []string{"attn_k"}, Blocks: "attention.head_count_kv|attention.head_count", Ways: "2"},
}

// Decoder sets the GGUF keys that Scope.Decoder and Decoder.Output read, from transformers' usual config keys, and
// returns the hyperparameters.
func (c Checkpoint) Decoder() Decoder {
	c.Refuse("quantization_config.quant_method", "a quantized checkpoint")
	d := Decoder{Vocab: c.Dim("vocab", "vocab_size"), Width: c.Dim("width", "hidden_size")}
	d.Layers = c.Dim("layers", "num_hidden_layers").Size
	d.Heads = c.Dim("heads", "num_attention_heads")
	d.KVHeads = c.DimOr("kv_heads", "num_key_value_heads", d.Heads)
	d.HeadDim = c.DimOr("head_dim", "head_dim", d.Width.Over(d.Heads, ""))
	d.Eps = c.Float(c.FirstKey("rms_norm_eps", "norm_eps"))

	c.SetVocab(d.Vocab.Size)
	c.Set("block_count", d.Layers)
	c.Set("context_length", c.Int("max_position_embeddings"))
	c.Set("embedding_length", d.Width)
	c.Set("attention.head_count", d.Heads)
	c.Set("attention.head_count_kv", d.KVHeads)
	c.Set("attention.key_length", d.HeadDim)
	c.Set("attention.value_length", d.HeadDim)
	c.Set("attention.layer_norm_rms_epsilon", d.Eps)
	if c.HasKey("intermediate_size") {
		c.Set("feed_forward_length", c.Int("intermediate_size"))
	}
	if poolingType := c.PoolingType(); poolingType != NoPooling {
		c.Set("pooling_type", poolingType)
	}
	if !c.BoolOr("is_causal", true) || c.values["use_bidirectional_attention"] == true {
		c.Set("attention.causal", false)
	}
	return d
}

// Head copies the LM head, lm_head, which an embedding model or one with tied embeddings may omit. If present it is
// used regardless of tie_word_embeddings, since fine-tuning can untie it. Head also copies a reranker's classifier.
func (c Checkpoint) Head() {
	required := !c.BoolOr("tie_word_embeddings", true) && c.PoolingType() == NoPooling
	if required || c.Has("lm_head") {
		c.Copy("output", "lm_head")
	}
	if c.PoolingType() == RankPooling {
		c.putClassifier()
	}
}

// Attention copies the four projections of self_attn. For Adjacent it permutes the query and key rows, as GGUF does
// for Llama.
func (c Checkpoint) Attention(d Decoder, pairing Pairing) {
	var queries, keys []Transform
	if pairing == Adjacent {
		queries = append(queries, AdjacentPairs(d.Heads.Size))
		keys = append(keys, AdjacentPairs(d.KVHeads.Size))
	}
	c.Copy("attn_q", "self_attn.q_proj", queries...)
	c.Copy("attn_k", "self_attn.k_proj", keys...)
	c.Copy("attn_v", "self_attn.v_proj")
	c.Copy("attn_output", "self_attn.o_proj")
	c.skipInverseFrequencies()
}

// skipInverseFrequencies skips the RoPE table that old checkpoints store and the config determines.
func (c Checkpoint) skipInverseFrequencies() {
	if name := "self_attn.rotary_emb.inv_freq"; c.HasTensor(name) {
		c.Skip(name)
	}
}

// SwiGLU copies the matrices that Scope.SwiGLU reads.
func (c Checkpoint) SwiGLU(module string) { c.swiGLU("", module) }

// SharedExpert copies the matrices that Scope.SharedExpert reads.
func (c Checkpoint) SharedExpert(module string) { c.swiGLU("_shexp", module) }

func (c Checkpoint) swiGLU(suffix, module string) {
	c.Expect("hidden_act", "silu")
	for _, part := range []string{"gate", "up", "down"} {
		c.Copy("ffn_"+part+suffix, module+"."+part+"_proj")
	}
}

var expertCountKeys = []string{"num_experts", "num_local_experts", "n_routed_experts"}

// Experts sets the keys and copies the router and expert matrices of an MoE layer. The checkpoint has either a
// module for each expert or two stacked tensors.
func (c Checkpoint) Experts(module string) {
	c.Expect("hidden_act", "silu")
	expertCount := c.Int(c.FirstKey(expertCountKeys...))
	intermediateSize := c.Dim("hidden", "moe_intermediate_size")
	c.Set("expert_count", expertCount)
	c.Set("expert_used_count", c.Int("num_experts_per_tok"))
	c.Set("expert_feed_forward_length", intermediateSize)
	c.Copy("ffn_gate_inp", module+".gate")

	var gate, up, down Tensor
	if list := module + ".experts"; c.HasTensor(list + ".gate_up_proj") {
		gateUp := c.Tensor(list + ".gate_up_proj")
		gate, up = gateUp.Cut(gateUp.Axis(1), intermediateSize, intermediateSize)
		down = c.Tensor(list + ".down_proj")
	} else {
		gate = c.Stack(list, expertCount, "gate_proj")
		up = c.Stack(list, expertCount, "up_proj")
		down = c.Stack(list, expertCount, "down_proj")
	}
	c.Put("ffn_gate_exps.weight", gate)
	c.Put("ffn_up_exps.weight", up)
	c.Put("ffn_down_exps.weight", down)
}

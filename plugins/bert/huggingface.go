package bert

import (
	"cmp"

	"github.com/archhost/archhost/sdk"
)

var attentionNames = sdk.Names{
	"attention.self.query": "attn_q", "attention.self.key": "attn_k", "attention.self.value": "attn_v",
	"attention.output.dense": "attn_output",
}

func translate(c sdk.Checkpoint) {
	if c.TextOr("position_embedding_type", "") == "alibi" {
		translateJina(c)
		return
	}
	translateBERT(c, c.Under("bert"), 0)
}

func translateRoBERTa(c sdk.Checkpoint) {
	translateBERT(c, c.Under("roberta"), c.IntOr("pad_token_id", 1)+1)
}

func translateBERT(c, model sdk.Checkpoint, firstPosition int) {
	c.Expect("hidden_act", "gelu")
	c.Expect("position_embedding_type", "absolute")
	setKeys(c)
	copyHead(c, model)
	copyEmbeddings(model)
	copyPositions(model, firstPosition)
	for layer := range model.Blocks("encoder.layer", c.Int("num_hidden_layers")) {
		layer.CopyAll(attentionNames)
		copyNorm(layer, "attn_output_norm", "attention.output.LayerNorm")
		copyFeedForward(layer)
	}
}

func translateDistilBERT(c sdk.Checkpoint) {
	c = c.WithAliases(sdk.Names{"dim": "hidden_size", "hidden_dim": "intermediate_size", "n_heads": "num_attention_heads", "n_layers": "num_hidden_layers"})
	c.Expect("activation", "gelu")
	model := c.Under("distilbert")
	setKeys(c)
	copyHead(c, model)
	c.Skip("vocab_") // the pretraining head
	copyEmbeddings(model)
	copyPositions(model, 0)
	c.PutNumbers("token_types.weight", make([]float64, c.Int("dim")))
	for layer := range model.Blocks("transformer.layer", c.Int("n_layers")) {
		layer.CopyAll(sdk.Names{
			"attention.q_lin": "attn_q", "attention.k_lin": "attn_k", "attention.v_lin": "attn_v", "attention.out_lin": "attn_output",
			"sa_layer_norm": "attn_output_norm", "ffn.lin1": "ffn_up", "ffn.lin2": "ffn_down", "output_layer_norm": "layer_output_norm",
		})
	}
}

// setKeys sets the keys that readEncoder reads.
func setKeys(c sdk.Checkpoint) {
	c.Refuse("is_decoder", "causal attention")
	c.SetVocab(c.Int("vocab_size"))
	c.CopyKeys(sdk.Names{
		"num_hidden_layers": "block_count", "max_position_embeddings": "context_length", "hidden_size": "embedding_length",
		"intermediate_size": "feed_forward_length", "num_attention_heads": "attention.head_count",
	})
	c.Set("attention.layer_norm_epsilon", c.FloatOr("layer_norm_eps", 1e-12))
	c.Set("attention.causal", false)
}

// copyHead copies a cross-encoder's classifier, or else selects the pooling. model is the module of the encoder.
func copyHead(c, model sdk.Checkpoint) {
	c.Set("pooling_type", sdk.RankPooling)
	switch {
	case c.Has("classifier.out_proj"): // RoBERTa and MPNet
		c.CopyAll(sdk.Names{"classifier.dense": "cls", "classifier.out_proj": "cls.output"})
		model.Skip("pooler.")
	case c.Has("pre_classifier"): // DistilBERT
		c.CopyAll(sdk.Names{"pre_classifier": "cls", "classifier": "cls.output"})
		c.Set("classifier.activation", "relu")
	case c.Has("classifier"):
		model.Copy("cls", "pooler.dense")
		c.Copy("cls.output", "classifier")
	default:
		c.Set("pooling_type", cmp.Or(c.PoolingType(), sdk.MeanPooling)) // sentence-transformers' default
		model.Skip("pooler.")
		c.Skip("cls.") // this and lm_head are the pretraining heads
		c.Skip("lm_head.")
	}
}

func copyEmbeddings(model sdk.Checkpoint) {
	model.Skip("embeddings.position_ids")
	model.CopyAll(sdk.Names{"embeddings.word_embeddings": "token_embd", "embeddings.token_type_embeddings": "token_types"})
	if model.Has("emb_ln") {
		model.Copy("token_embd_norm", "emb_ln")
	} else {
		copyNorm(model, "token_embd_norm", "embeddings.LayerNorm")
	}
}

// copyPositions copies the position table from the row firstPosition on. The rows before it are for padding.
func copyPositions(model sdk.Checkpoint, firstPosition int) {
	table := model.Tensor("embeddings.position_embeddings.weight")
	positions := sdk.NewDim("positions", model.Int("max_position_embeddings")-firstPosition)
	model.Put("position_embd.weight", table.Slice(table.Axis(0), firstPosition, positions))
	model.Set("context_length", positions)
}

func copyFeedForward(layer sdk.Checkpoint) {
	layer.Copy("ffn_up", "intermediate.dense")
	layer.Copy("ffn_down", "output.dense")
	copyNorm(layer, "layer_output_norm", "output.LayerNorm")
}

// copyNorm also accepts gamma and beta, the names in checkpoints converted from TensorFlow.
func copyNorm(c sdk.Checkpoint, name, module string) {
	if c.Has(module) {
		c.Copy(name, module)
		return
	}
	c.Put(name+".weight", c.Tensor(module+".gamma"))
	c.Put(name+".bias", c.Tensor(module+".beta"))
}

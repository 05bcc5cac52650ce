package qwen35moe

import (
	"github.com/archhost/archhost/sdk"
	"github.com/archhost/archhost/sdk/vision"
)

type translator struct {
	sdk.Decoder
	translateFeedForward func(layer sdk.Checkpoint, module string)
	translateDeltaNet    func(layer sdk.Checkpoint)
}

func newImports(modelType string, translateFeedForward func(layer sdk.Checkpoint, module string)) sdk.Imports {
	return newMultimodalImports(translator{translateFeedForward: translateFeedForward, translateDeltaNet: translateDeltaNet}.translate, modelType)
}

// newMultimodalImports handles both the published checkpoints, which also have a vision encoder, and text-only ones.
func newMultimodalImports(translateText func(c sdk.Checkpoint), modelTypes ...string) sdk.Imports {
	translate := func(c sdk.Checkpoint) {
		c.Skip("model.visual.")
		text := c.Section("text_config")
		vision.SetQwenSections(text, 11, 11, 10)
		translateText(text)
		vision.TranslateQwen(c)
	}
	imports := sdk.Imports{}
	for _, modelType := range modelTypes {
		imports[modelType] = translate
		imports[modelType+"_text"] = translate
	}
	return imports
}

func translateNext(c sdk.Checkpoint) {
	c.Expect("norm_topk_prob", true)
	c.Expect("decoder_sparse_step", 1)
	c.Refuse("mlp_only_layers", "dense layers among the MoE layers")
	translator{translateFeedForward: translateMoE, translateDeltaNet: translateGroupedDeltaNet}.translate(c)
}

// translateHyperparameters also copies the LM head.
func translateHyperparameters(c sdk.Checkpoint) sdk.Decoder {
	c.Head()
	d := c.Decoder()
	c.Rope(d.HeadDim)
	rotaryDim := float64(d.HeadDim.Size) * c.RopeSettings().FloatOr("partial_rotary_factor", 0.25)
	c.Set("rope.dimension_count", int(rotaryDim))
	c.Set("ssm.conv_kernel", c.Int("linear_conv_kernel_dim"))
	c.Set("ssm.state_size", c.Int("linear_key_head_dim"))
	c.Set("ssm.group_count", c.Int("linear_num_key_heads"))
	c.Set("ssm.time_step_rank", c.Int("linear_num_value_heads"))
	c.Set("ssm.inner_size", c.Int("linear_num_value_heads")*c.Int("linear_value_head_dim"))
	return d
}

func (t translator) translate(c sdk.Checkpoint) {
	t.Decoder = translateHyperparameters(c)
	languageModel := c.Under("model.language_model", "model")
	languageModel.Copy("token_embd", "embed_tokens")
	languageModel.Copy("output_norm", "norm", sdk.AddOne)
	var recurrent []bool
	for layer := range languageModel.Blocks("layers", t.Layers) {
		recurrent = append(recurrent, t.translateLayer(layer))
	}
	setLayerTypes(c, recurrent)
	if c.Has("mtp.fc") {
		t.translateMTPHead(c)
	}
}

// setLayerTypes records which layers are recurrent: as an interval, and also as a per-layer array if they are not
// periodic.
func setLayerTypes(c sdk.Checkpoint, recurrent []bool) {
	interval := 1
	for interval <= len(recurrent) && recurrent[interval-1] {
		interval++
	}
	c.Set("full_attention_interval", interval)
	for i, isRecurrent := range recurrent {
		if isRecurrent == ((i+1)%interval == 0) {
			c.Set("attention.recurrent_layers", recurrent)
		}
	}
}

func (t translator) translateLayer(layer sdk.Checkpoint) (recurrent bool) {
	layer.Copy("attn_norm", "input_layernorm", sdk.AddOne)
	layer.Copy("post_attention_norm", "post_attention_layernorm", sdk.AddOne)
	return t.translateSublayers(layer)
}

func (t translator) translateSublayers(layer sdk.Checkpoint) (recurrent bool) {
	t.translateFeedForward(layer, "mlp")
	if layer.HasTensor("linear_attn.A_log") {
		t.translateDeltaNet(layer.Under("linear_attn"))
		return true
	}
	layer.Attention(t.Decoder, sdk.Halves)
	layer.Copy("attn_q_norm", "self_attn.q_norm", sdk.AddOne)
	layer.Copy("attn_k_norm", "self_attn.k_norm", sdk.AddOne)
	return false
}

// translateDeltaNet permutes the value heads. The checkpoint groups them by key head, whereas in GGUF value head h
// reads key head h mod linear_num_key_heads.
func translateDeltaNet(layer sdk.Checkpoint) {
	keyHeads := layer.Int("linear_num_key_heads")
	valueHeadDim := layer.Int("linear_value_head_dim")
	permuteHeads := sdk.Interleave(0, 1, keyHeads, 1)
	permuteRows := sdk.Interleave(0, 1, keyHeads, valueHeadDim)
	permuteColumns := sdk.Interleave(1, 1, keyHeads, valueHeadDim)
	permuteValueRows := func(w sdk.Tensor) sdk.Tensor {
		qkRows := sdk.NewDim("queries and keys", 2*keyHeads*layer.Int("linear_key_head_dim"))
		qk, v := w.Cut(w.Axis(0), qkRows, w.Axis(0).Minus(qkRows, "values"))
		return qk.Concat(qkRows, permuteRows(v)).As(w.Axis(0), w.Last())
	}
	layer.Copy("attn_qkv", "in_proj_qkv", permuteValueRows)
	layer.Copy("ssm_conv1d", "conv1d", permuteValueRows)
	layer.Copy("attn_gate", "in_proj_z", permuteRows)
	layer.Copy("ssm_alpha", "in_proj_a", permuteHeads)
	layer.Copy("ssm_beta", "in_proj_b", permuteHeads)
	layer.Put("ssm_dt.bias", permuteHeads(layer.Tensor("dt_bias")))
	layer.Put("ssm_a", permuteHeads(layer.Tensor("A_log")).Exp().Scale(-1))
	layer.Copy("ssm_norm", "norm") // the only norm that is not of the form 1 + w
	layer.Copy("ssm_out", "out_proj", permuteColumns)
}

// translateGroupedDeltaNet splits in_proj_qkvz, which has the rows of q, k, v and the gate for each key head in turn.
func translateGroupedDeltaNet(layer sdk.Checkpoint) {
	keyHeads := layer.Dim("key_heads", "linear_num_key_heads")
	keyRows := layer.Dim("key_rows", "linear_key_head_dim")
	valueRows := layer.Dim("value_heads", "linear_num_value_heads").Over(keyHeads, "group").Times(layer.Dim("value_rows", "linear_value_head_dim"))
	qkvz := layer.Tensor("in_proj_qkvz.weight")
	hiddenSize := qkvz.Last()
	qkvz = qkvz.As(keyHeads, keyRows.Plus(keyRows).Plus(valueRows).Plus(valueRows), hiddenSize)
	var parts []sdk.Tensor
	offset := 0
	for _, rows := range []sdk.Dim{keyRows, keyRows, valueRows, valueRows} {
		parts = append(parts, qkvz.Slice(qkvz.Axis(1), offset, rows).As(keyHeads.Times(rows), hiddenSize))
		offset += rows.Size
	}
	layer.Put("attn_qkv.weight", parts[0].Concat(parts[0].Axis(0), parts[1], parts[2]))
	layer.Put("attn_gate.weight", parts[3])
	layer.Copy("ssm_conv1d", "conv1d", func(w sdk.Tensor) sdk.Tensor { return w.As(w.Axis(0), w.Last()) })
	layer.Put("ssm_a", layer.Tensor("A_log").Exp().Scale(-1))
	layer.CopyAll(sdk.Names{"in_proj_ba": "ssm_ba", "dt_bias": "ssm_dt.bias", "norm": "ssm_norm", "out_proj": "ssm_out"})
}

func translateMoE(layer sdk.Checkpoint, module string) {
	layer.Experts(module)
	layer.Set("expert_shared_feed_forward_length", layer.Int("shared_expert_intermediate_size"))
	layer.SharedExpert(module + ".shared_expert")
	layer.Copy("ffn_gate_inp_shexp", module+".shared_expert_gate", sdk.Tensor.Flatten)
}

func (t translator) translateMTPHead(c sdk.Checkpoint) {
	head := t.translateMTPInputs(c)
	head.Copy("nextn.eh_proj", "fc")
	head.Copy("nextn.shared_head_norm", "norm", sdk.AddOne)
	t.translateLayer(c.Block(t.Layers, "mtp.layers.0"))
}

// translateMTPInputs declares the MTP layer, copies the norms of its two inputs, and returns its module.
func (t translator) translateMTPInputs(c sdk.Checkpoint) sdk.Checkpoint {
	c.Set("block_count", t.Layers+1)
	c.Set("nextn_predict_layers", 1)
	head := c.Block(t.Layers, "mtp")
	head.Copy("nextn.enorm", "pre_fc_norm_embedding", sdk.AddOne)
	head.Copy("nextn.hnorm", "pre_fc_norm_hidden", sdk.AddOne)
	return head
}

// q4nx keeps the value heads in the checkpoint's order, and all queries before all gates.
var q4nx = []sdk.Interleaving{
	{Tensors: []string{"attn_q"}, Ways: "2", Unit: "attention.key_length"},
	{Tensors: []string{"attn_qkv", "ssm_conv1d", "attn_gate"}, Tail: "ssm.inner_size", Ways: "ssm.group_count", Unit: "ssm.state_size"},
	{Tensors: []string{"ssm_alpha", "ssm_beta", "ssm_dt", "ssm_a"}, Ways: "ssm.group_count"},
	{Tensors: []string{"ssm_out"}, Columns: true, Ways: "ssm.group_count", Unit: "ssm.state_size"},
}

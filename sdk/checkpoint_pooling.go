package sdk

import "slices"

// The host passes the configs of sentence-transformers' modules as sections of config.json.
const (
	poolingModeKey = "pooling.pooling_mode"       // of 1_Pooling
	trueTokenKey   = "logit_score.true_token_id"  // of 1_LogitScore
	falseTokenKey  = "logit_score.false_token_id" // likewise; optional
)

// PoolingType returns the pooling_type that a sentence-transformers model's Pooling module selects. Without one
// it is RankPooling for a decoder with a LogitScore module or the classifier score, and otherwise NoPooling.
func (c Checkpoint) PoolingType() int {
	c.Expect(poolingModeKey, "mean", "cls", "lasttoken")
	for _, mode := range []string{"max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens"} {
		c.Refuse(poolingModeKey+"_"+mode, "another pooling mode than mean, CLS or last token")
	}
	selected := NoPooling
	for _, mode := range []struct {
		name, flag  string
		poolingType int
	}{{"mean", "_mean_tokens", MeanPooling}, {"cls", "_cls_token", CLSPooling}, {"lasttoken", "_lasttoken", LastPooling}} {
		if c.TextOr(poolingModeKey, "") != mode.name && !c.BoolOr(poolingModeKey+mode.flag, false) {
			continue
		}
		if selected != NoPooling {
			c.Fail("%s selects several modes; this plugin does not concatenate pooled embeddings", poolingModeKey)
		}
		selected = mode.poolingType
	}
	if selected == NoPooling && (c.HasKey(trueTokenKey) || c.Has("score")) {
		return RankPooling
	}
	return selected
}

// putClassifier stores a decoder's classifier as cls.output: the module score, or else the rows of the LM head for
// the LogitScore module's tokens.
func (c Checkpoint) putClassifier() {
	if c.Has("score") {
		c.Copy("cls.output", "score")
		return
	}
	label := NewDim("labels", 1)
	selectRows := func(t Tensor) Tensor {
		rows := t.Slice(t.Axis(0), c.Int(trueTokenKey), label)
		if c.HasKey(falseTokenKey) {
			return rows.Concat(label, t.Slice(t.Axis(0), c.Int(falseTokenKey), label))
		}
		return rows
	}
	c.Set(labelsKey, yesNoLabels[:1])
	if c.HasKey(falseTokenKey) {
		c.Set(labelsKey, yesNoLabels)
	}
	if c.Has("lm_head") || !c.BoolOr("tie_word_embeddings", true) {
		c.Copy("cls.output", "lm_head", selectRows)
		return
	}
	model := c.Under("model.language_model", "model", "transformer", "backbone")
	tables := []string{"embed_tokens", "wte", "embeddings"}
	model.Copy("cls.output", tables[max(0, slices.IndexFunc(tables, model.Has))], selectRows)
}

package sdk

import "slices"

// The values of the GGUF key pooling_type.
const (
	NoPooling   = 0
	MeanPooling = 1
	CLSPooling  = 2 // the first token
	LastPooling = 3
	RankPooling = 4 // a classification head, for reranking
)

const (
	includePromptKey = "pooling.include_prompt"
	labelsKey        = "classifier.output_labels"
)

// yesNoLabels are the labels of a classifier that consists of two rows of the LM head.
var yesNoLabels = []string{"yes", "no"}

// Pool reduces each sequence's hidden states, [hidden_size] for each token, to one embedding. poolingType is
// MeanPooling, CLSPooling or LastPooling.
func (s Scope) Pool(hiddenStates Tensor, poolingType int) Tensor {
	switch poolingType {
	case MeanPooling:
		return hiddenStates.PoolMean()
	case CLSPooling:
		return hiddenStates.PoolFirst()
	case LastPooling:
		return hiddenStates.Pick()
	}
	return s.b.fail("%s is %d, expected 1 (mean), 2 (CLS) or 3 (last token)", s.qualifyKey("pooling_type"), poolingType)
}

// OutputPooled outputs the embedding as sentence-transformers computes it: Pool, without the prompt's tokens if
// pooling.include_prompt is false, and then the file's Dense modules. An LM head is skipped.
func (s Scope) OutputPooled(hiddenStates Tensor, poolingType int) {
	s.Skip("output.")
	embedding := s.Pool(hiddenStates, poolingType)
	if !s.BoolOr(includePromptKey, true) && poolingType != LastPooling {
		mask := s.Segment() // 1 for the tokens that follow a prompt
		if poolingType == CLSPooling {
			mask = mask.As(unitAxis).Conv(s.Constant([]float64{-1, 1}, unitAxis, NewDim("kernel_size", 2))).As()
		}
		maskMean := mask.As(unitAxis).PoolMean().As()
		embedding = maskMean.Select(hiddenStates.Mul(mask).PoolMean().Div(maskMean), embedding) // the mask is 0 without a prompt
	}
	for _, name := range []string{"dense_2", "dense_3"} {
		if s.Has(name) {
			embedding = s.applyDense(name, embedding)
		}
	}
	s.Output(Embedding, embedding)
}

// applyDense applies a Dense module of sentence-transformers.
func (s Scope) applyDense(name string, x Tensor) Tensor {
	outFeatures := NewDim(name, s.Elements(name)).Over(x.Last(), name+"_features")
	y := s.Activate(name+"_activation", "identity", s.Linear(name, x, outFeatures))
	switch {
	case !s.BoolOr(name+"_use_residual", false):
		return y
	case s.Has(name + "_residual"):
		return y.Add(s.Linear(name+"_residual", x, outFeatures))
	}
	return y.Add(x.As(outFeatures))
}

// Activate applies the activation function that a metadata key names, or the fallback if the key is absent.
func (s Scope) Activate(key, fallback string, x Tensor) Tensor {
	name := s.TextOr(key, fallback)
	switch name {
	case "identity":
		return x
	case "gelu":
		return x.GELU()
	case "gelu_new", "gelu_pytorch_tanh":
		return x.GELUTanh()
	case "relu":
		return x.Maximum(s.Scalar(0))
	case "sigmoid":
		return x.Sigmoid()
	case "silu", "swish":
		return x.SiLU()
	case "tanh":
		return x.Tanh()
	}
	return s.b.fail("%s is %s, expected identity, gelu, gelu_pytorch_tanh, relu, sigmoid, silu or tanh", s.qualifyKey(key), formatValue(name))
}

// OutputEmbedding outputs the pooled final hidden states if the file sets pooling_type, and reports whether it
// did. Such a decoder is an embedding model or, with RankPooling, a reranker: its LM head, if it has one, is skipped.
func (d Decoder) OutputEmbedding(g Scope, hiddenStates Tensor) bool {
	if g.IntOr("pooling_type", NoPooling) == RankPooling && g.FloatOr("logit_scale", 1) != 1 {
		g.Refuse("logit_scale", "scaled logits in a reranker") // the key is a factor or a divisor: see OutputScaled
	}
	return g.outputPooledResult(hiddenStates, 1)
}

// OutputScaled is Output for a model that multiplies its logits by logitScale and then caps them at
// final_logit_softcapping, if that key is present.
func (d Decoder) OutputScaled(g Scope, hiddenStates Tensor, logitScale float64) {
	if !g.outputPooledResult(hiddenStates, logitScale) {
		g.Output(Logits, g.scaleLogits(d.Unembed(g, hiddenStates), logitScale))
	}
}

func (s Scope) scaleLogits(logits Tensor, logitScale float64) Tensor {
	return logits.Scale(logitScale).SoftCap(s.FloatOr("final_logit_softcapping", 0))
}

func (s Scope) outputPooledResult(hiddenStates Tensor, logitScale float64) bool {
	switch poolingType := s.IntOr("pooling_type", NoPooling); poolingType {
	case NoPooling:
		return false
	case RankPooling:
		s.Skip("output.")
		s.Output(Score, s.scoreLastToken(hiddenStates.Pick(), logitScale))
	default:
		s.OutputPooled(hiddenStates, poolingType)
	}
	return true
}

// scoreLastToken applies a decoder's classifier, cls.output. With one label the score is its logit, and with the
// labels yes and no it is the log-odds of yes.
func (s Scope) scoreLastToken(hiddenState Tensor, logitScale float64) Tensor {
	if !s.Has("cls.output") {
		return s.b.fail("%s is 4 (rank), but the file has no tensor cls.output.weight", s.qualifyKey("pooling_type"))
	}
	labels := readOrDefault(s.Keys, labelsKey, s.Texts, nil)
	if len(labels) > 1 && !slices.Equal(labels, yesNoLabels) {
		return s.b.fail("%s is %s, expected one label, or yes and no", s.qualifyKey(labelsKey), formatValue(labels))
	}
	labelAxis := NewDim("labels", max(1, len(labels)))
	logits := s.Linear("cls.output", hiddenState, labelAxis)
	if len(labels) > 0 && labels[0] == yesNoLabels[0] { // these are the LM head's logits
		logits = s.scaleLogits(logits, logitScale)
	}
	if labelAxis.Size == 1 {
		return logits
	}
	return logits.At(labelAxis, 0).Sub(logits.At(labelAxis, 1))
}

// Output outputs a decoder's result from its normalized final hidden states: the embedding or score if the file
// sets pooling_type, and otherwise the logits.
func (d Decoder) Output(g Scope, hiddenStates Tensor) {
	if !d.OutputEmbedding(g, hiddenStates) {
		g.Output(Logits, d.Unembed(g, hiddenStates))
	}
}

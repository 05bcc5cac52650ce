package devices

// Sampling holds the sampling parameters of one row. The zero value is greedy: argmax, with the lowest id on a tie.
// The parameters apply in the order of the fields.
type Sampling struct {
	// Adjust carries logit bias and penalties, at most once for each token.
	Adjust []Adjustment
	// Mask, unless nil, has bit t%32 of word t/32 set for each allowed token t.
	Mask []uint32

	TopNSigma   float32 // keep tokens within this many standard deviations of the maximum logit; 0 or less keeps all
	TopK        int     // keep this many; 0 keeps all
	TopP        float32 // keep the smallest set whose renormalized probability reaches this; 0 and 1 keep all
	MinP        float32 // keep tokens with at least this fraction of the maximum probability
	Temperature float32 // 0 is greedy
	// Draw is a uniform random number in [0, 1). It selects a kept token by cumulative
	// probability, in a device-specific token order.
	Draw float32

	// Logprobs requests Choice.Logprob, and TopLogprobs that many entries of Choice.Top.
	Logprobs    bool
	TopLogprobs int
}

// CountCandidates returns k if sampling depends only on the k largest logits after Adjust and Mask, and 0 if
// it depends on all of them.
func (s *Sampling) CountCandidates() int {
	if s.Temperature == 0 {
		return 1
	}
	if s.TopNSigma > 0 {
		return 0
	}
	return s.TopK
}

// Adjustment changes one logit: a positive one is divided by Penalty and a negative one multiplied
// by it, then Bias, which may be −∞, is added.
type Adjustment struct {
	Token   int32
	Penalty float32
	Bias    float32
}

// Choice is a sampled token. Log probabilities are those of the model's raw distribution.
type Choice struct {
	Token   int32 // NonFinite or NoneAllowed when the row failed
	Logprob float32
	Top     []TokenLogprob // in descending order
}

// The sampling errors, as values of Choice.Token.
const (
	NonFinite   = -1 // a raw logit was NaN or infinite
	NoneAllowed = -2 // the mask and biases left no token
)

// TokenLogprob is one entry of a distribution.
type TokenLogprob struct {
	Token   int32
	Logprob float32
}

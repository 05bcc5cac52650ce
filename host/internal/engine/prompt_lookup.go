package engine

import "math/bits"

// promptLookup is n-gram speculative decoding: it predicts that a sequence continues as it did after
// the longest earlier match of its last tokens. Every generated token tests the prediction, so
// measuring the acceptance rate takes no device time.
type promptLookup struct {
	// A chained hash table of positions, keyed by the two tokens before each. Position 0 ends a chain.
	bucketHeads      []int32
	previousInBucket []int32 // by position

	predictionIndex int // the position of the predicted token
	matchLength     int // 0 when there is no match
	acceptance      [len(lookupPriors)]acceptanceRate
}

// lookupPriors is the prior acceptance rate after a match of 2, 4, 8, 16, and 32 or more tokens.
var lookupPriors = [...]float64{0.25, 0.5, 0.75, 0.85, 0.9}

const (
	maxMatchLength  = 32 // compared in one search
	maxBucketProbes = 16
)

func newPromptLookup(prompt []int32) *promptLookup {
	l := &promptLookup{
		bucketHeads:      make([]int32, 1<<bits.Len(uint(len(prompt)+2048))),
		previousInBucket: make([]int32, 1, len(prompt)+256),
	}
	for length := 1; length <= len(prompt); length++ {
		l.indexPosition(prompt[:length])
	}
	l.findLongestMatch(prompt)
	return l
}

// indexPosition adds position len(tokens) to the hash table.
func (l *promptLookup) indexPosition(tokens []int32) {
	position := len(tokens)
	if position < 2 {
		l.previousInBucket = append(l.previousInBucket, 0)
		return
	}
	hash := (uint64(tokens[position-2])<<32 | uint64(tokens[position-1])) * 0x9E3779B97F4A7C15
	head := &l.bucketHeads[hash>>32&uint64(len(l.bucketHeads)-1)]
	l.previousInBucket = append(l.previousInBucket, *head)
	*head = int32(position)
}

// update takes the sequence after one token was appended.
func (l *promptLookup) update(tokens []int32) {
	if l.matchLength > 0 {
		isCorrect := tokens[l.predictionIndex] == tokens[len(tokens)-1]
		l.acceptance[classifyMatchLength(l.matchLength)].record(isCorrect)
		l.predictionIndex++
		l.matchLength++
		if !isCorrect {
			l.matchLength = 0
		}
	}
	l.indexPosition(tokens)
	if l.matchLength == 0 {
		l.findLongestMatch(tokens)
	}
}

func (l *promptLookup) findLongestMatch(tokens []int32) {
	end := len(tokens)
	candidate := int(l.previousInBucket[end])
	for probes := 0; candidate > 0 && probes < maxBucketProbes && l.matchLength < maxMatchLength; probes++ {
		length := 0
		for length < min(candidate, maxMatchLength) && tokens[candidate-1-length] == tokens[end-1-length] {
			length++
		}
		if length >= 2 && length > l.matchLength {
			l.predictionIndex = candidate
			l.matchLength = length
		}
		candidate = int(l.previousInBucket[candidate])
	}
}

// classifyMatchLength returns the index in lookupPriors for a match of at least 2 tokens.
func classifyMatchLength(length int) int { return min(bits.Len(uint(length))-2, len(lookupPriors)-1) }

// estimateAcceptance returns the probability that the draft at draftIndex is accepted if those before it are.
func (l *promptLookup) estimateAcceptance(draftIndex int) float64 {
	if l.matchLength == 0 {
		return 0
	}
	class := classifyMatchLength(l.matchLength + draftIndex)
	return l.acceptance[class].estimate(lookupPriors[class])
}

// acceptanceRate is an exponential moving average of the fraction of draft tokens that are accepted.
type acceptanceRate struct{ accepted, proposed float64 }

func (r *acceptanceRate) record(isAccepted bool) {
	const decay = 0.97
	r.proposed = r.proposed*decay + 1
	r.accepted *= decay
	if isAccepted {
		r.accepted++
	}
}

// estimate weights the prior as two observations.
func (r *acceptanceRate) estimate(prior float64) float64 {
	return (r.accepted + 2*prior) / (r.proposed + 2)
}

// Package engine turns requests into steps of a device program: continuous batching with chunked
// prefill, a paged KV cache, prefix caching and speculative decoding. It handles token ids and block
// indices only, never text, tensors or architectures.
//
// One goroutine runs the scheduler. Each iteration admits waiting sequences (admission.go), computes
// a schedule (schedule.go), runs it on the device (model_runner.go) and updates the sequences and the prefix
// cache (postprocess.go).
//
// In vLLM's terms, a page is a KV cache block and a page table is a block table; here a block is
// either a page or a recurrent state slot. A sequence is vLLM's Request, a requestGroup holds the
// sequences of one API request, a scheduledSequence is one request's part of a SchedulerOutput, and
// preemption is by recomputation. Unlike vLLM's, the prefix cache is a radix tree, and a hit can also
// end inside a page, at a resumePoint.
package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/archhost/archhost/devices"
)

// Request asks for the completion of a prompt.
type Request struct {
	// ID names the request in Stats. Concurrent calls with the same non-empty ID, such as the n
	// choices of one HTTP request, are scheduled as one request.
	ID     string
	Prompt []int32
	// Images are those whose placeholder tokens are in Prompt, in the same order.
	Images []Image
	// Boundaries are the ends of the prompt's messages, in ascending order. A later request can get
	// a prefix cache hit that ends at one of them.
	Boundaries []Boundary
	// MaxTokens limits the completion; 0 leaves only the context's limit.
	MaxTokens int
	Sampling  Sampling
	// IgnoreEOS continues past the model's stop tokens.
	IgnoreEOS bool
	// Logprobs asks for Event.Logprobs, each with TopLogprobs alternatives.
	Logprobs    bool
	TopLogprobs int
	// Constraint, unless nil, restricts the tokens that may be sampled.
	Constraint Constraint

	// CacheScope isolates the prefix cache: only requests with equal scopes share entries.
	CacheScope string
	// ExtraKeys identify the inputs, other than token ids, on which the KV cache depends.
	ExtraKeys []ExtraKey
	// NoCache neither reads nor writes the prefix cache.
	NoCache bool
}

// MaxTopLogprobs is the largest Request.TopLogprobs.
const MaxTopLogprobs = 20

// Boundary is the end of a message.
type Boundary struct {
	// Tokens is the number of prompt tokens before the boundary.
	Tokens int
	// IsHighPriority marks the end of the system prompt or of a user message. Chat templates rewrite what
	// follows those, so their state checkpoints are evicted last.
	IsHighPriority bool
}

// Constraint implements constrained decoding for one sequence. Its methods are called one at a time,
// never on the scheduler's goroutine: a slow call delays, and a panic fails, only that sequence.
// A call can still be running when Generate returns.
type Constraint interface {
	// Mask returns the tokens allowed next, as bit t%32 of word t/32, or nil to allow all. The
	// engine does not write to it, and does not read it after the next Accept.
	Mask() []uint32
	// Accept advances by a sampled token other than a stop token. An error fails the request.
	Accept(token int32) error
}

// Event is progress on a request. The first event reports that the request is queued, prefill events
// have no tokens, and the last has a Finish. A slow consumer gets fewer events with more tokens in
// each. The slices are valid until the next event.
type Event struct {
	// Tokens are those generated since the previous event. With FinishStop, the last is the stop token.
	Tokens []int32
	// Logprobs has one element for each of Tokens if Request.Logprobs is set.
	Logprobs []Logprob
	Finish   Finish
	// Usage is cumulative.
	Usage Usage
}

// Logprob is a token's log probability before penalties, masks and truncation.
type Logprob struct {
	Logprob float32
	Top     []devices.TokenLogprob // in descending order of probability
}

// Finish is the reason why a completion ended, or "" while it has not.
type Finish string

// The finish reasons.
const (
	FinishStop   Finish = "stop"   // a stop token
	FinishLength Finish = "length" // MaxTokens or the context length
)

// Usage counts a request's tokens and time.
type Usage struct {
	Prompt    int // tokens in the prompt
	Cached    int // prompt tokens that came from the prefix cache
	Processed int // prompt tokens prefilled so far, Cached included
	Generated int

	Drafted, Accepted int // draft tokens of speculative decoding

	PromptTime time.Duration // from admission to the first token
	DecodeTime time.Duration // from the first token to the latest
}

// The errors that reject or fail a request.
var (
	// ErrInvalid marks an invalid parameter, or a task that the model does not support.
	ErrInvalid   = errors.New("invalid request")
	ErrQueueFull = errors.New("too many requests are waiting")
	ErrClosed    = errors.New("the model is shutting down")
	ErrNonFinite = errors.New("the model produced a number that is not finite")
	// ErrNoneAllowed means that the constraint and the logit biases together exclude every token.
	ErrNoneAllowed = errors.New("the constraint and logit biases allow no token")
)

func newInvalidError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// OverflowError rejects a prompt that is too long for the context.
type OverflowError struct {
	Prompt, Context int // in tokens
	// Partial means that Prompt is a lower bound: only the start of the text was tokenized.
	Partial bool
}

func (e *OverflowError) Error() string {
	return fmt.Sprintf("the prompt has %d tokens and the context holds %d", e.Prompt, e.Context)
}

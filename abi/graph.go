// Package abi is the contract between the host and an architecture plugin: the messages they
// exchange, the graph that a plugin returns, the ops that it may use, and the rules that make a
// graph safe to run.
//
// Shapes are row-major, slowest axis first. A weight matrix is [outputs, inputs].
package abi

// Version is the ABI version that this package reads and writes.
const Version = 1

// Graph describes one model completely. Weights, KV caches and recurrent state are declared by the nodes that use them.
type Graph struct {
	ABI     int     `json:"abi"`
	Entries []Entry `json:"entries"`
	// Context is the longest sequence that the model was trained on.
	Context int `json:"context"`
	// Skipped names the file's tensors that the graph leaves unused on purpose.
	Skipped []string `json:"skipped,omitempty"`
	// Image is set if the model takes images. The graph then has EntryImage.
	Image *ImageInput `json:"image,omitempty"`
}

// Entry is an entry point: one function of a model. Entry points share weights by name, and never share
// KV cache or recurrent state.
type Entry struct {
	Name string `json:"name"`
	// Nodes are in topological order: a node reads only earlier ones.
	Nodes []Node `json:"nodes"`
	// Outputs maps a name to the index of the node that yields it.
	Outputs map[string]int `json:"outputs"`
}

// The entry points that the host uses.
const (
	EntryMain = "main"
	// EntryDraft is the multi-token prediction (MTP) head, which predicts the token after next. At position
	// p+1 it reads that token and, as its input OutputHidden, the hidden state of position p.
	EntryDraft = "draft"
)

// The outputs that the host uses. Any other output is for debugging, and is computed only on request.
const (
	OutputLogits    = "logits"    // [outputs, vocabulary]
	OutputHidden    = "hidden"    // [tokens, hidden size]: the input of the draft entry point
	OutputEmbedding = "embedding" // [outputs, embedding size]
	OutputScore     = "score"     // [outputs, 1]
)

// InputSegment names the token type input, of shape [1], that the host fills when it scores a pair of texts:
// 0 for the tokens of the first and 1 for those of the second.
const InputSegment = "segment"

// Node applies an op to earlier nodes and yields one value.
type Node struct {
	Op     Op    `json:"op"`
	Inputs []int `json:"in,omitempty"`
	Attrs
	// At is the plugin's source position, as file:line, for messages.
	At string `json:"at,omitempty"`
}

// Attrs holds every attribute that any op takes. The op table says which ones an op reads; the
// rest must be zero.
type Attrs struct {
	Name    string    `json:"name,omitempty"`
	Mode    Mode      `json:"mode,omitempty"`
	Shape   []int     `json:"shape,omitempty"`
	Order   []int     `json:"order,omitempty"`
	Values  []float64 `json:"values,omitempty"`
	Axis    int       `json:"axis,omitempty"`
	Start   int       `json:"start,omitempty"`
	Count   int       `json:"count,omitempty"`
	Window  int       `json:"window,omitempty"`
	Epsilon float64   `json:"epsilon,omitempty"`
	Scale   float64   `json:"scale,omitempty"`
	SoftCap float64   `json:"soft_cap,omitempty"`
	Stride  int       `json:"stride,omitempty"`

	Multipliers []int64 `json:"multipliers,omitempty"`
	Moduli      []int   `json:"moduli,omitempty"`
	Separator   int     `json:"separator,omitempty"`
	Axes        []int   `json:"axes,omitempty"`
}

// Mode selects one of an op's variants.
type Mode string

// The modes, by op.
const (
	Keys   Mode = "keys"   // store: cached in the host's key type
	Values Mode = "values" // store: cached in the host's value type

	Causal        Mode = "causal"        // attention
	Bidirectional Mode = "bidirectional" // attention

	Adjacent Mode = "adjacent" // rope, interleaved (GPT-J style): pair j is (2j, 2j+1)
	Halves   Mode = "halves"   // rope, NeoX style: pair j is (j, j+pairs)

	Mean  Mode = "mean"  // pool
	First Mode = "first" // pool
)

// Entry returns the entry with the given name, or nil.
func (g *Graph) Entry(name string) *Entry {
	for i := range g.Entries {
		if g.Entries[i].Name == name {
			return &g.Entries[i]
		}
	}
	return nil
}

// Vocabulary returns the number of token ids that the entry accepts, or 0 if it reads no tokens.
func (e *Entry) Vocabulary() int { return e.findMinCount(OpTokens) }

// MaxPositions returns the longest sequence that the entry can index, or 0 if it has no bound.
func (e *Entry) MaxPositions() int { return e.findMinCount(OpPositions) }

func (e *Entry) findMinCount(op Op) int {
	minCount := 0
	for _, n := range e.Nodes {
		if n.Op == op && (minCount == 0 || n.Count < minCount) {
			minCount = n.Count
		}
	}
	return minCount
}

// WholeSequence reports whether the entry point is non-causal, so that a sequence must run in one step.
func (e *Entry) WholeSequence() bool {
	for _, n := range e.Nodes {
		if n.Op.NeedsWholeSequence(n.Mode) {
			return true
		}
	}
	return false
}

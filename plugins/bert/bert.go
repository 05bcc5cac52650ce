// Package bert describes the BERT encoder (arXiv:1810.04805) and its post-norm variants. Each outputs a text
// embedding or, with a classification head, a cross-encoder's relevance score.
package bert

import "github.com/archhost/archhost/sdk"

// Arch is the GGUF architecture bert, which includes RoBERTa (arXiv:1907.11692), XLM-RoBERTa and DistilBERT.
var Arch = sdk.Arch{
	Name:  "bert",
	Build: build,
	HuggingFace: sdk.Imports{
		"bert": translate, "distilbert": translateDistilBERT,
		"roberta": translateRoBERTa, "xlm-roberta": translateRoBERTa, "camembert": translateRoBERTa,
	},
	Suggested: "hf:sentence-transformers/all-MiniLM-L6-v2",
	Example:   example,
}

var example = sdk.Values{
	"block_count": 2, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96,
	"attention.head_count": 2, "attention.layer_norm_epsilon": 1e-12,
}

func build(g sdk.Scope) {
	m := readEncoder(g)
	x := m.embedWords(g).Add(m.embedTokenTypes(g)).Add(m.embedPositions(g))
	x = g.Probe(g.LayerNorm("token_embd_norm", x, m.eps))
	for layer := range g.Blocks(g.Int("block_count")) {
		x = layer.Probe(m.applyLayer(layer, x, sdk.Attention{Bidirectional: true}))
	}
	m.output(g, x)
}

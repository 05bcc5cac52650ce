package deepseek2

import (
	"strings"

	"github.com/archhost/archhost/sdk"
)

// V32 is the GGUF architecture deepseek32: DeepSeek-V3 with DeepSeek sparse attention (DSA; arXiv:2512.02556).
var V32 = sdk.Arch{
	Name:        "deepseek32",
	Build:       func(g sdk.Scope) { buildSparseDecoder(g, sdk.Halves) },
	HuggingFace: sdk.Imports{"deepseek_v32": func(c sdk.Checkpoint) { translateSparseDecoder(c, sdk.Halves) }},
	Suggested:   "hf:deepseek-ai/DeepSeek-V3.2",
	Example:     sparseExample,
}

// GLM5 is the GGUF architecture glm-dsa. It differs from V32 in the indexer's RoPE style, and from GLM-5.2 on most
// layers reuse an earlier layer's selection.
var GLM5 = sdk.Arch{
	Name:        "glm-dsa",
	Build:       buildGLM5,
	HuggingFace: sdk.Imports{"glm_moe_dsa": func(c sdk.Checkpoint) { translateSparseDecoder(c, sdk.Adjacent) }},
	Suggested:   "hf:zai-org/GLM-5.2",
	Example:     sparseExample.With(sdk.Values{indexerTypesKey: []bool{true, false}}),
}

var (
	indexerExample = sdk.Values{"attention.indexer.head_count": 16, "attention.indexer.key_length": 64, "attention.indexer.top_k": 16}
	sparseExample  = example.With(indexerExample)
)

// indexerTypesKey says for each layer whether it has its own indexer. Without the key, all do.
const indexerTypesKey = "attention.indexer.types"

func buildGLM5(g sdk.Scope) {
	if g.Int("context_length") >= 1<<20 { // early GLM-5.2 files lack the key
		g = g.WithDefaults(sdk.Values{indexerTypesKey: listPeriodicIndexers(g.Int("block_count"), 4, 3)})
	}
	buildSparseDecoder(g, sdk.Adjacent)
}

// listPeriodicIndexers gives an indexer to the first leadingCount layers, and then to every period-th.
func listPeriodicIndexers(layerCount, period, leadingCount int) []bool {
	hasIndexer := make([]bool, layerCount)
	for i := range hasIndexer {
		hasIndexer[i] = max(i-leadingCount+1, 0)%max(period, 1) == 0
	}
	return hasIndexer
}

func buildSparseDecoder(g sdk.Scope, indexerPairing sdk.Pairing) {
	d := g.Decoder()
	attention := g.LatentAttention(d).WithRope(g)
	rope := *attention.Rope
	rope.Pairing = indexerPairing
	buildDecoder(g, d, newSparseAttention(attention, func(layer sdk.Scope, x, compressedQueries sdk.Tensor) sdk.Selection {
		q, weights := projectIndexerQueries(layer, x, compressedQueries)
		return projectIndexerKey(layer, x).Rotate(rope).StoreBlocks(1).Select(layer.Int("attention.indexer.top_k"), q.Rotate(rope), weights)
	}), sdk.SigmoidGating)
}

// indexer selects the tokens that each token attends to.
type indexer func(layer sdk.Scope, x, compressedQueries sdk.Tensor) sdk.Selection

// newSparseAttention returns latent attention over the selection of the latest layer that has an indexer.
func newSparseAttention(attention sdk.LatentAttention, selectTokens indexer) sublayer {
	var selection *sdk.Selection
	return func(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
		compressedQueries := attention.CompressQueries(layer, x)
		switch {
		case !layer.HasKey(indexerTypesKey) || layer.BlockInt(indexerTypesKey) != 0:
			selection = new(selectTokens(layer, x, compressedQueries))
		case selection == nil:
			layer.Fail("%s gives no indexer to layer %d, the first with attention", indexerTypesKey, layer.Index)
			return x
		default:
			layer.Skip("indexer")
		}
		return attention.AttendSelection(layer, x, compressedQueries, *selection)
	}
}

// projectIndexerQueries returns the queries, [heads, head_dim], and each head's weight. It omits the paper's positive
// scale factors, which do not change the order of the scores.
func projectIndexerQueries(layer sdk.Scope, x, compressedQueries sdk.Tensor) (q, weights sdk.Tensor) {
	heads := layer.Dim("index_n_heads", "attention.indexer.head_count")
	return layer.Linear("indexer.attn_q_b", compressedQueries, heads, readIndexerHeadDim(layer)), layer.Linear("indexer.proj", x, heads)
}

func projectIndexerKey(layer sdk.Scope, x sdk.Tensor) sdk.Tensor {
	return layer.LayerNorm("indexer.k_norm", layer.Linear("indexer.attn_k", x, readIndexerHeadDim(layer)), 1e-6)
}

func readIndexerHeadDim(layer sdk.Scope) sdk.Dim {
	return layer.Dim("index_head_dim", "attention.indexer.key_length")
}

func translateSparseDecoder(c sdk.Checkpoint, indexerPairing sdk.Pairing) {
	c.Expect("indexer_rope_interleave", indexerPairing == sdk.Adjacent)
	translateV3(c)
	setIndexerTypes(c)
	for layer := range c.Under("model").Blocks("layers", c.Int("num_hidden_layers")) {
		translateIndexer(layer.Under("self_attn"))
	}
}

var indexerKeys = sdk.Names{
	"index_n_heads": "attention.indexer.head_count", "index_head_dim": "attention.indexer.key_length", "index_topk": "attention.indexer.top_k",
}

func translateIndexer(attention sdk.Checkpoint) {
	attention.CopyKeys(indexerKeys)
	if attention.Has("indexer.wk") {
		attention.Under("indexer").CopyAll(sdk.Names{
			"wq_b": "indexer.attn_q_b", "wk": "indexer.attn_k", "k_norm": "indexer.k_norm", "weights_proj": "indexer.proj",
			"index_kpool_compress_gate": "indexer_compressor_gate", "index_kpool_compress_ape": "indexer_compressor_ape",
		})
	}
}

// setIndexerTypes reads a list, a string with a letter for each layer, or a period.
func setIndexerTypes(c sdk.Checkpoint) {
	key := c.FirstKey("indexer_types", "index_topk_pattern")
	if !c.HasKey(key) {
		c.Set(indexerTypesKey, listPeriodicIndexers(c.Int("num_hidden_layers"), c.IntOr("index_topk_freq", 1), c.IntOr("index_skip_topk_offset", 2)))
		return
	}
	var types []string
	if c.IsText(key) {
		types = strings.Split(c.Text(key), "")
	} else {
		types = c.Texts(key)
	}
	hasIndexer := make([]bool, len(types))
	for i, name := range types {
		hasIndexer[i] = name == "full" || name == "F"
		if !hasIndexer[i] && name != "shared" && name != "S" {
			c.Fail("%s has the element %q, expected full or shared", key, name)
		}
	}
	c.Set(indexerTypesKey, hasIndexer)
}

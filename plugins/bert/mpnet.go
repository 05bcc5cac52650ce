package bert

import (
	"math"

	"github.com/archhost/archhost/sdk"
)

// MPNet (arXiv:2004.09297) is BERT without token types, and with T5's relative position bias, which all layers share.
// llama.cpp has no such architecture.
var MPNet = sdk.Arch{
	Name:        "mpnet",
	Build:       buildMPNet,
	HuggingFace: sdk.Imports{"mpnet": translateMPNet},
	Suggested:   "hf:sentence-transformers/all-mpnet-base-v2",
	Example:     example,
}

const (
	bucketCount       = 32
	maxBucketDistance = 128
)

func buildMPNet(g sdk.Scope) {
	m := readEncoder(g)
	attention := sdk.Attention{Bidirectional: true, Bias: expandBuckets(g, m.heads)}

	x := g.Probe(g.LayerNorm("token_embd_norm", m.embedWords(g).Add(m.embedPositions(g)), m.eps))
	for layer := range g.Blocks(g.Int("block_count")) {
		x = layer.Probe(m.applyLayer(layer, x, attention))
	}
	m.output(g, x)
}

// expandBuckets returns the bias of every offset: each bucket's row, repeated for its run of consecutive offsets.
func expandBuckets(g sdk.Scope, heads sdk.Dim) sdk.RelativeBias {
	buckets := sdk.NewDim("buckets", bucketCount)
	table := g.Weight("attn_rel_b", buckets, heads)
	maxDistance := max(g.Context()-1, 0)
	var runs []sdk.Tensor
	for start, end := -maxDistance, -maxDistance; start <= maxDistance; start = end {
		for end <= maxDistance && findBucket(end) == findBucket(start) {
			end++
		}
		runs = append(runs, table.At(buckets, findBucket(start)).Broadcast(sdk.NewDim("offsets", end-start), heads))
	}
	bias := runs[0].Concat(runs[0].Axis(0), runs[1:]...)
	return sdk.RelativeBias{Table: bias.Swap(bias.Axis(0), heads), FirstOffset: -maxDistance}
}

// findBucket returns the bucket of a key's position minus the query's. Each sign has half of the buckets: half of
// those are exact, and the others are logarithmic up to maxBucketDistance.
func findBucket(offset int) int {
	const exactCount = bucketCount / 4
	bucket := min(max(offset, -offset), maxBucketDistance)
	if bucket >= exactCount {
		fraction := math.Log2(float64(bucket)/exactCount) / math.Log2(maxBucketDistance/exactCount)
		bucket = min(exactCount+int(fraction*exactCount), 2*exactCount-1)
	}
	if offset > 0 {
		bucket += bucketCount / 2
	}
	return bucket
}

func translateMPNet(c sdk.Checkpoint) {
	const firstPosition = 2 // after the padding index, which is always 1
	c.Expect("hidden_act", "gelu")
	c.Expect("relative_attention_num_buckets", bucketCount)
	model := c.Under("mpnet")
	setKeys(c)
	copyHead(c, model)
	copyEmbeddings(model)
	copyPositions(model, firstPosition)
	model.Copy("attn_rel_b", "encoder.relative_attention_bias")
	for layer := range model.Blocks("encoder.layer", c.Int("num_hidden_layers")) {
		layer.CopyAll(sdk.Names{
			"attention.attn.q": "attn_q", "attention.attn.k": "attn_k", "attention.attn.v": "attn_v",
			"attention.attn.o": "attn_output", "attention.LayerNorm": "attn_output_norm",
		})
		copyFeedForward(layer)
	}
}

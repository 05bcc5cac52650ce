package qwen35moe

import (
	"fmt"
	"math"
	"slices"

	"github.com/archhost/archhost/sdk"
)

func hasNGramEmbedding(layer sdk.Scope) bool {
	return layer.HasKey("ple.layers") && slices.Contains(layer.Ints("ple.layers"), layer.Index)
}

// applyNGramEmbedding is the per-layer embedding (PLE), after Engram (arXiv:2601.07372). The embeddings of the last
// few tokens give a value, which each stream admits by its similarity to a key, and a dilated convolution of that.
func (m qwen4) applyNGramEmbedding(g, layer sdk.Scope, streams sdk.Tensor) sdk.Tensor {
	embedding := embedNGrams(g)
	key := m.normalizeStreams(layer, "ple_norm_key", layer.Linear("ple_key", embedding, m.streams, m.Width))
	query := m.normalizeStreams(layer, "ple_norm_query", streams)
	similarity := key.Mul(query).Sum(m.Width).Scale(1 / math.Sqrt(float64(m.Width.Size)))
	root := similarity.Maximum(similarity.Scale(-1)).Maximum(g.Scalar(1e-6)).Sqrt()
	value := similarity.Select(root, root.Scale(-1)).Sigmoid().Outer(layer.Linear("ple_value", embedding, m.Width))

	normalized := m.normalizeStreams(layer, "ple_norm_conv", value).Flatten()
	kernel := layer.Weight("ple_conv1d", normalized.Last(), g.Dim("ple_conv_kernel_size", "ple.conv_kernel"))
	return value.Add(normalized.Conv(dilateKernel(kernel, g.Dim("ngram_size", "ple.ngram_size"))).SiLU().As(m.streams, m.Width))
}

// dilateKernel inserts dilation − 1 zeros between the elements of a convolution kernel, [channels, kernel_size].
func dilateKernel(kernel sdk.Tensor, dilation sdk.Dim) sdk.Tensor {
	channels, unit := kernel.Axis(0), sdk.NewDim("unit", 1)
	zeros := kernel.Scale(0).Broadcast(channels, kernel.Last(), dilation.Minus(unit, "gap"))
	padded := kernel.As(channels, kernel.Last(), unit).Concat(unit, zeros).As(channels, kernel.Last().Times(dilation))
	return padded.Slice(padded.Last(), 0, padded.Last().Minus(zeros.Last(), "dilated_kernel_size"))
}

// embedNGrams concatenates the table rows of every hash head.
func embedNGrams(g sdk.Scope) sdk.Tensor {
	hash := sdk.NGramHash{Multipliers: g.Ints("ple.layer_multipliers"), Moduli: g.Ints("ple.head_vocab_sizes"), Separator: g.Int("ple.eos_token_id")}
	if size := g.Int("ple.ngram_size"); len(hash.Multipliers) != size || len(hash.Moduli) != (size-1)*g.Int("ple.heads_per_ngram") {
		g.Fail("there are %d ple.layer_multipliers and %d ple.head_vocab_sizes, which do not match ple.ngram_size and ple.heads_per_ngram",
			len(hash.Multipliers), len(hash.Moduli))
	}
	offsets, rowCount := computeHeadOffsets(hash.Moduli)
	if !slices.Equal(offsets, g.Ints("ple.head_offsets")) {
		g.Fail("ple.head_offsets is %v, expected the cumulative sums of ple.head_vocab_sizes, %v", g.Ints("ple.head_offsets"), offsets)
	}
	const name = "per_layer_token_embd"
	headDim := g.Dim("ngram_head_dim", "embedding_length_per_layer_input")
	paddedRows := sdk.NewDim("ngram_rows", max(rowCount, g.Elements(name)/max(1, headDim.Size)))
	embedding := hash.Embed(g.Weight(name, paddedRows, headDim)).Flatten()
	if g.HasTensor(name + ".scale") { // of an FP8 table
		return embedding.Mul(g.Tensor(name + ".scale"))
	}
	return embedding
}

func computeHeadOffsets(moduli []int) (offsets []int, rowCount int) {
	for _, modulus := range moduli {
		offsets = append(offsets, rowCount)
		rowCount += modulus
	}
	return offsets, rowCount
}

// translateNGramEmbedding maps the module ple of a layer. model is the checkpoint outside the layers.
func translateNGramEmbedding(model, ple sdk.Checkpoint) {
	ple.CopyAll(sdk.Names{"key_proj": "ple_key", "value_proj": "ple_value"})
	ple.CopyAll(sdk.Names{"norm_key": "ple_norm_key", "norm_query": "ple_norm_query", "norm_conv": "ple_norm_conv"}, sdk.AddOne)
	ple.Copy("ple_conv1d", "conv1d", func(w sdk.Tensor) sdk.Tensor { return w.As(w.Axis(0), w.Last()) })

	embedding := ple.Under("ple_embedding")
	var shards []sdk.Tensor
	if embedding.Has("ngram_embedding") {
		shards = append(shards, embedding.Tensor("ngram_embedding.weight"))
	}
	for i := 0; len(shards) == 0 || embedding.Has(fmt.Sprint("ngram_embedding.shard_", i)); i++ {
		shards = append(shards, embedding.Tensor(fmt.Sprintf("ngram_embedding.shard_%d.weight", i)))
	}
	model.Put("per_layer_token_embd.weight", shards[0].Concat(shards[0].Axis(0), shards[1:]...))
	if scale := "ngram_embedding.weight_scale"; embedding.HasTensor(scale) {
		model.Put("per_layer_token_embd.scale", embedding.Tensor(scale).Flatten())
	}
	model.Set("embedding_length_per_layer_input", shards[0].Last())
	model.Set("ple.layers", []int{ple.Index})
	setNGramHashKeys(model)
	embedding.Skip("layer_multipliers") // these buffers follow from the config
	embedding.Skip("ngram_heads_")
}

// setNGramHashKeys derives the hash as transformers does: consecutive primes as the moduli, and odd multipliers from SplitMix64.
func setNGramHashKeys(c sdk.Checkpoint) {
	c = c.WithDefaults(sdk.Values{"ngram_size": 3, "heads_per_ngram": 8, "ple_conv_kernel_size": 4, "seed": 1234, "ngram_vocab_size_base": 20000000})
	c.CopyKeys(sdk.Names{"ngram_size": "ple.ngram_size", "heads_per_ngram": "ple.heads_per_ngram", "ple_conv_kernel_size": "ple.conv_kernel"})
	c.Set("ple.eos_token_id", c.FirstInt("eos_token_id"))
	size, minModulus := c.Int("ngram_size"), c.Float("ngram_vocab_size_base")
	headCount := (size - 1) * c.Int("heads_per_ngram")
	if size > sdk.MaxNGram || headCount > sdk.MaxHeads || minModulus > sdk.MaxTableRows {
		c.Fail("ngram_size is %d, with %d heads of %g rows; the limits are %d, %d and %d", size, headCount, minModulus, sdk.MaxNGram, sdk.MaxHeads, sdk.MaxTableRows)
		return
	}
	var moduli, multipliers []int
	for n := max(2, int(minModulus)); len(moduli) < headCount; n++ {
		if isPrime(n) {
			moduli = append(moduli, n)
		}
	}
	const gamma = 0x9E3779B97F4A7C15
	state, halfBound := uint64(int64(c.Float("seed")))+gamma, math.MaxInt64/uint64(max(1, c.Int("vocab_size")))/2
	for range size {
		state += gamma
		z := (state ^ state>>30) * 0xBF58476D1CE4E5B9
		z = (z ^ z>>27) * 0x94D049BB133111EB
		multipliers = append(multipliers, int((z^z>>31)%halfBound*2+1))
	}
	offsets, _ := computeHeadOffsets(moduli)
	c.Set("ple.layer_multipliers", multipliers)
	c.Set("ple.head_vocab_sizes", moduli)
	c.Set("ple.head_offsets", offsets)
}

func isPrime(n int) bool {
	for divisor := 2; divisor*divisor <= n; divisor++ {
		if n%divisor == 0 {
			return false
		}
	}
	return true
}

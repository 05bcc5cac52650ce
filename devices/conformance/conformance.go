// Package conformance is the one test suite that every device passes against the reference device.
//
// Each subtest compiles one graph with many outputs, since a GPU compiles kernels for each distinct graph.
// Select them by name, as in -run 'Conformance/attention_F16'. Weights, inputs and page orders
// are seeded from that name, so a subtest is deterministic whichever others run.
package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// Suite configures a conformance run.
type Suite struct {
	// Small runs the same graphs over few tokens, for a device that is emulated.
	Small bool
	// Parallel lets subtests use the device concurrently. Close it with t.Cleanup, not with defer.
	Parallel bool
	// RandomGraphs is the number of random graphs, whose seeds count up from FirstSeed.
	RandomGraphs, FirstSeed int
	// Only, unless nil, names the subtests to run.
	Only []string
	// AllowUnsupportedOps lets the op_table subtest pass for a device that rejects some ops by name.
	AllowUnsupportedOps bool
}

// Run runs the suite on a device.
func (s Suite) Run(t *testing.T, device devices.Device) {
	unknownNames := slices.Clone(s.Only)
	run := func(name string, test func(*testing.T)) {
		unknownNames = slices.DeleteFunc(unknownNames, func(unknown string) bool { return unknown == name })
		if s.Only != nil && !slices.Contains(s.Only, name) {
			return
		}
		t.Run(name, func(t *testing.T) {
			if s.Parallel {
				t.Parallel()
			}
			test(t)
		})
	}
	for _, c := range s.cases() {
		run(c.name, func(t *testing.T) { c.start(t, device, s.Small).runScenarios() })
	}
	run("op_table", func(t *testing.T) { s.testOpTable(t, device) })
	run("image_encoder", func(t *testing.T) { testImageEncoder(t, device) })
	run("sampling", func(t *testing.T) { testSampling(t, device, 1003, ternary(s.Small, 24, 256)) })
	run("sampling_large", func(t *testing.T) { testSampling(t, device, ternary(s.Small, 9001, 70001), ternary(s.Small, 3, 24)) })
	run("input_validation", func(t *testing.T) { testInputValidation(t, device) })
	if len(unknownNames) > 0 {
		t.Errorf("Suite.Only has names that match no subtest: %q", unknownNames)
	}
}

// testCase is one graph, with the formats of its KV cache.
type testCase struct {
	name         string
	seed         string // of the weights and inputs; the default is name
	build        func(*builder)
	keys, values quant.Type
}

func (c testCase) newBuilder() *builder { return newBuilder(cmp.Or(c.seed, c.name)) }

func (s Suite) cases() []testCase {
	cases := []testCase{
		{name: "elementwise", build: buildElementwiseOps},
		{name: "rowwise", build: buildRowWiseOps},
		{name: "movement", build: buildMovementOps},
		{name: "formats_float", build: buildFormatCase(quant.F32, quant.F16, quant.BF16)},
		{name: "formats_32", build: buildFormatCase(filterFormats(32, "")...)},
		{name: "formats_k", build: buildFormatCase(filterFormats(256, "Q")...)},
		{name: "formats_iq", build: buildFormatCase(filterFormats(256, "IQ")...)},
		{name: "formats_128", build: buildFormatCase(quant.Q10, quant.Q20, quant.PTQ10, quant.NVFP4, quant.F8E4M3, quant.F8B128, quant.Q4B128)},
		{name: "formats_tq", build: buildFormatCase(quant.TQ10, quant.TQ20)},
		{name: "row_scales", build: buildRowScales},
		{name: "matmul_shapes", seed: "product_shapes", build: buildMatMulShapes},
		{name: "matmul_fusions", seed: "product_fusions", build: buildMatMulFusions},
		{name: "stream_mixers", build: buildStreamMixers},
		{name: "matmul_quantized", seed: "products_quantized", build: inQuantizedModel(buildSplitKMatMuls)},
		{name: "attention_F32", build: buildAttentionVariants},
		{name: "attention_F16", build: buildAttentionVariants, keys: quant.F16, values: quant.F16},
		{name: "attention_Q8_0", build: buildAttentionVariants, keys: quant.Q80, values: quant.Q80},
		{name: "attention_mixed", build: buildMixedFormatAttention, keys: quant.Q80, values: quant.F16},
		{name: "attention_quantized", build: inQuantizedModel(buildAttentionVariants), keys: quant.F16, values: quant.F16},
		{name: "relative_F32", build: buildRelativeAttention},
		{name: "relative_quantized", build: inQuantizedModel(buildRelativeAttention), keys: quant.F16, values: quant.F16},
		{name: "relative_encoder", build: buildBidirectionalRelativeAttention, keys: quant.F16, values: quant.F16},
		{name: "sparse_F32", build: buildSparseAttention},
		{name: "sparse_F16", build: inQuantizedModel(buildSparseAttention), keys: quant.F16, values: quant.F16},
		{name: "sparse_Q8_0", build: buildSparseAttention, keys: quant.Q80, values: quant.Q80},
		{name: "sparse_large", build: inQuantizedModel(buildLargeSparseAttention), keys: quant.F16, values: quant.F16},
		{name: "compressed_F32", build: buildCompressedAttention},
		{name: "compressed_F16", build: buildCompressedAttention, keys: quant.F16, values: quant.F16},
		{name: "compressed_Q8_0", build: buildCompressedAttention, keys: quant.Q80, values: quant.Q80},
		{name: "wide_streams", build: buildWideStreams},
		{name: "ngram", build: buildNGramEmbeddings},
		{name: "recurrent", build: buildRecurrentOps},
		{name: "recurrent_quantized", build: inQuantizedModel(buildDeltaRules(toleranceF16))},
		{name: "linear_recurrence", build: buildLinearRecurrences(2 * toleranceF32)},
		{name: "linear_recurrence_quantized", build: inQuantizedModel(buildLinearRecurrences(toleranceF16))},
		{name: "mamba_mixer", build: buildMambaMixer},
		{name: "dense", build: buildDenseDecoder(quant.F32)},
		{name: "dense_quantized", build: buildDenseDecoder(quant.Q4K), keys: quant.F16, values: quant.F16},
		{name: "moe", build: buildMoELayers},
		{name: "moe_decoder", build: buildMoEDecoder},
		{name: "latent_F32", build: buildLatentAttention(4)},
		{name: "latent_F16", build: buildLatentAttention(16), keys: quant.F16, values: quant.F16},
		{name: "latent_Q8_0", build: buildLatentAttention(3), keys: quant.Q80, values: quant.Q80},
		{name: "latent_quantized", build: inQuantizedModel(buildLatentAttention(5)), keys: quant.Q80, values: quant.Q80},
		{name: "hybrid", build: buildHybridDecoder},
		{name: "encoder", build: buildEncoder},
		{name: "media_F32", build: buildMediaDecoder},
		{name: "media_F16", build: inQuantizedModel(buildMediaDecoder), keys: quant.F16, values: quant.F16},
		{name: "two_entries", build: buildDecoderWithMTP},
	}
	for i := range s.RandomGraphs {
		cases = append(cases, testCase{name: fmt.Sprintf("random_%d", s.FirstSeed+i), build: buildRandomGraph})
	}
	return cases
}

func ternary[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

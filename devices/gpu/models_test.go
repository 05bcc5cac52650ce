package gpu

import (
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/sdk"
)

func decoderMetadata(width, intermediateSize, heads, kvHeads, headDim int) sdk.Values {
	return sdk.Values{
		"block_count": 1, "context_length": 32768, "embedding_length": width, "feed_forward_length": intermediateSize,
		"attention.head_count": heads, "attention.head_count_kv": kvHeads, "attention.key_length": headDim,
	}
}

func expertMetadata(count, used, intermediateSize int) sdk.Values {
	return sdk.Values{"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": intermediateSize}
}

// hybrid has a layer of each kind, and an MTP layer.
var hybrid = sdk.Values{
	"block_count": 3, "rope.dimension_count": 64,
	"ssm.state_size": 128, "ssm.group_count": 16, "ssm.time_step_rank": 32, "ssm.inner_size": 4096,
}

// These have a layer of each kind.
var (
	twoLayers     = sdk.Values{"block_count": 2}
	slidingWindow = twoLayers.With(sdk.Values{"attention.sliding_window": 4096, "attention.sliding_window_pattern": 2})
	shortConv     = twoLayers.With(sdk.Values{"attention.head_count_kv": []int{0, 8}})
)

// geometries has the sizes of a published model of each architecture, which override its example's metadata.
var geometries = map[string]sdk.Values{
	"llama":    decoderMetadata(1536, 4608, 16, 2, 128),                                   // MiniCPM5-1B
	"qwen2":    decoderMetadata(3584, 18944, 28, 4, 128),                                  // Qwen2.5-7B
	"minicpm":  decoderMetadata(4096, 16384, 32, 2, 128),                                  // MiniCPM4-8B
	"qwen3":    decoderMetadata(1024, 3072, 16, 8, 128),                                   // Qwen3-0.6B
	"qwen3moe": decoderMetadata(2048, 5472, 32, 4, 128).With(expertMetadata(128, 8, 768)), // Qwen3-Coder-30B-A3B
	"qwen35":   decoderMetadata(2560, 9216, 16, 4, 256).With(hybrid),                      // Qwen3.5-4B
	"qwen35moe": decoderMetadata(2048, 512, 16, 2, 256).With(hybrid).With(expertMetadata(256, 8, 512)).With(sdk.Values{ // Qwen3.6-35B-A3B
		"expert_shared_feed_forward_length": 512,
	}),
	"deepseek2": decoderMetadata(2048, 10240, 20, 1, 576).With(expertMetadata(64, 4, 1536)).With(sdk.Values{ // GLM-4.7-Flash
		"block_count": 2, "attention.q_lora_rank": 768, "attention.kv_lora_rank": 512, "rope.dimension_count": 64,
		"attention.key_length_mla": 256, "attention.value_length_mla": 256, "expert_group_count": 1, "expert_group_used_count": 1,
	}),
	"mistral3": decoderMetadata(4096, 14336, 32, 8, 128).With(sdk.Values{"rope.scaling.original_context_length": 16384}), // Ministral-3-8B
	"smollm3":  decoderMetadata(2048, 11008, 16, 4, 128).With(twoLayers),                                                 // SmolLM3-3B
	"qwen2moe": decoderMetadata(2048, 5632, 16, 16, 128).With(expertMetadata(60, 4, 1408)),                               // Qwen1.5-MoE-A2.7B
	"qwen3next": decoderMetadata(2048, 512, 16, 2, 256).With(hybrid).With(expertMetadata(512, 10, 512)).With(sdk.Values{ // Qwen3-Next-80B-A3B
		"expert_shared_feed_forward_length": 512,
	}),
	"gemma2":     decoderMetadata(2304, 9216, 8, 4, 256).With(slidingWindow),                               // Gemma-2-2B
	"gemma3":     decoderMetadata(2560, 10240, 8, 4, 256).With(slidingWindow),                              // Gemma-3-4B
	"granite":    decoderMetadata(1024, 2048, 16, 4, 64),                                                   // Granite-4.0-350M
	"granitemoe": decoderMetadata(1024, 512, 16, 8, 64).With(expertMetadata(32, 8, 512)),                   // Granite-3.1-1B-A400M
	"olmo2":      decoderMetadata(4096, 11008, 32, 32, 128).With(slidingWindow),                            // OLMo-3-7B
	"olmoe":      decoderMetadata(2048, 1024, 16, 16, 128).With(expertMetadata(64, 8, 1024)),               // OLMoE-1B-7B
	"phi3":       decoderMetadata(3072, 8192, 32, 32, 96),                                                  // Phi-3.5-mini
	"lfm2":       decoderMetadata(2048, 8192, 32, 8, 64).With(shortConv),                                   // LFM2-1.2B
	"lfm2moe":    decoderMetadata(2048, 7168, 32, 8, 64).With(shortConv).With(expertMetadata(32, 4, 1792)), // LFM2-8B-A1B
	"gpt2":       {"block_count": 1, "context_length": 1024, "embedding_length": 768, "feed_forward_length": 3072, "attention.head_count": 12},
	"bert":       {"block_count": 1, "embedding_length": 768, "feed_forward_length": 3072, "attention.head_count": 12},
}

// newPublishedModel returns an architecture at a published size in the Q4_K_M mix, with no weight bytes.
func newPublishedModel(t *testing.T, a sdk.Arch) devices.Model {
	t.Helper()
	if geometries[a.Name] == nil {
		t.Fatalf("geometries lacks %s", a.Name)
	}
	return newModelWithGeometry(t, a, geometries[a.Name])
}

func newModelWithGeometry(t *testing.T, a sdk.Arch, geometry sdk.Values) devices.Model {
	t.Helper()
	a.Example = a.Example.With(geometry)
	graph, err := a.Graph(abi.BuildRequest{Keys: a.Describe().Example, Vocabulary: 151936, NoFile: true})
	if err != nil {
		t.Fatal(err)
	}
	model := devices.Model{Graph: graph, Weights: map[string]quant.Tensor{}}
	for _, e := range graph.Entries {
		for _, n := range e.Nodes {
			if n.Op == abi.OpWeight {
				model.Weights[n.Name] = quant.Tensor{Type: selectQ4KMFormat(n.Name, n.Shape), Shape: n.Shape}
			}
		}
	}
	return model
}

func selectQ4KMFormat(name string, shape []int) quant.Type {
	named := func(parts ...string) (found bool) {
		for _, part := range parts {
			found = found || strings.Contains(name, part)
		}
		return found
	}
	switch width := shape[len(shape)-1]; {
	case len(shape) == 1 || width%32 != 0 || named("gate_inp", "position_embd", "token_types", ".bias"):
		return quant.F32
	case width%256 != 0:
		return quant.Q50
	case named("attn_v.", "attn_qkv", "ffn_down", "token_embd") || name == "output.weight":
		return quant.Q6K
	}
	return quant.Q4K
}

// newServingConfig returns the configuration that the server would choose.
func newServingConfig(c gpuSpec, graph *abi.Graph) devices.Config {
	config := devices.Config{
		Outputs: map[string][]string{}, Context: graph.Context, MaxTokens: selectBatchTokens(c.Description), MaxOutputs: 32, MaxSequences: 32,
		KeyType: quant.F16, ValueType: quant.F16,
	}
	for _, e := range graph.Entries {
		for _, name := range []string{abi.OutputLogits, abi.OutputEmbedding} {
			if _, has := e.Outputs[name]; has && config.Outputs[e.Name] == nil {
				config.Outputs[e.Name] = []string{name}
			}
		}
	}
	config.SetCacheGroups(graph, 0, 0)
	return config
}

// newAllFormatsModel multiplies by a matrix in each format, in steps of up to eight tokens.
func newAllFormatsModel() (devices.Model, devices.Config) {
	const width = 2048
	e := abi.Entry{Name: abi.EntryMain, Outputs: map[string]int{}}
	e.Nodes = []abi.Node{{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x", Shape: []int{width}}}}
	weights := map[string]quant.Tensor{}
	shape := []int{width, width}
	var names []string
	for _, format := range quant.Types() {
		name := format.String()
		e.Nodes = append(e.Nodes,
			abi.Node{Op: abi.OpWeight, Attrs: abi.Attrs{Name: name, Shape: shape}}, abi.Node{Op: abi.OpMatMul, Inputs: []int{0, len(e.Nodes)}})
		weights[name] = quant.Tensor{Type: format, Shape: shape}
		e.Outputs[name] = len(e.Nodes) - 1
		names = append(names, name)
	}
	graph := &abi.Graph{ABI: abi.Version, Context: abi.MaxContext, Entries: []abi.Entry{e}}
	config := devices.Config{Outputs: map[string][]string{e.Name: names}, Context: 4096, MaxTokens: 8, MaxOutputs: 8, MaxSequences: 8}
	config.SetCacheGroups(graph, 0, 0)
	return devices.Model{Graph: graph, Weights: weights}, config
}

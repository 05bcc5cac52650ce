package parity

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/convert"
	"github.com/archhost/archhost/host/internal/model/safetensors"
	"github.com/archhost/archhost/sdk"
)

// checkpoints lists the small random models that tools/tiny_models.py had transformers save and run.
var checkpoints = map[string]checkpointCase{
	"llama":          {"llama", withoutTensor("rope_freqs.weight")},
	"llama-biases":   {"llama", withoutTensor("blk.1.ffn_up.bias")},
	"mistral":        {"llama", withKey("rope.scaling.factor", nil)},
	"qwen2":          {"qwen2", withKey("rope.scaling.type", "linear")},
	"qwen3":          {"qwen3", withKey("rope.scaling.attn_factor", nil)},
	"qwen3moe":       {"qwen3moe", withKey("expert_used_count", int64(3))},
	"qwen35":         {"qwen35", withWrongRopeStyle},
	"qwen35moe":      {"qwen35moe", withKey("rope.dimension_count", nil)},
	"qwen35moe-text": {"qwen35moe", withEditedNodes(abi.OpSoftplus, func(n *abi.Node, _ []abi.Node) { n.Op = abi.OpSigmoid })},
	"deepseek-v2":    {"deepseek2", withKey("rope.scaling.yarn_log_multiplier", nil)},
	"deepseek-v3":    {"deepseek2", withKey("expert_group_count", nil)},
	"glm4-moe-lite":  {"deepseek2", withKey("expert_gating_func", nil)},
	"minicpm":        {"minicpm", withKey("logit_scale", 1.0)},
	"lfm2":           {"lfm2", withWrongRopeStyle},
	"lfm2moe":        {"lfm2moe", withKey("expert_weights_scale", 1.1)},
	"mixtral":        {"llama", withKey("expert_used_count", int64(3))},
	"mistral3":       {"mistral3", withKey("attention.temperature_scale", nil)},
	"granite":        {"granite", withKey("attention.scale", nil)},
	"granite4":       {"granite", withKey("residual_scale", nil)},
	"granitemoe":     {"granitemoe", withKey("expert_used_count", int64(3))},
	"smollm3":        {"smollm3", withKey("attention.rope_pattern", int64(0))},
	"olmo2":          {"olmo2", withWrongRopeStyle},
	"olmoe":          {"olmoe", withKey("expert_used_count", int64(3))},
	"phi3":           {"phi3", withKey("rope.scaling.attn_factor", nil)},
	"qwen2moe":       {"qwen2moe", withKey("expert_used_count", int64(3))},
}

// extraCheckpoints are not given to llama.cpp b9222: it lacks their features or rounds their GELU to F16, or they
// yield an embedding, or their plugin is an example.
var extraCheckpoints = map[string]checkpointCase{
	"qwen3-untruncated-yarn": {"qwen3", withKey("rope.scaling.yarn_truncate", nil)},
	"minicpm4":               {"minicpm", withKey("embedding_scale", 1.0)},
	"gpt2":                   {"gpt2", withEditedNodes(abi.OpGELUTanh, func(n *abi.Node, _ []abi.Node) { n.Op = abi.OpSiLU })},
	"gemma2":                 {"gemma2", withKey("attn_logit_softcapping", nil)},
	"gemma3":                 {"gemma3", withKey("attention.sliding_window", int64(21))},
	"gemma3-published":       {"gemma3", withKey("attention.sliding_window", nil)},
	"gemma3-vision":          {"gemma3", withKey("attention.sliding_window_pattern", int64(2))},
	"mistral-window":         {"llama", withKey("attention.sliding_window", int64(21))},
	"ministral":              {"llama", withKey("attention.sliding_window_pattern", nil)},
	"granite4-nope":          {"granite", withKey("rope.scaling.finetuned", nil)},
	"olmo3":                  {"olmo2", withKey("attention.sliding_window", int64(21))},
	"phi3-window":            {"phi3", withKey("attention.sliding_window", int64(21))},
	"qwen3next":              {"qwen3next", withKey("rope.dimension_count", nil)},
	"gptneox":                {"gptneox", withKey("rope.dimension_count", nil)},
	"bert-mean":              {"bert", withKey("pooling_type", int64(sdk.CLSPooling))},
	"qwen2-mean":             {"qwen2", withKey("pooling_type", int64(sdk.LastPooling))},
	"qwen3-last":             {"qwen3", withKey("pooling_type", int64(sdk.MeanPooling))},
	"qwen35-last":            {"qwen35", withKey("pooling_type", int64(sdk.CLSPooling))},
}

func allCheckpoints() map[string]checkpointCase {
	cases := maps.Clone(checkpoints)
	maps.Copy(cases, extraCheckpoints)
	return cases
}

type checkpointCase struct {
	arch    string
	control mutation
}

// checkpoint is a golden file: what transformers saved, except the weights, and what it computed.
type checkpoint struct {
	Config  json.RawMessage
	Tensors []checkpointTensor
	Tokens  []int32
	// Pooling is a sentence-transformers pooling mode. If it is set, Rows has one row: the embedding.
	Pooling string
	// IsReranker means that Rows has one row: the score.
	IsReranker bool `json:"is_reranker"`
	// Files has the directory's other JSON files, by path.
	Files map[string]json.RawMessage
	// Modules has the tensors of each sentence-transformers module, by its subdirectory.
	Modules map[string][]checkpointTensor
	Rows    []logitRow
}

// checkpointTensor lists a tensor's integers, or has the range of its random floats.
type checkpointTensor struct {
	Name         string
	Shape        []int
	Mean, Spread float64
	Integers     []int64
}

func (c checkpointTensor) generate(t *testing.T) safetensors.Tensor {
	if c.Integers != nil {
		return safetensors.Tensor{Type: "I64", Shape: c.Shape, Data: must(binary.Append(nil, binary.LittleEndian, c.Integers))(t)}
	}
	values := make([]float32, abi.Size(c.Shape))
	for i, x := range generateNoise(c.Name, len(values)) {
		values[i] = float32(c.Mean + c.Spread*x)
	}
	return safetensors.Tensor{Type: "F32", Shape: c.Shape, Data: must(binary.Append(nil, binary.LittleEndian, values))(t)}
}

// compare runs the golden tokens through the graph, and returns the differences from transformers' results.
func (c checkpoint) compare(t *testing.T, m model, g *abi.Graph, device string) errorSamples {
	t.Helper()
	if c.Pooling == "" && !c.IsReranker {
		return computeMaxErrors(c.Rows, m.startSession(t, g, device, quant.F32, batchLimits{128, 1}).runInSteps(c.Tokens, 33, 107))
	}
	s := m.startSession(t, g, device, quant.F32, batchLimits{checkpointContext, 1})
	batch := devices.Batch{Entry: abi.EntryMain, Sequences: []devices.Sequence{s.newSequence(0, 0, c.Tokens, 1)}}
	if slices.ContainsFunc(g.Entry(abi.EntryMain).Nodes, func(n abi.Node) bool { return n.Op == abi.OpInput }) {
		batch.Inputs = map[string][]float32{abi.InputSegment: make([]float32, len(c.Tokens))}
	}
	if c.IsReranker {
		return computeMaxErrors(c.Rows, s.step(batch, abi.OutputScore))
	}
	return computeMaxErrors(c.Rows, s.step(batch, abi.OutputEmbedding))
}

const checkpointContext = 256

func readCheckpoint(t *testing.T, name string) checkpoint {
	return readGolden[checkpoint](t, "transformers/"+name)
}

// writeDirectory writes the model as transformers saved it.
func (c checkpoint) writeDirectory(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	writeFile := func(name string, data []byte) {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
	modules := map[string][]checkpointTensor{".": c.Tensors}
	maps.Copy(modules, c.Modules)
	for subdirectory, tensors := range modules {
		weights := safetensors.File{Tensors: map[string]safetensors.Tensor{}}
		for _, tensor := range tensors {
			weights.Tensors[tensor.Name] = tensor.generate(t)
		}
		writeFile(subdirectory+"/model.safetensors", must(weights.Bytes())(t))
	}
	writeFile("config.json", c.Config)
	if c.Pooling != "" {
		writeFile("1_Pooling/config.json", []byte(`{"pooling_mode_`+c.Pooling+`": true}`))
	}
	for name, data := range c.Files {
		writeFile(name, data)
	}
	return dir
}

func TestDirectoriesMatchTransformers(t *testing.T) {
	runParallel(t, allCheckpoints(), func(t *testing.T, name string, c checkpointCase) {
		golden := readCheckpoint(t, name)
		m := openModel(t, golden.writeDirectory(t), c.arch, loadArchitecture(t, c.arch), checkpointContext)
		g := m.buildGraph(t)
		golden.compare(t, m, g, "reference").expectF32Bound(t, "reference")
		golden.compare(t, m, g, testDevice).expectF32Bound(t, testDevice)
		golden.compare(t, m, c.control(t, m), "cpu").expectMismatch(t)
	})
}

func TestLlamaCppReadsConvertedDirectories(t *testing.T) {
	runParallel(t, checkpoints, func(t *testing.T, name string, c checkpointCase) {
		golden := readCheckpoint(t, name)
		m := openModel(t, golden.writeDirectory(t), c.arch, loadArchitecture(t, c.arch), checkpointContext)
		path := filepath.Join(t.TempDir(), "converted.gguf")
		check(t, convert.ToGGUF(t.Context(), m.File, path, "f32", io.Discard))
		baseline := m.runOracle(t, "llamacpp.py", path, [][]int32{golden.Tokens})
		computeMaxErrors(golden.Rows, baseline).expectF32Bound(t, "llama.cpp against transformers")

		m = openModel(t, path, c.arch, m.plugin, checkpointContext)
		actual := m.startSession(t, m.buildGraph(t), "reference", quant.F32, batchLimits{checkpointContext, 1}).runInSteps(golden.Tokens, checkpointContext)
		computeMaxErrors(selectAllLogits(baseline), actual).expectF32Bound(t, "reference against llama.cpp")
	})
}

func builtInCheckpoints() map[string]checkpointCase {
	cases := allCheckpoints()
	maps.DeleteFunc(cases, func(_ string, c checkpointCase) bool { return slices.Contains(examples, c.arch) })
	return cases
}

// transformers ignores the MTP head, so its mapping is compared with the checkpoint's own values.
func TestMTPHeadIsImported(t *testing.T) {
	t.Parallel()
	m := openModel(t, readCheckpoint(t, "qwen35moe").writeDirectory(t), "qwen35moe", loadArchitecture(t, "qwen35moe"), checkpointContext)
	if m.buildGraph(t).Entry(abi.EntryDraft) == nil {
		t.Fatal("the graph has no draft entry")
	}
	for name, source := range map[string]string{
		"nextn.enorm": "pre_fc_norm_embedding", "nextn.hnorm": "pre_fc_norm_hidden", "nextn.shared_head_norm": "norm",
		"attn_norm": "layers.0.input_layernorm", "attn_k_norm": "layers.0.self_attn.k_norm",
	} {
		var actual [1]float32
		quant.Decode(quant.F32, actual[:], m.Tensors["blk.3."+name+".weight"].Data()[:4])
		if expected := 1 + 0.26*generateNoise("mtp."+source+".weight", 1)[0]; math.Abs(float64(actual[0])-expected) > 1e-6 {
			t.Errorf("%s starts with %v, expected %v", name, actual[0], expected)
		}
	}
}

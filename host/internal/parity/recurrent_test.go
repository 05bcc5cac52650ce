package parity

import (
	"maps"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/plugin"
)

var (
	// withTiledHeads makes head h read the group h mod G.
	withTiledHeads = withEditedNodes(abi.OpLinearRecurrence, func(n *abi.Node, _ []abi.Node) { n.Count = 1 })
	// withSwappedQueryAndKey exchanges Mamba's B and C.
	withSwappedQueryAndKey = withEditedNodes(abi.OpLinearRecurrence, func(n *abi.Node, _ []abi.Node) {
		n.Inputs[0], n.Inputs[1] = n.Inputs[1], n.Inputs[0]
	})
	withoutDeltaUpdate = withEditedNodes(abi.OpLinearRecurrence, func(n *abi.Node, _ []abi.Node) { n.Mode = abi.Additive })
)

func init() {
	maps.Copy(extraCheckpoints, map[string]checkpointCase{
		"nemotron-h":           {"nemotron_h", withTiledHeads},
		"nemotron-h-moe":       {"nemotron_h_moe", withKey("expert_weights_norm", nil)},
		"nemotron-h-latent":    {"nemotron_h_moe", withKey("expert_group_count", nil)},
		"nemotron-h-omni":      {"nemotron_h_moe", withKey("expert_weights_scale", nil)},
		"granite4-moe":         {"granitemoe", withKey("expert_used_count", int64(3))},
		"granitehybrid":        {"granitehybrid", withKey("rope.scaling.finetuned", nil)},
		"granitehybrid-moe":    {"granitehybrid", withSwappedQueryAndKey},
		"mamba2":               {"mamba2", withTiledHeads},
		"mamba2-limits":        {"mamba2", withKey("ssm.time_step_max", nil)},
		"zamba":                {"zamba", withSwappedQueryAndKey},
		"zamba2":               {"zamba2", withKey("ssm.time_step_min", nil)},
		"zamba2-rope":          {"zamba2", withKey("rope.dimension_count", nil)},
		"kimi-linear":          {"kimi-linear", withoutDeltaUpdate},
		"bailingmoe3":          {"bailingmoe3", withKey("swiglu_clamp_exp", nil)},
		"bailingmoe3-softplus": {"bailingmoe3", withKey("kda.safe_gate", nil)},
	})
}

// One model type has several GGUF architectures, and `host convert` must write the one that llama.cpp's converter does.
func TestImportSelectsArchitecture(t *testing.T) {
	t.Parallel()
	registry := must(plugin.Open(plugin.Options{}))(t)
	for _, name := range []string{"granite4", "granite4-moe", "granitehybrid", "nemotron-h", "nemotron-h-moe", "jina-mean", "gemma-embedding"} {
		directory := readCheckpoint(t, name).writeDirectory(t)
		file := must(modelfile.Open(t.Context(), directory, registry.Importer(directory, "")))(t)
		if expected := allCheckpoints()[name].arch; file.Architecture != expected {
			t.Errorf("%s has the architecture %s, expected %s", name, file.Architecture, expected)
		}
		check(t, file.Close())
	}
}

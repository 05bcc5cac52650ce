package parity

import (
	"bytes"
	"testing"

	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/plugin"
)

// Kimi K2's config.json names the class DeepseekV3ForCausalLM, and a model type of its own.
func TestKimiK2ImportsAsDeepSeekV3(t *testing.T) {
	t.Parallel()
	golden := readCheckpoint(t, "deepseek-v3")
	prefix, suffix, found := bytes.Cut(golden.Config, []byte(`"deepseek_v3"`))
	if !found {
		t.Fatal("the config has no model type deepseek_v3")
	}
	golden.Config = bytes.Join([][]byte{prefix, suffix}, []byte(`"kimi_k2"`))
	directory := golden.writeDirectory(t)
	file := must(modelfile.Open(t.Context(), directory, must(plugin.Open(plugin.Options{}))(t).Importer(directory, "")))(t)
	if file.Architecture != "deepseek2" {
		t.Errorf("the architecture is %s, expected deepseek2", file.Architecture)
	}
	check(t, file.Close())
}

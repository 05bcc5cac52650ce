package sdk_test

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/sdk"
)

func importCheckpoint(translate func(sdk.Checkpoint), config string, tensors ...abi.TensorInfo) (*abi.Mapping, error) {
	arch := sdk.Arch{Name: "test", HuggingFace: sdk.Imports{"test": translate}}
	return arch.Mapping(abi.ImportRequest{Format: abi.FormatHuggingFace, Config: []byte(config), Tensors: tensors})
}

func TestLayoutTables(t *testing.T) {
	layout := sdk.Layout{
		Defaults:   sdk.Values{"rms_norm_eps": 1e-5, "taps": 4},
		Expect:     sdk.Values{"parallel": false},
		Keys:       sdk.Names{"taps": "ssm.conv_kernel", "absent?": "unset", "absent|pattern": "pattern"},
		Floats:     sdk.Names{"scaling": "logit_scale"},
		Layer:      sdk.Names{"input_layernorm": "", "mlp.up_proj": "up"},
		Transforms: map[string]sdk.Transform{"up": sdk.Transposed},
		Skip:       []string{"model.layers.0.input_layernorm."},
	}
	translate := func(c sdk.Checkpoint) {
		c.SkipBlocksFrom("model.layers", 1)
		layout.Translate(c.WithAliases(sdk.Names{"n_embd": "hidden_size"}))
	}
	const config = `{"vocab_size": 3, "n_embd": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 8`
	tensors := []abi.TensorInfo{
		{Name: "model.embed_tokens.weight", Shape: []int{3, 4}},
		{Name: "model.layers.0.input_layernorm.weight", Shape: []int{4}},
		{Name: "model.layers.0.mlp.up_proj.weight", Shape: []int{4, 6}},
		{Name: "model.layers.1.mlp.up_proj.weight", Shape: []int{4, 6}},
	}
	mapping, err := importCheckpoint(translate, config+`, "scaling": 8, "pattern": [0, {"__float__": "Infinity"}]}`, tensors...)
	if err != nil {
		t.Fatal(err)
	}
	for key, expected := range (abi.Metadata{
		"embedding_length": int64(4), "ssm.conv_kernel": int64(4), "pattern": []float64{0, math.MaxFloat32}, "logit_scale": 8.0, "unset": nil,
	}) {
		if !reflect.DeepEqual(mapping.Keys[key], expected) {
			t.Errorf("%s is %#v, expected %#v", key, mapping.Keys[key], expected)
		}
	}
	if expected := []string{tensors[1].Name, tensors[3].Name}; !slices.Equal(mapping.Skipped, expected) {
		t.Errorf("skipped %v, expected %v", mapping.Skipped, expected)
	}
	types, err := mapping.Tensors.Types()
	if err != nil {
		t.Fatal(err)
	}
	if outputs := mapping.Tensors.Outputs; len(outputs) != 2 || !slices.Equal(types[outputs["blk.0.up.weight"]].Shape, []int{6, 4}) {
		t.Errorf("the outputs are %v of %v, expected the embeddings and a transposed matrix", outputs, types)
	}

	for suffix, expected := range map[string]string{`, "parallel": true}`: "parallel is true", `, "pattern": 1}`: "the key scaling is missing"} {
		_, err = importCheckpoint(translate, config+suffix, tensors...)
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("the error is %v, expected %q", err, expected)
		}
	}
}

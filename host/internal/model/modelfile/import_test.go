package modelfile

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/model/safetensors"
	"github.com/archhost/archhost/sdk"
)

// importWithSDK imports a directory through the encoded messages of a plugin.
func importWithSDK(t *testing.T, config string, weights safetensors.File, translate func(sdk.Checkpoint)) *File {
	directory := t.TempDir()
	encoded, err := weights.Bytes()
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string][]byte{configName: []byte(config), weightsName: encoded} {
		if err := os.WriteFile(filepath.Join(directory, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	file, err := Open(t.Context(), directory, func(_ context.Context, _ string, request abi.ImportRequest) (string, *abi.Mapping, error) {
		request.Architecture = "test"
		message, err := json.Marshal(abi.Request{ABI: abi.Version, Import: &request})
		if err != nil {
			return "", nil, err
		}
		response, err := abi.DecodeResponse(sdk.Handle([]sdk.Arch{{Name: "test", HuggingFace: sdk.Imports{"test": translate}}}, message))
		if err != nil || response.Error != "" {
			t.Fatalf("the response is %+v: %v", response, err)
		}
		return "test", response.Mapping, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestMoreExpertTensorsThanMaxNodes(t *testing.T) {
	const layerCount, expertCount = 129, 512
	weights := safetensors.File{Tensors: map[string]safetensors.Tensor{}}
	for i := range layerCount * expertCount {
		name := fmt.Sprintf("l.%d.e.%d.w.weight", i/expertCount, i%expertCount)
		weights.Tensors[name] = safetensors.Tensor{Type: "F32", Shape: []int{1, 1}, Data: binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(i)))}
	}
	file := importWithSDK(t, `{"model_type": "test"}`, weights, func(c sdk.Checkpoint) {
		for layer := range c.Blocks("l", layerCount) {
			layer.CopyAll(sdk.Names{"e.*.w": "experts"})
		}
	})
	data := file.Tensors["blk.128.experts.weight"].Data()
	for i := range expertCount {
		value := math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
		if expected := float32(128*expertCount + i); value != expected {
			t.Fatalf("expert %d is %v, expected %v", i, value, expected)
		}
	}
}

func TestInfinitiesReachThePluginAsTheLargestFloat32(t *testing.T) {
	weights := safetensors.File{Tensors: map[string]safetensors.Tensor{"unused": {Type: "F32", Shape: []int{1}, Data: make([]byte, 4)}}}
	file := importWithSDK(t, `{"model_type": "test", "name": "\"Infinity", "limit": [-Infinity, Infinity]}`, weights, func(c sdk.Checkpoint) {
		c.Skip("unused")
		c.CopyKeys(sdk.Names{"name": "name", "limit": "limit"})
	})
	file.Metadata["test.scale"] = []float64{math.Inf(-1), math.Inf(1)}
	keys := file.BuildRequest("test", 0).Keys
	expected := []float64{-math.MaxFloat32, math.MaxFloat32}
	if !slices.Equal(keys["limit"].([]float64), expected) || !slices.Equal(keys["scale"].([]float64), expected) || keys["name"] != `"Infinity` {
		t.Errorf("the keys are %v", keys)
	}
}

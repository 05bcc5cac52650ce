package parity

import (
	"encoding/binary"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
)

const hadamardBlockSize = 8

var rotatedWeightPattern = regexp.MustCompile(`^(output|token_embd|blk\.\d+\.(attn_(q|k|v|qkv|gate|output)|ffn_(gate|up|down|gate_up)(_exps|_shexp)?|ssm_out))\.weight$`)

// transformBlock is the normalized fast Walsh-Hadamard transform.
func transformBlock(x []float32) {
	for distance := 1; distance < len(x); distance *= 2 {
		for i := range x {
			if i&distance == 0 {
				x[i], x[i+distance] = (x[i]+x[i+distance])/math.Sqrt2, (x[i]-x[i+distance])/math.Sqrt2
			}
		}
	}
}

// groupValueHeads reorders a row of the delta rule's output projection, so that each key head's value heads are adjacent.
func groupValueHeads(row []float32, valueHeadCount, keyHeadCount int) {
	heads := slices.Collect(slices.Chunk(slices.Clone(row), len(row)/valueHeadCount))
	for head, values := range heads {
		copy(row[(head%keyHeadCount*(valueHeadCount/keyHeadCount)+head/keyHeadCount)*len(values):], values)
	}
}

// writeRotatedGGUF writes a model with the signs and the rotation folded into its matrices.
func writeRotatedGGUF(t *testing.T, m model, hasSigns bool) string {
	file := gguf.File{Metadata: maps.Clone(m.Metadata), Tensors: maps.Clone(m.Tensors), ValueTypes: map[string]gguf.ValueType{}}
	valueHeadCount, hasDeltaRule := m.Metadata[m.Architecture+".ssm.time_step_rank"].(int64)
	keyHeadCount, _ := m.Metadata[m.Architecture+".ssm.group_count"].(int64)
	rng := rand.New(rand.NewPCG(1, 2))
	signs := map[int64][]int64{}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(m.Tensors)) {
		tensor := m.Tensors[name]
		width := tensor.Shape[len(tensor.Shape)-1]
		if !rotatedWeightPattern.MatchString(name) || width%hadamardBlockSize != 0 {
			continue
		}
		for len(signs[int64(width)]) < width {
			signs[int64(width)] = append(signs[int64(width)], 1-2*rng.Int64N(2))
		}
		values := tensor.Float32s()
		for row := range slices.Chunk(values, width) {
			if strings.Contains(name, "ssm_out") {
				groupValueHeads(row, int(valueHeadCount), int(keyHeadCount))
			}
			for i := 0; hasSigns && i < width; i++ {
				row[i] *= float32(signs[int64(width)][i])
			}
			for block := range slices.Chunk(row, hadamardBlockSize) {
				transformBlock(block)
			}
		}
		file.Tensors[name] = quant.NewMapped(quant.F32, tensor.Shape, must(binary.Append(nil, binary.LittleEndian, values))(t))
		names = append(names, name)
	}
	_, isUntied := m.Tensors["output.weight"]
	keys := map[string]any{
		"version": map[bool]int64{true: 1, false: 2}[isUntied], "tied_output": !isUntied, "block_size": int64(hadamardBlockSize),
		"transform": "normalized-sylvester-walsh-hadamard", "axis": "input-last-dimension", "sign_mode": "identity", "gdn_v_grouped": hasDeltaRule,
		"weight_names": names[:len(names)-1], "inverse_weight_names": names[len(names)-1:], // token_embd sorts last
	}
	if hasSigns {
		widths := slices.Sorted(maps.Keys(signs))
		var values []int64
		for _, width := range widths {
			values = append(values, signs[width]...)
		}
		maps.Copy(keys, map[string]any{"sign_mode": "explicit", "sign_widths": widths, "sign_values": values})
	}
	for name, value := range keys {
		file.Metadata["prism.hadamard."+name] = value
	}
	path := filepath.Join(t.TempDir(), "rotated.gguf")
	check(t, os.WriteFile(path, must(file.Bytes())(t), 0o644))
	return path
}

func TestRotatedModelsMatchTransformers(t *testing.T) {
	runParallel(t, map[string]bool{"llama": false, "qwen3": true, "qwen35moe": true}, func(t *testing.T, name string, hasSigns bool) {
		golden, plugin := readCheckpoint(t, name), loadArchitecture(t, name)
		original := openModel(t, golden.writeDirectory(t), name, plugin, checkpointContext)
		m := openModel(t, writeRotatedGGUF(t, original, hasSigns), name, plugin, checkpointContext)
		g := m.buildGraph(t)
		golden.compare(t, m, g, testDevice).expectMismatch(t)
		check(t, m.ApplyRotations(g))
		golden.compare(t, m, g, "reference").expectF32Bound(t, "reference")
		golden.compare(t, m, g, testDevice).expectF32Bound(t, testDevice)
	})
}

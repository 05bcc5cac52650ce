package q4nx

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// ErrForeign is Parse's error for a file without this package's tensor records. Such a file is a Hugging Face
// checkpoint whose matrices are tiled, and Untile may be able to read those.
var ErrForeign = errors.New("another program wrote this Q4NX file")

// ConvertHint is the suffix of every error that rejects such a file.
const ConvertHint = "; convert the original model with `host convert MODEL DIR --type q4nx`"

// hyperparameters holds the hyperparameters in config.json that determine the matrix shapes.
type hyperparameters struct {
	VocabSize        int `json:"vocab_size"`
	HiddenSize       int `json:"hidden_size"`
	IntermediateSize int `json:"intermediate_size"`
	Heads            int `json:"num_attention_heads"`
	KVHeads          int `json:"num_key_value_heads"`
	HeadDim          int `json:"head_dim"`
	// EmbeddingScale has its GGUF key name, which no import mapping reads.
	EmbeddingScale float64 `json:"embedding_scale"`
}

// computeShapes returns [rows, columns] by module name, for the matrices whose row order is the same in all known writers.
func (s hyperparameters) computeShapes() map[string][]int {
	headDim := cmp.Or(s.HeadDim, s.HiddenSize/max(s.Heads, 1))
	querySize := s.Heads * headDim
	keys := cmp.Or(s.KVHeads, s.Heads) * headDim
	return map[string][]int{
		"lm_head": {s.VocabSize, s.HiddenSize}, "q_proj": {querySize, s.HiddenSize}, "o_proj": {s.HiddenSize, querySize},
		"k_proj": {keys, s.HiddenSize}, "v_proj": {keys, s.HiddenSize},
		"gate_proj": {s.IntermediateSize, s.HiddenSize}, "up_proj": {s.IntermediateSize, s.HiddenSize}, "down_proj": {s.HiddenSize, s.IntermediateSize},
	}
}

// ambiguousWeights has name substrings of the weights whose order differs among writers and is not recorded in the file.
var ambiguousWeights = []struct{ part, weights string }{
	{"expert", "routed experts"}, {"_exps", "routed experts"}, {"linear_attn", "a delta net"}, {"kv_a_proj", "latent attention"},
}

// UnpadVocabSize returns config.json with vocab_size set to the embedding table's row count, if the writer rounded it up to whole tiles.
func UnpadVocabSize(stored map[string]safetensors.Tensor, config []byte) []byte {
	var keys map[string]json.RawMessage
	table := stored[toQ4NXName(embeddingName)].Shape
	if json.Unmarshal(config, &keys) != nil || len(table) != 2 || string(keys["vocab_size"]) != fmt.Sprint(roundUp(table[0], tileRows)) {
		return config
	}
	keys["vocab_size"] = fmt.Append(nil, table[0])
	config, _ = json.Marshal(keys) // it was just read as JSON
	return config
}

// Untile returns the tiled matrices of a foreign file as Q4_1. It infers each matrix's encoding from its data.
func Untile(stored map[string]safetensors.Tensor, config []byte) (map[string]quant.Tensor, error) {
	var s hyperparameters
	if err := json.Unmarshal(config, &s); err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	if s.EmbeddingScale != 0 && s.EmbeddingScale != 1 {
		return nil, fmt.Errorf("%w, with an embedding_scale in config.json that would be ignored%s", ErrForeign, ConvertHint)
	}
	names := slices.Sorted(maps.Keys(stored))
	matrices := map[string]quant.Tensor{}
	for _, u := range ambiguousWeights {
		if slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, u.part) }) {
			return nil, fmt.Errorf("%w, and it does not record how the weights of %s are ordered%s", ErrForeign, u.weights, ConvertHint)
		}
	}
	for _, name := range names {
		if stored[name].Type != tiledDtype {
			continue
		}
		module := strings.TrimSuffix(name, ".weight")
		t := Tensor{Shape: s.computeShapes()[module[strings.LastIndex(module, ".")+1:]], dtype: tiledDtype}
		data, err := t.trimPadding(stored[name])
		if err == nil {
			t.encoding, err = detectEncoding(data)
		}
		if err != nil {
			return nil, fmt.Errorf("%w, and in tensor %.80q %w%s", ErrForeign, name, err, ConvertHint)
		}
		matrices[name] = t.toGGUFTensor(data)
	}
	return matrices, nil
}

// CheckMappedKeys rejects a foreign file by the GGUF keys that its plugin derives from config.json.
// No known writer documents its row order for a model with an embedding scale.
func CheckMappedKeys(keys abi.Metadata) error {
	if _, scaled := keys["embedding_scale"]; scaled {
		return fmt.Errorf("%w, and it does not record how a model with an embedding_scale has its queries and keys ordered%s", ErrForeign, ConvertHint)
	}
	return nil
}

// trimPadding checks the tile count against the shape, and returns the data of the tile rows that are not padding.
func (t *Tensor) trimPadding(s safetensors.Tensor) ([]byte, error) {
	if len(s.Shape) < 2 || s.Shape[len(s.Shape)-1] != tileBytes {
		return nil, fmt.Errorf("the shape %v is not that of 4-bit tiles of %d bytes", s.Shape, tileBytes)
	}
	if err := t.validate(); err != nil {
		return nil, fmt.Errorf("config.json gives no usable shape (%w)", err)
	}
	const ffnAlignment = 512 // FastFlowLM pads some FFNs' intermediate size to a multiple of this
	grid := t.storedShape()
	tileRowCount, tilesPerRow := grid[0], grid[1]
	for _, padded := range []struct{ tileRowCount, tilesPerRow int }{
		{tileRowCount, tilesPerRow},
		{roundUp(t.Shape[0], ffnAlignment) / tileRows, tilesPerRow},
		{tileRowCount, roundUp(t.Shape[1], ffnAlignment) / tileColumns},
	} {
		used := tileRowCount * padded.tilesPerRow * tileBytes
		if hasTiles(s, padded.tileRowCount, padded.tilesPerRow) && isZero(s.Data[used:]) && isZeroAfter(s.Data, tilesPerRow, padded.tilesPerRow) {
			t.tilesPerRow = padded.tilesPerRow
			return s.Data[:used], nil
		}
	}
	return nil, fmt.Errorf("the tiles %v do not hold the %v weights of config.json", s.Shape, t.Shape)
}

// isZeroAfter reports whether each row of tileCount tiles is zero after its first usedCount tiles.
func isZeroAfter(data []byte, usedCount, tileCount int) bool {
	for tileRow := range slices.Chunk(data, tileCount*tileBytes) {
		if !isZero(tileRow[usedCount*tileBytes:]) {
			return false
		}
	}
	return true
}

func isZero(data []byte) bool { return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) }

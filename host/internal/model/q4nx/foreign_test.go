package q4nx

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// The intermediate size is 160 and the hidden size 288, so neither fills its tiles.
const (
	config   = `{"hidden_size": 288, "intermediate_size": 160, "num_attention_heads": 3}`
	up, down = "model.layers.0.mlp.up_proj.weight", "model.layers.0.mlp.down_proj.weight"
)

// writer packs normal weights as another program would, independently of the code under test.
type writer struct {
	signed, unsplitColumns bool
	// second, unless nil, returns the value to store in the minimum's field.
	second func(scale, minimum float32) float32
}

func (w writer) pack(rows, columns, tileRowCount, tilesPerRow int) (safetensors.Tensor, []float32) {
	t := safetensors.Tensor{Type: "I8", Shape: []int{tileRowCount * tilesPerRow, 5120}, Data: make([]byte, tileRowCount*tilesPerRow*5120)}
	weights := decodeTensor(newRandomTensor(quant.F32, rows, columns))
	for i := 0; i < len(weights); i += 32 {
		x, n, k := weights[i:i+32], i/columns, i%columns
		low, high := slices.Min(x), slices.Max(x)
		scale, minimum, minCode := (high-low)/15, low, float32(0)
		if w.signed {
			scale, minimum, minCode = slices.MaxFunc(x, func(a, b float32) int { return int(math.Copysign(1, float64(a*a-b*b))) })/-8, 0, -8
		}
		scale, minimum = quant.FromBF16(quant.ToBF16(scale)), quant.FromBF16(quant.ToBF16(minimum))
		tile, r, second := t.Data[(n/32*tilesPerRow+k/256)*5120:], n%32, minimum
		if w.second != nil {
			second = w.second(scale, minimum)
		}
		le.PutUint16(tile[2*(k%256+r):], quant.ToBF16(scale))
		le.PutUint16(tile[512+2*(k%256+r):], quant.ToBF16(second))
		for j := range x {
			code, c := min(max(float32(math.Round(float64((x[j]-minimum)/scale))), minCode), minCode+15), k%256+j
			offset := 1024 + 2048*(r/16) + 8*c + r%16/2
			if w.unsplitColumns {
				offset = 1024 + 16*c + r/2
			}
			tile[offset] |= byte(int8(code)) & 15 << (4 * (r % 2))
			x[j] = code*scale + minimum
		}
	}
	return t, weights
}

func TestEachForeignEncodingIsDetected(t *testing.T) {
	for _, w := range []writer{{}, {signed: true}, {unsplitColumns: true}, {signed: true, unsplitColumns: true}} {
		for _, c := range []struct {
			name                                     string
			rows, columns, tileRowCount, tilesPerRow int
		}{{up, 160, 288, 5, 2}, {down, 288, 160, 9, 1}, {up, 160, 288, 16, 2}, {down, 288, 160, 9, 2}} {
			stored, expected := w.pack(c.rows, c.columns, c.tileRowCount, c.tilesPerRow)
			got := decodeTensor(must(Untile(map[string]safetensors.Tensor{c.name: stored}, []byte(config)))[c.name])
			if !slices.EqualFunc(got, expected, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-6 }) {
				t.Errorf("%+v, %+v: the weights differ", w, c)
			}
		}
	}
}

func TestForeignFilesAreRejectedByCause(t *testing.T) {
	packed := func(w writer, rows, columns, tileRowCount, tilesPerRow int) safetensors.Tensor {
		stored, _ := w.pack(rows, columns, tileRowCount, tilesPerRow)
		return stored
	}
	right, shuffled := packed(writer{}, 160, 288, 5, 2), packed(writer{}, 160, 288, 5, 2)
	for tile := range slices.Chunk(shuffled.Data, 5120) {
		codes := tile[1024:]
		rand.New(rand.NewPCG(1, 2)).Shuffle(len(codes), func(i, j int) { codes[i], codes[j] = codes[j], codes[i] })
	}
	zeroPointWriter := writer{second: func(scale, minimum float32) float32 { return -minimum / scale }}
	for _, c := range []struct {
		expected, name string
		stored         safetensors.Tensor
	}{
		{"neither known order", up, shuffled},
		{"another formula", up, packed(zeroPointWriter, 160, 288, 5, 2)},
		{"do not hold the [288 160]", down, right},              // transposed
		{"do not hold", up, packed(writer{}, 512, 288, 16, 2)},  // weights where padding would be
		{"do not hold", down, packed(writer{}, 288, 512, 9, 2)}, // likewise
		{"4-bit tiles", up, safetensors.Tensor{Type: "I8", Shape: []int{10, 8704}}},
		{"no usable shape", "model.layers.0.mlp.gate_up_proj.weight", right},
		{"routed experts", "model.layers.0.mlp.up_exps_proj.weight", right},
		{"a delta net", "model.layers.0.linear_attn.qkv_proj.weight", right},
		{"latent attention", "model.layers.0.self_attn.kv_a_proj_with_mqa.weight", right},
	} {
		_, err := Untile(map[string]safetensors.Tensor{c.name: c.stored}, []byte(config))
		if !errors.Is(err, ErrForeign) || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("got %v, expected %q", err, c.expected)
		}
	}
	_, err := Untile(map[string]safetensors.Tensor{up: right}, []byte(`{"embedding_scale": 12, `+config[1:]))
	if !errors.Is(err, ErrForeign) || !strings.Contains(err.Error(), "embedding_scale") {
		t.Errorf("with embedding_scale: got %v", err)
	}
}

func FuzzUntile(f *testing.F) {
	stored, _ := writer{}.pack(160, 288, 5, 2)
	f.Add([]byte(config), byte(10))
	f.Fuzz(func(t *testing.T, config []byte, tiles byte) {
		count := int(tiles) % 11
		matrices, _ := Untile(map[string]safetensors.Tensor{up: {Type: "I8", Shape: []int{count, 5120}, Data: stored.Data[:count*5120]}}, config)
		if m, ok := matrices[up]; ok && len(m.Data()) != m.Bytes() {
			t.Error("the matrix has the wrong size")
		}
	})
}

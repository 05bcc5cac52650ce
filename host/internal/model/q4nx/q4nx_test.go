package q4nx

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRandomTensor(format quant.Type, shape ...int) quant.Tensor {
	data := quant.Random(format, abi.Size(shape), 0.05, rand.New(rand.NewPCG(1, 2)))
	return quant.Tensor{Type: format, Shape: shape, Data: func() []byte { return data }}
}

func decodeTensor(t quant.Tensor) []float32 {
	values := make([]float32, abi.Size(t.Shape))
	quant.Decode(t.Type, values, t.Data())
	return values
}

func encodeFile(tensors map[string]quant.Tensor, rules ...abi.Interleaving) []byte {
	model := &gguf.File{Metadata: abi.Metadata{"general.architecture": "toy", "toy.heads": int64(2)}, Tensors: tensors}
	l := must(NewLayout(model, rules))
	data := append(l.Header, make([]byte, int(l.Size)-len(l.Header))...)
	for _, p := range l.Tensors {
		for offset := 0; offset < p.Size; offset += p.ChunkBytes() {
			must(0, p.Fill(data[int(p.Offset)+offset:][:p.ChunkBytes()], p.Source.Data(), offset/p.ChunkBytes()))
		}
	}
	return data
}

// readElement reads weight (n, k) of a tiled matrix by the format's formula, independently of the code under test.
func readElement(t safetensors.Tensor, n, k int) (code uint8, scale, minimum float32) {
	tile := t.Data[(n/32*t.Shape[1]+k/256)*5120:]
	r, c := n%32, k%256
	offset := 2 * (c/32*32 + r)
	return tile[1024+2048*(r/16)+8*c+r%16/2] >> (4 * (r % 2)) & 15, quant.FromBF16(le.Uint16(tile[offset:])), quant.FromBF16(le.Uint16(tile[512+offset:]))
}

func TestKnownPosition(t *testing.T) {
	if scale, code, shift := locateGroup(17, 1); scale != 98 || scale+minimumsOffset != 610 || code+columnStride != 3336 || shift != 4 {
		t.Errorf("row 17, column 33: scale at %d, code at %d, shift %d", scale, code+columnStride, shift)
	}
}

func TestFourBitFormatsKeepEveryCode(t *testing.T) {
	const name, rows, columns = "blk.3.ffn_up.weight", 70, 512
	for format, zero := range map[quant.Type]int8{quant.Q4K: 0, quant.Q41: 0, quant.Q40: 8} {
		source := newRandomTensor(format, rows, columns)
		data := encodeFile(map[string]quant.Tensor{name: source})
		stored := must(safetensors.Parse(data)).Tensors["model.layers.3.mlp.up_proj.weight"]
		if stored.Type != "I8" || !slices.Equal(stored.Shape, []int{3, 2, 5120}) {
			t.Fatalf("%v is stored as %s %v", format, stored.Type, stored.Shape)
		}
		var b quant.Block
		expected, read := decodeTensor(source), decodeTensor(must(Parse(data)).Tensors[name])
		for i := range expected {
			b.Unpack(format, source.Data()[format.Bytes(i):])
			code, scale, minimum := readElement(stored, i/columns, i%columns)
			weight, rounding := float32(code)*scale+minimum, (15*math.Abs(float64(scale))+math.Abs(float64(minimum)))/256
			if int8(code) != b.Codes[i%format.BlockWeights()]+zero || math.Abs(float64(weight-expected[i])) > rounding || math.Abs(float64(weight-read[i])) > 1e-6 {
				t.Fatalf("%v, weight %d: code %d gives %g; the source has %g and the reader %g", format, i, code, weight, expected[i], read[i])
			}
		}
	}
}

var (
	sample = map[string]quant.Tensor{
		"token_embd.weight":       newRandomTensor(quant.F32, 33, 32),
		"blk.0.attn_q.weight":     newRandomTensor(quant.Q41, 8, 32),
		"blk.0.attn_q.bias":       newRandomTensor(quant.F32, 8),
		"blk.0.attn_k_b.weight":   newRandomTensor(quant.Q50, 2, 33, 192),
		"blk.0.ssm_out.weight":    newRandomTensor(quant.Q4K, 2, 256),
		"blk.0.ssm_conv1d.weight": newRandomTensor(quant.F32, 10, 4),
		"blk.0.ssm_a":             newRandomTensor(quant.F32, 3),
		"blk.0.odd.weight":        newRandomTensor(quant.F16, 3, 50),
	}
	rules = []abi.Interleaving{
		{Tensors: []string{"attn_q"}, Blocks: "absent|heads", Ways: "2"},
		{Tensors: []string{"ssm_conv1d"}, Tail: "6", Ways: "3"},
		{Tensors: []string{"ssm_out"}, Columns: true, Ways: "2", Unit: "32"},
	}
)

func TestRoundTrip(t *testing.T) {
	read := must(Parse(encodeFile(sample, rules...)))
	if len(read.Tensors) != len(sample) || read.Metadata["toy.heads"] != int64(2) {
		t.Errorf("%d tensors, keys %v", len(read.Tensors), read.Metadata)
	}
	for name, source := range sample {
		got, expected := decodeTensor(read.Tensors[name]), decodeTensor(source)
		tolerance := map[quant.Type]float64{quant.F32: 0, quant.BF16: 1e-3, quant.Q41: 2e-3}[read.Tensors[name].Type]
		if source.Type == quant.Q50 {
			tolerance = 0.015 // requantized
		}
		if !slices.EqualFunc(got, expected, func(a, b float32) bool { return math.Abs(float64(a-b)) <= tolerance }) {
			t.Errorf("%s changed by more than %g", name, tolerance)
		}
	}
}

func TestStoredOrders(t *testing.T) {
	stored := must(safetensors.Parse(encodeFile(sample, rules...))).Tensors
	same := func(what string, got, expected float32) {
		if math.Abs(float64(got-expected)) > 2e-3 {
			t.Errorf("%s is %g, expected %g", what, got, expected)
		}
	}
	weight := func(name string, n, k int) float32 {
		code, scale, minimum := readElement(stored[name], n, k)
		return float32(code)*scale + minimum
	}
	for n, source := range []int{0, 2, 1, 3, 4, 6, 5, 7} { // interleaved RoPE pairs become NeoX halves in each head
		same("a query row", weight("model.layers.0.self_attn.q_proj.weight", n, 5), decodeTensor(sample["blk.0.attn_q.weight"])[source*32+5])
	}
	same("a column", weight("model.layers.0.linear_attn.ssm_out_proj.weight", 0, 33), decodeTensor(sample["blk.0.ssm_out.weight"])[65])
	convWeights := stored["model.layers.0.linear_attn.ssm_conv1d.weight"].Data
	for channel, source := range []int{0, 1, 2, 3, 4, 7, 5, 8, 6, 9} {
		same("a convolution weight", quant.FromBF16(le.Uint16(convWeights[2*(3*10+channel):])), decodeTensor(sample["blk.0.ssm_conv1d.weight"])[source*4+3])
	}
	if head := stored["lm_head.weight"]; !slices.Equal(head.Shape, []int{2, 1, 5120}) || stored["model.embed_tokens.weight"].Type != "BF16" {
		t.Errorf("a tied model has the LM head %v", head.Shape)
	}
}

// editHeader changes the text of the sample's header.
func editHeader(old, replacement string) []byte {
	data := encodeFile(sample, rules...)
	length := int(le.Uint64(data))
	header := bytes.Replace(data[8:8+length], []byte(old), []byte(replacement), 1)
	return slices.Concat(le.AppendUint64(nil, uint64(len(header))), header, data[8+length:])
}

var corruptFiles = map[string][]byte{
	ErrForeign.Error():          editHeader(recordKey, "other"),
	`tile_order "other"`:        editHeader("engine-1", "other"),
	`layout "q4nx-2"`:           editHeader("q4nx-1", "q4nx-2"),
	"but the file has [4 1 512": editHeader("[2,33,192]", "[2,192,32]"), // a transposed matrix
	"cannot be stored":          editHeader("[2,33,192]", "[2,192,33]"),
	"too large":                 editHeader("[2,33,192]", "[4294967296,4294967296]"),
	"has 0 axes":                editHeader("[2,33,192]", "[]"),
	"does not fit":              editHeader(`\"ways\":3`, `\"ways\":0`),
	"and records":               editHeader(`"lm_head.weight"`, `"model.embed_tokens.weight"`),
}

func TestInvalidFilesAreRejected(t *testing.T) {
	for expected, data := range corruptFiles {
		if _, err := Parse(data); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestInvalidInterleavingsAreRejected(t *testing.T) {
	for _, rule := range []abi.Interleaving{{Ways: "3"}, {Ways: "absent"}, {Unit: "0"}, {Tail: "9"}} {
		rule.Tensors = []string{"attn_q"}
		if _, err := NewLayout(&gguf.File{Tensors: sample}, []abi.Interleaving{rule}); err == nil {
			t.Errorf("%+v is accepted", rule)
		}
	}
}

func TestWeightsThatFourBitsCannotHoldAreRejected(t *testing.T) {
	for _, weight := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), 1e6} {
		w := newRandomTensor(quant.F32, 2, 32)
		quant.Encode(quant.F32, w.Data()[4*33:], []float32{float32(weight)})
		p := must(NewLayout(&gguf.File{Tensors: map[string]quant.Tensor{"w.weight": w}}, nil)).Tensors[0]
		if err := p.Fill(make([]byte, p.ChunkBytes()), w.Data(), 0); err == nil || !strings.Contains(err.Error(), "row 1") {
			t.Errorf("%v: got %v", weight, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(encodeFile(sample, rules...))
	f.Add(encodeFile(map[string]quant.Tensor{"blk.0.ssm_conv1d.weight": newRandomTensor(quant.F32, 10, 4)}, rules...))
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := Parse(data)
		if err != nil {
			return
		}
		for name, tensor := range model.Tensors {
			if len(tensor.Data()) != tensor.Bytes() {
				t.Errorf("%q has the wrong size", name)
			}
		}
	})
}

func TestFusedAttentionKeepsItsNameAndRowOrder(t *testing.T) {
	tensor := newRandomTensor(quant.Q41, 64, 256)
	model := &gguf.File{Tensors: map[string]quant.Tensor{
		"blk.0.attn_qkv.weight": tensor, "blk.1.attn_qkv.weight": tensor, "blk.1.attn_output.weight": tensor,
	}}
	rule := abi.Interleaving{Tensors: []string{"attn_qkv"}, Ways: "2"}
	for _, output := range must(NewLayout(model, []abi.Interleaving{rule})).Tensors {
		if expected := output.Name == "blk.0.attn_qkv.weight"; output.isPermuted() != expected {
			t.Errorf("%s: isPermuted is %v, expected %v", output.Name, output.isPermuted(), expected)
		}
	}
	stored := must(safetensors.Parse(encodeFile(model.Tensors, rule))).Tensors
	for _, name := range []string{"model.layers.0.linear_attn.qkv_proj.weight", "blk.1.attn_qkv.weight"} {
		if _, found := stored[name]; !found {
			t.Errorf("the file has no tensor %s", name)
		}
	}
}

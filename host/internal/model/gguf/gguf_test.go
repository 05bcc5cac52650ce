package gguf

import (
	"bytes"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/internal/testenv"
)

func buildSample(t testing.TB) (*File, []byte) {
	t.Helper()
	tensor := func(format quant.Type, shape ...int) quant.Tensor {
		data := bytes.Repeat([]byte{byte(format + 1)}, format.Bytes(abi.Size(shape)))
		return quant.Tensor{Type: format, Shape: shape, Data: func() []byte { return data }}
	}
	f := &File{
		Metadata: abi.Metadata{
			"name": "naïve", "yes": true, "count": int64(1 << 31), "negative": int64(-2), "huge": int64(1 << 40), "short": int64(-3),
			"half": 0.5, "tenth": 0.1, "tokens": []string{"", "a b", "\xff"}, "types": []int64{1, -1}, "scores": []float64{-1.5},
			"flags": []bool{true, false}, "none": []string{}, "general.sampling.top_k": int64(20), "x.precompiled_charsmap": []int64{200},
		},
		ValueTypes: map[string]ValueType{"short": Int16, "tenth": Float64},
		Tensors:    map[string]quant.Tensor{"blk.10.w": tensor(quant.Q4K, 2, 3, 256), "blk.2.w": tensor(quant.F32, 8), "e": tensor(quant.Q80, 3, 32)},
	}
	data, err := f.Bytes()
	if err != nil {
		t.Fatal(err)
	}
	return f, data
}

func TestRoundTrip(t *testing.T) {
	expected, data := buildSample(t)
	got, err := Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(got.Metadata, expected.Metadata) {
		t.Errorf("keys %v, expected %v", got.Metadata, expected.Metadata)
	}
	for key, valueType := range map[string]ValueType{
		"count": Uint32, "negative": Int32, "huge": Int64, "short": Int16, "half": Float32, "types": Int32,
		"general.sampling.top_k": Int32, "x.precompiled_charsmap": Uint8,
	} {
		if got.ValueTypes[key] != valueType {
			t.Errorf("%s has the value type %d, expected %d", key, got.ValueTypes[key], valueType)
		}
	}
	for name, w := range expected.Tensors {
		if g := got.Tensors[name]; g.Type != w.Type || !slices.Equal(g.Shape, w.Shape) || !bytes.Equal(g.Data(), w.Data()) {
			t.Errorf("%s was read as %v %v", name, g.Type, g.Shape)
		}
	}
}

// encodeFields encodes a version 3 file: an int takes eight bytes, a value type or uint32 four.
func encodeFields(fields ...any) []byte {
	data := []byte("GGUF\x03\x00\x00\x00")
	for _, field := range fields {
		switch v := field.(type) {
		case string:
			data = appendString(data, v)
		case int:
			data = le.AppendUint64(data, uint64(v))
		case ValueType:
			data = le.AppendUint32(data, uint32(v))
		case uint32:
			data = le.AppendUint32(data, v)
		}
	}
	return append(data, make([]byte, 24)...)
}

type u32 = uint32

var corruptFiles = map[string]struct {
	data     []byte
	expected string
}{
	"2^40 tensors":   {encodeFields(1<<40, 0), "cannot hold"},
	"2^63 keys":      {encodeFields(0, -1<<63), "cannot hold"},
	"2^40 key bytes": {encodeFields(0, 1, 1<<40), "cut off or corrupt"},
	"2^63 string":    {encodeFields(0, 1, "k", String, -1<<63), "cut off or corrupt"},
	"2^40 strings":   {encodeFields(0, 1, "k", Array, String, 1<<40), "cannot hold"},
	"2^62 numbers":   {encodeFields(0, 1, "k", Array, Uint32, 1<<62), "cannot hold"},
	"long element":   {encodeFields(0, 1, "k", Array, String, 1, -1), "cut off or corrupt"},
	"nested arrays":  {encodeFields(0, 1, "k", Array, Array, 1), "unsupported value type 9"},
	"unknown kind":   {encodeFields(0, 1, "k", ValueType(13)), "unsupported value type 13"},
	"same key":       {encodeFields(0, 2, "k", Uint64, 1, "k", Uint64, 2), "twice"},
	"alignment 0":    {encodeFields(0, 1, alignmentKey, Uint32, u32(0)), "power of two"},
	"alignment 24":   {encodeFields(0, 1, alignmentKey, Uint32, u32(24)), "power of two"},
	"alignment text": {encodeFields(0, 1, alignmentKey, String, "32"), "power of two"},
	"size wraps":     {encodeFields(1, 0, "t", u32(2), 1<<32, 1<<32, u32(0), 0), "more than"},
	"empty axis":     {encodeFields(1, 0, "t", u32(1), 0, u32(0), 0), "is empty"},
	"many axes":      {encodeFields(1, 0, "t", u32(1<<31)), "axes"},
	"offset wraps":   {encodeFields(1, 0, "t", u32(1), 8, u32(0), -32), "offset"},
	"misaligned":     {encodeFields(1, 0, "t", u32(1), 1, u32(0), 4), "offset"},
	"overlap":        {encodeFields(2, 0, "a", u32(1), 1, u32(0), 0, "b", u32(1), 1, u32(0), 0), "inside another"},
	"partial block":  {encodeFields(1, 0, "t", u32(1), 100, u32(quant.Q4K), 0), "not whole blocks of Q4_K"},
	"unsupported":    {encodeFields(1, 0, "t", u32(1), 256, u32(15), 0), "stored as Q8_K"},
	"version 1":      {[]byte("GGUF\x01\x00\x00\x00"), "version 1"},
	"big-endian":     {[]byte("GGUF\x00\x00\x00\x03"), "big-endian"},
}

func TestCorruptFilesAreRejectedBeforeAllocating(t *testing.T) {
	for name, c := range corruptFiles {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Parse(c.data)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s: %v, expected %q", name, err, c.expected)
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > 1<<16 {
			t.Errorf("%s: allocated %d bytes", name, used)
		}
	}
}

func TestEveryTruncationIsReported(t *testing.T) {
	_, data := buildSample(t)
	for n := len(Magic); n < len(data); n++ {
		if _, err := Parse(data[:n]); err == nil || !strings.Contains(err.Error(), "cut off") {
			t.Fatalf("%d of %d bytes: %v", n, len(data), err)
		}
	}
}

func TestShardNames(t *testing.T) {
	expected := []string{"a $1/m-00001-of-00002.gguf", "a $1/m-00002-of-00002.gguf"}
	if got := ListShards(expected[1]); !slices.Equal(got, expected) || FirstShard(expected[1]) != expected[0] {
		t.Errorf("Shards = %q, FirstShard = %q", got, FirstShard(expected[1]))
	}
}

// Every file that parses must round-trip through the writer.
func FuzzParse(f *testing.F) {
	_, data := buildSample(f)
	f.Add(data)
	for _, c := range corruptFiles {
		f.Add(c.data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := Parse(data)
		if err != nil {
			return
		}
		written, err := parsed.Bytes()
		if err != nil {
			t.Fatal(err)
		}
		again, err := Parse(written)
		if err != nil {
			t.Fatal(err)
		}
		for name, tensor := range parsed.Tensors {
			if len(tensor.Data()) != tensor.Bytes() || !bytes.Equal(tensor.Data(), again.Tensors[name].Data()) {
				t.Errorf("tensor %q changed", name)
			}
		}
	})
}

func BenchmarkParseVocabulary(b *testing.B) {
	data, err := os.ReadFile(testenv.FindSharedData(b, "data", "vocab", "ggml-vocab-deepseek-llm.gguf"))
	if err != nil {
		b.Fatal(err)
	}
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		if _, err := Parse(data); err != nil {
			b.Fatal(err)
		}
	}
}

func TestUnsupportedTypeIsNotWritten(t *testing.T) {
	rejectedCount := 0
	for format := range quant.TypeLimit {
		file := File{Tensors: map[string]quant.Tensor{"w": {Type: format, Shape: []int{256}}}}
		_, err := file.Layout()
		if (err == nil) != format.IsGGUF() || err != nil && !strings.Contains(err.Error(), `tensor "w" has the type`) {
			t.Errorf("type %v: got %v, expected an error only for an unsupported type", format, err)
		}
		if err != nil {
			rejectedCount++
		}
	}
	if rejectedCount == 0 {
		t.Error("no type was rejected")
	}
}

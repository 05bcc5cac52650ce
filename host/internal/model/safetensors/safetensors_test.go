package safetensors

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
)

func encodeFile(header, data string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
}

var sample = encodeFile(`{"__metadata__":{"n":1},"b":{"dtype":"BF16","shape":[1,2],"data_offsets":[4,8]},`+
	`"a":{"dtype":"F32","shape":[],"data_offsets":[0,4]},"none":{"dtype":"I64","shape":[0],"data_offsets":[4,4]}}  `, "aaaabbbb")

func TestRoundTrip(t *testing.T) {
	data := sample
	for range 2 {
		f, err := Parse(data)
		if err != nil {
			t.Fatal(err)
		}
		if b := f.Tensors["b"]; string(b.Data) != "bbbb" || b.Type != "BF16" || len(f.Tensors) != 3 || f.Metadata["n"] != 1.0 {
			t.Fatalf("%+v", f)
		}
		data, err = f.Bytes()
		if err != nil {
			t.Fatal(err)
		}
	}
}

var corruptHeaders = map[string]string{
	`{"a":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}}`:                           "do not hold",
	`{"a":{"dtype":"F32","shape":[-1,-2],"data_offsets":[0,8]}}`:                       "negative",
	`{"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`:        "more than",
	`{"a":{"dtype":"F4","shape":[2],"data_offsets":[8,0]}}`:                            "ascending range",
	`{"a":{"dtype":"F4","shape":[2],"data_offsets":[0,9223372036854775807]}}`:          "ascending range",
	`{"a":{"dtype":"F4","shape":[2],"data_offsets":[0,4]},"b":{"data_offsets":[2,6]}}`: "inside another",
	`{"a":[]}`: `entry "a"`,
	`{"a":`:    "corrupt header",
}

func TestCorruptFilesAreRejected(t *testing.T) {
	for header, expected := range corruptHeaders {
		if _, err := Parse(encodeFile(header, "12345678")); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: %v, expected %q", header, err, expected)
		}
	}
	for n := 9; n < len(sample); n++ {
		if _, err := Parse(sample[:n]); err == nil || !strings.Contains(err.Error(), "cut off") {
			t.Fatalf("%d of %d bytes: %v", n, len(sample), err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	for header := range corruptHeaders {
		f.Add(encodeFile(header, "12345678"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := Parse(data)
		if err != nil {
			return
		}
		for name, tensor := range parsed.Tensors {
			if elementSize, known := elementBytes[tensor.Type]; known && len(tensor.Data) != elementSize*abi.Size(tensor.Shape) {
				t.Errorf("%q has %d bytes for %s %v", name, len(tensor.Data), tensor.Type, tensor.Shape)
			}
		}
	})
}

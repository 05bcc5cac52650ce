package gguf

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// Layout has a file's encoded header, the byte offset of each tensor and the total size, so that tensors can be written in any order.
type Layout struct {
	Header  []byte
	Offsets map[string]int64
	Size    int64
}

// Layout encodes the header. It reads no tensor bytes.
func (f *File) Layout() (*Layout, error) {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(f.Metadata)), func(key string) bool { return key == alignmentKey })
	out := le.AppendUint32([]byte(Magic), 3)
	out = le.AppendUint64(out, uint64(len(f.Tensors)))
	out = le.AppendUint64(out, uint64(len(keys)))
	for _, key := range keys {
		var err error
		out, err = f.appendValue(appendString(out, key), key)
		if err != nil {
			return nil, err
		}
	}
	l := &Layout{Offsets: make(map[string]int64, len(f.Tensors))}
	for _, name := range slices.SortedFunc(maps.Keys(f.Tensors), CompareNames) {
		t := f.Tensors[name]
		if !t.Type.IsGGUF() {
			return nil, fmt.Errorf("tensor %q has the type %v, which cannot be written to GGUF", name, t.Type)
		}
		if t.RowScales != nil {
			return nil, fmt.Errorf("tensor %q has row scales, which must be applied before it is written to GGUF", name)
		}
		if len(t.Shape) > MaxRank {
			return nil, fmt.Errorf("tensor %q has %d axes; GGUF allows %d", name, len(t.Shape), MaxRank)
		}
		out = le.AppendUint32(appendString(out, name), uint32(len(t.Shape)))
		for _, n := range slices.Backward(t.Shape) {
			out = le.AppendUint64(out, uint64(n))
		}
		out = le.AppendUint64(le.AppendUint32(out, uint32(t.Type)), uint64(l.Size))
		l.Offsets[name] = l.Size
		l.Size += int64(alignUp(t.Bytes(), defaultAlignment))
	}
	l.Header = append(out, make([]byte, alignUp(len(out), defaultAlignment)-len(out))...)
	for name := range l.Offsets {
		l.Offsets[name] += int64(len(l.Header))
	}
	l.Size += int64(len(l.Header))
	return l, nil
}

// Bytes encodes the whole file in memory, for small models.
func (f *File) Bytes() ([]byte, error) {
	l, err := f.Layout()
	if err != nil {
		return nil, err
	}
	data := make([]byte, l.Size)
	copy(data, l.Header)
	for name, t := range f.Tensors {
		copy(data[l.Offsets[name]:], t.Data())
	}
	return data, nil
}

func appendString(out []byte, s string) []byte {
	return append(le.AppendUint64(out, uint64(len(s))), s...)
}

func (f *File) appendValue(out []byte, key string) ([]byte, error) {
	value := f.Metadata[key]
	valueType, known := f.ValueTypes[key]
	switch value.(type) {
	case string, []string:
		return appendTyped(out, String, value, appendString), nil
	case bool, []bool:
		return appendTyped(out, Bool, value, func(out []byte, x bool) []byte {
			if x {
				return append(out, 1)
			}
			return append(out, 0)
		}), nil
	case float64, []float64:
		if valueType == Float64 {
			return appendTyped(out, valueType, value, func(out []byte, x float64) []byte {
				return le.AppendUint64(out, math.Float64bits(x))
			}), nil
		}
		return appendTyped(out, Float32, value, func(out []byte, x float64) []byte {
			return le.AppendUint32(out, math.Float32bits(float32(x)))
		}), nil
	case int64, []int64:
		if !known {
			valueType = chooseIntegerType(key, value)
		}
		return appendTyped(out, valueType, value, func(out []byte, x int64) []byte {
			return le.AppendUint64(out, uint64(x))[:len(out)+valueTypeBytes[valueType]]
		}), nil
	}
	return nil, fmt.Errorf("key %q has a value of type %T", key, value)
}

// appendTyped writes a T or a []T with its value type.
func appendTyped[T any](out []byte, valueType ValueType, value any, appendElement func([]byte, T) []byte) []byte {
	list, isList := value.([]T)
	if !isList {
		return appendElement(le.AppendUint32(out, uint32(valueType)), value.(T))
	}
	out = le.AppendUint32(le.AppendUint32(out, uint32(Array)), uint32(valueType))
	out = le.AppendUint64(out, uint64(len(list)))
	for _, x := range list {
		out = appendElement(out, x)
	}
	return out
}

// chooseIntegerType returns the integer type that llama.cpp expects for key.
func chooseIntegerType(key string, value any) ValueType {
	list, isList := value.([]int64)
	if !isList {
		list = []int64{value.(int64)}
	}
	within := func(low, high int64) bool {
		return !slices.ContainsFunc(list, func(n int64) bool { return n < low || n > high })
	}
	switch {
	case strings.HasSuffix(key, ".precompiled_charsmap") && within(0, math.MaxUint8):
		return Uint8
	case !isList && !strings.HasPrefix(key, "general.sampling.") && within(0, math.MaxUint32):
		return Uint32
	case within(math.MinInt32, math.MaxInt32):
		return Int32
	}
	return Int64
}

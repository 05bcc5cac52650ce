package q4nx

import (
	"encoding/json"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

// Parse reads a whole file as the equivalent GGUF model. Tiled matrices become Q4_1.
func Parse(data []byte) (*gguf.File, error) {
	stored, err := safetensors.Parse(data)
	if err != nil {
		return nil, err
	}
	text, recorded := stored.Metadata[recordKey].(string)
	if !recorded {
		return nil, ErrForeign
	}
	for key, expected := range layoutVersion {
		if stored.Metadata[key] != expected {
			return nil, fmt.Errorf("the %s %.40q is not supported; %q is", key, fmt.Sprint(stored.Metadata[key]), expected)
		}
	}
	var records map[string]Tensor
	if err := json.Unmarshal([]byte(text), &records); err != nil {
		return nil, fmt.Errorf("%s: %w", recordKey, err)
	}
	model, err := gguf.Parse(stored.Tensors[metadataTensorName].Data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", metadataTensorName, err)
	}
	delete(stored.Tensors, metadataTensorName)
	if len(records) != len(stored.Tensors) {
		return nil, fmt.Errorf("the file has %d tensors and records %d", len(stored.Tensors), len(records))
	}
	for name, t := range records {
		s := stored.Tensors[name]
		t.dtype = s.Type
		if err := t.validate(); err != nil {
			return nil, fmt.Errorf("tensor %.80q: %w", name, err)
		}
		expected := t.storedShape()
		if !slices.Equal(s.Shape, expected) && (t.dtype != tiledDtype || !hasTiles(s, expected[0], expected[1])) {
			return nil, fmt.Errorf("tensor %.80q: weights of shape %v are stored as %v, but the file has %v", name, t.Shape, expected, s.Shape)
		}
		if _, isDuplicate := model.Tensors[t.Name]; isDuplicate {
			return nil, fmt.Errorf("tensor %.80q appears twice", t.Name)
		}
		if !t.Copy {
			model.Tensors[t.Name] = t.toGGUFTensor(s.Data)
		}
	}
	return model, nil
}

// hasTiles reports whether s is a grid of tileRowCount by tilesPerRow tiles, with both axes or flattened.
func hasTiles(s safetensors.Tensor, tileRowCount, tilesPerRow int) bool {
	return slices.Equal(s.Shape, []int{tileRowCount, tilesPerRow, tileBytes}) || slices.Equal(s.Shape, []int{tileRowCount * tilesPerRow, tileBytes})
}

// toGGUFTensor returns the tensor in GGUF layout. Each call of Data untiles or permutes it again.
func (t *Tensor) toGGUFTensor(stored []byte) quant.Tensor {
	format, isUntiled := untiledTypes[t.dtype]
	switch {
	case !isUntiled:
		return quant.Tensor{Type: quant.Q41, Shape: t.Shape, Derived: true, Data: func() []byte { return t.untile(stored) }}
	case !t.isPermuted():
		return quant.NewMapped(format, t.Shape, stored)
	}
	return quant.Tensor{Type: format, Shape: t.Shape, Derived: true, Data: func() []byte {
		data := make([]byte, len(stored))
		size := format.BlockBytes()
		t.forEachElement(func(offset, source int) { copy(data[source*size:], stored[offset*size:][:size]) })
		return data
	}}
}

// untile returns a tiled tensor as Q4_1, converting its tile rows in parallel.
func (t *Tensor) untile(stored []byte) []byte {
	_, _, columns := t.matrixShape()
	data := make([]byte, quant.Q41.Bytes(abi.Size(t.Shape)))
	size := t.tileRowBytes()
	workers := runtime.GOMAXPROCS(0)
	panics := make(chan any, workers)
	var running sync.WaitGroup
	for first := range workers {
		running.Go(func() {
			debug.SetPanicOnFault(true) // stored is a memory-mapped file, which may be truncated
			defer func() {
				if recovered := recover(); recovered != nil {
					panics <- recovered
				}
			}()
			for tileRow := first; tileRow*size < len(stored); tileRow += workers {
				t.forEachRow(tileRow, func(r, source int) {
					row := data[quant.Q41.Bytes(source*columns):]
					for g := range columns / groupWeights {
						t.encoding.toQ41(row[t.Columns.sourceIndex(g*groupWeights)/groupWeights*q41Bytes:], stored[tileRow*size:], r, g)
					}
				})
			}
		})
	}
	running.Wait()
	if len(panics) > 0 {
		panic(<-panics) // on the caller's goroutine, where a memory fault can be recovered
	}
	return data
}

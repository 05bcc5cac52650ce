package q4nx

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/safetensors"
)

const embeddingName, outputName = "token_embd.weight", "output.weight"

// f32Pattern matches the tensors that need more precision than bfloat16: decay rates, RoPE tables and expert routing biases.
var f32Pattern = regexp.MustCompile(`^(ssm_a|ssm_dt|exp_probs_b|rope_.*)$`)

// Layout has a file's header, the offset of each tensor and the total size, so that tensors can be written in any order.
type Layout struct {
	// Header ends with the model's metadata.
	Header  []byte
	Tensors []OutputTensor
	Size    int64
}

// OutputTensor is one tensor of the file.
type OutputTensor struct {
	Tensor
	Source quant.Tensor
	Offset int64
	Size   int
}

// NewLayout plans the file for a model. It reads no tensor bytes.
func NewLayout(model *gguf.File, interleavings []abi.Interleaving) (*Layout, error) {
	keys, err := (&gguf.File{Metadata: model.Metadata, ValueTypes: model.ValueTypes}).Bytes()
	if err != nil {
		return nil, err
	}
	sources := maps.Clone(model.Tensors)
	for name, t := range sources {
		if t.RowScales != nil { // which Fill does not apply
			sources[name] = t.ConvertToF32()
		}
	}
	_, untied := sources[outputName]
	if table, ok := sources[embeddingName]; ok && !untied {
		sources[outputName] = table // the format always has both
	}
	file := safetensors.File{Metadata: maps.Clone(layoutVersion), Tensors: map[string]safetensors.Tensor{
		metadataTensorName: {Type: "U8", Shape: []int{len(keys)}},
	}}
	l := &Layout{}
	records := map[string]Tensor{}
	names := []string{metadataTensorName}
	for _, name := range slices.SortedFunc(maps.Keys(sources), gguf.CompareNames) {
		stored := toQ4NXName(name)
		rules := interleavings
		if isFusedAttention(name, sources) {
			stored = name
			rules = nil
		}
		t, err := newTensor(name, sources[name].Shape, model.Metadata, rules)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		t.Copy = name == outputName && !untied
		if _, taken := records[stored]; taken {
			stored = name
		}
		records[stored] = t
		names = append(names, stored)
		file.Tensors[stored] = safetensors.Tensor{Type: t.dtype, Shape: t.storedShape()}
		l.Tensors = append(l.Tensors, OutputTensor{Tensor: t, Source: sources[name]})
	}
	record, err := json.Marshal(records)
	if err != nil {
		return nil, err
	}
	file.Metadata[recordKey] = string(record)
	l.Header, l.Size, err = file.Layout(names)
	if err != nil {
		return nil, err
	}
	for i := range l.Tensors {
		offsets := file.Tensors[names[i+1]].Offsets
		l.Tensors[i].Offset = int64(len(l.Header)) + offsets[0]
		l.Tensors[i].Size = int(offsets[1] - offsets[0])
	}
	l.Header = append(l.Header, keys...)
	return l, nil
}

// isFusedAttention reports whether a tensor is the fused QKV projection of an attention layer. GGUF names it like
// a linear attention layer's input projection, but that one's Q4NX name and row order do not apply to it.
func isFusedAttention(name string, tensors map[string]quant.Tensor) bool {
	_, isAttentionLayer := tensors[fmt.Sprintf("blk.%d.attn_output.weight", gguf.ParseLayerIndex(name))]
	return isAttentionLayer && getModuleName(name) == "attn_qkv"
}

func newTensor(name string, shape []int, keys abi.Metadata, interleavings []abi.Interleaving) (Tensor, error) {
	t := Tensor{Name: name, Shape: shape, dtype: "BF16", Transposed: getModuleName(name) == "ssm_conv1d" && len(shape) == 2}
	_, rows, columns := t.matrixShape()
	for _, rule := range interleavings {
		var err error
		switch {
		case !slices.Contains(rule.Tensors, getModuleName(name)):
		case rule.Columns:
			t.Columns, err = resolveInterleaving(rule, columns, keys)
		default:
			t.Rows, err = resolveInterleaving(rule, rows, keys)
		}
		if err != nil {
			return t, err
		}
	}
	if f32Pattern.MatchString(getModuleName(name)) {
		t.dtype = "F32"
	} else if name != embeddingName && gguf.IsMatrix(name, shape) && t.isTileable() {
		t.dtype = tiledDtype
	}
	return t, t.validate()
}

// resolveInterleaving evaluates a rule's sizes for an axis of the given length.
func resolveInterleaving(rule abi.Interleaving, length int, keys abi.Metadata) (o *permutation, err error) {
	size := func(text string, defaultSize int) int {
		if text == "" {
			return defaultSize
		}
		for choice := range strings.SplitSeq(text, "|") {
			n, known := keys[fmt.Sprint(keys["general.architecture"], ".", choice)].(int64)
			if !known {
				n, _ = strconv.ParseInt(choice, 10, 64)
			}
			if n > 0 && n <= int64(length) {
				return int(n)
			}
		}
		err = fmt.Errorf("the plugin's interleaving has the size %q, must be in [1, %d]", text, length)
		return 1
	}
	tail := size(rule.Tail, length)
	blocks := size(rule.Blocks, 1)
	o = &permutation{Start: length - tail, Ways: size(rule.Ways, 1), Unit: size(rule.Unit, 1)}
	o.N = tail / blocks / o.Ways / o.Unit
	if err == nil && blocks*o.Ways*o.N*o.Unit != tail {
		err = fmt.Errorf("the plugin's interleaving %+v does not divide the axis length %d", rule, tail)
	}
	return o, err
}

// UntiledFormat returns the format of a tensor that is neither tiled nor permuted, and so needs no Fill.
func (p *OutputTensor) UntiledFormat() (quant.Type, bool) {
	format, isUntiled := untiledTypes[p.dtype]
	return format, isUntiled && !p.isPermuted()
}

// ChunkBytes returns the number of bytes that one call of Fill writes.
func (p *OutputTensor) ChunkBytes() int {
	if p.dtype == tiledDtype {
		return p.tileRowBytes()
	}
	return p.Size
}

// Fill converts one chunk into the zeroed dst. source is the data of the whole source tensor.
func (p *OutputTensor) Fill(dst, source []byte, chunkIndex int) (err error) {
	format := p.Source.Type
	if stored, isUntiled := untiledTypes[p.dtype]; isUntiled {
		values := make([]float32, abi.Size(p.Shape))
		ordered := make([]float32, len(values))
		quant.Decode(format, values, source)
		p.forEachElement(func(offset, from int) { ordered[offset] = values[from] })
		quant.Encode(stored, dst, ordered)
		return nil
	}
	_, _, columns := p.matrixShape()
	groups := make([]group, columns/groupWeights)
	p.forEachRow(chunkIndex, func(r, row int) {
		readGroups(groups, format, source[format.Bytes(row*columns):])
		for g := range groups {
			x := &groups[p.Columns.sourceIndex(g*groupWeights)/groupWeights]
			if size := math.Abs(float64(x.scale)) + math.Abs(float64(x.minimum)); !(size < 1<<15) {
				err = fmt.Errorf("row %d holds weights that are not finite, or too large for four bits", row)
			}
			x.writeTo(dst, r, g)
		}
	})
	return err
}

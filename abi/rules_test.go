package abi

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// parseType reads what Type.String writes, followed for an index or a history by <limit or /stride.
func parseType(text string) (t Type) {
	kind, rest, _ := strings.Cut(text, "[")
	axes, limit, _ := strings.Cut(rest, "]")
	t.Kind = map[string]Kind{"index": Index, "history": History, "selection": Selection}[kind]
	t.Limit, _ = strconv.Atoi(strings.TrimPrefix(limit, "<"))
	t.Stride, _ = strconv.Atoi(strings.TrimPrefix(limit, "/"))
	for axis := range strings.FieldsSeq(strings.ReplaceAll(axes, ",", " ")) {
		if n, err := strconv.Atoi(axis); err == nil {
			t.Shape = append(t.Shape, n)
		} else {
			t.Rows = map[string]Rows{"T": TokenRows, "O": OutputRows}[axis]
		}
	}
	return t
}

// Each line is: op and attributes | input types | the result's type, or ! and a part of the error.
// T stands for the token rows and O for the output rows.
const ruleCases = `
tokens "count":9 | | index[T]<9
tokens | | !count is
positions "count":16777217 | | !count is
positions "count":4 | | index[T]<4
positions "count":4 | [T] | !inputs, expected
input "name":"x","shape":[2,3] | | [T,2,3]
input "name":"x" | | [T]
input "shape":[2] | | !name is missing
input "name":"x","shape":[4194305] | | !more than 4194304 elements
input "name":"x","shape":[1,1,1,1,1,1,1] | | !7 axes
weight "name":"w","shape":[4194305] | | [4194305]
weight "name":"w","shape":[0] | | !axis outside
weight "name":"w","shape":[-2,-2] | | !axis outside
weight "name":"w","shape":[16777216,16777216,16777216,16777216] | | !more than
weight "shape":[2] | | !name is missing
constant "values":[1] | | []
constant "shape":[2],"values":[1,2] | | [2]
constant "shape":[3],"values":[1,2] | | !do not fill
constant "values":[1e39] | | !finite float32
constant "shape":[4294967296,4294967296] | | !axis outside

matmul | [T,3,4] [5,4] | [T,3,5]
matmul | [O,4] [5,4] | [O,5]
matmul | [T,4] [4,5] | !last axes differ
matmul | [T,4] [T,5,4] | !input 1
matmul | [4] [5,4] | !input 0 is [4], expected a float value with token or output rows and rank in [1, 6]
matmul | [T] [5,1] | !input 0
matmul | index[T,4]<2 [5,4] | !input 0
matmul | [T,4096,4] [4096,4] | !more than
matmul_heads | [T,3,4] [3,5,4] | [T,3,5]
matmul_heads | [T,3,4] [2,5,4] | !head counts
matmul_heads | [T,3,4] [3,5,6] | !last axes
matmul_heads | [T,4] [1,5,4] | !input 0
matmul_routed | [T,4] [8,5,4] index[T,2]<8 | [T,2,5]
matmul_routed | [O,2,4] [8,5,4] index[O,2]<3 | [O,2,5]
matmul_routed | [T,4] [8,5,4] index[T,2]<9 | !indices reach 8
matmul_routed | [T,3,4] [8,5,4] index[T,2]<8 | !one vector for each
matmul_routed | [T,4] [8,5,4] index[O,2]<8 | !different rows
matmul_routed | [T,4] [8,5,4] [T,2] | !input 2
matmul_routed | [T,3] [8,5,4] index[T,2]<8 | !last axes

store "mode":"keys" | [T,2,8] | history[T,2,8]
store "mode":"values","window":7 | [T,2,8] | history[T,2,8]<7
store | [T,2,8] | !mode must be
store "mode":"keys","window":-1 | [T,2,8] | !window is -1
store "mode":"keys" | [T,2,1025] | !head dimension is 1025
store "mode":"keys" | [O,2,8] | !input 0
attention "mode":"causal","count":6,"scale":1 | [T,4,8] history[T,2,8] history[T,2,7] | [T,4,6]
attention "mode":"bidirectional","count":7,"scale":1,"soft_cap":2 | [T,4,8] history[T,2,8]<3 history[T,2,7]<3 [4] | [T,4,7]
attention "mode":"causal","count":8,"scale":1 | [T,4,8] history[T,2,8] history[T,2,7] | !count is
attention "mode":"causal","count":7,"scale":1 | [T,4,9] history[T,2,8] history[T,2,7] | !q has 9 and keys have 8
attention "mode":"causal","count":7,"scale":1 | [T,3,8] history[T,2,8] history[T,2,7] | !divides
attention "mode":"causal","count":7,"scale":1 | [T,4,8] history[T,2,8] history[T,1,7] | !divides
attention "mode":"causal","count":7,"scale":1 | [T,2048,8] history[T,2,8] history[T,2,7] | !must be at most 1024
attention "mode":"causal","count":7,"scale":1 | [T,4,8] history[T,2,8]<3 history[T,2,7] | !different windows
attention "mode":"causal","count":7 | [T,4,8] history[T,2,8] history[T,2,7] | !scale is 0
attention "mode":"causal","count":7,"scale":1,"soft_cap":-1 | [T,4,8] history[T,2,8] history[T,2,7] | !soft_cap
attention "mode":"causal","count":7,"scale":1 | [T,4,8] history[T,2,8] history[T,2,7] [3] | !sinks needs
attention "mode":"causal","count":7,"scale":1 | [T,4,8] [T,2,8] history[T,2,7] | !input 1
attention "mode":"causal","count":7,"scale":1 | [T,4,8] history[T,2,8] | !inputs, expected
conv | [T,6] [6,4] | [T,6]
conv | [T,6] [5,4] | !channel counts
conv | [T,6] [6,1] | !kernel size is 1, must be in [2, 16]
conv | [T,6] [6,17] | !kernel size is 17
conv | [O,6] [6,4] | !input 0
delta_rule | [T,2,8] [T,2,8] [T,4,5] [T,4] [T,4] | [T,4,5]
delta_rule | [T,1,8] [T,2,8] [T,4,5] [T,4] [T,4] | !q and k differ
delta_rule | [T,3,8] [T,3,8] [T,4,5] [T,4] [T,4] | !must divide
delta_rule | [T,2,8] [T,2,8] [T,4,5] [T,2] [T,4] | !decay and beta
delta_rule | [T,2,8] [T,2,8] [T,4,5] [T,4] [T,1] | !decay and beta
delta_rule | [T,2,8] [T,2,8] [T,4,257] [T,4] [T,4] | !head dimension is 257
delta_rule | [T,1,8] [T,1,8] [T,1025,1] [T,1025] [T,1025] | !must be at most 1024
delta_rule | [T,2,8] [T,2,8] [T,4,5] [4] [T,4] | !input 3
linear_recurrence "mode":"additive","count":2 | [T,2,8] [T,2,8] [T,4,300] [T,4] [T,4] | [T,4,300]
linear_recurrence "mode":"delta","count":1 | [T,2,8] [T,2,8] [T,4,5] [T,4,8] | [T,4,5]
linear_recurrence "mode":"additive","count":1 | [T,2,8] [T,2,8] [T,4,5] [T,4,5,8] | [T,4,5]
linear_recurrence "count":1 | [T,2,8] [T,2,8] [T,4,5] [T,4] | !mode must be
linear_recurrence "mode":"delta" | [T,2,8] [T,2,8] [T,4,5] [T,4] | !count is 0
linear_recurrence "mode":"delta","count":4 | [T,2,8] [T,2,8] [T,4,5] [T,4] | !count is 4
linear_recurrence "mode":"delta","count":1 | [T,1,8] [T,2,8] [T,4,5] [T,4] | !q and k differ
linear_recurrence "mode":"delta","count":1 | [T,2,8] [T,2,8] [T,4,5] [T,4,5] | !decay has shape
linear_recurrence "mode":"delta","count":1 | [T,2,8] [T,2,8] [T,4,5] [T,4,1,8] | !decay has shape
linear_recurrence "mode":"delta","count":1 | [T,2,8] [T,2,8] [T,4,5] [T] | !input 3
linear_recurrence "mode":"delta","count":1 | [T,2,8] [T,2,8] [T,4,5] [T,4] [T,2] | !beta needs
linear_recurrence "mode":"delta","count":1 | [T,1,257] [T,1,257] [T,1,5] [T,1] | !head dimension is 257
linear_recurrence "mode":"delta","count":1 | [T,1,8] [T,1,8] [T,1025,1] [T,1025] | !must be at most 1024
linear_recurrence "mode":"delta","count":1 | [T,1,256] [T,1,256] [T,1,262145] [T,1] | !the state has
pick | [T,2,3] | [O,2,3]
pick | [O,2] | !input 0
pick | index[T]<2 | !input 0
pool "mode":"mean" | [T,3] | [O,3]
pool "mode":"causal" | [T,3] | !mode must be

pool_blocks "stride":4 | history[T,1,8]<4 | [T,8]
pool_blocks "stride":4 | history[T,2,8]<8 history[T,2,8] [8,8] | [T,8]
pool_blocks "stride":4 | history[T,2,8]<8 history[T,2,8]<7 | !must cover the 8 pooled tokens
pool_blocks "stride":4 | history[T,2,8] history[T,2,8] [4,8] | !bias must have
pool_blocks "stride":256 | history[T,2,8] | !at most 256
pool_blocks "stride":3 | history[T,1,8] | !power of two
pool_blocks "stride":4 | history[T,1,8]/2 | !input 0
store_blocks "stride":128 | [T,1,8] | history[T,1,8]/128
store_blocks "stride":1 | [T,1,8] | !stride is 1
store_blocks "stride":2 | [T,2,8] | !head count is 2
store_blocks "stride":2 | [T,8] | !input 0
attention "mode":"causal","count":8,"scale":1 | [T,4,8] history[T,1,8]/2 history[T,1,8] | !input 1
select_blocks "count":9 | [T,4,8] history[T,1,8]/4 | selection[T,9]/4
select_blocks "count":9 | [T,4,8] history[T,1,8] [T,4] | selection[T,9]
select_blocks "count":9 | [T,4,8] history[T,1,8]<3 | !window 3
select_blocks "count":4097 | [T,4,8] history[T,1,8] | !count is 4097
reshape "shape":[3,3] | selection[T,9] | !only attention can read a selection
sparse_attention "count":6,"scale":1 | [T,4,8] history[T,2,8] history[T,2,7] selection[T,9]/4 | [T,4,6]
sparse_attention "count":6,"scale":1 | [T,4,8] history[T,2,8]<3 history[T,2,7]<3 selection[T,9] | !window 3
sparse_attention "count":6,"scale":1 | [T,4,8] history[T,2,8] history[T,2,7] index[T,9]<9 | !input 3
compressed_attention "scale":1 | [T,4,8] history[T,1,8]<3 history[T,1,8]/128 [4] | [T,4,8]
compressed_attention "scale":1 | [T,4,8] history[T,1,8]<3 history[T,1,8]/4 [4] selection[T,9]/2 | !must have the stride 4
compressed_attention "scale":1 | [T,4,8] history[T,1,8]<3 history[T,1,8]<3 [4] | !must come from store_blocks
ngram_embedding "multipliers":[3,5,7],"moduli":[160000000,160000000] | [320000000,160] | [T,2,160]
ngram_embedding "multipliers":[3,5,7],"moduli":[5,5] | [9,4] | !sum to at most the table's 9 rows
ngram_embedding "multipliers":[3,5,7],"moduli":[5,0] | [9,4] | !must be positive
ngram_embedding "multipliers":[3,5,7],"moduli":[5] | [9,4] | !multiple of 2
ngram_embedding "multipliers":[3],"moduli":[5] | [9,4] | !1 multipliers
weight "name":"w","shape":[320000000,160] | | [320000000,160]
gather | [320000000,160] index[T]<9 | !axis of length 320000000
sinkhorn "count":39 | [O,4,4] | [O,4,4]
sinkhorn "count":39 | [T,4,3] | !square
sinkhorn | [T,4,4] | !count is 0

gather | [9,4] index[T]<9 | [T,4]
gather | [9,4] index[O,2,3]<5 | [O,2,3,4]
gather | [9,4] index[T]<10 | !indices reach 9
gather | [9,4] [T] | !input 1
gather | [9,4] index[T,1,1,1,1,1,1]<9 | !7 axes
to_index "count":5 | [O,2] | index[O,2]<5
to_index | [T,2] | !count is 0
to_index "count":5 | [2] | !input 0
rope_axes "mode":"halves","scale":1,"axes":[0,2],"start":-3 | [T,2,9] [2] | [T,2,9]
rope_axes "mode":"halves","scale":1,"axes":[0] | [T,2,9] [2] | !one for each of the 2 frequencies
rope_axes "mode":"halves","scale":1,"axes":[0,3] | [T,2,9] [2] | !outside [0, 3)
rope_axes "mode":"halves","scale":1,"axes":[0,1],"start":1 | [T,2,9] [2] | !start is 1
merge_rows "count":4 | [T,8] | [O,4,8]
merge_rows | [T,8] | !count is 0
rope "mode":"halves","scale":1 | [T,2,9] [4] | [T,2,9]
rope "mode":"adjacent","scale":1 | [T,2,9] [5] | !more frequencies
rope "mode":"adjacent" | [T,8] [4] | !scale is 0
rope "mode":"adjacent","scale":1 | [O,8] [4] | !input 0
rms_norm "epsilon":1e-6 | [T,2,3] | [T,2,3]
rms_norm "epsilon":-1 | [T,3] | !negative
layer_norm | [O,3] | [O,3]
layer_norm | [3] | !input 0
l2_norm | [T,3] | [T,3]
l2_norm | [T] | !input 0
softmax | [T,3] | [T,3]
softmax "axis":1 | [T,2,3] | !has no attribute axis
sum "axis":1 | [T,2,3,4] | [T,2,1,4]
sum "axis":-1 | [T,2] | !axis is -1
max | [O,2,3] | [O,1,3]
max "axis":2 | [T,2,3] | !axis is 2
top_k "count":2 | [T,4,9] | index[T,4,2]<9
top_k "count":10 | [T,9] | !count is 10, must be in [1, 9]
top_k "count":257 | [T,300] | !count is 257, must be in [1, 256]
take | [T,4,9] index[T,4,2]<9 | [T,4,2]
take | [T,4,9] index[T,4,2]<10 | !indices reach
take | [T,4,9] index[T,3,2]<9 | !leading axes
take | [T,4,9] index[O,4,2]<9 | !leading axes
indicator | index[T,4,2]<9 | [T,4,9]
indicator | index[T]<9 | !input 0
indicator | index[T,1]<16777216 | !more than

add | [T,3,1] [4] | [T,3,4]
add | [2,1] [] | [2,1]
add | [T] [O] | !mix token rows and output rows
add | [T,3] [4] | !do not broadcast
add | [T,4096,1] [4096] | !more than
add | [T] index[T]<2 | !must be a float value
add | [T,2,2] history[T,2,2] | !must be a float value
select | [O,2,1] [] [3] | [O,2,3]
select | [T] [T] | !inputs, expected

reshape "shape":[3,2] | [T,6] | [T,3,2]
reshape | index[T,1]<5 | index[T]<5
reshape "shape":[5] | [T,6] | !must have 6 elements
reshape "shape":[-2,-3] | [T,6] | !must have 6 elements
reshape "shape":[6] | history[T,2,3] | !only attention
slice "axis":1,"start":2,"count":3 | [T,2,5] | [T,2,3]
slice "count":1 | index[T,2]<7 | index[T,1]<7
slice "start":3,"count":3 | [5] | !do not fit
slice "start":-1,"count":3 | [5] | !do not fit
slice "start":9223372036854775807,"count":9223372036854775807 | [5] | !do not fit
slice | [5] | !do not fit
slice "count":1 | [T] | !axis is 0
concat "axis":1 | [T,2,3] [T,2,1] [T,2,3] | [T,2,7]
concat | [T,2,3] [T,2,1] | !differ outside
concat | [T,2] [2] | !differ outside
concat "axis":1 | [T,2,3] [T,2] | !differ outside
concat | index[T,2]<3 index[T,2]<9 | !differ outside
concat | | !inputs, expected
transpose "order":[2,0,1] | [T,2,3,4] | [T,4,2,3]
transpose "order":[0,0] | [T,2,3] | !lacks axis 1
transpose "order":[0] | [T,2,3] | !needs 2 axes
transpose "order":[1,0,2] | [T,2,3] | !needs 2 axes
scan | [T] | !this host has no op "scan"
`

func TestShapeRules(t *testing.T) {
	cases := ruleCases
	for _, spec := range specs {
		if spec.Class == Elementwise {
			operands := strings.Repeat(" [T,2]", len(spec.Inputs))
			cases += string(spec.Op) + " |" + operands + " | [T,2]\n" + string(spec.Op) + " |" + operands + " [T,2] | !inputs, expected\n"
		}
	}
	accepted, rejected := map[Op]bool{}, map[Op]bool{}
	for line := range strings.Lines(cases) {
		parts := strings.Split(line, "|")
		if len(parts) == 1 {
			continue
		}
		op, attrs, _ := strings.Cut(parts[0], " ")
		n := Node{Op: Op(op)}
		if err := json.Unmarshal([]byte("{"+attrs+"}"), &n); err != nil {
			t.Fatalf("%s%v", line, err)
		}
		var in []Type
		for i, text := range strings.Fields(parts[1]) {
			n.Inputs = append(n.Inputs, i)
			in = append(in, parseType(text))
		}
		actual, err := Infer(&n, in)
		if expectedText, isError := strings.CutPrefix(strings.TrimSpace(parts[2]), "!"); isError {
			rejected[n.Op] = true
			if err == nil || !strings.Contains(err.Error(), expectedText) {
				t.Errorf("%sgot %v, %v", line, actual, err)
			}
		} else if expected := parseType(expectedText); err != nil || actual.String() != expected.String() || actual.Limit != expected.Limit {
			t.Errorf("%sgot %v with the limit %d, %v", line, actual, actual.Limit, err)
		} else {
			accepted[n.Op] = true
		}
	}
	for _, spec := range specs {
		// TestSequenceOpsConstrainEveryInput generates the cases of sequence ops.
		if spec.Class != Sequence && (!accepted[spec.Op] || !rejected[spec.Op]) {
			t.Errorf("%s needs a case that passes and one that fails", spec.Op)
		}
	}
}

func TestNumbersMustBeFinite(t *testing.T) {
	n := Node{Op: OpRMSNorm, Inputs: []int{0}, Attrs: Attrs{Epsilon: math.NaN()}}
	if _, err := Infer(&n, []Type{parseType("[T,2]")}); err == nil {
		t.Error("an epsilon of NaN was accepted")
	}
}

func inferExample(spec Spec, inputs []Type) (Type, error) {
	n := Node{Op: spec.Op, Attrs: spec.Example.Attrs}
	for i := range inputs {
		n.Inputs = append(n.Inputs, i)
	}
	return Infer(&n, inputs)
}

// A kernel reads out of bounds if its shape rule leaves an input unchecked.
func TestSequenceOpsConstrainEveryInput(t *testing.T) {
	for _, spec := range slices.Concat(sequenceSpecs, attentionSpecs, recurrenceSpecs, sparseSpecs) {
		for i, valid := range spec.Example.Inputs {
			isRejected := func(mutated Type) bool {
				inputs := slices.Clone(spec.Example.Inputs)
				inputs[i] = mutated
				_, err := inferExample(spec, inputs)
				return err != nil
			}
			if !isRejected(Type{Kind: Index, Rows: valid.Rows, Shape: valid.Shape, Limit: MaxAxis}) {
				t.Errorf("%s: input %d accepts unbounded indices", spec.Op, i)
			}
			if spec.Class == Sequence && !isRejected(Type{Kind: valid.Kind, Rows: OutputRows, Shape: valid.Shape}) {
				t.Errorf("%s: input %d accepts output rows", spec.Op, i)
			}
			isConstrained := len(spec.Example.Inputs) == 1 || valid.Kind == Selection // which carries its own length
			for axis, length := range valid.Shape {
				isConstrained = isConstrained || isRejected(withAxis(valid, axis, length+1))
			}
			if !isConstrained {
				t.Errorf("%s: no axis of input %d is checked against the other inputs", spec.Op, i)
			}
		}
	}
}

// The conformance suite trusts the table's examples and state declarations.
func TestSpecsAreConsistent(t *testing.T) {
	for _, spec := range specs {
		output, err := inferExample(spec, spec.Example.Inputs)
		if err != nil {
			t.Errorf("the example is invalid: %v", err)
			continue
		}
		if isStateful := spec.State != Stateless; isStateful != (spec.stateSize != nil) || isStateful && spec.Class != Sequence {
			t.Errorf("%s: a stateful op needs stateSize and the class Sequence, and a stateless op has no stateSize", spec.Op)
			continue
		}
		expectedSize, isListed := map[Op]int{OpStore: 2 * 32, OpConv: 8 * 3, OpDeltaRule: 2 * 8 * 8}[spec.Op]
		if size := spec.Op.StateSize(spec.Example.Inputs, output); isListed && size != expectedSize || (size > 0) != (spec.State != Stateless) {
			t.Errorf("%s: the example has %d state elements, expected %d", spec.Op, size, expectedSize)
		}
		if spec.State == Recurrent && !spec.Op.Has(MixesTokens) {
			t.Errorf("%s: a recurrent op needs the property MixesTokens", spec.Op)
		}
	}
}

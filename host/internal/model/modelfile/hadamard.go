package modelfile

import (
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// A GGUF with prism.hadamard keys stores W·D·H in place of a weight W. D is a diagonal matrix of signs, and H is block
// diagonal with normalized Sylvester-Hadamard blocks. Both are their own inverses, so W·x is (W·D·H)·(H·D·x).

const (
	hadamardPrefix = "prism.hadamard."
	// hadamardMatrixName names the tensor that Open adds to a rotated model: one block of H, not normalized.
	// It is no part of the file, and no plugin sees it.
	hadamardMatrixName   = hadamardPrefix + "matrix"
	maxHadamardBlockSize = 8192
)

// rotation is the content of the prism.hadamard keys.
type rotation struct {
	blockSize int
	signs     map[int][]float64 // by row length; nil if all are 1
	roles     map[string]rotatedRole
	// The delta rule's numbers of value heads and key heads, for rotatedRole.groupsHeads.
	valueHeadCount, keyHeadCount int
}

// rotatedRole says how a rotated weight may be read. It is zero for any other weight.
type rotatedRole struct {
	byMatMul, byGather bool
	// groupsHeads reports that the columns have the value heads of each key head together, while the input alternates key heads.
	groupsHeads bool
}

// keyReader takes keys out of a namespace, and keeps the first error.
type keyReader struct {
	keys abi.Metadata
	err  error
}

func (r *keyReader) require(condition bool, format string, args ...any) {
	if !condition && r.err == nil {
		r.err = fmt.Errorf(hadamardPrefix+format, args...)
	}
}

// takeKey returns the zero value for an absent key.
func takeKey[T any](r *keyReader, name string) T {
	stored, found := r.keys[name]
	value, hasType := stored.(T)
	r.require(!found || hasType, "%s is %T, must be %T", name, stored, value)
	delete(r.keys, name)
	return value
}

// readRotation sets f.rotation, if the model has prism.hadamard keys.
func (f *File) readRotation() error {
	r := &keyReader{keys: abi.Metadata{}}
	for key, value := range f.Metadata {
		if name, found := strings.CutPrefix(key, hadamardPrefix); found {
			r.keys[name] = value
		}
	}
	if len(r.keys) == 0 {
		return nil
	}
	version, isTied := takeKey[int64](r, "version"), takeKey[bool](r, "tied_output")
	r.require(version == 1 && !isTied || version == 2 && isTied, "version is %d, must be 1, or 2 with tied_output", version)
	for _, setting := range [][2]string{{"transform", "normalized-sylvester-walsh-hadamard"}, {"axis", "input-last-dimension"}} {
		value := takeKey[string](r, setting[0])
		r.require(value == setting[1], "%s is %.80q, must be %q", setting[0], value, setting[1])
	}
	blockSize := takeKey[int64](r, "block_size")
	r.require(bits.OnesCount64(uint64(blockSize)) == 1 && uint64(blockSize) <= maxHadamardBlockSize,
		"block_size is %d, must be a power of 2 up to %d", blockSize, maxHadamardBlockSize)
	rotation := &rotation{blockSize: int(blockSize), signs: readSigns(r), roles: map[string]rotatedRole{}}
	groupsHeads := takeKey[bool](r, "gdn_v_grouped")
	for _, name := range takeKey[[]string](r, "weight_names") {
		rotation.roles[name] = rotatedRole{byMatMul: true, groupsHeads: groupsHeads && strings.Contains(name, ".ssm_out.")}
	}
	r.require(len(rotation.roles) > 0, "weight_names is empty")
	for _, name := range takeKey[[]string](r, "inverse_weight_names") {
		r.require(!rotation.roles[name].byMatMul, "inverse_weight_names repeats %.80q", name)
		rotation.roles[name] = rotatedRole{byMatMul: isTied, byGather: true}
	}
	for _, name := range slices.Sorted(maps.Keys(r.keys)) {
		r.require(false, "%.80s is not supported", name)
	}
	if r.err != nil {
		return fmt.Errorf("key %w", r.err)
	}
	valueHeadCount, _ := f.Metadata[f.Architecture+".ssm.time_step_rank"].(int64)
	keyHeadCount, _ := f.Metadata[f.Architecture+".ssm.group_count"].(int64)
	rotation.valueHeadCount = int(valueHeadCount)
	rotation.keyHeadCount = int(keyHeadCount)
	for _, name := range slices.Sorted(maps.Keys(rotation.roles)) {
		if err := rotation.checkWeight(f.Tensors[name].Shape, rotation.roles[name]); err != nil {
			return fmt.Errorf("tensor %.80q, which prism.hadamard names: %w", name, err)
		}
	}
	f.rotation = rotation
	f.Tensors[hadamardMatrixName] = newHadamardMatrix(rotation.blockSize)
	return nil
}

func readSigns(r *keyReader) map[int][]float64 {
	mode, widths, values := takeKey[string](r, "sign_mode"), takeKey[[]int64](r, "sign_widths"), takeKey[[]int64](r, "sign_values")
	if mode != "explicit" {
		r.require(mode == "identity", "sign_mode is %.80q, must be identity or explicit", mode)
		return nil
	}
	signs := map[int][]float64{}
	for _, width := range widths {
		r.require(width > 0 && width <= int64(len(values)) && signs[int(width)] == nil, "sign_widths has %d, which is repeated or not in [1, %d]", width, len(values))
		if r.err != nil {
			return nil
		}
		for _, sign := range values[:width] {
			r.require(sign == 1 || sign == -1, "sign_values has %d, must have only 1 and -1", sign)
			signs[int(width)] = append(signs[int(width)], float64(sign))
		}
		values = values[width:]
	}
	r.require(len(values) == 0, "sign_values has %d more elements than sign_widths needs", len(values))
	return signs
}

func (r *rotation) checkWeight(shape []int, role rotatedRole) error {
	switch width := (abi.Type{Shape: shape}).Last(); {
	case len(shape) < 2:
		return errors.New("the file has no such matrix")
	case width%r.blockSize != 0:
		return fmt.Errorf("its rows have %d weights, must have a multiple of block_size %d", width, r.blockSize)
	case r.signs != nil && r.signs[width] == nil:
		return fmt.Errorf("sign_widths lacks its row length %d", width)
	case role.groupsHeads && (r.keyHeadCount < 1 || r.valueHeadCount < 1 || r.valueHeadCount%r.keyHeadCount != 0 || width%r.valueHeadCount != 0):
		return fmt.Errorf("its rows of %d weights do not form %d value heads in %d groups", width, r.valueHeadCount, r.keyHeadCount)
	}
	return nil
}

// newHadamardMatrix returns Sylvester's matrix of ±1 in F16, which is exact and runs on a GPU's tensor cores.
func newHadamardMatrix(size int) quant.Tensor {
	return quant.Tensor{Type: quant.F16, Shape: []int{size, size}, Derived: true, Data: func() []byte {
		data, row := make([]byte, quant.F16.Bytes(size*size)), make([]float32, size)
		for i := range size {
			for j := range row {
				row[j] = float32(1 - bits.OnesCount(uint(i&j))%2*2)
			}
			quant.Encode(quant.F16, data[quant.F16.Bytes(i*size):], row)
		}
		return data
	}}
}

// IsRotated reports whether the model has prism.hadamard keys, so that its graph needs ApplyRotations.
func (f *File) IsRotated() bool { return f.rotation != nil }

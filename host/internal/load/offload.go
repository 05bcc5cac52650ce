package load

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/split"
)

// offload is the part of a model that runs on the CPU instead of the primary device.
type offload struct {
	layerCount       int // the first layerCount layers, with the token embedding
	expertLayerCount int // the routed experts of the first expertLayerCount layers
}

// assignSide is the split rule: split.First is the primary device, and split.Second the CPU.
func (o offload) assignSide(op abi.Op, weightName string) split.DeviceIndex {
	layer, inLayer := parseLayerIndex(weightName)
	switch {
	case op.Class() != abi.MatMul && op != abi.OpGather,
		strings.HasPrefix(weightName, "prism.hadamard."): // a rotation that all layers share runs where its input is
		return split.AnyDevice
	case inLayer && (layer < o.layerCount || op == abi.OpMatMulRouted && layer < o.expertLayerCount),
		!inLayer && op == abi.OpGather && o.layerCount > 0: // the embedding is placed with layer 0
		return split.Second
	}
	return split.First
}

// parseLayerIndex returns the N of a GGUF tensor name that starts with "blk.N.".
func parseLayerIndex(weightName string) (int, bool) {
	rest, hasPrefix := strings.CutPrefix(weightName, "blk.")
	digits, _, _ := strings.Cut(rest, ".")
	layer, err := strconv.Atoi(digits)
	return layer, hasPrefix && err == nil
}

func (o offload) describe() string {
	var parts []string
	if o.layerCount > 0 {
		parts = append(parts, fmt.Sprintf("the embedding and the first %d layers", o.layerCount))
	}
	if o.expertLayerCount > o.layerCount {
		parts = append(parts, fmt.Sprintf("the routed experts of the first %d layers", o.expertLayerCount))
	}
	return strings.Join(parts, ", and ")
}

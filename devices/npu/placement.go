package npu

import (
	"fmt"
	"maps"
	"slices"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/split"
)

const (
	cpuIndex = split.First
	npuIndex = split.Second
)

// placement assigns the ops of one model to the NPU or the CPU.
type placement struct {
	modelOps       map[abi.Op]bool
	unsupportedOps []abi.Op
	// attentionFallbackReason says why attention runs on the CPU although the provider supports the op.
	attentionFallbackReason string
}

func newPlacement(provider *provider, model devices.Model, config devices.Config) *placement {
	p := &placement{modelOps: map[abi.Op]bool{}, unsupportedOps: slices.Clone(provider.unsupportedOps)}
	if limit := provider.maxAttentionContext; limit > 0 && config.Context > limit {
		p.attentionFallbackReason = fmt.Sprintf("the context is %d; the provider supports at most %d", config.Context, limit)
	}
	for _, e := range model.Graph.Entries {
		if _, isCompiled := config.Outputs[e.Name]; !isCompiled {
			continue
		}
		for _, n := range e.Nodes {
			p.modelOps[n.Op] = true
			if n.Mode == abi.Bidirectional {
				p.attentionFallbackReason = "it is bidirectional"
			}
		}
	}
	if p.attentionFallbackReason != "" || slices.Contains(p.unsupportedOps, abi.OpAttention) {
		p.unsupportedOps = append(p.unsupportedOps, abi.OpAttention, abi.OpRope) // the CPU fuses the two
	}
	return p
}

// selectDevice is a split.Rule. It pins matmuls and sequence ops to the NPU, and leaves the elementwise and
// row-wise ops with their neighbors.
func (p *placement) selectDevice(op abi.Op, _ string) split.DeviceIndex {
	switch {
	case op == abi.OpPick:
		return split.AnyDevice
	case operators[op] == nil || slices.Contains(p.unsupportedOps, op):
		return cpuIndex
	case op.Class() == abi.MatMul || op.Class() == abi.Sequence:
		return npuIndex
	}
	return split.AnyDevice
}

func (p *placement) logReport(log zerolog.Logger) {
	opsByDevice := map[split.DeviceIndex][]string{}
	for _, op := range slices.Sorted(maps.Keys(p.modelOps)) {
		if op.Class() != abi.Source && op.State() != abi.KVCache { // a KV cache write follows its attention
			index := p.selectDevice(op, "")
			opsByDevice[index] = append(opsByDevice[index], string(op))
		}
	}
	event := log.Info().Strs("npu", opsByDevice[npuIndex]).Strs("cpu", opsByDevice[cpuIndex])
	if p.attentionFallbackReason != "" && p.modelOps[abi.OpAttention] {
		event.Str("attention_on_cpu_because", p.attentionFallbackReason)
	}
	event.Msg("placement")
}

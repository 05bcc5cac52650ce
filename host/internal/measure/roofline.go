package measure

import (
	"maps"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/host/internal/load"
)

// MeasureReadBandwidth returns the CPU's read bandwidth over the model's memory-mapped weights, in bytes/s.
func MeasureReadBandwidth(p *load.Program, threads int) float64 {
	remainingBytes := 2 << 30 // exceeds any last-level cache
	var regions [][]byte
	for _, name := range slices.Sorted(maps.Keys(p.File.Tensors)) {
		if t := p.File.Tensors[name]; !t.Derived && remainingBytes > 0 {
			regions = append(regions, t.Data())
			remainingBytes -= t.Bytes()
		}
	}
	return cpu.MeasureReadBandwidth(regions, threads)
}

// CountDecodeBytes returns the minimum memory traffic of a batch-1 decode step at position: the matmul
// weights, the KV cache and the recurrent state.
func CountDecodeBytes(model devices.Model, config devices.Config, position int) (int, error) {
	lowered, err := plan.Lower(model, config)
	if err != nil {
		return 0, err
	}
	bytes := 0
	for _, n := range lowered.Entry(abi.EntryMain).Nodes {
		switch {
		case n.Op.State() == abi.Recurrent:
			bytes += n.State.Bytes
		case n.Op == abi.OpMatMul:
			bytes += n.In[1].Constant.Type.Bytes(n.Last() * n.In[1].Last())
		case n.Op.Class() == abi.MatMul: // a matrix for each head, or for each selected expert
			bytes += n.In[1].Constant.Type.Bytes(n.Size() * n.In[1].Last())
		case n.Op == abi.OpStore && n.Attrs.Window > 0:
			bytes += n.State.Type.Bytes(n.Size()) * min(position, n.Attrs.Window)
		case n.Op.State() == abi.KVCache:
			bytes += n.State.Type.Bytes(n.Size()) * countReadRows(n, position)
		}
	}
	return bytes, nil
}

// countReadRows returns the rows of a KV cache without a window that a token reads. A selection limits them.
func countReadRows(kvCache *plan.Node, position int) (rowCount int) {
	for _, user := range kvCache.Users {
		tokenCount := position
		if selection := user.FindInput("selection"); selection != nil {
			tokenCount = min(position, selection.Last()*selection.BlockTokens())
		}
		rowCount = max(rowCount, tokenCount/kvCache.BlockTokens())
	}
	return rowCount
}

package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// Build validates the model and converts it to the IR: constants are folded lazily, dead nodes are
// removed and cache memory is laid out. It applies no rewrites, so the result can be partitioned and
// exported. It reads no weight bytes.
func Build(model devices.Model, config devices.Config) (*Model, error) {
	if err := errors.Join(model.Graph.Validate(), checkConfig(config)); err != nil {
		return nil, err
	}
	m := &Model{Config: config, BlockBytes: make([]int, len(config.CacheGroups))}
	for _, name := range slices.Sorted(maps.Keys(config.Outputs)) {
		source := model.Graph.Entry(name)
		if source == nil {
			return nil, fmt.Errorf("the graph has no entry %q", name)
		}
		e, err := buildEntry(source, model.Weights, config.Outputs[name])
		if err != nil {
			return nil, fmt.Errorf("entry %q: %w", name, err)
		}
		e.MaxTokens = config.GetMaxTokens(name)
		e.MaxOutputs = config.MaxOutputs
		if err := errors.Join(checkPositive("MaxTokens", e.MaxTokens), m.layOutState(e)); err != nil {
			return nil, fmt.Errorf("entry %q: %w", name, err)
		}
		m.Entries = append(m.Entries, e)
	}
	return m, nil
}

// Lower is Build followed by the rewrites that prepare each entry for NewSchedule on one device.
func Lower(model devices.Model, config devices.Config) (*Model, error) {
	m, err := Build(model, config)
	if err != nil {
		return nil, err
	}
	for _, e := range m.Entries {
		e.updateUsers()
		for _, rewrite := range []func(*Entry){splitSlicedMatMuls, applyRowScales, pick.hoist, poolFirst.hoist} {
			rewrite(e)
			e.removeDeadNodes()
			e.updateUsers()
		}
		e.isLowered = true
	}
	return m, nil
}

func checkConfig(c devices.Config) error {
	if len(c.Outputs) == 0 {
		return errors.New("invalid Config: Outputs is empty, must name at least one entry")
	}
	if c.Context < 1 || c.Context > abi.MaxContext {
		return fmt.Errorf("invalid Config: Context is %d, must be in [1, %d]", c.Context, abi.MaxContext)
	}
	return errors.Join(
		checkPositive("MaxTokens", c.MaxTokens), checkPositive("MaxOutputs", c.MaxOutputs), checkPositive("MaxSequences", c.MaxSequences),
		checkCacheType("KeyType", c.KeyType), checkCacheType("ValueType", c.ValueType),
	)
}

func checkPositive(field string, value int) error {
	if value < 1 {
		return fmt.Errorf("invalid Config: %s is %d, must be at least 1", field, value)
	}
	return nil
}

func checkCacheType(field string, t quant.Type) error {
	if t != quant.F32 && t != quant.F16 && t != quant.Q80 {
		return fmt.Errorf("invalid Config: %s is %v, must be F32, F16 or Q8_0", field, t)
	}
	return nil
}

func buildEntry(source *abi.Entry, weights map[string]quant.Tensor, outputs []string) (*Entry, error) {
	types, err := source.Types()
	if err != nil {
		return nil, err
	}
	constants, err := FoldConstants(source, types, weights)
	if err != nil {
		return nil, err
	}
	e := &Entry{
		Name: source.Name, Outputs: map[string]*Node{},
		vocabularySize: source.Vocabulary(), maxPositions: source.MaxPositions(),
	}
	for i, n := range source.Nodes {
		node := &Node{Type: types[i], Op: n.Op, Attrs: n.Attrs, At: n.At, Constant: constants[i]}
		if node.Constant == nil {
			for _, input := range n.Inputs {
				node.In = append(node.In, e.Nodes[input])
			}
		}
		e.Nodes = append(e.Nodes, node)
	}
	for _, name := range outputs {
		i, ok := source.Outputs[name]
		if !ok {
			return nil, fmt.Errorf("there is no output %q", name)
		}
		e.Outputs[name] = e.Nodes[i]
	}
	e.removeDeadNodes()
	for _, n := range e.Nodes {
		e.needsWholeSequence = e.needsWholeSequence || n.Op.NeedsWholeSequence(n.Attrs.Mode)
		switch n.Op {
		case abi.OpInput:
			e.inputs = append(e.inputs, n)
		case abi.OpRopeAxes, abi.OpAttentionSpans:
			e.ReadsMediaLayout = true
			e.RopeStart = min(e.RopeStart, n.Attrs.Start)
		}
		if n.Op.Has(abi.ReadsLargeTable) {
			if table := n.In[0].Constant; table.Derived && table.View == nil && table.Bytes() > maxComputedTableBytes {
				return nil, fmt.Errorf("%s: its table of %d bytes is computed or repacked, and not memory-mapped; the limit for such a table is %d bytes",
					n.Op, table.Bytes(), maxComputedTableBytes)
			}
		}
	}
	return e, nil
}

// maxComputedTableBytes bounds a table that a step evaluates in host memory, outside every device's footprint.
const maxComputedTableBytes = 1 << 28

// removeDeadNodes drops the nodes that no output depends on, and renumbers the rest.
func (e *Entry) removeDeadNodes() {
	live := map[*Node]bool{}
	for _, n := range e.Outputs {
		live[n] = true
	}
	for _, n := range slices.Backward(e.Nodes) {
		if live[n] {
			for _, in := range n.In {
				live[in] = true
			}
		}
	}
	e.Nodes = slices.DeleteFunc(e.Nodes, func(n *Node) bool { return !live[n] })
	for i, n := range e.Nodes {
		n.ID = i
	}
}

// updateUsers recomputes Node.Users and Node.Output, and points each view directly at its source.
func (e *Entry) updateUsers() {
	for _, n := range e.Nodes {
		n.Users = nil
		n.Output = false
		if n.isView() {
			n.In[0] = n.ViewSource()
			continue
		}
		for _, in := range n.In {
			in.ViewSource().Users = append(in.ViewSource().Users, n)
		}
	}
	for _, n := range e.Outputs {
		n.ViewSource().Output = true
	}
}

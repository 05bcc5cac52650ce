package plan

import (
	"slices"

	"github.com/archhost/archhost/abi"
)

// FindInput returns the input that has the given name in the op table, or nil if the op or the node lacks it.
func (n *Node) FindInput(name string) *Node {
	i := slices.IndexFunc(abi.Specs(), func(spec abi.Spec) bool { return spec.Op == n.Op })
	for j, input := range abi.Specs()[i].Inputs {
		if j < len(n.In) && (input == name || input == name+"?") {
			return n.In[j]
		}
	}
	return nil
}

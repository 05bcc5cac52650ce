package plan

import "slices"

// findDeadCache returns the index of a store among candidates whose KV cache region the store n can take over, or -1.
// n must depend on every reader of that region. This is valid only for an entry point that runs a sequence in one step.
func (e *Entry) findDeadCache(n *Node, state State, candidates []*Node) int {
	isAncestor := make([]bool, len(e.Nodes))
	isAncestor[n.ID] = true
	isPending := map[*Node]bool{} // read by a node that n does not depend on
	for _, user := range slices.Backward(e.Nodes) {
		for _, in := range user.In {
			if isAncestor[user.ID] {
				isAncestor[in.ID] = true
			} else if in.State != nil {
				isPending[in] = true
			}
		}
	}
	return slices.IndexFunc(candidates, func(store *Node) bool {
		return !isPending[store] && store.State.Group == state.Group && store.State.Bytes == state.Bytes
	})
}

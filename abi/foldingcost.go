package abi

import "fmt"

// checkFoldingCost bounds the elements that constant folding computes at load, in proportion to the weights.
func (e *Entry) checkFoldingCost(types []Type) error {
	const maxPasses, baseBudget = 8, 1 << 24
	weights, weightElements := map[string]int{}, 0
	for i, n := range e.Nodes {
		if n.Op == OpWeight {
			weightElements += types[i].Size() - weights[n.Name]
			weights[n.Name] = types[i].Size()
		}
	}
	cost, budget := 0, baseBudget+maxPasses*weightElements
	liveElements := make([]int, len(e.Nodes)) // the float64 elements that may be live while a node is evaluated
	for i, n := range e.Nodes {
		if types[i].Rows != Static {
			continue
		}
		size := types[i].Size()
		cost += n.countFoldedElements(types[i])
		if n.Op.Class() == Elementwise {
			liveElements[i] = size
		}
		for _, input := range n.Inputs {
			liveElements[i] += liveElements[input]
		}
		switch {
		case cost > budget:
			return fmt.Errorf("%s: static nodes compute %d elements; these weights allow %d", n.describeLocation(i), cost, budget)
		case liveElements[i] > MaxStaticArithmetic:
			return fmt.Errorf("%s: a static value takes arithmetic on more than %d elements; apply it to the activations instead", n.describeLocation(i), MaxStaticArithmetic)
		case n.Op == OpConcat && size > baseBudget+weightElements:
			return fmt.Errorf("%s: a static value of %d elements is more than all the weights", n.describeLocation(i), size)
		}
	}
	return e.checkRefoldingCost(types, budget)
}

// checkRefoldingCost applies the budget to the evaluation that actually runs. Each constant that is read is
// evaluated from the weights without caching, so a shared subexpression counts once for each reader.
func (e *Entry) checkRefoldingCost(types []Type, budget int) error {
	isRead := make([]bool, len(e.Nodes))
	for _, i := range e.Outputs {
		isRead[i] = true
	}
	for i, n := range e.Nodes {
		for _, input := range n.Inputs {
			isRead[input] = isRead[input] || types[i].Rows != Static
		}
	}
	cost, expressionCost := 0, make([]int, len(e.Nodes))
	for i, n := range e.Nodes {
		if types[i].Rows != Static {
			continue
		}
		expressionCost[i] = n.countFoldedElements(types[i])
		for _, input := range n.Inputs {
			expressionCost[i] = min(expressionCost[i]+expressionCost[input], budget+1)
		}
		if isRead[i] {
			cost += expressionCost[i]
		}
		if cost > budget {
			return fmt.Errorf("%s: computing each static value that is read takes more than the %d elements that these weights allow", n.describeLocation(i), budget)
		}
	}
	return nil
}

// countFoldedElements returns the number of elements that a constant node computes, excluding its inputs.
func (n *Node) countFoldedElements(t Type) int {
	if n.Op == OpWeight || n.Op == OpReshape {
		return 0
	}
	return t.Size()
}

package grammar

import (
	"errors"
	"fmt"
	"slices"
)

// pruneAndValidate removes unproductive alternatives, so that generation never reaches a dead end,
// and rejects left recursion.
func (p *parser) pruneAndValidate(root *node) error {
	productive := findMatchingNodes(p.nodes, true)
	if !productive[root.id] {
		return errors.New("no text can satisfy the grammar")
	}
	for _, n := range p.nodes {
		if n.kind == nodeChoice {
			n.children = slices.DeleteFunc(n.children, func(child *node) bool { return !productive[child.id] })
		} else if n.kind == nodeRepeat && !productive[n.children[0].id] {
			n.high = 0
		} else if n.kind == nodePermutation {
			for i, item := range n.children[1:] {
				if !productive[item.id] {
					n.high |= 1 << i
				}
			}
		}
	}
	nullable := findMatchingNodes(p.nodes, false)
	if rule := findLeftRecursion(p.nodes, nullable); rule != nil {
		return fmt.Errorf("the grammar's rule %q is left-recursive; write the repetition with * or +", p.getRuleName(rule))
	}
	return nil
}

// findMatchingNodes returns, by node ID, the productive nodes or, without allowBytes, the nullable ones.
func findMatchingNodes(nodes []*node, allowBytes bool) []bool {
	parents := make([][]int32, len(nodes))
	// missingCount is the number of children that must still match: all of a sequence, the required
	// items of a permutation, or one of a choice.
	missingCount := make([]int32, len(nodes))
	queue := make([]int32, 0, len(nodes))
	for _, n := range nodes {
		for i, child := range n.children {
			if n.kind == nodePermutation && (i == 0 || n.low&(1<<(i-1)) == 0) {
				continue
			}
			parents[child.id] = append(parents[child.id], n.id)
			if n.kind == nodeSequence || n.kind == nodePermutation {
				missingCount[n.id]++
			}
		}
		if n.kind == nodeChoice || n.kind == nodeCounterScope || n.kind == nodeCount || n.kind == nodeRepeat && n.low > 0 || n.kind == nodeBytes && !allowBytes {
			missingCount[n.id] = 1
		}
		if missingCount[n.id] == 0 {
			queue = append(queue, n.id)
		}
	}
	matches := make([]bool, len(nodes))
	for ; len(queue) > 0; queue = queue[1:] {
		matches[queue[0]] = true
		for _, parent := range parents[queue[0]] {
			missingCount[parent]--
			if missingCount[parent] == 0 {
				queue = append(queue, parent)
			}
		}
	}
	return matches
}

// findLeftRecursion returns a left-recursive rule, or nil. The depth-first search has an explicit
// stack, since a chain of rules can be as long as the grammar.
func findLeftRecursion(nodes []*node, nullable []bool) *node {
	onStack := make([]bool, len(nodes))
	nextChild := make([]int32, len(nodes))
	var stack []*node
	for _, start := range nodes {
		if start.isRule {
			stack = append(stack, start)
		}
		for len(stack) > 0 {
			n := stack[len(stack)-1]
			index := int(nextChild[n.id])
			onStack[n.id] = index < len(n.children) && (n.kind != nodeSequence || index == 0 || nullable[n.children[index-1].id])
			if !onStack[n.id] {
				stack = stack[:len(stack)-1]
				continue
			}
			child := n.children[index]
			if onStack[child.id] {
				return child
			}
			nextChild[n.id]++
			stack = append(stack, child)
		}
	}
	return nil
}

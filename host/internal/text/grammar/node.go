package grammar

import "math"

type nodeKind uint8

const (
	nodeBytes    nodeKind = iota // one byte in [low, high]
	nodeSequence                 // the concatenation of the children
	nodeChoice                   // any one child
	nodeRepeat                   // the only child, from low to high times
	// nodePermutation matches children[1:] in any order, each at most once, separated by children[0].
	// low is the bit mask of the required ones, and high that of the unproductive ones.
	nodePermutation
	// nodeCounterScope matches its only child, which must pass through from low to high nodeCount nodes.
	nodeCounterScope
	// nodeCount matches its only child and counts one. It must be in tail position in its scope, so
	// that the frame below its own is the counter.
	nodeCount
	nodeCounter // the kind of counterNode
)

// counterNode is the node of the frame that holds the remaining counts of a nodeCounterScope.
var counterNode = &node{kind: nodeCounter}

const unbounded = math.MaxInt32

// node is a node of a byte-level grammar's syntax graph.
type node struct {
	kind      nodeKind
	isRule    bool // a named nodeChoice; every cycle passes through one
	low, high int32
	id        int32 // the index in nodeList.nodes
	children  []*node
}

// Heap bytes for a node and for a child pointer. During compilation they include slice growth and
// the tables of pruneAndValidate.
const (
	retainedNodeBytes = 48
	compileNodeBytes  = retainedNodeBytes + 56
	compileChildBytes = 24
)

// nodeList allocates nodes, and assigns their IDs.
type nodeList struct {
	memory            *memoryAccount
	nodes             []*node
	byteRanges        map[[2]rune]*node // by low and high
	continuationBytes [4]*node          // by the number of UTF-8 continuation bytes
}

// addNode charges for the node. The caller charges for its children as it collects them.
func (l *nodeList) addNode(n node) *node {
	l.memory.charge(compileNodeBytes)
	n.id = int32(len(l.nodes))
	l.nodes = append(l.nodes, &n)
	return &n
}

func (l *nodeList) appendChild(children []*node, child *node) []*node {
	l.memory.charge(compileChildBytes)
	return append(children, child)
}

func (l *nodeList) addGroup(kind nodeKind, children ...*node) *node {
	if len(children) == 1 {
		return children[0]
	}
	return l.addNode(node{kind: kind, children: children})
}

func (l *nodeList) addByteRange(low, high rune) *node {
	key := [2]rune{low, high}
	if l.byteRanges[key] == nil {
		l.byteRanges[key] = l.addNode(node{kind: nodeBytes, low: low, high: high})
	}
	return l.byteRanges[key]
}

package grammar

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
)

const (
	// maxStacks limits the parse stacks of one state. Dropping the others forbids some valid
	// outputs, and allows no invalid one.
	maxStacks = 1 << 14
	// maxStepWork limits the frames visited for one token, to about 0.1 s. Creating a frame costs
	// newFrameWork visits.
	maxStepWork  = 1 << 21
	newFrameWork = 12
)

// Heap bytes of each object's fixed part, with its entry in the interning map.
const (
	automatonBytes = 1024
	frameBytes     = 128
	stateBytes     = 160
	maskBytes      = 80
)

var errStepWork = fmt.Errorf("%w: it is so ambiguous that one token takes more than %d steps", ErrTooComplex, maxStepWork)

// frame is the top of an immutable parse stack, which holds what remains to be matched. Frames are
// interned, so equal stacks are one pointer.
type frame struct {
	frameKey
	id        uint64
	lastVisit uint64 // the ID of the last expand call that reached it
	// clamped is the same stack without the repetition counts that no single token can exhaust.
	clamped *frame
}

type frameKey struct {
	node *node
	// For nodeRepeat and nodeCounter, low and high are the remaining minimum and maximum counts. For nodeSequence,
	// low is the index of the next child. For nodePermutation, low is the bit mask of the matched items.
	low, high int32
	parent    *frame
}

// state is a DFA state: the set of parse stacks for the text so far, each with nodeBytes on top.
type state struct {
	stacks    []*frame
	accepting bool
	next      []*state // by byte class; an entry is nil until it is computed
	mask      []uint32
}

// automaton builds the states of a grammar lazily. It is not safe for concurrent use.
type automaton struct {
	maxTokenBytes int32
	byteClasses   [256]uint8 // equivalence classes: no node distinguishes the bytes of one class
	start, dead   *state

	frames map[frameKey]*frame
	states map[string]*state
	masks  map[uint64][]uint32 // by hash
	lastID uint64              // of frames and of expand calls
	work   int                 // for the current token

	memory                *memoryAccount
	nodeBytes, cacheBytes int // charged for the nodes, and for frames, states, masks and scratch buffers

	// Scratch buffers.
	pending, found []*frame
	stateKey       []byte
}

// newAutomaton takes over nodes, which the caller has charged to memory.
func newAutomaton(nodes []*node, root *node, maxTokenBytes int, memory *memoryAccount) (*automaton, error) {
	a := &automaton{maxTokenBytes: int32(maxTokenBytes), dead: new(state), memory: memory, nodeBytes: automatonBytes}
	var startsClass [257]uint8
	for _, n := range nodes {
		a.nodeBytes += retainedNodeBytes + 8*cap(n.children)
		if n.kind == nodeBytes {
			startsClass[n.low] = 1
			startsClass[n.high+1] = 1
		}
	}
	for b := 1; b < len(a.byteClasses); b++ {
		a.byteClasses[b] = a.byteClasses[b-1] + startsClass[b]
	}
	a.start = a.dead
	a.resetCache()
	a.start = a.expand([]*frame{a.push(root, nil)})
	if a.work > maxStepWork {
		return nil, errStepWork
	}
	return a, memory.err
}

func (a *automaton) usedBytes() int { return a.nodeBytes + a.cacheBytes }

func (a *automaton) chargeCache(bytes int) {
	a.cacheBytes += bytes
	a.memory.charge(bytes)
}

// resetCache drops all frames, states and masks but the start state's. Any other state that is
// still in use must be passed to retainState.
func (a *automaton) resetCache() {
	a.memory.release(a.cacheBytes)
	a.cacheBytes = 0
	a.frames = map[frameKey]*frame{}
	a.states = map[string]*state{}
	a.masks = map[uint64][]uint32{}
	a.pending = nil
	a.found = nil
	a.start = a.retainState(a.start)
}

// retainState interns a state from before resetCache again. The copy has no transitions, so it
// keeps no other old state reachable.
func (a *automaton) retainState(old *state) *state {
	for _, stack := range old.stacks {
		for _, top := range [...]*frame{stack, stack.clamped} {
			for f := top; f != nil && a.frames[f.frameKey] == nil; f = f.parent {
				a.frames[f.frameKey] = f
				a.chargeCache(frameBytes)
			}
		}
	}
	s := a.internState(old.stacks, old.accepting)
	if old.mask != nil {
		s.mask = a.internMask(old.mask)
	}
	return s
}

func (a *automaton) push(n *node, parent *frame) *frame {
	if n.kind == nodeRepeat {
		return a.internFrame(frameKey{n, n.low, n.high, parent})
	}
	return a.internFrame(frameKey{node: n, parent: parent})
}

// internFrame returns the unique frame with a key.
func (a *automaton) internFrame(key frameKey) *frame {
	if f := a.frames[key]; f != nil {
		return f
	}
	a.lastID++
	f := &frame{frameKey: key, id: a.lastID}
	a.frames[key] = f
	a.work += newFrameWork
	a.chargeCache(frameBytes)
	if key.high > a.maxTokenBytes {
		key.low = min(key.low, a.maxTokenBytes+1)
		key.high = unbounded
	}
	if key.parent != nil {
		key.parent = key.parent.clamped
	}
	f.clamped = a.internFrame(key) // f itself, if no count was clamped
	return f
}

// expand computes the epsilon closure of the pending stacks, and returns it as a state.
func (a *automaton) expand(pending []*frame) *state {
	a.lastID++
	visit := a.lastID
	found := a.found[:0]
	accepting := false
	for len(pending) > 0 && len(found) < maxStacks {
		f := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if f == nil {
			accepting = true
			continue
		}
		if f.lastVisit == visit {
			continue
		}
		f.lastVisit = visit
		if a.addWork(1) {
			return a.dead
		}
		switch n := f.node; n.kind {
		case nodeBytes:
			found = append(found, f)
		case nodeChoice:
			a.memory.reserveExtra(16 * (len(pending) + len(n.children)))
			for _, child := range n.children {
				if a.overLimit() {
					return a.dead
				}
				pending = append(pending, a.push(child, f.parent))
			}
		case nodeSequence:
			pending = append(pending, a.pushNextChild(f))
		case nodeRepeat:
			if f.high > 0 {
				pending = append(pending, a.push(n.children[0], a.decrementRepeat(f)))
			}
			if f.low == 0 {
				pending = append(pending, f.parent)
			}
		case nodePermutation:
			pending = a.expandPermutation(pending, f)
		case nodeCounterScope:
			pending = append(pending, a.push(n.children[0], a.internFrame(frameKey{counterNode, n.low, n.high, f.parent})))
		case nodeCount:
			if f.parent.high > 0 {
				pending = append(pending, a.push(n.children[0], a.decrementCounts(f.parent)))
			}
		case nodeCounter:
			if f.low == 0 {
				pending = append(pending, f.parent)
			}
		}
	}
	a.chargeCache(8 * (cap(pending) - cap(a.pending) + cap(found) - cap(a.found)))
	a.pending = pending
	a.found = found
	return a.internState(found, accepting)
}

// addWork counts work for the current token, and reports whether a limit is exceeded.
func (a *automaton) addWork(work int) bool {
	a.work += work
	return a.overLimit()
}

func (a *automaton) overLimit() bool { return a.work > maxStepWork || a.memory.err != nil }

// pushNextChild enters a sequence's next child. The last child replaces the sequence's frame, as in
// a tail call, so right recursion does not grow the stack.
func (a *automaton) pushNextChild(f *frame) *frame {
	switch remaining := f.node.children[f.low:]; len(remaining) {
	case 0:
		return f.parent
	case 1:
		return a.push(remaining[0], f.parent)
	default:
		return a.push(remaining[0], a.internFrame(frameKey{node: f.node, low: f.low + 1, parent: f.parent}))
	}
}

// expandPermutation appends a stack for each item that may come next and, once all required items
// have matched, the stack after the permutation.
func (a *automaton) expandPermutation(pending []*frame, f *frame) []*frame {
	n := f.node
	if n.low&^f.low == 0 {
		pending = append(pending, f.parent)
	}
	for i, item := range n.children[1:] {
		if (f.low|n.high)&(1<<i) != 0 {
			continue
		}
		stack := a.push(item, a.internFrame(frameKey{node: n, low: f.low | 1<<i, parent: f.parent}))
		if f.low != 0 {
			stack = a.push(n.children[0], stack)
		}
		pending = append(pending, stack)
	}
	return pending
}

// decrementRepeat returns the stack after one more iteration of a repetition.
func (a *automaton) decrementRepeat(f *frame) *frame {
	if f.high == 1 {
		return f.parent
	}
	return a.decrementCounts(f)
}

func (a *automaton) decrementCounts(f *frame) *frame {
	key := f.frameKey
	key.low = max(key.low-1, 0)
	if key.high != unbounded {
		key.high--
	}
	return a.internFrame(key)
}

// internState returns the unique state with these stacks, which it sorts in place.
func (a *automaton) internState(stacks []*frame, accepting bool) *state {
	if len(stacks) == 0 && !accepting {
		return a.dead
	}
	slices.SortFunc(stacks, func(x, y *frame) int { return cmp.Compare(x.id, y.id) })
	stacks = slices.Compact(stacks)
	a.stateKey = a.stateKey[:0]
	for _, f := range stacks {
		a.stateKey = binary.AppendUvarint(a.stateKey, f.id)
	}
	if accepting {
		a.stateKey = append(a.stateKey, 0)
	}
	s := a.states[string(a.stateKey)]
	if s == nil {
		s = &state{stacks: slices.Clone(stacks), accepting: accepting, next: make([]*state, int(a.byteClasses[255])+1)}
		a.states[string(a.stateKey)] = s
		// A pointer counts 9 bytes, for the allocator's size classes.
		a.chargeCache(stateBytes + len(a.stateKey) + 9*(cap(s.stacks)+len(s.next)))
	}
	return s
}

// clampState returns a state that allows the same tokens as s. A string with a large maxLength
// then needs one mask, and not one for each length.
func (a *automaton) clampState(s *state) *state {
	stacks := a.found[:0]
	for _, f := range s.stacks {
		stacks = append(stacks, f.clamped)
	}
	return a.internState(stacks, s.accepting)
}

// step returns the state after one byte. s must not be the dead state.
func (a *automaton) step(s *state, b byte) *state {
	if next := s.next[a.byteClasses[b]]; next != nil {
		return next
	}
	return a.computeTransition(s, b)
}

// computeTransition handles a miss in s.next. A result that hit a limit is not cached.
func (a *automaton) computeTransition(s *state, b byte) *state {
	if a.addWork(1 + len(s.stacks)/32) {
		return a.dead
	}
	pending := a.pending[:0]
	for _, f := range s.stacks {
		if f.node.low <= int32(b) && int32(b) <= f.node.high {
			pending = append(pending, f.parent)
		}
	}
	next := a.expand(pending)
	if !a.overLimit() {
		s.next[a.byteClasses[b]] = next
	}
	return next
}

// consume returns the state after text.
func (a *automaton) consume(s *state, text []byte) *state {
	for i := 0; i < len(text) && s != a.dead; i++ {
		s = a.step(s, text[i])
	}
	return s
}

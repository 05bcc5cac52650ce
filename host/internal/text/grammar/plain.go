package grammar

import (
	"slices"
	"unicode/utf8"
)

// A plain token consists of whole characters that a JSON string may hold unescaped, as most tokens
// do. If a state accepts any n plain characters, its mask starts from the precomputed mask of the
// plain tokens up to that length, and the trie walk skips them.
const (
	maxPlainLength = 24
	notPlain       = maxPlainLength + 1
)

var plainRunes = newSetOfRunes('"', '\\').complement().subtract(runeSet{{0, 0x1F}})

// getPlainLength returns a token's length in characters, or notPlain.
func getPlainLength(piece []byte) uint8 {
	if !utf8.Valid(piece) || slices.ContainsFunc(piece, func(b byte) bool { return b < ' ' || b == '"' || b == '\\' }) {
		return notPlain
	}
	return uint8(min(utf8.RuneCount(piece), notPlain))
}

// plainCharacter matches one plain character. As a constant, it is outside the memory budget.
var plainCharacter = newParser(&memoryAccount{reservedBytes: maxGrammarBytes}).addRuneSet(plainRunes)

// countPlainCharacters returns how many arbitrary plain characters s accepts, up to maxPlainLength.
func (a *automaton) countPlainCharacters(s *state) uint8 {
	const maxStates = 256
	visited := []*state{s}
	frontier := []*state{s}
	for count := range uint8(maxPlainLength) {
		successors, ok := a.consumeAll(frontier, plainCharacter)
		if !ok || len(visited) > maxStates {
			return count
		}
		frontier = slices.DeleteFunc(successors, func(s *state) bool { return slices.Contains(visited, s) })
		visited = append(visited, frontier...)
	}
	return maxPlainLength
}

// consumeAll reports whether every state in from has a transition for every text of the acyclic
// node n, and returns the states that are reached.
func (a *automaton) consumeAll(from []*state, n *node) (to []*state, ok bool) {
	addState := func(s *state) {
		if !slices.Contains(to, s) {
			to = append(to, s)
		}
	}
	switch n.kind {
	case nodeSequence:
		for _, child := range n.children {
			from, ok = a.consumeAll(from, child)
			if !ok {
				return nil, false
			}
		}
		return from, true
	case nodeChoice:
		for _, child := range n.children {
			successors, ok := a.consumeAll(from, child)
			if !ok {
				return nil, false
			}
			for _, s := range successors {
				addState(s)
			}
		}
	default:
		for _, s := range from {
			for b := n.low; b <= n.high; b++ {
				if b == n.low || a.byteClasses[b] != a.byteClasses[b-1] {
					addState(a.step(s, byte(b)))
				}
			}
		}
	}
	return to, !slices.Contains(to, a.dead)
}

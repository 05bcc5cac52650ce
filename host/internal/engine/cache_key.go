package engine

import (
	"maps"
	"slices"
	"strconv"
)

// ExtraKey is the hash of an input, other than token ids, on which the KV cache depends from a
// position on: an image from its first placeholder token, or an adapter from position 0.
type ExtraKey struct {
	Position int
	Hash     string
}

// cacheKey identifies the KV cache of a sequence. Two keys share a prefix only as far as both their
// tokens and their extra keys are equal.
type cacheKey struct {
	tokens    []int32
	extraKeys []ExtraKey // in ascending order of position, at most one for each
}

// mergeExtraKeys returns cacheKey.extraKeys for a request. The scope is the key at position 0.
func mergeExtraKeys(scope string, keys []ExtraKey) []ExtraKey {
	hashes := map[int]string{0: strconv.Quote(scope)}
	for _, key := range keys {
		hashes[key.Position] += strconv.Quote(key.Hash) // quoted, so that concatenation is unambiguous
	}
	var merged []ExtraKey
	for _, position := range slices.Sorted(maps.Keys(hashes)) {
		merged = append(merged, ExtraKey{position, hashes[position]})
	}
	return merged
}

// edge selects a child in the prefix cache's radix tree.
type edge struct {
	token     int32
	extraHash string
}

// getSegment returns the edge at a position, and the tokens from there up to the next extra key.
func (k cacheKey) getSegment(position int) (edge, []int32) {
	e := edge{token: k.tokens[position]}
	next, found := slices.BinarySearchFunc(k.extraKeys, position, func(key ExtraKey, position int) int {
		return key.Position - position
	})
	if found {
		e.extraHash = k.extraKeys[next].Hash
		next++
	}
	end := len(k.tokens)
	if next < len(k.extraKeys) {
		end = min(end, k.extraKeys[next].Position)
	}
	return e, k.tokens[position:end]
}

func (k cacheKey) truncate(length int) cacheKey { return cacheKey{k.tokens[:length], k.extraKeys} }

// countCommonPrefix returns the number of leading positions whose KV cache is equal under both keys.
func (k cacheKey) countCommonPrefix(other cacheKey) int {
	length := 0
	for length < min(len(k.tokens), len(other.tokens)) {
		ownEdge, ownTokens := k.getSegment(length)
		otherEdge, otherTokens := other.getSegment(length)
		if ownEdge != otherEdge {
			break
		}
		length += countCommonTokens(ownTokens, otherTokens)
	}
	return length
}

func countCommonTokens(a, b []int32) int {
	count := min(len(a), len(b))
	for i := range count {
		if a[i] != b[i] {
			return i
		}
	}
	return count
}

// hitCondition says which sequences may get a prefix cache hit that ends at a position inside a page.
// The zero value admits all.
//
// A hit that could end at any token would let a client recover another's prompt one token at a time,
// from the cached token count or from latency. So a hit ends at a page boundary, or where it confirms
// only a whole message, prompt or completion.
type hitCondition struct {
	// suffix must follow the position. It is the rest of a prompt that was not computed to its end.
	suffix []int32
	// owner, unless 0, is the serial number of the only sequence admitted: the one preempted here.
	owner int64
}

// subsumes reports whether c admits every sequence that other does. rest is the tokens, from the
// position on, of the sequence that other comes from.
func (c *hitCondition) subsumes(other hitCondition, rest []int32) bool {
	if other.owner != 0 {
		return c.admits(rest, other.owner)
	}
	return c.admits(other.suffix, 0)
}

// admits reports whether a sequence, whose tokens from the position on are rest, meets the condition.
func (c *hitCondition) admits(rest []int32, serial int64) bool {
	return countCommonTokens(c.suffix, rest) == len(c.suffix) && (c.owner == 0 || c.owner == serial)
}

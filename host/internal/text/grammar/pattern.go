package grammar

import (
	"encoding/binary"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// pattern is a schema's regular expression, compiled to an NFA that matches whole strings.
type pattern struct {
	source   string
	regexp   func() *regexp.Regexp
	program  *syntax.Prog
	excluded runeSet // characters that are never generated
}

// Regex dialects disagree on whether these are white space or line ends, so \s, \S and . exclude them.
var (
	ambiguousSpaces = newRuneSet(slices.Concat(runeSet{{0x1C, 0x1F}, {0x2000, 0x200A}}, newSetOfRunes('\v', 0x85, 0xA0, 0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, 0xFEFF))...)
	dotRunes        = newSetOfRunes('\n', '\r', 0x2028, 0x2029).complement()
	escapeSequence  = regexp.MustCompile(`\\u[0-9a-fA-F]{4}|\\u\{[0-9a-fA-F]+\}|\\.`)
)

// Heap bytes of a pattern. They are charged in advance, since package syntax allows 128 MiB.
const (
	patternBytesPerSourceByte   = 256
	patternBytesPerUnicodeClass = 32 << 10
	patternBytesPerInstruction  = 384
)

// compilePattern translates an ECMAScript pattern to Go's syntax and compiles it. After an error,
// which it reports at location, it returns nil.
func (w *schemaWriter) compilePattern(location *jsonValue, source string) *pattern {
	if p := w.patterns[source]; p != nil {
		w.addWork(len(p.program.Inst))
		return p
	}
	unicodeClassCount := strings.Count(source, `\p`) + strings.Count(source, `\P`)
	if !w.memory.charge(patternBytesPerSourceByte*len(source) + patternBytesPerUnicodeClass*unicodeClassCount) {
		return nil
	}
	p := &pattern{source: source}
	translated := escapeSequence.ReplaceAllStringFunc(source, func(escape string) string {
		if code, ok := strings.CutPrefix(escape, `\u`); ok && code != "" {
			return `\x{` + strings.Trim(code, "{}") + "}"
		}
		if strings.EqualFold(escape, `\s`) {
			p.excluded = ambiguousSpaces
		}
		return escape
	})
	unanchored := `(?s:.*)(?:` + translated + `)(?s:.*)` // a pattern may match anywhere
	tree, err := syntax.Parse(translated, syntax.Perl)
	if err == nil {
		tree, err = syntax.Parse(unanchored, syntax.Perl)
	}
	if err == nil {
		if !w.memory.charge(estimateProgramBytes(tree)) {
			return nil
		}
		p.program, err = syntax.Compile(tree.Simplify())
	}
	if err != nil {
		w.fail(location, "the pattern cannot be enforced: %.200s", err)
		return nil
	}
	if slices.ContainsFunc(p.program.Inst, isWordBoundary) {
		w.fail(location, "a pattern with a word boundary cannot be enforced")
		return nil
	}
	p.regexp = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(unanchored) })
	w.patterns[source] = p
	w.addWork(len(p.program.Inst))
	return p
}

func isWordBoundary(i syntax.Inst) bool {
	return i.Op == syntax.InstEmptyWidth && syntax.EmptyOp(i.Arg)&(syntax.EmptyWordBoundary|syntax.EmptyNoWordBoundary) != 0
}

// estimateProgramBytes returns the size of a regex once its counted repetitions are unrolled. The
// result saturates just above maxGrammarBytes.
func estimateProgramBytes(tree *syntax.Regexp) int {
	bytes := patternBytesPerInstruction + 8*len(tree.Rune)
	if tree.Op == syntax.OpLiteral {
		bytes = patternBytesPerInstruction * len(tree.Rune)
	}
	for _, child := range tree.Sub {
		bytes += estimateProgramBytes(child)
	}
	if tree.Op == syntax.OpRepeat {
		bytes *= max(tree.Min+1, tree.Max)
	}
	return min(bytes, maxGrammarBytes+1)
}

// transition consumes one character of a set, in one or more patterns at once.
type transition struct {
	runes   runeSet
	targets []byte // each pattern's next instruction index, as a little-endian uint32
}

// getTransitions returns the transitions of the epsilon closure of instruction pc, and whether the
// string may end there.
func (p *pattern) getTransitions(pc uint32, atStart bool) (transitions []transition, accepting bool, work int) {
	type thread struct {
		pc    uint32
		atEnd bool // it has passed a $
	}
	visited := map[thread]bool{}
	for pending := []thread{{pc: pc}}; len(pending) > 0; pending = pending[1:] {
		current := pending[0]
		if visited[current] {
			continue
		}
		visited[current] = true
		switch i := &p.program.Inst[current.pc]; i.Op {
		case syntax.InstFail:
		case syntax.InstMatch:
			accepting = true
		case syntax.InstAlt, syntax.InstAltMatch:
			pending = append(pending, thread{i.Out, current.atEnd}, thread{i.Arg, current.atEnd})
		case syntax.InstNop, syntax.InstCapture:
			pending = append(pending, thread{i.Out, current.atEnd})
		case syntax.InstEmptyWidth:
			isEndAnchor := syntax.EmptyOp(i.Arg)&(syntax.EmptyEndText|syntax.EmptyEndLine) != 0
			if isEndAnchor || atStart {
				pending = append(pending, thread{i.Out, current.atEnd || isEndAnchor})
			}
		default:
			if !current.atEnd {
				transitions = append(transitions, transition{getRunes(i).subtract(p.excluded), binary.LittleEndian.AppendUint32(nil, i.Out)})
			}
		}
	}
	return transitions, accepting, len(visited)
}

func getRunes(i *syntax.Inst) (set runeSet) {
	switch {
	case i.Op == syntax.InstRuneAnyNotNL:
		return dotRunes
	case len(i.Rune) == 1 && syntax.Flags(i.Arg)&syntax.FoldCase != 0:
		return newSetOfRunes(unicode.ToLower(i.Rune[0]), unicode.ToUpper(i.Rune[0]))
	case len(i.Rune) == 1:
		return newSetOfRunes(i.Rune[0])
	}
	for pair := range slices.Chunk(i.Rune, 2) {
		set = append(set, runeRange{pair[0], pair[1]})
	}
	return set
}

const (
	// maxCountingStates limits the states that counting a pattern's characters may add. A larger
	// maxLength is lowered, but never below minCountedLength.
	maxCountingStates = 1 << 14
	minCountedLength  = 64
	// terminatorPrefixLength is how many characters of a raw string's terminator the product
	// automaton tracks and forbids. Each one multiplies its states.
	terminatorPrefixLength = 4
)

// writeProductNFA returns the expression for the characters of the strings that match every
// pattern and have a length in range. They are JSON-escaped, unless a terminator makes them raw.
func (w *schemaWriter) writeProductNFA(patterns []*pattern, minLength, maxLength int, terminator string) string {
	type productState struct {
		targets          string // as in transition
		length           int
		terminatorPrefix string
	}
	var start []byte
	var forbidden []string
	stateCount := 0
	writeRunes := w.writeJSONRunes
	if terminator != "" {
		runes := []rune(terminator)
		forbidden = []string{string(runes[:min(len(runes), terminatorPrefixLength)])}
		stateCount = 2 * terminatorPrefixLength
		writeRunes = w.writeRawRunes
	}
	for _, p := range patterns {
		start = binary.LittleEndian.AppendUint32(start, uint32(p.program.Start))
		stateCount += len(p.program.Inst)
	}
	countLimit := max(minLength, 1) // without a maximum, all greater lengths are equivalent
	if maxLength != unbounded {
		maxLength = min(maxLength, max(minLength, maxCountingStates/stateCount, minCountedLength))
		countLimit = max(maxLength, 1)
	}
	return writeNFA(w.Builder, productState{targets: string(start)}, func(from productState, addEdge func(string, productState)) bool {
		product := []transition{{runes: anyRune}}
		accepting := from.length >= minLength && from.length <= maxLength
		for i, p := range patterns {
			pc := binary.LittleEndian.Uint32([]byte(from.targets[4*i : 4*i+4]))
			transitions, patternAccepting, work := p.getTransitions(pc, from.length == 0)
			if w.addWork(work+len(product)*len(transitions)) || !w.memory.reserveExtra(estimateProductBytes(product, transitions)) {
				return false
			}
			product = intersectTransitions(product, transitions)
			accepting = accepting && patternAccepting
		}
		for _, t := range product {
			if from.length < maxLength && w.memory.charge(len(t.targets)) {
				splitByMarkers(t.runes, from.terminatorPrefix, forbidden, func(set runeSet, prefix string) {
					addEdge(writeRunes(set), productState{string(t.targets), min(from.length+1, countLimit), prefix})
				})
			}
		}
		return accepting
	})
}

// estimateProductBytes returns an upper bound on what intersectTransitions allocates.
func estimateProductBytes(first, second []transition) int {
	countBytes := func(transitions []transition) (bytes int) {
		for _, t := range transitions {
			bytes += 64 + 16*len(t.runes) + len(t.targets)
		}
		return bytes
	}
	return len(second)*countBytes(first) + len(first)*countBytes(second)
}

// intersectTransitions returns the transitions of the product of two automata.
func intersectTransitions(first, second []transition) (product []transition) {
	for _, a := range first {
		for _, b := range second {
			if runes := a.runes.intersect(b.runes); runes != nil {
				product = append(product, transition{runes, slices.Concat(a.targets, b.targets)})
			}
		}
	}
	return product
}

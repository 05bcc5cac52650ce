package grammar

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxNesting limits the depth of parentheses in GBNF, and of arrays and objects in a schema.
const maxNesting = 200

// parser is a recursive-descent parser for GBNF, llama.cpp's grammar notation. An error discards the remaining input.
type parser struct {
	nodeList
	rules   map[string]*node
	classes map[string]*node // character classes, by source text

	source, rest string
	prefix       string           // the namespace of this source's rule names
	undefined    map[*node]string // rules that are referenced but not yet defined, with the input after their first use
	// allowExtensions enables the syntax that Permutation and writeCountedRawString write, which imported GBNF may not use.
	allowExtensions bool
	err             error
}

func newParser(memory *memoryAccount) *parser {
	return &parser{nodeList: nodeList{memory: memory, byteRanges: map[[2]rune]*node{}}, rules: map[string]*node{}, classes: map[string]*node{}}
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		line := 1 + strings.Count(p.source[:len(p.source)-len(p.rest)], "\n")
		p.err = fmt.Errorf("line %d of the grammar: %s", line, fmt.Sprintf(format, args...))
	}
	p.rest = ""
}

// parse adds the rules of source, with prefix before each name.
func (p *parser) parse(source, prefix string) error {
	source = strings.TrimPrefix(source, "\uFEFF")
	p.source = source
	p.rest = source
	p.prefix = prefix
	p.undefined = map[*node]string{}
	for p.skipSpace(); p.rest != ""; {
		name := p.parseName()
		if name == "" || !p.accept("::=") {
			p.fail("expected a rule, found %.20q", name+p.rest)
			break
		}
		rule := p.getOrAddRule(name)
		if rule.children != nil {
			p.fail("the rule %q is defined twice", name)
		}
		rule.children = []*node{p.parseAlternatives(0)}
		delete(p.undefined, rule)
	}
	if len(p.undefined) > 0 {
		first := slices.MinFunc(slices.Collect(maps.Keys(p.undefined)), func(a, b *node) int { return cmp.Compare(a.id, b.id) })
		p.rest = p.undefined[first]
		p.fail("the rule %q is not defined", p.getRuleName(first))
	}
	return cmp.Or(p.memory.err, p.err)
}

// getRuleName returns a rule's name as its author wrote it.
func (p *parser) getRuleName(rule *node) string {
	for name, candidate := range p.rules {
		if candidate == rule {
			return importPrefixPattern.ReplaceAllString(name, "")
		}
	}
	return ""
}

func (p *parser) getOrAddRule(name string) *node {
	rule := p.rules[p.prefix+name]
	if rule == nil {
		p.memory.charge(mapEntryBytes + len(p.prefix) + len(name))
		rule = p.addNode(node{kind: nodeChoice, isRule: true})
		p.rules[p.prefix+name], p.undefined[rule] = rule, p.rest
	}
	return rule
}

// skipSpace skips white space and comments or, after a memory error, the rest of the input.
func (p *parser) skipSpace() {
	if p.memory.err != nil {
		p.rest = ""
	}
	for {
		p.rest = strings.TrimLeft(p.rest, " \t\r\n")
		if !strings.HasPrefix(p.rest, "#") {
			return
		}
		_, p.rest, _ = strings.Cut(p.rest, "\n")
	}
}

func (p *parser) accept(symbol string) bool {
	p.skipSpace()
	rest, ok := strings.CutPrefix(p.rest, symbol)
	p.rest = rest
	return ok
}

func (p *parser) consumeWhile(member func(rune) bool) string {
	size := len(p.rest) - len(strings.TrimLeftFunc(p.rest, member))
	consumed := p.rest[:size]
	p.rest = p.rest[size:]
	return consumed
}

func isDigit(r rune) bool { return r >= '0' && r <= '9' }

func (p *parser) parseName() string {
	return p.consumeWhile(func(r rune) bool {
		return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || isDigit(r) || r == '-' || r == '_'
	})
}

func (p *parser) parseAlternatives(depth int) *node {
	if depth > maxNesting {
		p.fail("parentheses are nested more than %d deep", maxNesting)
	}
	var choices []*node
	for more := true; more; more = p.accept("|") {
		var children []*node
		for child := p.parseAtom(depth); child != nil; child = p.parseAtom(depth) {
			children = p.appendChild(children, p.parseRepetitions(child))
		}
		choices = p.appendChild(choices, p.addGroup(nodeSequence, children...))
	}
	return p.addGroup(nodeChoice, choices...)
}

// parseAtom returns nil at the end of a sequence.
func (p *parser) parseAtom(depth int) *node {
	switch {
	case p.accept(`"`):
		return p.parseLiteral()
	case p.accept("["):
		return p.parseClass()
	case p.accept("."):
		return p.internClass(".", anyRune)
	case p.accept("("):
		inner := p.parseAlternatives(depth + 1)
		if !p.accept(")") {
			p.fail("expected ), found %.20q", p.rest)
		}
		return inner
	case p.allowExtensions && p.accept("@"):
		return p.parsePermutation(depth)
	case p.allowExtensions && p.accept("%"): // %minCount,maxCount atom
		scope := node{kind: nodeCounterScope, low: p.parseCount(0)}
		p.accept(",")
		scope.high = p.parseCount(unbounded)
		scope.children = p.appendChild(nil, p.parseAtom(depth))
		return p.addNode(scope)
	case p.allowExtensions && p.accept("~"): // ~atom
		return p.addNode(node{kind: nodeCount, children: p.appendChild(nil, p.parseAtom(depth))})
	case p.accept("<") || p.accept("!<"):
		p.fail("tokens in angle brackets are not supported; quote their text")
	}
	before := p.rest
	name := p.parseName()
	after := p.rest
	if name == "" || p.accept("::=") { // the name begins the next rule
		p.rest = before
		return nil
	}
	p.rest = after
	return p.getOrAddRule(name)
}

// parsePermutation parses "requiredMask separator item... ;", the output of Permutation.
func (p *parser) parsePermutation(depth int) *node {
	permutation := node{kind: nodePermutation, low: p.parseCount(0)}
	for !p.accept(";") && p.rest != "" {
		permutation.children = p.appendChild(permutation.children, p.parseAtom(depth))
	}
	return p.addNode(permutation)
}

func (p *parser) parseRepetitions(child *node) *node {
	for {
		low := int32(0)
		high := int32(unbounded)
		switch {
		case p.accept("*"):
		case p.accept("+"):
			low = 1
		case p.accept("?"):
			high = 1
		case p.accept("{"):
			low = p.parseCount(0)
			high = low
			if p.accept(",") {
				high = p.parseCount(unbounded)
			}
			if !p.accept("}") || low > high {
				p.fail("expected a repetition such as {2}, {2,} or {2,5}")
			}
		default:
			return child
		}
		child = p.addNode(node{kind: nodeRepeat, low: low, high: high, children: p.appendChild(nil, child)})
	}
}

func (p *parser) parseCount(fallback int32) int32 {
	p.skipSpace()
	digits := p.consumeWhile(isDigit)
	if digits == "" {
		return fallback
	}
	n, err := strconv.ParseInt(digits, 10, 32)
	if err != nil {
		p.fail("the repetition count %.20s is too large for 32 bits", digits)
	}
	return int32(n)
}

// acceptCloser consumes a closing quote or bracket. At the end of the input it fails and returns true.
func (p *parser) acceptCloser(closer byte) bool {
	if p.rest == "" || p.memory.err != nil {
		p.fail("the closing %c is missing", closer)
		return true
	}
	if p.rest[0] != closer {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func (p *parser) parseLiteral() *node {
	var children []*node
	for !p.acceptCloser('"') {
		for _, b := range []byte(string(p.parseCharacter())) {
			children = p.appendChild(children, p.addByteRange(rune(b), rune(b)))
		}
	}
	return p.addGroup(nodeSequence, children...)
}

func (p *parser) parseClass() *node {
	const bytesPerRange = 64 // with the copies that sorting and set operations make
	start := p.rest
	rest, negated := strings.CutPrefix(p.rest, "^")
	var ranges []runeRange
	p.rest = rest
	for !p.acceptCloser(']') {
		low := p.parseCharacter()
		high := low
		if len(p.rest) > 1 && p.rest[0] == '-' && p.rest[1] != ']' {
			p.rest = p.rest[1:]
			high = p.parseCharacter()
			if high < low {
				p.fail("the range %q-%q is reversed", low, high)
			}
		}
		ranges = append(ranges, runeRange{low, high})
		p.memory.reserveExtra(bytesPerRange * len(ranges))
	}
	if p.err != nil {
		return nil
	}
	source := start[:len(start)-len(p.rest)]
	if class := p.classes[source]; class != nil {
		return class
	}
	set := newRuneSet(ranges...)
	if negated {
		set = set.complement()
	}
	return p.internClass(source, set)
}

// internClass returns the node for a character class, which all equal classes share.
func (p *parser) internClass(source string, set runeSet) *node {
	if p.classes[source] == nil {
		p.memory.charge(mapEntryBytes)
		p.classes[source] = p.addRuneSet(set)
	}
	return p.classes[source]
}

var hexDigitCounts = map[rune]int{'x': 2, 'u': 4, 'U': 8}

func (p *parser) parseCharacter() rune {
	next := func() rune {
		r, size := utf8.DecodeRuneInString(p.rest)
		p.rest = p.rest[size:]
		return r
	}
	if r := next(); r != '\\' {
		return r
	}
	r := next()
	if i := strings.IndexRune(`nrt\"[]-^`, r); i >= 0 {
		return rune("\n\r\t\\\"[]-^"[i])
	}
	if size := hexDigitCounts[r]; size > 0 && size <= len(p.rest) {
		if code, err := strconv.ParseUint(p.rest[:size], 16, 32); err == nil && code <= utf8.MaxRune {
			p.rest = p.rest[size:]
			return rune(code)
		}
	}
	p.fail("the escape %q is not valid", `\`+string(r))
	return 0
}

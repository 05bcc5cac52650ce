package grammar

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxGBNFBytes limits the text of an imported grammar.
const maxGBNFBytes = 8 << 20

// mapEntryBytes is the heap size of an entry in a map from or to strings, without the strings' bytes.
const mapEntryBytes = 96

// Builder collects GBNF rules. Its methods take and return GBNF expressions, which may be joined
// with GBNF's operators. A returned expression needs no parentheses.
type Builder struct {
	memory    *memoryAccount
	rules     strings.Builder
	nameCount int
	imports   []string
	memoized  map[string]string // rule names, by the key of defineOnce
	schemas   map[schemaKey]*schemaWriter
	patterns  map[string]*pattern // by source text
}

func newBuilder(memory *memoryAccount) *Builder {
	return &Builder{memory: memory, memoized: map[string]string{}, schemas: map[schemaKey]*schemaWriter{}, patterns: map[string]*pattern{}}
}

var invalidNameCharacters = regexp.MustCompile(`[^a-zA-Z0-9-]+`)

// Rule adds a rule, and returns its name with a unique suffix.
func (b *Builder) Rule(name, body string) string {
	return b.define(b.newName(invalidNameCharacters.ReplaceAllString(name, "-")), body)
}

// Err returns the memory error after which the builder accepts no more rules, or nil.
func (b *Builder) Err() error { return b.memory.err }

func (b *Builder) newName(prefix string) string {
	b.nameCount++
	return prefix + "-" + strconv.Itoa(b.nameCount)
}

func (b *Builder) define(name, body string) string {
	for _, text := range []string{name, " ::= ", body, "\n"} {
		if b.memory.charge(2 * len(text)) { // the buffer grows geometrically
			b.rules.WriteString(text)
		}
	}
	return name
}

// defineOnce returns the rule for a key, and defines it on the first call. The body may refer to the rule.
func (b *Builder) defineOnce(name, key string, writeBody func() string) string {
	key = name + " " + key
	if rule, ok := b.memoized[key]; ok {
		return rule
	}
	if !b.memory.charge(mapEntryBytes + len(key)) {
		return matchNothing
	}
	rule := b.newName(name)
	b.memoized[key] = rule
	return b.define(rule, writeBody())
}

// Import adds a complete GBNF grammar in a namespace of its own, and returns its rule "root".
func (b *Builder) Import(gbnf string) (string, error) {
	if len(gbnf) > maxGBNFBytes {
		return "", fmt.Errorf("%w: it has %d bytes, and the maximum is %d MiB", ErrTooComplex, len(gbnf), maxGBNFBytes>>20)
	}
	usedBefore := b.memory.usedBytes
	p := newParser(b.memory)
	if err := p.parse(gbnf, ""); err != nil {
		return "", err
	}
	if p.rules["root"] == nil {
		return "", errors.New("the grammar has no rule named root")
	}
	b.memory.usedBytes = usedBefore
	b.imports = append(b.imports, gbnf)
	return importPrefix(len(b.imports)-1) + "root", nil
}

func importPrefix(index int) string { return "import" + strconv.Itoa(index) + "_" }

var importPrefixPattern = regexp.MustCompile(`^import\d+_`)

// hashRules writes all GBNF to digest, in chunks so that no large text is copied.
func (b *Builder) hashRules(digest io.Writer) {
	const chunkBytes = 32 << 10
	for _, text := range append([]string{b.rules.String()}, b.imports...) {
		fmt.Fprintf(digest, " %d ", len(text))
		for start := 0; start < len(text); start += chunkBytes {
			fmt.Fprint(digest, text[start:min(start+chunkBytes, len(text))])
		}
	}
}

// buildAutomaton compiles the rules, for tokens of up to maxTokenBytes.
func (b *Builder) buildAutomaton(root string, maxTokenBytes int) (*automaton, error) {
	b.define("root", root)
	p := newParser(b.memory)
	for i, gbnf := range b.imports {
		if err := p.parse(gbnf, importPrefix(i)); err != nil {
			return nil, err
		}
	}
	p.allowExtensions = true
	if err := p.parse(b.rules.String(), ""); err != nil {
		return nil, err
	}
	if err := p.pruneAndValidate(p.rules["root"]); err != nil {
		return nil, err
	}
	return newAutomaton(p.nodes, p.rules["root"], maxTokenBytes, b.memory)
}

// writeNFA writes a finite automaton as one rule for each state, and returns the rule of start.
// visit reports a state's edges through addEdge, and returns whether the state is accepting.
func writeNFA[S comparable](b *Builder, start S, visit func(from S, addEdge func(label string, to S)) (accepting bool)) string {
	const bytesPerState = 2 * mapEntryBytes // in names and in queue
	names := map[S]string{start: b.newName("s")}
	queue := []S{start}
	for ; len(queue) > 0 && b.memory.err == nil; queue = queue[1:] {
		var choices []string
		accepting := visit(queue[0], func(label string, to S) {
			if names[to] == "" && b.memory.charge(bytesPerState) {
				names[to] = b.newName("s")
				queue = append(queue, to)
			}
			choices = append(choices, label+" "+names[to])
		})
		if accepting {
			choices = append(choices, matchEmpty)
		}
		b.define(names[queue[0]], Either(choices))
	}
	b.memory.release(bytesPerState * (len(names) - 1))
	return names[start]
}

// Until returns the expression for any text that contains none of the markers.
func (b *Builder) Until(markers ...string) string {
	return b.defineOnce("until", fmt.Sprintf("%q", markers), func() string {
		return writeNFA(b, "", func(prefix string, addEdge func(string, string)) bool {
			splitByMarkers(anyRune, prefix, markers, func(set runeSet, next string) { addEdge(set.String(), next) })
			return true
		})
	})
}

// splitByMarkers is one step of an Aho-Corasick automaton whose state is the longest marker prefix
// that ends the text. It partitions set by next state, and omits runes that complete a marker.
func splitByMarkers(set runeSet, prefix string, markers []string, addEdge func(set runeSet, next string)) {
	var advancing []rune
	for r := range newSetOfRunes([]rune(strings.Join(markers, ""))...).intersect(set).all() {
		text := prefix + string(r)
		if slices.ContainsFunc(markers, func(marker string) bool { return strings.HasSuffix(text, marker) }) {
			advancing = append(advancing, r)
			continue
		}
		for !slices.ContainsFunc(markers, func(marker string) bool { return strings.HasPrefix(marker, text) }) {
			text = text[1:]
		}
		if text != "" {
			advancing = append(advancing, r)
			addEdge(newSetOfRunes(r), text)
		}
	}
	if others := set.subtract(newSetOfRunes(advancing...)); others != nil {
		addEdge(others, "")
	}
}

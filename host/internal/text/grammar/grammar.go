// Package grammar implements constrained decoding with a GBNF grammar or a JSON Schema.
//
// A Builder writes GBNF. Compile turns it into a lazily determinized pushdown automaton over bytes.
// Each state caches its token mask, so a warm step is a few lookups. All grammars of the process
// share one memory budget (see memory.go).
package grammar

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

var (
	// ErrTooComplex means that one grammar exceeds its limit on memory, or on work for one token.
	ErrTooComplex = errors.New("the grammar is too complex")
	// ErrMemoryExhausted means that other grammars hold the shared budget. A retry may succeed.
	ErrMemoryExhausted = fmt.Errorf("other requests' grammars fill the memory budget of %d MiB", maxTotalBytes>>20)
)

// Vocabulary compiles grammars for one tokenizer. It is safe for concurrent use.
type Vocabulary struct {
	// id stands for the vocabulary in cache keys, so the cache does not keep an unloaded model alive.
	id        uint64
	tokenizer *tokenizer.Tokenizer
	trie      func() *tokenTrie
	pool      *memoryPool
}

var lastVocabularyID atomic.Uint64

// NewVocabulary returns the compiler for a tokenizer. The token trie is built by the first Compile.
func NewVocabulary(t *tokenizer.Tokenizer) *Vocabulary {
	return &Vocabulary{
		id: lastVocabularyID.Add(1), tokenizer: t, pool: sharedPool,
		trie: sync.OnceValue(func() *tokenTrie { return newTokenTrie(t) }),
	}
}

// Source writes a grammar's rules and returns its root expression. It runs during Compile, and
// again, possibly concurrently, if the grammar has been evicted when Start needs it.
type Source func(*Builder) (root string, err error)

// Grammar is a handle to a cached automaton. It holds no budget, so it needs no Close. It is safe
// for concurrent use.
type Grammar struct {
	vocabulary   *Vocabulary
	source       Source
	markerTokens []int32
	key          cacheKey
}

// Compile validates a grammar and caches its automaton. Control tokens are never allowed, except
// that those listed in markers count as their text.
func (v *Vocabulary) Compile(source Source, markers ...string) (*Grammar, error) {
	g := &Grammar{vocabulary: v, source: source}
	for _, marker := range markers {
		if id, ok := v.tokenizer.Lookup(marker); ok && !v.tokenizer.IsStop(id) {
			g.markerTokens = append(g.markerTokens, id)
		}
	}
	compiled, err := g.compile()
	if err != nil {
		return nil, err
	}
	g.key = compiled.key
	return g, nil
}

// compile runs the source, and returns the cached automaton for its rules or caches a new one.
func (g *Grammar) compile() (*compiledGrammar, error) {
	pool := g.vocabulary.pool
	memory := pool.newAccount()
	cached := false
	defer func() {
		if !cached {
			memory.close()
		}
	}()
	builder := newBuilder(memory)
	root, err := g.source(builder)
	if err != nil {
		return nil, err
	}
	if memory.err != nil {
		return nil, memory.err
	}
	digest := sha256.New()
	fmt.Fprintf(digest, "%d %v %q", g.vocabulary.id, g.markerTokens, root)
	builder.hashRules(digest)
	compiled := &compiledGrammar{key: cacheKey(digest.Sum(nil)), matchers: map[*Matcher]bool{}}
	if existing, ok := pool.cache.Get(compiled.key); ok {
		return existing, nil
	}

	compiled.automaton, err = builder.buildAutomaton(root, g.vocabulary.trie().maxTokenBytes)
	if err != nil {
		return nil, err
	}
	memory.usedBytes = compiled.automaton.usedBytes() // the builder's data is garbage from here on
	if _, _, err := compiled.advance(g, &compiled.automaton.start, nil); err != nil {
		return nil, err
	}
	memory.trim(0)
	if existing, ok, _ := pool.cache.PeekOrAdd(compiled.key, compiled); ok {
		return existing, nil
	}
	cached = true
	return compiled, nil
}

// Start returns a matcher positioned before the first token. The caller must Close it.
func (g *Grammar) Start() (*Matcher, error) {
	compiled, _ := g.vocabulary.pool.cache.Get(g.key)
	for {
		if compiled != nil {
			matcher, err := compiled.addMatcher(g)
			if !errors.Is(err, errEvicted) {
				return matcher, err
			}
		}
		var err error
		compiled, err = g.compile()
		if err != nil {
			return nil, err
		}
	}
}

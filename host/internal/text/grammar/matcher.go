package grammar

import (
	"errors"
	"fmt"
	"sync"
)

var (
	errEvicted = errors.New("the grammar was evicted from the cache")
	errClosed  = errors.New("the grammar matcher is closed")
)

// compiledGrammar is a cache entry: an automaton and the matchers that share it.
type compiledGrammar struct {
	key cacheKey

	mu        sync.Mutex // also guards each matcher's state
	automaton *automaton // nil after eviction
	matchers  map[*Matcher]bool
}

// Matcher tracks one completion's position in a grammar. It implements engine.Constraint. Calls to
// Mask and Accept on one matcher must be sequential; Close may run concurrently with them.
type Matcher struct {
	grammar  *Grammar
	compiled *compiledGrammar
	state    *state // nil after Close
	mask     []uint32
	err      error
}

func (c *compiledGrammar) addMatcher(g *Grammar) (*Matcher, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.automaton == nil {
		return nil, errEvicted
	}
	memory := c.automaton.memory
	if len(c.matchers) == 0 {
		memory.err = nil
		memory.poolLimit = maxAdmissionBytes
		if !memory.reserveExtra(min(stepReserveBytes, maxGrammarBytes-memory.usedBytes)) {
			return nil, memory.err
		}
		memory.poolLimit = maxTotalBytes
	}
	start, mask, err := c.advance(g, &c.automaton.start, nil)
	if err != nil {
		return nil, err
	}
	matcher := &Matcher{grammar: g, compiled: c, state: start, mask: mask}
	c.matchers[matcher] = true
	return matcher, nil
}

// advance returns the state after text and its token mask. If memory runs out, it drops the cached
// states and retries once; that replaces *from, which must be the start state or a matcher's.
func (c *compiledGrammar) advance(g *Grammar, from **state, text []byte) (*state, []uint32, error) {
	a := c.automaton
	for retried := false; ; retried = true {
		a.work = 0
		a.memory.err = nil
		next := a.consume(*from, text)
		mask, err := a.getMask(g, next)
		if a.memory.err == nil {
			return next, mask, err
		}
		c.dropCachedStates()
		if retried {
			return next, mask, err
		}
	}
}

// dropCachedStates frees all states and masks except the start state and the matchers' current ones.
func (c *compiledGrammar) dropCachedStates() {
	a := c.automaton
	a.resetCache()
	for matcher := range c.matchers {
		matcher.state = a.retainState(matcher.state)
	}
	a.memory.trim(stepReserveBytes)
}

// tryReclaim evicts an idle grammar or, with includeActive, drops the cached states of one in use.
// It does nothing if the grammar is locked.
func (c *compiledGrammar) tryReclaim(includeActive bool) {
	if !c.mu.TryLock() {
		return
	}
	defer c.mu.Unlock()
	switch {
	case c.automaton == nil:
	case len(c.matchers) == 0:
		memory := c.automaton.memory
		memory.pool.cache.Remove(c.key)
		memory.close()
		c.automaton = nil
	case includeActive:
		c.dropCachedStates()
	}
}

// Mask returns the tokens allowed next, as bit t%32 of word t/32. It includes the stop tokens when
// the text so far is a complete match. The slice is shared and immutable.
func (m *Matcher) Mask() []uint32 { return m.mask }

// Allows reports whether Mask has a token.
func (m *Matcher) Allows(token int32) bool {
	return token >= 0 && int(token/32) < len(m.mask) && isAllowed(m.mask, token)
}

// Accept advances by one token. After any error but a disallowed token, Mask allows nothing.
func (m *Matcher) Accept(token int32) error {
	if m.err != nil {
		return m.err
	}
	if !m.Allows(token) {
		return fmt.Errorf("the grammar does not allow token %d here", token)
	}
	m.compiled.mu.Lock()
	defer m.compiled.mu.Unlock()
	if m.state == nil {
		return errClosed
	}
	return m.moveTo(m.compiled.advance(m.grammar, &m.state, m.grammar.vocabulary.tokenizer.Piece(token)))
}

// Close releases the matcher's use of the grammar, which stays cached until its memory is needed.
func (m *Matcher) Close() {
	c := m.compiled
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.state == nil {
		return
	}
	m.state = nil
	delete(c.matchers, m)
	if len(c.matchers) == 0 {
		c.automaton.memory.trim(0)
	}
}

// Reset returns to the position before the first token. After an error, Mask allows nothing.
func (m *Matcher) Reset() error {
	m.compiled.mu.Lock()
	defer m.compiled.mu.Unlock()
	if m.state == nil {
		return errClosed
	}
	return m.moveTo(m.compiled.advance(m.grammar, &m.compiled.automaton.start, nil))
}

func (m *Matcher) moveTo(next *state, mask []uint32, err error) error {
	m.mask = mask
	m.err = err
	if err == nil {
		m.state = next
	}
	return err
}

package grammar

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/archhost/archhost/host/internal/testtext"
)

func getLiveHeapBytes() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func getAllocatedBytes() int {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.TotalAlloc)
}

// joinNumbered formats each index below count, and joins the results.
func joinNumbered(count int, format, separator string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i, i+1)
	}
	return strings.Join(items, separator)
}

func TestOversizedInputsAreRejectedWithinBudget(t *testing.T) {
	v := newTinyVocabulary(t)
	for name, input := range map[string]string{
		"wildcards":        "root ::=" + strings.Repeat(" .", 3<<20),
		"literal":          `root ::= "` + strings.Repeat("a", 7<<20) + `"`,
		"repetitions":      `root ::= "a"` + strings.Repeat("?", 1<<20),
		"class":            "root ::= [" + strings.Repeat("a", 7<<20) + "]",
		"rule chain":       "root ::= r0\n" + joinNumbered(300_000, "r%d ::= r%d", "\n"),
		"wide choice":      "root ::= " + joinNumbered(150_000, `"%d" "%d"`, "|"),
		"long constant":    `{"const": "` + strings.Repeat("a", 16<<20) + `"}`,
		"exponents":        `{"const": [` + strings.Repeat("1e308,", 100_000) + `0]}`,
		"unrolled pattern": `{"pattern": "` + strings.Repeat("a{1000}", 3000) + `"}`,
		"Unicode classes":  `{"pattern": "` + strings.Repeat(`\\pL`, 20_000) + `"}`,
		"pattern product":  `{"allOf": [{"pattern": "(\\pL?){700}"}, {"pattern": "(\\pL?){701}"}]}`,
		"long key":         `{"properties": {"` + strings.Repeat("a", 100_000) + `": {}}, "additionalProperties": true}`,
		"counted members":  `{"maxProperties": 500, "properties": {` + joinNumbered(1000, `"%d-%d": {}`, ",") + `}}`,
	} {
		before := getAllocatedBytes()
		var err error
		if strings.HasPrefix(input, "root") {
			_, err = compileGBNF(v, input)
		} else {
			_, err = tryCompileSchema(v, input)
		}
		// Garbage counts too, so this bounds the peak from above.
		allocated := getAllocatedBytes() - before
		t.Logf("%s: %d MiB allocated in total", name, allocated>>20)
		if !errors.Is(err, ErrTooComplex) || allocated > 4*maxGrammarBytes || v.pool.reservedBytes != 0 {
			t.Errorf("%s: %.200v, %d bytes allocated, %d still reserved", name, err, allocated, v.pool.reservedBytes)
		}
	}
}

func TestCacheStaysWithinBudgetAcrossModels(t *testing.T) {
	vocabularies := []*Vocabulary{newTinyVocabulary(t), newTinyVocabulary(t)}
	pool := vocabularies[0].pool
	vocabularies[1].pool = pool
	before := getLiveHeapBytes()
	var grammars []*Grammar
	for i := range 16 {
		g, err := vocabularies[i%2].Compile(func(b *Builder) (string, error) {
			return b.Import(fmt.Sprintf(`root ::= "%d" |%s`, i, strings.Repeat(" .", 500_000)))
		})
		if err != nil {
			t.Fatal(err)
		}
		grammars = append(grammars, g)
	}
	retained := getLiveHeapBytes() - before
	t.Logf("%d MiB retained, %d MiB reserved", retained>>20, pool.reservedBytes>>20)
	if retained > pool.reservedBytes || pool.reservedBytes > maxTotalBytes || pool.cache.Contains(grammars[0].key) {
		t.Errorf("%d bytes retained and %d reserved by %d grammars", retained, pool.reservedBytes, pool.cache.Len())
	}
	checkLanguage(t, grammars[0], "evicted grammar", []string{"0"}, []string{"1"})
}

func TestLazyStatesAreChargedAndDropped(t *testing.T) {
	v := newTinyVocabulary(t)
	// The state records where each "a" is among the last 60 characters, so no state repeats.
	g, err := compileGBNF(v, `root ::= [a-z]* "a" [a-z]{60} "!" | "0" [\x01\x03\x05\x07\x09\x0B\x0D\x0F\x11\x13\x15\x17]`)
	if err != nil {
		t.Fatal(err)
	}
	before := getLiveHeapBytes()
	idle := mustStart(t, g)
	matcher := mustStart(t, g)
	random := rand.New(rand.NewPCG(1, 1))
	resetCount := 0
	for step := 0; resetCount < 2; step++ {
		previous := v.pool.reservedBytes
		if err := matcher.Accept(firstByte + 'a' + random.Int32N(2)); err != nil {
			t.Fatal(err)
		}
		if v.pool.reservedBytes < previous {
			resetCount++
		}
		if step%2000 == 1999 {
			retained := getLiveHeapBytes() - before
			if retained > v.pool.reservedBytes+reserveChunkBytes || v.pool.reservedBytes > maxGrammarBytes {
				t.Fatalf("step %d: %d bytes retained, %d reserved", step, retained, v.pool.reservedBytes)
			}
		}
	}
	if err := idle.Accept(firstByte + '0'); err != nil {
		t.Errorf("a matcher from before the resets: %v", err)
	}
}

func TestFullBudgetRejectsOnlyNewGrammars(t *testing.T) {
	v := newTinyVocabulary(t)
	startNumbered := func(i int) (*Matcher, error) {
		g, err := compileGBNF(v, fmt.Sprintf(`root ::= [a-z]{0,9} "%d"`, i))
		if err != nil {
			return nil, err
		}
		return g.Start()
	}
	var matchers []*Matcher
	for {
		matcher, err := startNumbered(len(matchers))
		if errors.Is(err, ErrMemoryExhausted) {
			break
		}
		if err != nil || v.pool.reservedBytes > maxAdmissionBytes {
			t.Fatalf("grammar %d: %v, %d bytes reserved", len(matchers), err, v.pool.reservedBytes)
		}
		matchers = append(matchers, matcher)
	}
	if len(matchers) < 128 {
		t.Fatalf("only %d small grammars can run at once", len(matchers))
	}
	for _, matcher := range matchers {
		if err := matcher.Accept(firstByte + 'a'); err != nil {
			t.Fatal(err)
		}
	}
	matchers[0].Close()
	matchers[1].Close()
	if err := matchers[0].Accept(firstByte + 'a'); !errors.Is(err, errClosed) {
		t.Errorf("Accept after Close: %v", err)
	}
	// A locked grammar, as during a slow step, must block nobody.
	matchers[2].compiled.mu.Lock()
	defer matchers[2].compiled.mu.Unlock()
	if _, err := startNumbered(-1); err != nil {
		t.Errorf("after two matchers were closed: %v", err)
	}
}

func TestConcurrentMatchersSurviveReclamation(t *testing.T) {
	v := newTinyVocabulary(t)
	grammars := []*Grammar{compileSchema(t, v, orderSchema), compileSchema(t, v, `{"type": "object"}`)}
	var group sync.WaitGroup
	for i := range 6 {
		group.Go(func() {
			matcher, err := grammars[i%2].Start()
			if err != nil {
				t.Error(err)
				return
			}
			defer matcher.Close()
			for offset, b := range []byte(order) {
				if err := matcher.Accept(firstByte + int32(b)); err != nil {
					t.Errorf("offset %d: %v", offset, err)
					return
				}
				if offset%40 == i {
					v.pool.reserve(maxTotalBytes+1, maxTotalBytes) // fails, after reclaiming everything
				}
			}
		})
	}
	group.Wait()
	v.pool.reserve(maxTotalBytes+1, maxTotalBytes)
	if v.pool.reservedBytes != 0 {
		t.Errorf("%d bytes are still reserved", v.pool.reservedBytes)
	}
}

func TestLargeToolSetNeedsAFractionOfTheBudget(t *testing.T) {
	v := newTestVocabulary(t, testtext.ReadMetadata(t, "deepseek-llm"))
	const link = `{"type": "string", "format": "uri", "maxLength": 2083}`
	peakBytes := 0
	g, err := v.Compile(func(b *Builder) (string, error) {
		var tools []string
		for size := 0; size < 100<<10; size += len(orderSchema) {
			tool, err := b.Schema(fmt.Appendf(nil, `{"properties": {"order%d": %s, "link": %s}}`, len(tools), orderSchema, link))
			if err != nil {
				return "", err
			}
			tools = append(tools, Literal(fmt.Sprint(len(tools), ":"))+" "+tool)
		}
		probe, err := newBuilderCopy(b).buildAutomaton(Either(tools), 1)
		peakBytes = probe.memory.usedBytes
		return Either(tools), err
	})
	if err != nil {
		t.Fatal(err)
	}
	sampleAllowedTokens(t, g, rand.New(rand.NewPCG(1, 1)), func(*Matcher) {})
	t.Logf("%d KiB to compile, %d KiB after one completion", peakBytes>>10, v.pool.reservedBytes>>10)
	if max(peakBytes, v.pool.reservedBytes) > maxGrammarBytes*2/3 {
		t.Errorf("%d bytes to compile, %d after one completion", peakBytes, v.pool.reservedBytes)
	}
}

// newBuilderCopy returns a builder with the rules and the memory use of b, in a pool of its own.
func newBuilderCopy(b *Builder) *Builder {
	clone := newBuilder(newMemoryPool().newAccount())
	clone.memory.charge(b.memory.usedBytes)
	clone.rules.WriteString(b.rules.String())
	return clone
}

package grammar

import (
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/testtext"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

var _ engine.Constraint = (*Matcher)(nil)

const (
	stopToken int32 = iota
	callToken
	firstByte
)

func newTestVocabulary(t testing.TB, meta abi.Metadata) *Vocabulary {
	tok, err := tokenizer.New(meta, nil)
	if err != nil {
		t.Fatal(err)
	}
	v := NewVocabulary(tok)
	v.pool = newMemoryPool()
	return v
}

// newTinyVocabulary has two control tokens, every byte, and tokens that span JSON token boundaries.
func newTinyVocabulary(t testing.TB) *Vocabulary {
	tokens := []string{"</s>", "<call>"}
	types := []int64{3, 3}
	for b := range 256 {
		tokens = append(tokens, fmt.Sprintf("<0x%02X>", b))
		types = append(types, 6)
	}
	for _, text := range []string{`a`, `ab`, `abcdef`, `é`, `你好`, `"}`, `",`, `":`, `{"`, `":"`, `"]`, `a"`, `\n`, `00`, `1,`, `.5`, `true`, "\n  ", `],`, `}}`} {
		tokens = append(tokens, text)
		types = append(types, 1)
	}
	return newTestVocabulary(t, abi.Metadata{
		"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types,
		"tokenizer.ggml.scores": make([]float64, len(tokens)), "tokenizer.ggml.eos_token_id": int64(stopToken),
	})
}

func mustStart(t testing.TB, g *Grammar) *Matcher {
	t.Helper()
	matcher, err := g.Start()
	if err != nil {
		t.Fatal(err)
	}
	return matcher
}

// matchesText feeds a text to a grammar of newTinyVocabulary, a byte at a time.
func matchesText(t testing.TB, g *Grammar, text string) bool {
	matcher := mustStart(t, g)
	defer matcher.Close()
	for _, b := range []byte(text) {
		if matcher.Accept(firstByte+int32(b)) != nil {
			return false
		}
	}
	return isAllowed(matcher.Mask(), stopToken)
}

func checkLanguage(t *testing.T, g *Grammar, name string, accepted, rejected []string) {
	t.Helper()
	for _, text := range slices.Concat(accepted, rejected) {
		if got := matchesText(t, g, text); got != slices.Contains(accepted, text) {
			t.Errorf("%s on %.60q: got %v", name, text, got)
		}
	}
}

func compileGBNF(v *Vocabulary, gbnf string, markers ...string) (*Grammar, error) {
	return v.Compile(func(b *Builder) (string, error) { return b.Import(gbnf) }, markers...)
}

// sampleAllowedTokens simulates a model that samples random allowed tokens, with a bias toward closing brackets and quotes.
func sampleAllowedTokens(t testing.TB, g *Grammar, random *rand.Rand, visit func(*Matcher)) (tokens []int32) {
	matcher := mustStart(t, g)
	defer matcher.Close()
	for len(tokens) < 20000 {
		visit(matcher)
		var choices []int32
		for i, word := range matcher.Mask() {
			for ; word != 0; word &= word - 1 {
				choices = append(choices, int32(32*i+bits.TrailingZeros32(word)))
			}
		}
		if len(choices) == 0 {
			t.Fatalf("a dead end after %q", g.vocabulary.tokenizer.Decode(tokens))
		}
		token := choices[random.IntN(len(choices))]
		for range min(len(choices)/8, 2000) + len(tokens)/64 {
			if other := choices[random.IntN(len(choices))]; strings.ContainsAny(string(g.vocabulary.tokenizer.Piece(other)), `"]}`) {
				token = other
			}
		}
		if g.vocabulary.tokenizer.IsStop(token) {
			return tokens
		}
		if err := matcher.Accept(token); err != nil {
			t.Fatalf("after %q: %v", g.vocabulary.tokenizer.Decode(tokens), err)
		}
		tokens = append(tokens, token)
	}
	t.Fatalf("no end to %.200q", g.vocabulary.tokenizer.Decode(tokens))
	return nil
}

func TestGBNF(t *testing.T) {
	v := newTinyVocabulary(t)
	for _, c := range []struct{ gbnf, accepted, rejected string }{
		{`root ::= "yes" | "no" |`, "yes,no,", "y,yesno"},
		{"# sums\r\nroot ::= term ([-+] term)* # more\nterm ::= [0-9]+\n  | \"(\" root \")\"", "1,(1+(22))-3", ",1+,(1,1)"},
		{`root ::= "a"{2} "b"{1,} "c"{0, 2} "d"?`, "aab,aabbbccd", "ab,aa,aabccc"},
		{`root ::= [^a-c\x00] . "\u00e9\t\"\\" [\]-]`, "d😀é\t\"\\],你\né\t\"\\-", "aaé\t\"\\],\xffaé\t\"\\]"},
		{`root ::= ("a"? "b"?)* "c"`, "c,abbac", "ab"},
		{"root ::= \"a\" loop | \"b\"\nloop ::= \"c\" loop", "b", "a,ac"},
		{`root ::= "a"{300,301} "b"`, strings.Repeat("a", 300) + "b", strings.Repeat("a", 299) + "b," + strings.Repeat("a", 302)},
	} {
		g, err := compileGBNF(v, c.gbnf)
		if err != nil {
			t.Fatalf("%s: %v", c.gbnf, err)
		}
		checkLanguage(t, g, c.gbnf, strings.Split(c.accepted, ","), strings.Split(c.rejected, ","))
	}
}

func TestBadGBNFIsRejected(t *testing.T) {
	v := newTinyVocabulary(t)
	for gbnf, expected := range map[string]string{
		``:                                      "no rule named root",
		"root ::= a\na ::= b":                   `line 2 of the grammar: the rule "b" is not defined`,
		`root ::= "a`:                           `closing " is missing`,
		`root ::= [z-a]`:                        "is reversed",
		`root ::= ("a"`:                         "expected )",
		`root ::= "\q"`:                         "escape",
		`root ::= "a"{3,2}`:                     "expected a repetition",
		`root ::= "a"{99999999999}`:             "too large",
		`root = "a"`:                            "expected a rule",
		`root ::= @0 ("") ("a");`:               "expected a rule",
		`root ::= <think>`:                      "angle brackets",
		"root ::= \"a\"\nroot ::= \"b\"":        "defined twice",
		`root ::= "a"? root "b" | "c"`:          `"root" is left-recursive`,
		`root ::= "a" root`:                     "no text can satisfy",
		"root ::= " + strings.Repeat("(", 9999): "nested",
		`root ::= ((""{1000}){1000}){1000} "a"`: ErrTooComplex.Error(),
	} {
		if _, err := compileGBNF(v, gbnf); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.40s: got %v, expected %q", gbnf, err, expected)
		}
	}
}

func TestAmbiguityStaysBounded(t *testing.T) {
	g, err := compileGBNF(newTinyVocabulary(t), `root ::= "a" root "b" | "a" root "c" | "d"`)
	if err != nil {
		t.Fatal(err)
	}
	matcher := mustStart(t, g)
	for i := 0; i < 24 && err == nil; i++ {
		err = matcher.Accept(firstByte + 'a')
		if len(matcher.state.stacks) > maxStacks {
			t.Fatalf("%d stacks", len(matcher.state.stacks))
		}
	}
	matcher.Close()
	if err != nil && !errors.Is(err, ErrTooComplex) {
		t.Error(err)
	}
	checkLanguage(t, g, "afterwards", []string{"aadcb"}, []string{"aadc"})
}

func TestCharacterSetsAreExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		var ranges []runeRange
		for range 3 {
			low := random.Int32N(1 << (6 + random.IntN(15)))
			ranges = append(ranges, runeRange{low, min(low+random.Int32N(1<<random.IntN(19)), unicode.MaxRune)})
		}
		set := newRuneSet(ranges...)
		a, err := newBuilder(newMemoryPool().newAccount()).buildAutomaton(`"x" `+set.String()+"?", 1)
		if err != nil {
			t.Fatal(err)
		}
		for _, span := range ranges {
			for _, addEdge := range []rune{span.low - 1, span.low, (span.low + span.high) / 2, span.high, span.high + 1} {
				text := string(addEdge)
				if got := a.consume(a.start, []byte("x"+text)).accepting; got != set.contains([]rune(text)[0]) {
					t.Fatalf("%v on %U: got %v", set, addEdge, got)
				}
			}
		}
	}
}

func TestUntilAndMarkers(t *testing.T) {
	v := newTinyVocabulary(t)
	source := func(b *Builder) (string, error) {
		return b.Rule("a call", Literal("<call>")+" "+b.Until("aab", "ax")+" "+Literal("aab")), nil
	}
	for _, markers := range [][]string{nil, {"<call>", "</s>"}} {
		g, err := v.Compile(source, markers...)
		if err != nil {
			t.Fatal(err)
		}
		checkLanguage(t, g, "until", []string{"<call>aab", "<call>é ab aaaab"}, []string{"<call>aaabaab", "<call>aab.", "<call>aaxaab"})
		matcher := mustStart(t, g)
		if (matcher.Accept(callToken) == nil) != (markers != nil) || isAllowed(matcher.Mask(), stopToken) {
			t.Errorf("with markers %v, the control tokens are wrong", markers)
		}
	}
}

// The optimizations (trie, plain tokens, clamped states, cache resets) must agree with brute force.
func TestMasksMatchBruteForce(t *testing.T) {
	schema := `{"properties": {"a": {"type": "string", "minLength": 2, "maxLength": 30}, "b": {"type": "string", "maxLength": 9999},
		"c": {"pattern": "^[^x]{3}.x"}, "d": {"type": "array", "maxItems": 2}}, "required": ["a", "b", "c", "d"]}`
	for _, name := range []string{"gpt-2", "llama-spm"} {
		g := compileSchema(t, newTestVocabulary(t, testtext.ReadMetadata(t, name)), schema)
		random := rand.New(rand.NewPCG(2, 2))
		steps := 0
		for steps < 300 {
			sampleAllowedTokens(t, g, random, func(matcher *Matcher) {
				steps++
				if steps%50 == 0 {
					matcher.compiled.dropCachedStates()
				}
				a := matcher.compiled.automaton
				for id := range int32(g.vocabulary.tokenizer.Size()) {
					piece := g.vocabulary.tokenizer.Piece(id)
					expected := len(piece) > 0 && !g.vocabulary.tokenizer.IsControl(id) && a.consume(matcher.state, piece) != a.dead || g.vocabulary.tokenizer.IsStop(id) && matcher.state.accepting
					if isAllowed(matcher.Mask(), id) != expected {
						t.Fatalf("%s, step %d: %q should be allowed: %v", name, steps, piece, expected)
					}
				}
			})
		}
	}
}

func FuzzGBNF(f *testing.F) {
	f.Add("root ::= a{1,2} | [^\\x00-a] .\na ::= (\"é\" root)?", "éb.")
	v := newTinyVocabulary(f)
	f.Fuzz(func(t *testing.T, gbnf, text string) {
		if g, err := compileGBNF(v, gbnf); err == nil && matchesText(t, g, text) && strings.ToValidUTF8(text, "") != text {
			t.Errorf("%q allows %q, which is not UTF-8", gbnf, text)
		}
	})
}

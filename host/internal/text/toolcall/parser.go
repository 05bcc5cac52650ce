package toolcall

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
)

// Tool is a function that the model may call.
type Tool struct {
	Name       string
	Parameters json.RawMessage // a JSON Schema; may be empty
	// Strict makes WriteGrammar reject a schema that it cannot enforce in full.
	Strict bool
	// Constrained means that its calls are constrained by a grammar.
	Constrained bool
}

// Call is a complete tool call.
type Call struct {
	Name      string
	Arguments string // a JSON object
}

// Part is a delta of the parsed output. Exactly one of its fields is set.
type Part struct {
	Reasoning string
	Text      string
	Call      *Call
}

// Phase is the section of a completion that the output has reached.
type Phase uint8

// The phases, in order.
const (
	BeforeReasoning Phase = iota // the model may open a reasoning block, or another section
	InReasoning
	InAnswer
)

// Options configure a Parser.
type Options struct {
	Syntax abi.Syntax
	// Tools are the offered tools. Without any, nothing is parsed as a call.
	Tools []Tool
	// OfferedOnly leaves a call to any other tool as text.
	OfferedOnly bool
	// Phase is where the prompt ends.
	Phase Phase
	// TokenMarkers lists the special tokens in the syntax's markers. A marker counts only if those in
	// it arrive through WriteSpecialToken. The rest is matched on text.
	TokenMarkers []string
	// MatchAnswerOnText applies TokenMarkers only to the markers of reasoning.
	MatchAnswerOnText bool
	// Constrained means that a grammar constrains the answer, so a call can only begin it.
	Constrained bool
}

// Parser splits one completion into reasoning, text and tool calls. It emits nothing that later
// input could change, so the result does not depend on how the input is chunked. A call is emitted
// whole or not at all.
type Parser struct {
	reasoning    *abi.Delimiters
	text         []abi.Delimiters
	messageOpen  string
	callSyntaxes []abi.CallSyntax
	tools        []Tool
	offeredOnly  bool
	constrained  bool   // see Options.Constrained
	openingBytes string // the bytes with which a call can begin inside text
	textEndBytes string // those with which a marker that ends the text can begin

	output       strings.Builder
	tokens       markerTokens
	answerTokens markerTokens // tokens, or none with Options.MatchAnswerOnText
	consumed     int          // bytes of output that have been emitted or dropped
	phase        Phase
	skipCutset   string // white space to drop before the next part
	fences       fenceTracker
	// incompleteBytes is the length at which a call was last found to be incomplete.
	incompleteBytes int
	hasAnswer       bool // a call, or text that is not blank, has been emitted
	hasReasoning    bool // a reasoning block has been closed
	isTextEnclosed  bool // the current text began with its opening marker
	// reasoningCalls holds each run of adjacent calls that was emitted as reasoning.
	reasoningCalls [][]*Call
	parts          []Part
}

// NewParser returns a parser for one completion.
func NewParser(options Options) *Parser {
	p := &Parser{
		reasoning: options.Syntax.Reasoning, tools: options.Tools, offeredOnly: options.OfferedOnly, phase: options.Phase,
		text: options.Syntax.Text, messageOpen: options.Syntax.MessageOpen, constrained: options.Constrained,
		tokens: markerTokens{texts: options.TokenMarkers, offsets: map[int]bool{}},
	}
	p.textEndBytes = p.listTextEndBytes()
	if !options.MatchAnswerOnText {
		p.answerTokens = p.tokens
	}
	if p.reasoning == nil && p.text == nil {
		p.phase = InAnswer
	}
	if p.phase == InReasoning {
		p.skipCutset = whitespace
	}
	if len(p.tools) > 0 {
		p.callSyntaxes = options.Syntax.Calls
	}
	if p.messageOpen == "" {
		for _, syntax := range p.callSyntaxes {
			p.openingBytes += getOpeningBytes(syntax)
		}
	}
	return p
}

// InReasoning reports whether the output so far ends inside the reasoning block.
func (p *Parser) InReasoning() bool { return p.phase == InReasoning }

// Write appends output, and returns the parts that are now final. They are valid until the next call.
func (p *Parser) Write(text string) []Part {
	p.output.WriteString(text)
	p.parts = p.parts[:0]
	if p.shouldParse(len(text)) {
		p.parse(streaming)
	}
	return p.parts
}

// WriteSpecialToken is Write for text that ends with a control or user-defined token.
func (p *Parser) WriteSpecialToken(text string) []Part {
	for _, marker := range p.tokens.texts {
		if strings.HasSuffix(text, marker) {
			p.tokens.offsets[p.output.Len()+len(text)-len(marker)] = true
		}
	}
	return p.Write(text)
}

// FlushWhitespace returns the white space that is held back at the end of the answer. It fails
// inside the reasoning, and inside what may be a call or a marker.
func (p *Parser) FlushWhitespace() (parts []Part, ok bool) {
	if p.phase == InReasoning || !isBlank(p.pending()) {
		return nil, false
	}
	p.parts = p.parts[:0]
	p.emitText(p.pending())
	return p.parts, true
}

// Close returns the last parts. If the output was truncated, an incomplete call or marker is dropped.
func (p *Parser) Close(isTruncated bool) []Part {
	p.parts = p.parts[:0]
	if isTruncated {
		p.parse(truncated)
		return p.parts
	}
	p.parse(finished)
	// With several runs, some are drafts, and which one was meant is unknown.
	if !p.hasAnswer && len(p.reasoningCalls) == 1 {
		p.emitCalls(p.reasoningCalls[0]...)
	}
	return p.parts
}

// inputStatus says whether and how the output has ended.
type inputStatus uint8

const (
	streaming inputStatus = iota
	finished              // by a stop token
	truncated             // by the token limit
)

// shouldParse avoids parsing a long call again for every token. It is retried when a closing
// marker arrives or when its length has doubled.
func (p *Parser) shouldParse(addedBytes int) bool {
	const alwaysParseBytes = 256
	pending := p.pending()
	if p.incompleteBytes < alwaysParseBytes || len(pending) >= 2*p.incompleteBytes {
		return true
	}
	hasArrived := func(marker string) bool {
		return strings.Contains(pending[max(0, len(pending)-addedBytes-len(marker)):], marker)
	}
	return p.phase == InReasoning && hasArrived(trimSpace(p.reasoning.Close)) ||
		slices.ContainsFunc(p.callSyntaxes, func(syntax abi.CallSyntax) bool { return hasArrived(getGroupEnd(syntax)) })
}

func (p *Parser) pending() string { return p.output.String()[p.consumed:] }

// newScanner returns a scanner for output[start:end].
func (p *Parser) newScanner(start, end int) scanner {
	return scanner{rest: p.output.String()[start:end], endOffset: end, tokens: &p.answerTokens}
}

// newStrictScanner returns a scanner for output[start:] that ignores Options.MatchAnswerOnText.
func (p *Parser) newStrictScanner(start int) scanner {
	return scanner{rest: p.output.String()[start:], endOffset: p.output.Len(), tokens: &p.tokens}
}

func (p *Parser) parse(status inputStatus) {
	for progressed := true; progressed; {
		pending := strings.TrimLeft(p.pending(), p.skipCutset)
		p.consumed = p.output.Len() - len(pending)
		if pending == "" {
			return
		}
		p.skipCutset = ""
		p.incompleteBytes = 0
		switch p.phase {
		case BeforeReasoning:
			progressed = p.parseSectionStart(status)
		case InReasoning:
			progressed = p.parseReasoning(status)
		case InAnswer:
			progressed = p.parseAnswer(status)
		}
	}
}

// enterPhase starts a section at the consumed offset.
func (p *Parser) enterPhase(phase Phase, skipCutset string) {
	p.phase = phase
	p.skipCutset = skipCutset
	p.fences = fenceTracker{lineStart: p.consumed}
}

// parseAnswer emits the text up to its closing marker or the first call, and that call. It reports
// whether it found either.
func (p *Parser) parseAnswer(status inputStatus) bool {
	pending := p.pending()
	start := p.consumed
	if match := p.matchJSONAnswer(); match.needsInput && status != finished {
		p.incompleteBytes = len(pending)
		return false
	} else if match.calls != nil {
		p.consumed = p.output.Len()
		p.emitCalls(match.calls...)
		return false
	}
	for i := 0; i < len(pending); i++ {
		if i > 0 && p.constrained && pending[i-1] != '\n' {
			p.openingBytes = ""
		}
		var match callMatch
		if strings.IndexByte(p.openingBytes, pending[i]) >= 0 {
			match = p.matchUnfencedCall(start+i, p.output.Len())
		}
		switch {
		case match.needsInput && status != finished:
			p.emitText(strings.TrimRight(pending[:i], whitespace))
			p.holdCalls(match, status)
			return false
		case match.calls != nil:
			p.emitText(strings.TrimRight(pending[:i], whitespace))
			p.emitCalls(match.calls...)
			p.consumed = start + i + match.length
			p.enterPhase(InAnswer, whitespace)
			return true
		}
		switch next, ends, needsInput := p.matchTextEnd(start + i); {
		case needsInput && status != finished:
			p.emitText(pending[:i])
			return false
		case ends:
			p.emitText(pending[:i])
			p.consumed = next
			p.enterPhase(BeforeReasoning, whitespace)
			return true
		}
		i += max(0, match.length-1)
	}
	if status == streaming && len(p.callSyntaxes) > 0 {
		pending = strings.TrimRight(pending, whitespace) // it is dropped if a call follows
	}
	p.emitText(pending)
	return false
}

// holdCalls waits for the rest of a match. If none will come, it emits the calls that are complete.
func (p *Parser) holdCalls(match callMatch, status inputStatus) {
	p.incompleteBytes = len(p.pending())
	if status == truncated {
		p.emitCalls(match.calls[:match.completeCount]...)
	}
}

func (p *Parser) emitText(text string) {
	if text == "" {
		return
	}
	p.parts = append(p.parts, Part{Text: text})
	p.consumed += len(text)
	p.hasAnswer = p.hasAnswer || !isBlank(text)
	if p.constrained {
		p.openingBytes = ""
	}
}

func (p *Parser) emitCalls(calls ...*Call) {
	for _, call := range calls {
		p.parts = append(p.parts, Part{Call: call})
	}
	p.hasAnswer = true
}

// callMatch is the result of parsing a call, or a group of calls, at one offset.
type callMatch struct {
	calls []*Call
	// completeCount is the number of calls that more output cannot change.
	completeCount int
	// length is the bytes of the calls or, without one, of an ambiguous call that must stay text.
	length int
	// needsInput means that more output could change the result.
	needsInput bool
}

// matchUnfencedCall is matchCall outside code fences. start must not decrease between calls.
func (p *Parser) matchUnfencedCall(start, end int) callMatch {
	linePrefix, inFence := p.fences.advance(p.output.String()[:start])
	if inFence {
		return callMatch{}
	}
	return p.matchCall(start, end, linePrefix)
}

// matchCall tries each syntax at the beginning of output[start:end].
func (p *Parser) matchCall(start, end int, linePrefix string) (match callMatch) {
	for _, syntax := range p.callSyntaxes {
		r := callReader{scanner: p.newScanner(start, end), syntax: syntax, tools: p.tools, offeredOnly: p.offeredOnly || p.phase == InReasoning}
		r.needsInput = match.needsInput
		match.calls, match.completeCount = r.readCalls(linePrefix, p.constrained)
		match.needsInput = r.needsInput
		if match.calls != nil || r.ambiguous {
			match.length = r.offset() - start
			break
		}
	}
	return match
}

// matchJSONAnswer matches an answer that is nothing but the JSON of a call to an offered tool. A
// syntax with bare JSON calls needs no such rule, and under a grammar the JSON is the requested text.
func (p *Parser) matchJSONAnswer() (match callMatch) {
	if p.hasAnswer || p.constrained || p.messageOpen != "" || len(p.callSyntaxes) == 0 || isBlank(p.pending()) {
		return match
	}
	syntax := p.callSyntaxes[0]
	if syntax.Bare && !syntax.List && syntax.ArgumentsKey != "" {
		return match
	}
	r := callReader{scanner: p.newScanner(p.consumed, p.output.Len()), syntax: syntax, tools: p.tools, bare: true}
	if call := r.readJSONCall(); call != nil {
		r.acceptText(syntax.Call.Close)
		if r.atEnd() {
			match.calls = []*Call{call}
		}
	}
	match.needsInput = r.needsInput
	return match
}

// PartialSuffixLength returns the length of the longest suffix of text that is a proper prefix of marker.
func PartialSuffixLength(text, marker string) int {
	for n := min(len(text), len(marker)-1); n > 0; n-- {
		if text[len(text)-n] == marker[0] && strings.HasSuffix(text, marker[:n]) {
			return n
		}
	}
	return 0
}

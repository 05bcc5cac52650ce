package jinja

type parser struct {
	tokens []token // ends with tokenEnd, which is never consumed
	line   *int    // the line number for error messages
	inLoop bool
}

func (p *parser) next() token {
	t := p.tokens[0]
	*p.line = t.line
	if t.kind != tokenEnd {
		p.tokens = p.tokens[1:]
	}
	return t
}

// peekIs reports whether the next tokens are these keywords or symbols.
func (p *parser) peekIs(words ...string) bool {
	for i, word := range words {
		if t := p.tokens[i]; t.text != word || t.kind != tokenName && t.kind != tokenSymbol {
			return false
		}
	}
	return true
}

func (p *parser) accept(words ...string) bool {
	if !p.peekIs(words...) {
		return false
	}
	for range words {
		p.next()
	}
	return true
}

func (p *parser) expect(word string) {
	if !p.accept(word) {
		fail("expected %s, found %.20q", word, p.next().text)
	}
}

func (p *parser) parseName() string {
	t := p.next()
	if t.kind != tokenName {
		fail("expected a name, found %.20q", t.text)
	}
	return t.text
}

// parseCommaList parses comma-separated items up to closer. A trailing comma is allowed.
func (p *parser) parseCommaList(closer string, item func()) {
	for !p.accept(closer) {
		item()
		if !p.peekIs(closer) {
			p.expect(",")
		}
	}
}

package jinja

// function is a macro, a bound method or a global function.
type function func(arguments) any

type arguments struct {
	positional []any
	named      []binding
}

// keywordOnly is the position of a keyword-only argument.
const keywordOnly = -1

// get returns an argument by position or name, or fallback if it is absent.
func (a arguments) get(position int, name string, fallback any) any {
	if position != keywordOnly && position < len(a.positional) {
		return a.positional[position]
	}
	for _, b := range a.named {
		if b.name == name {
			return b.value
		}
	}
	return fallback
}

// getRequired returns an argument, or undefined if it is absent.
func (a arguments) getRequired(position int, name string) any {
	return a.get(position, name, undefined(name))
}

// skipPositional drops the positional arguments before position.
func (a arguments) skipPositional(position int) arguments {
	a.positional = a.positional[min(position, len(a.positional)):]
	return a
}

// parseArguments parses a parenthesized argument list, if there is one.
func (p *parser) parseArguments() func(*scope) arguments {
	var positional []expression
	var named []parameter
	if p.accept("(") {
		p.parseCommaList(")", func() {
			if name := p.tokens[0].text; p.accept(name, "=") {
				named = append(named, parameter{name, p.parseExpression()})
			} else {
				positional = append(positional, p.parseExpression())
			}
		})
	}
	return func(s *scope) arguments {
		a := arguments{positional: evaluateAll(s, positional)}
		for _, n := range named {
			a.named = append(a.named, binding{n.name, n.value(s)})
		}
		return a
	}
}

func evaluateAll(s *scope, list []expression) []any {
	values := make([]any, len(list))
	for i, e := range list {
		values[i] = e(s)
	}
	return values
}

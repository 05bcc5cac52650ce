package jinja

import (
	"slices"
	"strings"
)

func newConstant(value any) expression { return func(*scope) any { return value } }

// parseTuple parses one item, or a tuple without parentheses.
func (p *parser) parseTuple(item func() expression) expression {
	items := []expression{item()}
	if !p.peekIs(",") {
		return items[0]
	}
	for p.accept(",") && !p.peekIs(")") && !p.peekIs("%}") && !p.peekIs("}}") {
		items = append(items, item())
	}
	return func(s *scope) any { return newTuple(evaluateAll(s, items)...) }
}

// The functions below are in order of increasing operator precedence.

func (p *parser) parseExpression() expression {
	value := p.parseOr()
	for p.accept("if") {
		then := value
		condition := p.parseOr()
		elseBranch := newConstant(undefined("else"))
		if p.accept("else") {
			elseBranch = p.parseExpression()
		}
		value = func(s *scope) any {
			if isTruthy(condition(s)) {
				return then(s)
			}
			return elseBranch(s)
		}
	}
	return value
}

func (p *parser) parseOr() expression {
	return p.parseShortCircuit("or", true, func() expression { return p.parseShortCircuit("and", false, p.parseNot) })
}

// parseShortCircuit parses "or" or "and". The result is the first operand whose truth value is decisive, else
// the last.
func (p *parser) parseShortCircuit(word string, decisive bool, operand func() expression) expression {
	value := operand()
	for p.accept(word) {
		left := value
		right := operand()
		value = func(s *scope) any {
			if v := left(s); isTruthy(v) == decisive {
				return v
			}
			return right(s)
		}
	}
	return value
}

func (p *parser) parseNot() expression {
	if !p.accept("not") {
		return p.parseComparison()
	}
	operand := p.parseNot()
	return func(s *scope) any { return !isTruthy(operand(s)) }
}

// parseComparison parses a chain such as a < b <= c.
func (p *parser) parseComparison() expression {
	first := p.parseBinary(0)
	var predicates []func(a, b any) bool
	var operands []expression
	for {
		if p.accept("not", "in") {
			predicates = append(predicates, func(a, b any) bool { return !containsItem(b, a) })
		} else if word := p.tokens[0].text; comparisons[word] != nil && p.accept(word) {
			predicates = append(predicates, comparisons[word])
		} else {
			break
		}
		operands = append(operands, p.parseBinary(0))
	}
	if predicates == nil {
		return first
	}
	return func(s *scope) any {
		left := first(s)
		for i, operand := range operands {
			right := operand(s)
			if !predicates[i](left, right) {
				return false
			}
			left = right
		}
		return true
	}
}

var binaryLevels = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

func (p *parser) parseBinary(level int) expression {
	if level == len(binaryLevels) {
		return p.parseFilters(p.parseUnary())
	}
	operands := []expression{p.parseBinary(level + 1)}
	var operators []string
	for slices.ContainsFunc(binaryLevels[level], func(operator string) bool { return p.peekIs(operator) }) {
		operators = append(operators, p.next().text)
		operands = append(operands, p.parseBinary(level+1))
	}
	switch {
	case operators == nil:
		return operands[0]
	case operators[0] == "~":
		return func(s *scope) any {
			parts := make([]Text, 0, 8)
			for _, operand := range operands {
				parts = append(parts, toText(operand(s)))
			}
			return Concat(parts...)
		}
	}
	return func(s *scope) any {
		value := operands[0](s)
		for i, operator := range operators {
			value = applyOperator(operator, value, operands[i+1](s))
		}
		return value
	}
}

// postfixOp is a filter, test, call or subscript, applied to the value on its left.
type postfixOp func(s *scope, value any) any

func (f postfixOp) applyTo(operand expression) expression {
	return func(s *scope) any { return f(s, operand(s)) }
}

func (p *parser) parseFilters(value expression) expression {
	for {
		switch {
		case p.accept("|"):
			value = p.parseFilter().applyTo(value)
		case p.accept("is"):
			value = p.parseTest().applyTo(value)
		default:
			return value
		}
	}
}

// parseFilter parses a filter call. An unknown filter or test is an error only when evaluated, since it may be
// in a branch for another engine.
func (p *parser) parseFilter() postfixOp {
	name := p.parseName()
	evaluateArguments := p.parseArguments()
	return func(s *scope, value any) any { return applyFilter(name, value, evaluateArguments(s)) }
}

func (p *parser) parseTest() postfixOp {
	negated := p.accept("not")
	name := p.parseName()
	var evaluateArguments func(*scope) arguments
	startsValue := p.tokens[0].kind != tokenSymbol || p.peekIs("[") || p.peekIs("{")
	if startsValue && !p.peekIs("else") && !p.peekIs("or") && !p.peekIs("and") { // as in "is divisibleby 3"
		operand := p.parsePostfix(p.parsePrimary())
		evaluateArguments = func(s *scope) arguments { return arguments{positional: []any{operand(s)}} }
	} else {
		evaluateArguments = p.parseArguments()
	}
	return func(s *scope, value any) any { return applyTest(name, value, evaluateArguments(s)) != negated }
}

func (p *parser) parseUnary() expression {
	if !p.peekIs("-") && !p.peekIs("+") {
		return p.parsePostfix(p.parsePrimary())
	}
	operator := p.next().text
	operand := p.parseUnary()
	return func(s *scope) any { return applySign(operator, operand(s)) }
}

func (p *parser) parsePostfix(value expression) expression {
	for {
		var next postfixOp
		switch {
		case p.peekIs(".") && p.tokens[1].kind == tokenNumber:
			p.next()
			get := newGetter(NewTemplateText(p.next().text)) // in a.0.1, the lexer sees one number
			next = func(_ *scope, v any) any { return get(v) }
		case p.accept("."):
			name := p.parseName()
			next = func(_ *scope, v any) any { return getAttribute(v, name) }
		case p.accept("["):
			next = p.parseSubscript()
		case p.peekIs("("):
			evaluateArguments := p.parseArguments()
			next = func(s *scope, v any) any { return as[function](v, "a function")(evaluateArguments(s)) }
		default:
			return value
		}
		value = next.applyTo(value)
	}
}

// parseSubscript parses an index or a slice, after its opening bracket.
func (p *parser) parseSubscript() postfixOp {
	bounds := [3]expression{newConstant(nil), newConstant(nil), newConstant(nil)}
	colons := 0
	for ; ; colons++ {
		if !p.peekIs(":") && (colons == 0 || !p.peekIs("]")) {
			bounds[colons] = p.parseExpression()
		}
		if colons == 2 || !p.accept(":") {
			break
		}
	}
	p.expect("]")
	if colons == 0 {
		return func(s *scope, v any) any { return getItem(v, bounds[0](s)) }
	}
	return func(s *scope, v any) any { return getSlice(v, bounds[0](s), bounds[1](s), bounds[2](s)) }
}

var keywords = map[string]any{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func (p *parser) parsePrimary() expression {
	switch t := p.next(); {
	case t.kind == tokenName:
		if value, ok := keywords[t.text]; ok {
			return newConstant(value)
		}
		return func(s *scope) any { return s.get(t.text) }
	case t.kind == tokenString:
		text := unquote(t.text)
		for p.tokens[0].kind == tokenString {
			text += unquote(p.next().text)
		}
		return newConstant(NewTemplateText(text))
	case t.kind == tokenNumber:
		return newConstant(parseNumber(strings.ReplaceAll(t.text, "_", "")))
	case t.text == "(" && p.accept(")"):
		return newConstant(newTuple())
	case t.text == "(":
		inner := p.parseTuple(p.parseExpression)
		p.expect(")")
		return inner
	case t.text == "[":
		var items []expression
		p.parseCommaList("]", func() { items = append(items, p.parseExpression()) })
		return func(s *scope) any { return &List{Items: evaluateAll(s, items)} }
	case t.text == "{":
		return p.parseDict()
	default:
		fail("expected a value, found %.20q", t.text)
		return nil
	}
}

func (p *parser) parseDict() expression {
	var keys, values []expression
	p.parseCommaList("}", func() {
		keys = append(keys, p.parseExpression())
		p.expect(":")
		values = append(values, p.parseExpression())
	})
	return func(s *scope) any {
		d := new(Dict)
		for i, key := range keys {
			d.Set(key(s), values[i](s))
		}
		return d
	}
}

package jinja

import "slices"

// A template compiles directly to closures, with no syntax tree.
type (
	statement  func(*scope) controlFlow
	expression func(*scope) any
	target     func(*scope, any)
)

// controlFlow is how a statement completed.
type controlFlow uint8

const (
	flowNormal controlFlow = iota
	flowContinue
	flowBreak
)

// parseStatements parses up to one of closers and returns that keyword. With no closers it parses to the end of
// the template.
func (p *parser) parseStatements(closers ...string) (statement, string) {
	var list []statement
	var lines []int
	run := func(s *scope) controlFlow {
		for i, each := range list {
			s.line = lines[i]
			if f := each(s); f != flowNormal {
				return f
			}
		}
		return flowNormal
	}
	for {
		t := p.next()
		lines = append(lines, t.line)
		switch {
		case t.kind == tokenEnd && len(closers) > 0:
			fail("the template ends before %s", closers[len(closers)-1])
		case t.kind == tokenEnd:
			return run, ""
		case t.kind == tokenData:
			list = append(list, newOutputStatement(newConstant(NewTemplateText(t.text))))
		case t.text == "{{":
			list = append(list, newOutputStatement(p.parseTuple(p.parseExpression)))
			p.expect("}}")
		default:
			keyword := p.parseName()
			if slices.Contains(closers, keyword) {
				return run, keyword
			}
			list = append(list, p.parseStatement(keyword))
			p.expect("%}")
		}
	}
}

// parseBody parses the end of an opening tag and the statements after it.
func (p *parser) parseBody(closers ...string) (statement, string) {
	p.accept(":")
	p.expect("%}")
	return p.parseStatements(closers...)
}

// writeOutput is the assignment target that prints the value.
func writeOutput(s *scope, value any) { s.out.writeText(toText(value)) }

func newOutputStatement(value expression) statement { return newAssignment(writeOutput, value) }

func doNothing(*scope) controlFlow { return flowNormal }

func (p *parser) parseStatement(keyword string) statement {
	switch keyword {
	case "if":
		return p.parseIf()
	case "for":
		return p.parseFor()
	case "set":
		return p.parseSet()
	case "macro":
		name := p.parseName()
		return newAssignment(newNameTarget(name), p.parseMacro("endmacro", p.parseParameters()))
	case "call":
		return p.parseCallBlock()
	case "filter":
		return p.parseBlock(writeOutput, "endfilter", p.parseFilter())
	case "generation": // transformers' tag for assistant token masks
		return p.parseBlock(writeOutput, "endgeneration")
	case "break":
		return p.parseJump(flowBreak)
	case "continue":
		return p.parseJump(flowContinue)
	}
	fail("the tag %q is unknown here", keyword)
	return nil
}

func (p *parser) parseIf() statement {
	condition := p.parseTuple(p.parseOr)
	then, closer := p.parseBody("elif", "else", "endif")
	elseBranch := doNothing
	switch closer {
	case "elif":
		elseBranch = p.parseIf()
	case "else":
		elseBranch, _ = p.parseBody("endif")
	}
	return func(s *scope) controlFlow {
		if isTruthy(condition(s)) {
			return then(s)
		}
		return elseBranch(s)
	}
}

func newNameTarget(name string) target { return func(s *scope, value any) { s.set(name, value) } }

// parseTargets parses the left side of an assignment: a name, a namespace attribute, or a tuple of them.
func (p *parser) parseTargets() target {
	list := []target{p.parseTarget()}
	for p.accept(",") {
		list = append(list, p.parseTarget())
	}
	if len(list) == 1 {
		return list[0]
	}
	return func(s *scope, value any) {
		for i, item := range unpackValues(value, len(list)) {
			list[i](s, item)
		}
	}
}

func (p *parser) parseTarget() target {
	if p.accept("(") {
		inner := p.parseTargets()
		p.expect(")")
		return inner
	}
	name := p.parseName()
	if !p.accept(".") {
		return newNameTarget(name)
	}
	var key any = NewTemplateText(p.parseName())
	return func(s *scope, value any) { as[*namespace](s.get(name), "a namespace").Set(key, value) }
}

func (p *parser) parseSet() statement {
	variable := p.parseTargets()
	if p.accept("=") {
		return newAssignment(variable, p.parseTuple(p.parseExpression))
	}
	return p.parseBlock(variable, "endset")
}

func newAssignment(variable target, value expression) statement {
	return func(s *scope) controlFlow {
		variable(s, value(s))
		return flowNormal
	}
}

// parseBlock parses any further filters and a body. The output of the body passes through the filters to
// destination.
func (p *parser) parseBlock(destination target, closer string, filters ...postfixOp) statement {
	for p.accept("|") {
		filters = append(filters, p.parseFilter())
	}
	body, _ := p.parseBody(closer)
	return func(s *scope) controlFlow {
		text, flow := s.newChild().captureOutput(body)
		if flow == flowNormal {
			var value any = text
			for _, filter := range filters {
				value = filter(s, value)
			}
			destination(s, value)
		}
		return flow
	}
}

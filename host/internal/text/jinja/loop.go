package jinja

import "slices"

func (p *parser) parseFor() statement {
	variable := p.parseTargets()
	p.expect("in")
	source := p.parseTuple(p.parseOr)
	var condition expression
	if p.accept("if") {
		condition = p.parseExpression()
	}
	outer := p.inLoop
	p.inLoop = true
	body, closer := p.parseBody("else", "endfor")
	p.inLoop = outer
	var elseBranch statement
	if closer == "else" {
		elseBranch, _ = p.parseBody("endfor")
	}
	return func(s *scope) controlFlow {
		state := &loopState{items: listElements(source(s))}
		inner := s.newChild()
		if condition != nil {
			state.items = slices.DeleteFunc(slices.Clone(state.items), func(item any) bool {
				variable(inner, item)
				return !isTruthy(condition(inner))
			})
		}
		completedIteration := false // in Jinja2, else runs unless an iteration ran to its end
		for flow := flowNormal; flow != flowBreak && state.index < len(state.items); state.index++ {
			inner.bindings = append(inner.bindings[:0], binding{"loop", state}) // variables do not persist across iterations
			variable(inner, state.items[state.index])
			flow = body(inner)
			completedIteration = completedIteration || flow == flowNormal
		}
		if !completedIteration && elseBranch != nil {
			return elseBranch(s.newChild())
		}
		return flowNormal
	}
}

// parseJump compiles break or continue.
func (p *parser) parseJump(flow controlFlow) statement {
	if !p.inLoop {
		fail("break or continue is outside a loop")
	}
	return func(*scope) controlFlow { return flow }
}

// loopState is the variable "loop".
type loopState struct {
	items []any
	index int
}

func (l *loopState) getAttribute(name string) any {
	remainingCount := len(l.items) - 1 - l.index
	switch {
	case name == "index0":
		return int64(l.index)
	case name == "index":
		return int64(l.index + 1)
	case name == "first":
		return l.index == 0
	case name == "last":
		return remainingCount == 0
	case name == "length":
		return int64(len(l.items))
	case name == "revindex0":
		return int64(remainingCount)
	case name == "revindex":
		return int64(remainingCount + 1)
	case name == "depth0": // recursive loops are not supported
		return int64(0)
	case name == "depth":
		return int64(1)
	case name == "previtem" && l.index > 0:
		return l.items[l.index-1]
	case name == "nextitem" && remainingCount > 0:
		return l.items[l.index+1]
	case name == "cycle":
		return function(func(a arguments) any { return a.getRequired(l.index%max(len(a.positional), 1), "values") })
	}
	return undefined(name)
}

package jinja

import "slices"

// parameter is a name with its default value or, in a call, with its argument.
type parameter struct {
	name  string
	value expression
}

func (p *parser) parseParameters() (list []parameter) {
	if !p.accept("(") {
		return nil
	}
	p.parseCommaList(")", func() {
		name := p.parseName()
		fallback := newConstant(undefined(name))
		if p.accept("=") {
			fallback = p.parseExpression()
		}
		list = append(list, parameter{name, fallback})
	})
	return list
}

// maxMacroDepth approximates the macro depth at which Python raises RecursionError.
const maxMacroDepth = 300

// parseMacro parses a macro body, and returns the expression that creates its function.
func (p *parser) parseMacro(closer string, parameters []parameter) expression {
	start := p.tokens
	inLoop := p.inLoop
	p.inLoop = false
	body, _ := p.parseBody(closer)
	p.inLoop = inLoop
	references := func(name string) bool {
		return !hasParameter(parameters, name) &&
			slices.ContainsFunc(start[:len(start)-len(p.tokens)], func(t token) bool { return t.kind == tokenName && t.text == name })
	}
	m := signature{parameters: parameters, varargs: references("varargs"), kwargs: references("kwargs")}
	return func(definingScope *scope) any {
		return function(func(a arguments) any {
			s := definingScope.newChild()
			s.depth++
			if s.depth > maxMacroDepth {
				fail("macros recurse beyond the maximum depth of %d", maxMacroDepth)
			}
			m.bindArguments(s, a)
			line := s.line
			text, _ := s.captureOutput(body)
			s.line = line
			s.depth = s.depth - 1
			return text
		})
	}
}

// signature is the parameter list of a macro. As in Jinja2, extra arguments are accepted only if the body
// references varargs or kwargs.
type signature struct {
	parameters      []parameter
	varargs, kwargs bool
}

func hasParameter(parameters []parameter, name string) bool {
	return slices.ContainsFunc(parameters, func(p parameter) bool { return p.name == name })
}

// bindArguments sets the arguments of a call in the scope s of the macro.
func (m signature) bindArguments(s *scope, a arguments) {
	s.bindings = make([]binding, 0, len(m.parameters)+2)
	if m.varargs {
		s.set("varargs", newTuple(a.skipPositional(len(m.parameters)).positional...))
	} else if len(a.positional) > len(m.parameters) {
		fail("a macro takes %d arguments, not %d", len(m.parameters), len(a.positional))
	}
	var extraKeywords *Dict
	if m.kwargs {
		extraKeywords = new(Dict)
		s.set("kwargs", extraKeywords)
	}
	unbound := m.parameters[min(len(a.positional), len(m.parameters)):]
	for _, b := range a.named {
		switch {
		case b.name == "caller" || hasParameter(unbound, b.name):
			s.set(b.name, b.value)
		case m.kwargs:
			extraKeywords.Set(NewTemplateText(b.name), b.value)
		default:
			fail("a macro got the unexpected keyword argument %q", b.name)
		}
	}
	// Bind in order, since a default value may reference earlier parameters.
	for i, each := range m.parameters {
		if i < len(a.positional) {
			s.set(each.name, a.positional[i])
		} else if !slices.ContainsFunc(a.named, func(b binding) bool { return b.name == each.name }) {
			s.set(each.name, each.value(s))
		}
	}
}

func (p *parser) parseCallBlock() statement {
	parameters := p.parseParameters()
	name := p.parseName()
	evaluateArguments := p.parseArguments()
	caller := p.parseMacro("endcall", parameters)
	return newOutputStatement(func(s *scope) any {
		a := evaluateArguments(s)
		a.named = append(a.named, binding{"caller", caller(s)})
		return as[function](s.get(name), "a macro")(a)
	})
}

package jinja

// renderState is the state of one Render call.
type renderState struct {
	variables map[string]any
	out       *builder
	line      int
	depth     int // of macro calls
}

// scope holds the variables of the top level, of a macro call, or of one loop iteration.
type scope struct {
	*renderState
	parent   *scope
	bindings []binding
}

type binding struct {
	name  string
	value any
}

func (s *scope) newChild() *scope { return &scope{renderState: s.renderState, parent: s} }

func (s *scope) get(name string) any {
	for outer := s; outer != nil; outer = outer.parent {
		for _, b := range outer.bindings {
			if b.name == name {
				return b.value
			}
		}
	}
	if value, ok := s.variables[name]; ok {
		return value
	}
	return undefined(name)
}

func (s *scope) set(name string, value any) {
	for i := range s.bindings {
		if s.bindings[i].name == name {
			s.bindings[i].value = value
			return
		}
	}
	s.bindings = append(s.bindings, binding{name, value})
}

// captureOutput runs body, and returns its output and control flow.
func (s *scope) captureOutput(body statement) (Text, controlFlow) {
	outer := s.out
	s.out = new(builder)
	flow := body(s)
	text := s.out.build()
	s.out = outer
	return text, flow
}

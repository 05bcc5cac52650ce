// Package jinja renders chat templates as Jinja2 does under transformers' settings: trim_blocks,
// lstrip_blocks, loop controls, Python's values and Python's JSON.
//
// Every string tracks which of its bytes came from the input (taint tracking), through every operation.
// Recursion depth and value sizes are bounded here, but time and total memory are not: render templates in a
// worker.
package jinja

import (
	"fmt"
	"maps"
)

// Template is a compiled template.
type Template struct{ body statement }

// Error is a syntax or runtime error in a template, or an exception that the template raised.
type Error struct {
	Line    int
	Message string
	// Raised means that the template called raise_exception.
	Raised bool
	// LimitExceeded means that a string or list grew past its size limit.
	LimitExceeded bool
}

func (e *Error) Error() string {
	if e.Raised {
		return e.Message
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Message)
}

// fail panics with an *Error. Compile and Render recover it and add the line number.
func fail(format string, args ...any) any {
	panic(&Error{Message: fmt.Sprintf(format, args...)})
}

func recoverError(err *error, line *int) {
	switch recovered := recover().(type) {
	case nil:
	case *Error:
		recovered.Line = *line
		*err = recovered
	default:
		panic(recovered)
	}
}

// Compile parses a template.
func Compile(source string) (t *Template, err error) {
	l := lexer{line: 1}
	defer recoverError(&err, &l.line)
	p := parser{tokens: l.scan(source), line: &l.line}
	body, _ := p.parseStatements()
	return &Template{body}, nil
}

// Render runs the template. A variable is nil, a bool, an int64, a float64, a Text, a *List or a *Dict.
func (t *Template) Render(variables map[string]any) (text Text, err error) {
	r := &renderState{variables: maps.Clone(globals), out: new(builder)}
	defer recoverError(&err, &r.line)
	maps.Copy(r.variables, variables)
	t.body(&scope{renderState: r})
	return r.out.build(), nil
}

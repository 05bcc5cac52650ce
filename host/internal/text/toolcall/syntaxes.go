// Package toolcall parses a model's output into reasoning, text and tool calls, and writes the
// grammar that forces a call. Both are driven by the data in abi.Syntax.
package toolcall

import (
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
)

// HermesSyntax is the Hermes call syntax, which most models have seen in training.
var HermesSyntax = abi.CallSyntax{
	Call:         abi.Delimiters{Open: "<tool_call>\n", Close: "\n</tool_call>"},
	BetweenCalls: "\n",
	ArgumentsKey: "arguments",
}

// builtinSyntaxes lists the syntaxes of published chat templates, the most specific first.
var builtinSyntaxes = []abi.Syntax{
	{
		Detect:    []string{`</think>\n\n`},
		Reasoning: &abi.Delimiters{Open: "<think>\n", Close: "\n</think>\n\n"},
	},
	{
		Detect:    []string{"</think>"},
		Reasoning: &abi.Delimiters{Open: "<think>", Close: "</think>"},
	},
	{
		Detect: []string{"<tool_call>", "<function=", "<parameter="},
		Calls: []abi.CallSyntax{{
			Call:         abi.Delimiters{Open: "<tool_call>\n", Close: "\n</tool_call>"},
			Bare:         true,
			BetweenCalls: "\n",
			Name:         abi.Delimiters{Open: "<function=", Close: ">\n"},
			Key:          abi.Delimiters{Open: "<parameter=", Close: ">"},
			Value:        abi.Delimiters{Open: "\n", Close: "\n</parameter>\n"},
			End:          "</function>",
		}},
	},
	{
		Detect: []string{"<tool_call>", "<arg_key>"},
		Calls: []abi.CallSyntax{{
			Call:  abi.Delimiters{Open: "<tool_call>", Close: "</tool_call>"},
			Key:   abi.Delimiters{Open: "<arg_key>", Close: "</arg_key>"},
			Value: abi.Delimiters{Open: "<arg_value>", Close: "</arg_value>"},
		}},
	},
	{
		Detect: []string{"<function name=", "<param name="},
		Calls: []abi.CallSyntax{{
			Bare:         true,
			BetweenCalls: "\n",
			Name:         abi.Delimiters{Open: `<function name="`, Close: `">`},
			Key:          abi.Delimiters{Open: `<param name="`, Close: `">`},
			Value:        abi.Delimiters{Close: "</param>"},
			Quote:        abi.Delimiters{Open: "<![CDATA[", Close: "]]>"},
			End:          "</function>",
		}},
	},
	{
		Detect: []string{"<tool_call>", "arguments"},
		Calls:  []abi.CallSyntax{HermesSyntax},
	},
	{
		Detect: []string{"<|start_header_id|>", `"parameters"`},
		Calls: []abi.CallSyntax{
			{Bare: true, Single: true, ArgumentsKey: "parameters"},
			{Call: abi.Delimiters{Open: "<|python_tag|>"}, ArgumentsKey: "parameters"},
			{
				Call:             abi.Delimiters{Open: "<|python_tag|>"},
				Name:             abi.Delimiters{Close: ".call("},
				Key:              abi.Delimiters{Close: "="},
				Value:            abi.Delimiters{Open: `"`, Close: `"`},
				BetweenArguments: ", ",
				End:              ")",
			},
		},
	},
}

// DetectSyntax returns the syntax of a chat template, preferring the entries that a plugin supplied.
// Its Reasoning, Text or Calls is nil when no entry with that field matches.
func DetectSyntax(template string, pluginSyntaxes []abi.Syntax) (abi.Syntax, error) {
	var found abi.Syntax
	for _, s := range slices.Concat(pluginSyntaxes, builtinSyntaxes) {
		if err := s.Validate(); err != nil {
			return abi.Syntax{}, err
		}
		if slices.ContainsFunc(s.Detect, func(text string) bool { return !strings.Contains(template, text) }) {
			continue
		}
		if found.Reasoning == nil && s.Reasoning != nil {
			found.Reasoning = s.Reasoning
			found.EnableVariable = s.EnableVariable
			found.BudgetVariable = s.BudgetVariable
		}
		if found.Text == nil && len(s.Text) > 0 {
			found.Text = s.Text
			found.MessageOpen = s.MessageOpen
		}
		if len(found.Calls) == 0 {
			found.Calls = s.Calls
		}
	}
	return found, nil
}

// ListMarkers returns every marker of a syntax. A control token that spells part of one is output
// that the parser must see.
func ListMarkers(s abi.Syntax) []string {
	var markers []string
	if s.Reasoning != nil {
		markers = append(markers, s.Reasoning.Open, s.Reasoning.Close)
	}
	for _, d := range s.Text {
		markers = append(markers, d.Open, d.Close)
	}
	markers = append(markers, s.MessageOpen)
	for _, c := range s.Calls {
		markers = append(markers, c.Header, c.JSONValueOpen, c.End)
		for _, d := range []abi.Delimiters{c.Group, c.Call, c.Name, c.Key, c.Value, c.Quote} {
			markers = append(markers, d.Open, d.Close)
		}
	}
	return markers
}

const whitespace = " \t\r\n"

func trimSpace(text string) string { return strings.Trim(text, whitespace) }

func isBlank(text string) bool { return strings.TrimLeft(text, whitespace) == "" }

package toolcall

import (
	"fmt"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/text/grammar"
	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// WriteGrammar returns the expression for one call or, with allowParallel, several, to any of the
// tools, with arguments that satisfy their schemas. A schema that cannot be enforced is relaxed
// unless its tool is strict. needsValidation has the names of the tools whose calls may match the
// grammar and still violate their schema.
func WriteGrammar(b *grammar.Builder, output abi.Syntax, tools []Tool, allowParallel bool) (expression string, needsValidation map[string]bool, err error) {
	syntax := output.Calls[0]
	isJSON := syntax.ArgumentsKey != "" || syntax.Notation == abi.NotationJSON
	writeCall := writeObjectCall
	if syntax.IsTagged() || syntax.Notation == abi.NotationPython {
		writeCall = writeKeywordCall
	}
	needsValidation = map[string]bool{}
	bodies := make([]string, len(tools))
	for i, tool := range tools {
		body, err := writeCall(b, syntax, tool)
		// Keyword arguments are constrained one at a time, which misses rules that relate several, and
		// the length of a raw string is not exact.
		needsValidation[tool.Name] = err != nil || !isJSON || parseSchema(tool).getTypes() != typeObject
		if err != nil && !tool.Strict && b.Err() == nil {
			tool.Parameters = parseSchema(tool).relax()
			body, err = writeCall(b, syntax, tool)
		}
		if err != nil {
			return "", nil, fmt.Errorf("parameters of %s: %w", tool.Name, err)
		}
		bodies[i] = b.Rule("tool", body)
	}
	call := b.Rule("call", concat(grammar.Literal(syntax.Call.Open), grammar.Either(bodies), grammar.Literal(syntax.Call.Close)))
	return writeCallSequence(output, call, allowParallel && !syntax.Single), needsValidation, nil
}

// writeCallSequence returns the expression for one call or, with allowParallel, several, and what encloses them.
func writeCallSequence(output abi.Syntax, call string, allowParallel bool) string {
	const optionalNewline = `"\n"?`
	syntax := output.Calls[0]
	// Templates that share a syntax differ in the newlines around its calls.
	separator := grammar.Either([]string{grammar.Literal(syntax.BetweenCalls), concat(optionalNewline, optionalNewline)})
	prefix := `"\n"{0,3}`
	suffix := optionalNewline
	if output.MessageOpen != "" {
		prefix = ""
		suffix = grammar.Literal(output.Text[0].Close) + "?"
	}
	switch {
	case syntax.List:
		separator = grammar.Literal("," + syntax.BetweenCalls)
	case output.MessageOpen != "" && !syntax.IsGrouped():
		separator = grammar.Literal(output.Text[0].Close + output.MessageOpen)
	}
	calls := call
	if allowParallel {
		calls = concat(call, "(", separator, call, ")*")
	}
	if syntax.List {
		calls = concat(`"["`, calls, optionalNewline, `"]"`)
	}
	return concat(prefix, writePattern(syntax.Group.Open, ""), calls, writePattern(syntax.Group.Close, ""), suffix)
}

// WriteEnclosedText returns the expression for an answer whose text matches the expression text.
// isOpen means that the prompt has already opened it.
func WriteEnclosedText(syntax abi.Syntax, text string, isOpen bool) string {
	opener := writePattern(syntax.Text[0].Open, "")
	switch {
	case isOpen:
		opener = ""
	case syntax.MessageOpen == "":
		opener = "(" + opener + ")?"
	}
	return concat(opener, "(", text, ")", grammar.Literal(syntax.Text[0].Close)+"?")
}

// writePattern returns the expression for a pattern in a call to the tool with that name.
func writePattern(pattern, name string) string {
	placeholders := map[string]string{
		abi.PlaceholderName: grammar.Literal(name), abi.PlaceholderIndex: "[0-9]{1,4}", abi.PlaceholderID: "[0-9A-Za-z]{9}",
		abi.PlaceholderType: `("number" | "boolean" | "null" | "array" | "object")`,
	}
	expressions := []string{grammar.Literal("")}
	for element, isPlaceholder := range SplitPattern(pattern) {
		if isPlaceholder {
			expressions = append(expressions, placeholders[element])
		} else {
			expressions = append(expressions, grammar.Literal(element))
		}
	}
	return concat(expressions...)
}

// writeObjectCall returns the expression for a call whose arguments are one object.
func writeObjectCall(b *grammar.Builder, syntax abi.CallSyntax, tool Tool) (arguments string, err error) {
	var notation grammar.Notation
	if syntax.Notation == abi.NotationBareKeys {
		notation = grammar.Notation{QuoteOpen: syntax.Quote.Open, QuoteClose: syntax.Quote.Close}
	}
	root := parseSchema(tool)
	switch keys, _ := root.getArgumentKeys(); {
	case root.getTypes() == typeObject:
		arguments, err = b.LiteralSchema(tool.Parameters, notation)
	case len(keys) > 0:
		arguments, err = b.LiteralSchema([]byte(`{"type":"object",`+trimSpace(root.Raw)[1:]), notation)
	default:
		arguments = grammar.Literal("{}")
	}
	header := writePattern(syntax.Header, tool.Name)
	if syntax.ArgumentsKey == "" {
		return concat(header, arguments, grammar.Literal(syntax.End)), err
	}
	prefix := fmt.Sprintf(`{"name": %s, %s: `, plainjson.Quote(tool.Name), plainjson.Quote(syntax.ArgumentsKey))
	return concat(header, grammar.Literal(prefix), arguments, grammar.Literal("}")), err
}

// writeKeywordCall returns the expression for a call whose arguments are tags or Python's keyword arguments.
func writeKeywordCall(b *grammar.Builder, syntax abi.CallSyntax, tool Tool) (string, error) {
	writeArgument := writeTaggedArgument
	separator := syntax.BetweenArguments
	if syntax.Notation == abi.NotationPython {
		writeArgument = writePythonArgument
		separator = ", "
	}
	root := parseSchema(tool)
	keys, required := root.getArgumentKeys()
	properties := root.getProperties()
	arguments := make([]string, len(keys))
	isRequired := make([]bool, len(keys))
	for i, key := range keys {
		argument, err := writeArgument(b, syntax, tool, key, properties[key])
		if err != nil {
			return "", err
		}
		arguments[i] = b.Rule("argument", argument)
		isRequired[i] = required[key]
	}
	header := grammar.Literal(syntax.Name.Open + tool.Name + syntax.Name.Close)
	if syntax.Header != "" {
		header = writePattern(syntax.Header, tool.Name)
	}
	list := writeArgumentList(b, grammar.Literal(separator), arguments, isRequired)
	return concat(header, list, grammar.Literal(syntax.End)), b.Err()
}

// writeLiteralValue returns the expression for a property's value. One that is only required can be any value.
func writeLiteralValue(b *grammar.Builder, notation grammar.Notation, tool Tool, property schema) (string, error) {
	if !property.Exists() {
		return b.LiteralSchema([]byte("{}"), notation)
	}
	return b.LiteralSchema(tool.Parameters, notation, property.path.getKeys()...)
}

func writePythonArgument(b *grammar.Builder, _ abi.CallSyntax, tool Tool, key string, property schema) (string, error) {
	value, err := writeLiteralValue(b, grammar.Notation{PythonConstants: true}, tool, property)
	return concat(grammar.Literal(key+"="), value), err
}

func writeTaggedArgument(b *grammar.Builder, syntax abi.CallSyntax, tool Tool, key string, property schema) (string, error) {
	types := property.getTypes()
	isTyped := syntax.JSONValueOpen != ""
	var choices []string
	if !isTyped || types == typeString || property.isFreeText() {
		value, err := writeTaggedValue(b, syntax, tool, property)
		if err != nil {
			return "", err
		}
		choices = append(choices, concat(grammar.Literal(syntax.Value.Open), value))
	}
	if isTyped && types != typeString {
		value, err := writeLiteralValue(b, grammar.Notation{}, tool, property)
		if err != nil {
			return "", err
		}
		choices = append(choices, concat(writePattern(syntax.JSONValueOpen, ""), value, grammar.Literal(syntax.Value.Close)))
	}
	return concat(grammar.Literal(syntax.Key.Open+key+syntax.Key.Close), grammar.Either(choices)), nil
}

// writeArgumentList allows the arguments in any order or, if there are too many for that, in schema order.
func writeArgumentList(b *grammar.Builder, separator string, arguments []string, isRequired []bool) string {
	if len(arguments) <= grammar.MaxPermutationItems {
		return grammar.Permutation(separator, arguments, isRequired)
	}
	// The rules are built from the last argument to the first.
	afterName := grammar.Literal("")
	afterArgument := grammar.Literal("")
	for i, argument := range slices.Backward(arguments) {
		first := concat(argument, afterArgument)
		if isRequired[i] {
			afterName = b.Rule("after-name", first)
			afterArgument = b.Rule("after-argument", concat(separator, first))
		} else {
			afterName = b.Rule("after-name", grammar.Either([]string{first, afterName}))
			afterArgument = b.Rule("after-argument", grammar.Either([]string{concat(separator, first), afterArgument}))
		}
	}
	return afterName
}

// writeTaggedValue returns the expression for a value and its closing marker. Strings are raw, as
// the model writes them without a grammar, so forcing a call does not change how they are parsed.
func writeTaggedValue(b *grammar.Builder, syntax abi.CallSyntax, tool Tool, property schema) (string, error) {
	isFreeText := property.isFreeText()
	writeUntil := func(terminator string) (string, error) {
		if isFreeText {
			return b.Until(terminator), nil
		}
		return b.ArgumentSchema(tool.Parameters, terminator, property.path.getKeys()...)
	}
	closer := grammar.Literal(syntax.Value.Close)
	var choices []string
	if isFreeText && isBlank(syntax.BetweenArguments) {
		// Like the parser, let the next argument or the end of the call stand in for the closing marker.
		_, framing := getValueFraming(syntax)
		text := b.Until(trimSpace(syntax.Value.Close), framing+syntax.Key.Open, framing+getCallEnd(syntax))
		choices = append(choices, concat(text, grammar.Either([]string{closer, grammar.Literal(framing)})))
	} else {
		value, err := writeUntil(trimSpace(syntax.Value.Close))
		if err != nil {
			return "", err
		}
		choices = append(choices, concat(value, closer))
	}
	if syntax.Quote.Open != "" && (isFreeText || property.getTypes()&typeString != 0) {
		value, err := writeUntil(syntax.Quote.Close)
		if err != nil {
			return "", err
		}
		choices = append(choices, concat(grammar.Literal(syntax.Quote.Open), value, grammar.Literal(syntax.Quote.Close), closer))
	}
	return grammar.Either(choices), nil
}

func concat(expressions ...string) string { return strings.Join(expressions, " ") }

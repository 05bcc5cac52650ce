package toolcall

import (
	"cmp"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
)

// rawArgument is an argument of a tagged call, before its type is known.
type rawArgument struct {
	key, value  string
	valueOffset int  // in the output
	quoted      bool // by syntax.Quote, so value holds no markup
	kind        valueKind
	// mayBeUnclosed means that the next argument or the end of the call can stand in for the closing marker.
	mayBeUnclosed bool
}

// valueKind is what the syntax says about the type of a value.
type valueKind uint8

const (
	untypedValue valueKind = iota // the schema decides
	stringValue
	jsonValue
)

// getValueFraming returns the white space that the syntax puts before and after each value.
func getValueFraming(syntax abi.CallSyntax) (before, after string) {
	before = syntax.Value.Open[len(strings.TrimRight(syntax.Value.Open, whitespace)):]
	after, _, _ = strings.Cut(syntax.Value.Close, trimSpace(syntax.Value.Close))
	return before, after
}

// getArgumentSeparator returns the marker that begins each argument after the first.
func getArgumentSeparator(syntax abi.CallSyntax) string {
	return cmp.Or(trimSpace(syntax.BetweenArguments), trimSpace(syntax.Key.Open))
}

// getCallEnd returns the markers that end a call.
func getCallEnd(syntax abi.CallSyntax) string { return trimSpace(syntax.End + syntax.Call.Close) }

func (r *callReader) readToolName() (string, bool) {
	syntax := r.syntax
	if syntax.Header != "" {
		return r.readPattern(syntax.Header)
	}
	if !r.acceptMarker(syntax.Name.Open) {
		return "", false
	}
	nameTerminators := []string{syntax.Name.Close}
	if isBlank(syntax.Name.Close) {
		nameTerminators = []string{syntax.Key.Open, syntax.End, syntax.Call.Close}
	}
	name, ok := r.readName(nameTerminators...)
	return name, ok && r.acceptMarker(syntax.Name.Close)
}

func (r *callReader) readTaggedCall() *Call {
	syntax := r.syntax
	name, ok := r.readToolName()
	if !ok {
		return nil
	}
	tool, ok := r.findTool(name)
	if !ok {
		return nil
	}

	root := parseSchema(tool)
	var properties map[string]schema
	if tool.Constrained {
		properties = root.getProperties()
	}
	var arguments []rawArgument
	for !r.peek(syntax.End, syntax.Call.Close) {
		key, kind, ok := r.readKey(len(arguments) == 0)
		if !ok {
			return nil
		}
		argument := rawArgument{key: key, kind: kind, mayBeUnclosed: true}
		isJSON := false
		if tool.Constrained { // the value is exactly as writeTaggedArgument allows
			isFreeText := kind != jsonValue && properties[key].isFreeText()
			argument.mayBeUnclosed = isFreeText
			isJSON = kind == jsonValue || !isFreeText && properties[key].getTypes()&(typeArray|typeObject) != 0 && properties[key].getTypes()&typeString == 0
		}
		argument, ok = r.readValue(argument, tool.Constrained, isJSON)
		if !ok {
			return nil
		}
		arguments = append(arguments, argument)
	}
	r.acceptMarker(syntax.End)

	arguments, ok = removeDuplicates(r.splitUnclosedValues(arguments, root))
	if !ok {
		r.ambiguous = true
		return nil
	}
	return &Call{Name: name, Arguments: encodeArguments(root, arguments)}
}

// readKey consumes everything from the end of the previous argument to the start of a value.
func (r *callReader) readKey(isFirst bool) (key string, kind valueKind, ok bool) {
	if !isFirst && !r.acceptMarker(r.syntax.BetweenArguments) || !r.acceptMarker(r.syntax.Key.Open) {
		return "", untypedValue, false
	}
	key, ok = r.readName(r.syntax.Key.Close)
	switch {
	case !ok || !r.acceptMarker(r.syntax.Key.Close):
		return "", untypedValue, false
	case r.syntax.JSONValueOpen == "":
		return key, untypedValue, r.acceptMarker(r.syntax.Value.Open)
	case r.acceptMarker(r.syntax.Value.Open):
		return key, stringValue, true
	}
	return key, jsonValue, r.acceptPattern(r.syntax.JSONValueOpen)
}

// readValue reads a raw value with its framing. Nothing in it is escaped, so a closing marker counts
// only where the call continues after it and, for a value framed by newlines, at the start or end
// of a line. The last value may lack its closing marker. With isJSON, a marker counts only after valid JSON.
func (r *callReader) readValue(argument rawArgument, isConstrained, isJSON bool) (rawArgument, bool) {
	syntax := r.syntax
	before, after := getValueFraming(syntax)
	closer := trimSpace(syntax.Value.Close)
	quoted := syntax.Quote.Open != "" && r.acceptLiteral(syntax.Quote.Open)
	if quoted {
		closer = syntax.Quote.Close + closer
	}
	start := r.rest
	argument.valueOffset = r.offset()
	argument.quoted = quoted
	firstBytes := closer[:1] + getFinalMarker(syntax)[:1] + cmp.Or(trimSpace(syntax.End), closer)[:1]
	for i := range len(start) {
		if strings.IndexByte(firstBytes, start[i]) < 0 {
			continue
		}
		r.rest = start[i:]
		argument.value = start[:i]
		atLineStart := strings.HasSuffix(argument.value, after)
		switch {
		case r.acceptMarker(closer):
			if r.peek(getArgumentSeparator(syntax), syntax.End, syntax.Call.Close) && (!isJSON || getJSONType(argument.value) != 0) &&
				(quoted || atLineStart || strings.HasPrefix(r.rest, after) || !strings.HasPrefix(start, before) || r.peekCallEnd()) {
				return argument, true
			}
		case quoted || !atLineStart || !argument.mayBeUnclosed:
		case isConstrained:
			if r.acceptLiteral(getCallEnd(syntax)) {
				r.rest = start[i:]
				return argument, true
			}
		case r.peekCallEnd():
			// Half of a closing marker is either content or a misspelled or misplaced marker.
			r.ambiguous = strings.Contains(argument.value, closer[:(len(closer)+1)/2])
			return argument, !r.ambiguous
		}
	}
	r.needsInput = true
	return rawArgument{}, false
}

// peekCallEnd reports whether the call's closing markers come next, followed by another call or by
// the end of the output.
func (r *callReader) peekCallEnd() bool {
	before := r.rest
	defer func() { r.rest = before }()
	if !r.peek(r.syntax.End, r.syntax.Call.Close) {
		return false
	}
	r.acceptMarker(r.syntax.End)
	r.acceptMarker(r.syntax.Call.Close)
	return r.atEnd() || r.peek(r.syntax.Call.Open, r.syntax.Name.Open, r.syntax.Group.Close)
}

// splitUnclosedValues repairs missing closing markers, and removes the framing. A value ends where
// an argument begins that the schema declares (any, if it declares none) and the call otherwise lacks.
func (r *callReader) splitUnclosedValues(arguments []rawArgument, root schema) (result []rawArgument) {
	before, after := getValueFraming(r.syntax)
	separator := getArgumentSeparator(r.syntax)
	declaredKeys := root.getDeclaredKeys()
	isMissing := func(key string) bool {
		return (len(declaredKeys) == 0 || declaredKeys[key]) && !slices.ContainsFunc(arguments, func(a rawArgument) bool { return a.key == key })
	}
	appendUnframed := func(key string, kind valueKind, value string) {
		result = append(result, rawArgument{key: key, kind: kind, value: strings.TrimSuffix(strings.TrimPrefix(value, before), after)})
	}
	for _, argument := range arguments {
		if argument.quoted {
			result = append(result, argument)
			continue
		}
		key := argument.key
		kind := argument.kind
		text := argument.value
		valueStart := 0
		for i := 0; i < len(text) && argument.mayBeUnclosed; i++ {
			if !strings.HasPrefix(text[i:], separator) || !strings.HasSuffix(text[:i], after) {
				continue
			}
			inner := callReader{scanner: scanner{rest: text[i:], endOffset: argument.valueOffset + len(text), tokens: r.tokens}, syntax: r.syntax}
			if nextKey, nextKind, ok := inner.readKey(false); ok && isMissing(nextKey) {
				appendUnframed(key, kind, text[valueStart:i])
				key = nextKey
				kind = nextKind
				valueStart = len(text) - len(inner.rest)
				i = valueStart - 1
			}
		}
		value := text[valueStart:]
		if quote := r.syntax.Quote; valueStart > 0 && strings.HasPrefix(value, quote.Open) && strings.HasSuffix(value[len(quote.Open):], quote.Close) {
			value = value[len(quote.Open) : len(value)-len(quote.Close)]
		}
		appendUnframed(key, kind, value)
	}
	return result
}

// removeDuplicates drops repeated arguments. It fails if one key has different values.
func removeDuplicates(arguments []rawArgument) (unique []rawArgument, ok bool) {
	values := map[string]string{}
	for _, argument := range arguments {
		value, seen := values[argument.key]
		if !seen {
			values[argument.key] = argument.value
			unique = append(unique, argument)
		} else if value != argument.value {
			return nil, false
		}
	}
	return unique, true
}

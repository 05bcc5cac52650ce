package toolcall

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// maxLiteralDepth limits the nesting of a value, and so the recursion of readLiteral.
const maxLiteralDepth = 200

// readNotationCall reads a call whose header is followed by arguments in the syntax's notation.
func (r *callReader) readNotationCall() *Call {
	name, ok := r.readPattern(r.syntax.Header)
	if !ok {
		return nil
	}
	if _, ok := r.findTool(name); !ok {
		return nil
	}
	var arguments string
	switch r.syntax.Notation {
	case abi.NotationJSON:
		arguments, ok = r.readJSONObject(1)
	case abi.NotationPython:
		arguments, ok = r.readMembers("=", r.syntax.End, 0)
	case abi.NotationBareKeys:
		arguments, ok = r.readLiteral(0)
	}
	if !ok || arguments[0] != '{' || !r.acceptPattern(r.syntax.End) {
		return nil
	}
	return &Call{Name: name, Arguments: arguments}
}

// readLiteral consumes a value in JSON, in Python or with bare keys, and returns it as JSON.
func (r *callReader) readLiteral(depth int) (string, bool) {
	switch {
	case depth > maxLiteralDepth:
		return "", false
	case r.acceptText("{"):
		object, ok := r.readMembers(":", "}", depth)
		return object, ok && r.acceptText("}")
	case r.acceptText("["):
		var items []string
		ok := r.readSequence("]", func() bool {
			item, ok := r.readLiteral(depth + 1)
			items = append(items, item)
			return ok
		})
		return "[" + strings.Join(items, ",") + "]", ok && r.acceptText("]")
	case r.peekString():
		text, ok := r.readString(depth == 1 && r.syntax.Notation == abi.NotationPython)
		return plainjson.Quote(text), ok
	}
	start := strings.TrimLeft(r.rest, whitespace)
	r.rest = strings.TrimLeft(start, scalarBytes)
	r.needsInput = r.needsInput || r.rest == ""
	scalar := repairJSON(start[:len(start)-len(r.rest)])
	return scalar, json.Valid([]byte(scalar))
}

// readSequence calls readItem for each item of a comma-separated sequence, up to closer, which it leaves.
func (r *callReader) readSequence(closer string, readItem func() bool) bool {
	for !r.peek(closer) {
		if !readItem() {
			return false
		}
		if !r.acceptText(",") {
			break
		}
	}
	return true
}

// readMembers consumes keys and values up to closer, and returns them as a JSON object.
func (r *callReader) readMembers(separator, closer string, depth int) (string, bool) {
	var members []rawArgument
	isRead := r.readSequence(closer, func() bool {
		key, ok := r.readMemberKey(separator)
		if !ok {
			return false
		}
		value, ok := r.readLiteral(depth + 1)
		members = append(members, rawArgument{key: key, value: value, kind: jsonValue})
		return ok
	})
	members, isUnique := removeDuplicates(members)
	return encodeArguments(schema{}, members), isRead && isUnique
}

func (r *callReader) readMemberKey(separator string) (key string, ok bool) {
	if r.peekString() {
		key, ok = r.readString(false)
	} else {
		key, ok = r.readName(separator)
	}
	return key, ok && r.acceptText(separator)
}

func (r *callReader) peekString() bool { return r.peek(r.syntax.Quote.Open, `"`, "'") }

// readString consumes a string in the syntax's Quote, which has no escapes, or in Python's quotes.
// Some templates print a Python argument without escapes, so its quote closes only where the call continues.
func (r *callReader) readString(isPythonArgument bool) (string, bool) {
	isRaw := r.peek(r.syntax.Quote.Open) && r.acceptMarker(r.syntax.Quote.Open)
	closer := r.syntax.Quote.Close
	if !isRaw {
		for _, closer = range []string{`"""`, "'''", `"`, "'"} {
			if r.acceptText(closer) {
				break
			}
		}
	}
	start := r.rest
	for i := 0; i < len(start); i++ {
		if start[i] == '\\' && !isRaw {
			i++
			continue
		}
		r.rest = start[i:]
		if start[i] != closer[0] || !r.acceptMarker(closer) {
			continue
		}
		if isRaw {
			return start[:i], true
		}
		if !isPythonArgument || r.peekPythonArgumentEnd() {
			return decodeEscapes(start[:i]), true
		}
	}
	r.needsInput = true
	return "", false
}

// peekPythonArgumentEnd reports whether another keyword argument or the end of the call comes next.
func (r *callReader) peekPythonArgumentEnd() bool {
	before := r.rest
	defer func() { r.rest = before }()
	hasComma := r.acceptText(",")
	if r.acceptText(r.syntax.End) {
		return r.peek(",", "]", r.syntax.Call.Close, r.syntax.Group.Close) || r.atEnd()
	}
	return hasComma && r.acceptPattern(abi.PlaceholderName+"=")
}

// decodeEscapes returns the value of the text between the quotes of a JSON or Python string. Like
// Python, it keeps a backslash that begins no escape.
func decodeEscapes(text string) string {
	var decoded string
	if json.Unmarshal([]byte(`"`+text+`"`), &decoded) == nil {
		return decoded
	}
	var value strings.Builder
	for {
		plain, rest, hasEscape := strings.Cut(text, `\`)
		value.WriteString(plain)
		if !hasEscape {
			return value.String()
		}
		char, _, tail, err := strconv.UnquoteChar(text[len(plain):], rest[0])
		if err != nil {
			char = '\\'
			tail = rest
		}
		value.WriteRune(char)
		text = tail
	}
}

package toolcall

import (
	"cmp"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
)

// callReader reads calls in one syntax. A malformed call is repaired only if it has exactly one
// plausible interpretation.
type callReader struct {
	scanner
	syntax abi.CallSyntax
	tools  []Tool
	// offeredOnly rejects a call to an unknown tool. Otherwise such a call goes to the client, which
	// can report the error to the model, provided that it has its opening marker.
	offeredOnly bool
	bare        bool // the opening marker is missing
	// ambiguous is set for a call with several interpretations. All that has been consumed is text.
	ambiguous bool
}

// getFirstByte returns the first byte of a marker, or "" if it is blank.
func getFirstByte(marker string) string {
	marker = trimSpace(marker)
	return marker[:min(1, len(marker))]
}

// getOpeningBytes returns the bytes with which a call of this syntax can begin.
func getOpeningBytes(syntax abi.CallSyntax) string {
	first := cmp.Or(getFirstByte(syntax.Group.Open), getFirstByte(syntax.Call.Open))
	switch {
	case syntax.List:
		return first + "["
	case !syntax.Bare:
		return first
	case syntax.ArgumentsKey != "":
		return first + "{"
	}
	return first + getFirstByte(syntax.Name.Open)
}

// getFinalMarker returns the text with which a call of this syntax ends.
func getFinalMarker(syntax abi.CallSyntax) string {
	return cmp.Or(trimSpace(syntax.Call.Close), trimSpace(syntax.End), "}")
}

// getGroupEnd returns the text with which the result of readCalls ends.
func getGroupEnd(syntax abi.CallSyntax) string {
	if syntax.List {
		return cmp.Or(trimSpace(syntax.Group.Close), "]")
	}
	return cmp.Or(trimSpace(syntax.Group.Close), getFinalMarker(syntax))
}

// readCalls reads one call or a group of them, or returns nil. completeCount of them do not depend
// on where the output ends. linePrefix is the text before the first on its line.
func (r *callReader) readCalls(linePrefix string, isConstrained bool) (calls []*Call, completeCount int) {
	if !r.syntax.IsGrouped() {
		if call := r.readUngroupedCall(linePrefix); call != nil {
			return []*Call{call}, 0
		}
		return nil, 0
	}
	isMissing := !r.acceptPattern(r.syntax.Group.Open)
	r.bare = isMissing || isBlank(r.syntax.Group.Open) && r.syntax.Bare
	// Under a grammar, a list that lacks its marker is the requested text.
	if r.bare && (!r.syntax.Bare || !isBlank(linePrefix) || isMissing && isConstrained) || r.syntax.List && !r.acceptText("[") {
		return nil, 0
	}
	for {
		before := r.rest
		var call *Call
		if r.acceptMarker(r.syntax.Call.Open) {
			call = r.readCall()
		}
		if call == nil && calls == nil {
			return nil, 0
		}
		if call == nil {
			r.rest = before
			break
		}
		calls = append(calls, call)
		if !r.needsInput {
			completeCount = len(calls)
		}
		if r.syntax.List && !r.acceptText(",") {
			break
		}
	}
	// The closing markers are optional, since the calls are already complete.
	if r.syntax.List {
		r.acceptText("]")
	}
	r.acceptPattern(r.syntax.Group.Close)
	return calls, completeCount
}

func (r *callReader) readUngroupedCall(linePrefix string) *Call {
	r.bare = !r.acceptMarker(r.syntax.Call.Open) || isBlank(r.syntax.Call.Open) && r.syntax.Bare
	if r.bare {
		inCodeSpan := strings.Count(linePrefix, "`")%2 == 1
		if !r.syntax.Bare || inCodeSpan || r.syntax.ArgumentsKey != "" && !isBlank(linePrefix) {
			return nil
		}
		r.acceptText(r.syntax.Call.Open) // spelled with ordinary tokens
	}
	return r.readCall()
}

// readCall reads what follows Call.Open, or returns nil.
func (r *callReader) readCall() (call *Call) {
	switch {
	case r.syntax.Notation != "":
		call = r.readNotationCall()
	case r.syntax.IsTagged() && (r.bare || r.syntax.Header != "" || !r.peek("{")):
		call = r.readTaggedCall()
	case r.acceptPattern(r.syntax.Header):
		call = r.readJSONCall()
	}
	if call != nil {
		r.acceptText(r.syntax.Call.Close) // optional, since the call is already complete
	}
	return call
}

// findTool returns the tool with a name, and whether it may be called.
func (r *callReader) findTool(name string) (tool Tool, ok bool) {
	if i := slices.IndexFunc(r.tools, func(t Tool) bool { return t.Name == name }); i >= 0 {
		return r.tools[i], true
	}
	return Tool{Name: name}, !r.offeredOnly && !r.bare && name != "" && !strings.ContainsAny(name, whitespace)
}

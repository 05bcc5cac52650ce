package grammar

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
)

// Schema returns the expression for JSON that satisfies a JSON Schema: root, or its subschema at a
// path of keys. The expression may accept less than the schema, but never more. A keyword that
// cannot be enforced is an error that gives its JSON Pointer.
func (b *Builder) Schema(root json.RawMessage, path ...string) (string, error) {
	return b.writeSchema(schemaKey{text: string(root)}, "", path)
}

// ArgumentSchema is Schema for the arguments of a tool call, and accepts them as a model writes them
// without a grammar. Properties may come in any order, in an object that has at most
// MaxPermutationItems, no additional properties and no limit on their count.
//
// If terminator is set, the value stands between tags: a top-level string has no quotes or escapes,
// and does not contain terminator. A maxLength above 64 then counts a prefix of terminator and the
// character after it as one character, so the caller must validate the value.
func (b *Builder) ArgumentSchema(root json.RawMessage, terminator string, path ...string) (string, error) {
	return b.writeSchema(schemaKey{text: string(root), anyOrder: true}, terminator, path)
}

// LiteralSchema is ArgumentSchema for a value in a notation, with no terminator.
func (b *Builder) LiteralSchema(root json.RawMessage, notation Notation, path ...string) (string, error) {
	return b.writeSchema(schemaKey{text: string(root), anyOrder: true, notation: notation}, "", path)
}

// schemaKey identifies a schemaWriter.
type schemaKey struct {
	text     string
	anyOrder bool
	notation Notation
}

func (b *Builder) writeSchema(key schemaKey, terminator string, path []string) (string, error) {
	w, err := b.getSchemaWriter(key)
	if err != nil {
		return "", err
	}
	schema := w.root.findPath(path)
	if schema == nil {
		return "", fmt.Errorf("the schema has no subschema at %q", path)
	}
	expression := w.writeRule(w.conjoin(conjunction{rawTerminator: terminator}, schema))
	return expression, cmp.Or(b.memory.err, w.err)
}

func (b *Builder) getSchemaWriter(key schemaKey) (*schemaWriter, error) {
	if w := b.schemas[key]; w != nil {
		return w, nil
	}
	document, err := parseDocument(key.text, b.memory)
	if err != nil {
		return nil, err
	}
	w := &schemaWriter{Builder: b, root: document, anyOrder: key.anyOrder, notation: key.notation, rulePrefix: "schema" + strconv.Itoa(len(b.schemas)), schemaStatus: new(schemaStatus)}
	b.schemas[key] = w
	return w, nil
}

// Object returns the expression for any JSON object.
func (b *Builder) Object() (string, error) { return b.Schema([]byte(`{"type": "object"}`)) }

// schemaWriter writes the rules for one schema document. It records the first error, and returns
// matchNothing from then on.
type schemaWriter struct {
	*Builder
	*schemaStatus
	root       *jsonValue
	rulePrefix string
	anyOrder   bool // of properties; see ArgumentSchema
	notation   Notation
}

// schemaStatus is shared by a writer and the temporary writers of matchTexts.
type schemaStatus struct {
	err         error
	depth, work int
}

// References can expand a small schema exponentially, so depth and work are limited.
const (
	maxSchemaDepth = 1000
	maxSchemaWork  = 1 << 21
)

func (w *schemaWriter) fail(location *jsonValue, format string, args ...any) string {
	if w.err == nil {
		w.err = fmt.Errorf("the schema at %s: %s", location.getPointer(), fmt.Sprintf(format, args...))
	}
	return matchNothing
}

// addWork counts work, and reports whether writing must stop.
func (w *schemaWriter) addWork(work int) bool {
	w.work += work
	if w.err == nil && (w.work > maxSchemaWork || w.depth > maxSchemaDepth) {
		w.err = fmt.Errorf("%w: expanding the schema takes more than %d steps or %d levels", ErrTooComplex, maxSchemaWork, maxSchemaDepth)
	}
	return w.failed()
}

func (w *schemaWriter) failed() bool { return w.err != nil || w.memory.err != nil }

// writeRule returns the rule for a conjunction. Rules are memoized, which lets a schema be recursive.
func (w *schemaWriter) writeRule(c conjunction) string {
	if w.addWork(1) {
		return matchNothing
	}
	var key []byte
	for _, v := range slices.Concat(c.schemas, c.choices, c.selectedBranches) {
		key = strconv.AppendInt(key, int64(v.id), 10)
		key = append(key, ' ')
	}
	return w.defineOnce(w.rulePrefix, string(key)+":"+c.rawTerminator, func() string {
		w.depth++
		defer func() { w.depth-- }()
		if len(c.choices) > 0 {
			return w.writeBranches(c)
		}
		c = w.makeBranchesDisjoint(c)
		if values, ok := w.getEnumValues(c); ok {
			return w.writeLiterals(w.filterValidValues(c, values), c.rawTerminator != "")
		}
		return w.writeByType(c)
	})
}

// writeWhitespace returns the rule for the white space between JSON tokens. It allows the usual layouts, and is bounded so
// that a model cannot loop in it.
func (b *Builder) writeWhitespace() string {
	return b.defineOnce("space", "", func() string { return `(" " | "\n" [ \t]{0,32})?` })
}

// writeComma returns the expression that separates two members. It ends in a GBNF space, so that an expression can be appended.
func (b *Builder) writeComma() string { return `"," ` + b.writeWhitespace() + " " }

// matchTexts compiles an expression in a temporary grammar, and reports which JSON texts it matches.
func (w *schemaWriter) matchTexts(write func(*schemaWriter) string, texts []string) []bool {
	const maxCacheBytes = 1 << 20
	usedBefore := w.memory.usedBytes
	defer func() { w.memory.usedBytes = usedBefore }()
	temporary := &schemaWriter{Builder: newBuilder(w.memory), schemaStatus: w.schemaStatus, root: w.root, anyOrder: w.anyOrder, rulePrefix: w.rulePrefix}
	a, err := temporary.buildAutomaton(write(temporary), unbounded-1) // no masks are computed, so no count is clamped
	w.addWork(temporary.rules.Len() / 4)
	matches := make([]bool, len(texts))
	if err != nil {
		return matches // the expression is unsatisfiable, or w has recorded the error
	}
	for i, text := range texts {
		if a.cacheBytes > maxCacheBytes {
			a.resetCache()
		}
		a.work = 0
		matches[i] = a.consume(a.start, []byte(text)).accepting
		if w.addWork(a.work) {
			break
		}
	}
	return matches
}

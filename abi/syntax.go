package abi

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Syntax says how a family of models writes reasoning and tool calls. It follows the chat template
// and not the architecture, which many families share. The host tries a plugin's entries before its
// own, and takes the first that has Reasoning, the first that has Text and the first that has Calls.
type Syntax struct {
	// Detect lists strings that must all occur in the source of the chat template.
	Detect []string `json:"detect,omitempty"`

	Reasoning *Delimiters `json:"reasoning,omitempty"`
	// EnableVariable names a template variable that switches reasoning on or off, besides enable_thinking.
	EnableVariable string `json:"enable_variable,omitempty"`
	// BudgetVariable names a template variable for the reasoning budget in tokens, where 0 is off.
	BudgetVariable string `json:"budget_variable,omitempty"`

	// Text lists the delimiters that may enclose the answer's text. Each Open is a pattern. A
	// constrained answer takes the first.
	Text []Delimiters `json:"text,omitempty"`
	// MessageOpen is set where a turn is a series of messages, and precedes each. A message is
	// reasoning, text or a call, and Text[0].Close ends any but the last. Calls occur nowhere else.
	MessageOpen string `json:"message_open,omitempty"`

	// Calls lists the forms that a call can take. A forced call takes the first.
	Calls []CallSyntax `json:"calls,omitempty"`
}

// Delimiters enclose a piece of text. They are spelled as the template writes them.
// The parser accepts any whitespace around them, except next to a value, where extra whitespace is data.
type Delimiters struct {
	Open  string `json:"open,omitempty"`
	Close string `json:"close,omitempty"`
}

// A pattern is a marker in which white space matches any white space or none, and which may hold these placeholders.
const (
	PlaceholderName  = "{name}"  // the tool's name
	PlaceholderIndex = "{index}" // the call's index, in decimal digits
	PlaceholderID    = "{id}"    // the call's id, written as nine letters or digits
	PlaceholderType  = "{type}"  // the JSON Schema type of a value
	PlaceholderAny   = "{any}"   // up to 64 bytes on one line, which are ignored; written as nothing
)

// Placeholders lists the placeholders of a pattern.
var Placeholders = []string{PlaceholderName, PlaceholderIndex, PlaceholderID, PlaceholderType, PlaceholderAny}

// maxPlaceholders limits the placeholders of one pattern, and so the parser's backtracking.
const maxPlaceholders = 3

// Notation is a way to write all arguments of a call.
type Notation string

// The notations.
const (
	NotationJSON     Notation = "json"      // {"a": "x", "b": [true]}
	NotationPython   Notation = "python"    // a="x", b=[True]
	NotationBareKeys Notation = "bare_keys" // {a:QxQ,b:[true]}, with strings unescaped inside Quote
)

// CallSyntax is one form of tool call: a JSON object when ArgumentsKey is set, arguments in a
// Notation when that is set, else a sequence of tags.
//
//	Call.Open {"name": NAME, ArgumentsKey: {...}} Call.Close
//	Call.Open Header ARGUMENTS End Call.Close
//	Call.Open Name.Open NAME Name.Close (Key.Open KEY Key.Close Value.Open VALUE Value.Close)* End Call.Close
//
// In a sequence of tags, the tool's schema says whether a value is a raw string or JSON, unless
// JSONValueOpen is set.
type CallSyntax struct {
	// Group encloses all calls of a turn. Both of its markers are patterns.
	Group Delimiters `json:"group,omitzero"`
	// List puts the calls between square brackets, inside Group, with a comma before BetweenCalls.
	List bool       `json:"list,omitempty"`
	Call Delimiters `json:"call,omitzero"`
	// Bare also accepts a call that lacks Call.Open, or a List that lacks Group.Open, if it names an offered tool.
	// A bare form that has no opening marker accepts only offered tools.
	Bare bool `json:"bare,omitempty"`
	// Single marks a model that makes at most one call in a turn.
	Single bool `json:"single,omitempty"`
	// BetweenCalls is the white space from one call to the next.
	BetweenCalls string `json:"between_calls,omitempty"`
	// ID, if set, is the pattern of the ids that the template expects in earlier calls and their results.
	ID string `json:"id,omitempty"`

	// Header is a pattern that follows Call.Open. It takes the place of Name, and precedes a JSON object.
	Header       string   `json:"header,omitempty"`
	ArgumentsKey string   `json:"arguments_key,omitempty"`
	Notation     Notation `json:"notation,omitempty"`

	Name  Delimiters `json:"name,omitzero"`
	Key   Delimiters `json:"key,omitzero"`
	Value Delimiters `json:"value,omitzero"`
	// JSONValueOpen, if set, is a pattern that replaces Value.Open before JSON. Value.Open then marks a string.
	JSONValueOpen string `json:"json_value_open,omitempty"`
	// Quote may wrap a value that holds markup, inside Value. In NotationBareKeys it wraps every string.
	Quote            Delimiters `json:"quote,omitzero"`
	BetweenArguments string     `json:"between_arguments,omitempty"`
	End              string     `json:"end,omitempty"`
}

// IsTagged reports whether the arguments are a sequence of tags.
func (c CallSyntax) IsTagged() bool { return c.ArgumentsKey == "" && c.Notation == "" }

// IsGrouped reports whether the calls of a turn are enclosed together.
func (c CallSyntax) IsGrouped() bool { return c.List || !isBlank(c.Group.Open) }

// Validate checks that a parser can tell where each part begins and ends.
func (s Syntax) Validate() error {
	hasMessages := s.MessageOpen != ""
	switch {
	case s.Reasoning != nil && (isBlank(s.Reasoning.Open) || isBlank(s.Reasoning.Close)):
		return errors.New("syntax: reasoning needs both an opening and a closing marker")
	case slices.ContainsFunc(s.Text, func(d Delimiters) bool { return isBlank(d.Close) || exceedsPlaceholders(d.Open) }):
		return fmt.Errorf("syntax: each entry of text needs a closing marker, and may have %d placeholders", maxPlaceholders)
	case hasMessages && (isBlank(s.MessageOpen) || len(s.Text) == 0 || len(s.Calls) == 0):
		return errors.New("syntax: message_open must not be blank, and needs entries in text and calls")
	}
	for i, c := range s.Calls {
		if err := errors.Join(c.validateOpening(hasMessages), c.validateArguments()); err != nil {
			return fmt.Errorf("syntax: call form %d: %w", i, err)
		}
	}
	return nil
}

func validateSyntaxes(syntaxes []Syntax) error {
	for _, s := range syntaxes {
		if err := s.Validate(); err != nil {
			return err
		}
	}
	return nil
}

func (c CallSyntax) validateOpening(hasMessages bool) error {
	switch {
	case isBlank(c.Call.Open) && isBlank(c.Group.Open) && !c.Bare && !hasMessages:
		return errors.New("a call with no opening marker must be marked bare")
	case !isBlank(c.BetweenCalls):
		return errors.New("only white space can stand between calls")
	case c.Bare && !c.List && c.IsGrouped():
		return errors.New("a group can be bare only if it is a list")
	case c.Bare && !c.List && c.ArgumentsKey == "" && isBlank(c.Name.Open) && !hasMessages:
		return errors.New("a bare call needs a marker before its name")
	case c.ArgumentsKey == "" && (c.Header != "" || c.Notation != "") && !strings.Contains(c.Header, PlaceholderName):
		return fmt.Errorf("header is %q, must contain %s", c.Header, PlaceholderName)
	case slices.ContainsFunc([]string{c.Group.Open, c.Group.Close, c.Header, c.JSONValueOpen, c.End}, exceedsPlaceholders):
		return fmt.Errorf("a pattern has more than %d placeholders", maxPlaceholders)
	}
	return nil
}

func (c CallSyntax) validateArguments() error {
	switch {
	case c.ArgumentsKey != "" && c.Notation != "":
		return errors.New("arguments_key and notation are both set")
	case c.ArgumentsKey != "" || c.Notation == NotationJSON:
		return nil
	case c.Notation == NotationPython && isBlank(c.End):
		return errors.New("the notation python needs the marker end")
	case c.Notation == NotationBareKeys && isBlank(c.Quote.Open), isBlank(c.Quote.Open) != isBlank(c.Quote.Close):
		return errors.New("a quote needs both markers")
	case c.Notation == NotationPython || c.Notation == NotationBareKeys:
		return nil
	case c.Notation != "":
		return fmt.Errorf("notation is %q, must be json, python or bare_keys", c.Notation)
	case isBlank(c.Key.Close) || isBlank(c.Value.Close):
		return errors.New("keys and values need closing markers")
	case isBlank(c.Key.Open) && isBlank(c.BetweenArguments):
		return errors.New("arguments need a marker before the key or between them")
	case isBlank(c.End) && isBlank(c.Call.Close):
		return errors.New("a call needs a closing marker")
	}
	return nil
}

func exceedsPlaceholders(pattern string) bool {
	count := 0
	for _, placeholder := range Placeholders {
		count += strings.Count(pattern, placeholder)
	}
	return count > maxPlaceholders
}

func isBlank(marker string) bool { return strings.TrimSpace(marker) == "" }

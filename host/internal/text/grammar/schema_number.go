package grammar

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// exactDigits is the number of decimal digits that float64 always preserves, so that a client's parser
// puts a number on the same side of a bound as the grammar does.
const exactDigits = 15

// maxMultiple limits multipleOf without its decimal point, since each remainder is a state.
const maxMultiple = 1000

// bound is a minimum or maximum, in decimal digits.
type bound struct {
	isSet, exclusive, negative bool
	integer, fraction          string // the digits of its absolute value
}

func formatDecimal(f float64) (integer, fraction string) {
	integer, fraction, _ = strings.Cut(strconv.FormatFloat(math.Abs(f), 'f', -1, 64), ".")
	return integer, fraction
}

// getStrictestBound returns the strictest minimum if side is 1, or the strictest maximum if it is -1.
func (c conjunction) getStrictestBound(keyword, exclusiveKeyword string, side float64) (b bound) {
	limit := math.Inf(-1)
	tighten := func(v *jsonValue, exclusive bool) {
		if v.hasType(gjson.Number) && (side*v.Num > limit || side*v.Num == limit && exclusive) {
			limit = side * v.Num
			b = bound{isSet: true, exclusive: exclusive, negative: v.Num < 0}
			b.integer, b.fraction = formatDecimal(min(math.Abs(v.Num), math.MaxFloat64))
			if v.isIntegerLiteral() {
				b.integer = strings.TrimPrefix(v.Raw, "-")
			}
		}
	}
	for _, s := range c.schemas {
		tighten(s.get(keyword), s.get(exclusiveKeyword).hasType(gjson.True)) // the boolean form of draft 4
		tighten(s.get(exclusiveKeyword), true)
	}
	return b
}

// numberRange holds a schema's numeric keywords. multipleOf is multiple/10^scale.
type numberRange struct {
	bounds          [2]bound // minimum and maximum
	multiple, scale int
	allowsFractions bool
}

func (w *schemaWriter) writeNumber(c conjunction, allowsFractions bool) string {
	r := numberRange{allowsFractions: allowsFractions, bounds: [2]bound{
		c.getStrictestBound("minimum", "exclusiveMinimum", 1), c.getStrictestBound("maximum", "exclusiveMaximum", -1),
	}}
	for _, v := range c.collect("multipleOf") {
		integer, fraction := formatDecimal(v.Num)
		multiple, err := strconv.Atoi(integer + fraction)
		if err != nil || multiple < 1 || multiple > maxMultiple || r.multiple > 0 && (r.multiple != multiple || r.scale != len(fraction)) {
			return w.fail(v, "only one multipleOf, of up to %d without its decimal point, can be enforced", maxMultiple)
		}
		r.multiple = multiple
		r.scale = len(fraction)
	}
	switch r {
	case numberRange{}:
		return `("0" | "-"? [1-9] [0-9]{0,17})`
	case numberRange{allowsFractions: true}:
		return `("-"? ("0" | [1-9] [0-9]{0,17}) ("." [0-9]{1,17})? ([eE] [-+]? [0-9]{1,2})?)`
	}
	return w.defineOnce("number", fmt.Sprint(r), func() string { return writeNFA(w.Builder, numberState{}, r.visitState) })
}

// numberState is a state of the DFA that matches a numberRange.
type numberState struct {
	negative, nonZero, hasPoint    bool
	digitCount, fractionDigitCount int    // all digits, and those after the decimal point
	comparison                     [2]int // -1, 0 or 1: the digits so far against the same prefix of each bound
	remainder                      int    // the digits as an integer, modulo multiple
}

// visitState is the callback for writeNFA. Consecutive digits with the same next state share an edge.
func (r numberRange) visitState(s numberState, addEdge func(string, numberState)) bool {
	if s == (numberState{}) {
		addEdge(`"-"`, numberState{negative: true})
	}
	maxDigits := exactDigits
	for _, b := range r.bounds {
		if len(b.integer) <= 20 { // covers 64-bit integers, but not the range of a float
			maxDigits = max(maxDigits, len(b.integer)+len(b.fraction))
		}
	}
	if !s.hasPoint && s.digitCount > 0 && s.digitCount < exactDigits && r.allowsFractions && (r.multiple == 0 || r.scale > 0) {
		addEdge(`"."`, r.endIntegerPart(s))
	}
	leadingZero := !s.hasPoint && s.digitCount == 1 && !s.nonZero
	if s.digitCount < maxDigits && !leadingZero && (!s.hasPoint || r.multiple == 0 || s.fractionDigitCount < r.scale) {
		low := 0
		for digit := range 10 {
			if next := r.appendDigit(s, digit); digit == 9 || r.appendDigit(s, digit+1) != next {
				addEdge(fmt.Sprintf("[%d-%d]", low, digit), next)
				low = digit + 1
			}
		}
	}
	return r.isAccepting(s)
}

func (r numberRange) appendDigit(s numberState, digit int) numberState {
	for i, b := range r.bounds {
		digits := b.integer
		index := s.digitCount
		if s.hasPoint {
			digits = b.fraction
			index = s.fractionDigitCount
		}
		if s.comparison[i] == 0 && b.isSet {
			other := 0
			if index < len(digits) {
				other = int(digits[index] - '0')
			}
			s.comparison[i] = cmp.Compare(digit, other)
		}
	}
	s.digitCount = s.digitCount + 1
	s.nonZero = s.nonZero || digit > 0
	if s.hasPoint {
		// Fraction positions beyond those of the bounds are equivalent.
		s.fractionDigitCount = min(s.fractionDigitCount+1, max(len(r.bounds[0].fraction), len(r.bounds[1].fraction), r.scale, 1))
	}
	if r.multiple > 0 {
		s.remainder = (10*s.remainder + digit) % r.multiple
	}
	return s
}

// endIntegerPart compares the integer part with the bounds: first by length, then by digits.
func (r numberRange) endIntegerPart(s numberState) numberState {
	for i, b := range r.bounds {
		if b.isSet {
			s.comparison[i] = cmp.Or(cmp.Compare(s.digitCount, len(b.integer)), s.comparison[i])
		}
	}
	s.hasPoint = true
	return s
}

func (r numberRange) isAccepting(s numberState) bool {
	if s.digitCount == 0 || s.hasPoint && s.fractionDigitCount == 0 || s.negative && !s.nonZero {
		return false
	}
	if !s.hasPoint {
		s = r.endIntegerPart(s)
	}
	for i, b := range r.bounds {
		order := s.comparison[i] // of the absolute values, and then of the signed ones
		if order == 0 && s.fractionDigitCount < len(b.fraction) {
			order = -1
		}
		if s.negative != b.negative {
			order = 1
		}
		if s.negative {
			order = -order
		}
		outside := [2]int{-1, 1}[i]
		if b.isSet && (order == outside || order == 0 && b.exclusive) {
			return false
		}
	}
	for ; s.fractionDigitCount < r.scale; s.fractionDigitCount++ {
		s.remainder = 10 * s.remainder % r.multiple
	}
	return s.remainder == 0
}

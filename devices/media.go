package devices

import (
	"slices"

	"github.com/archhost/archhost/abi"
)

// Span is the range [Start, End) of positions in a sequence.
type Span struct{ Start, End int }

// Coordinates are a token's positions on the axes of abi.OpRopeAxes.
type Coordinates [abi.CoordinateAxes]int32

// MediaLayout describes where a sequence's media are. It is indexed by position, so one value serves every step of the
// sequence. The zero value describes text.
type MediaLayout struct {
	// Coordinates has those of the leading positions. Every coordinate of a later one is the position plus CoordinateOffset.
	Coordinates      []Coordinates
	CoordinateOffset int
	// Spans are those of abi.OpAttentionSpans, disjoint and in ascending order. A step must not end inside one.
	Spans []Span
}

// GetCoordinates returns the coordinates of the token at a position, which may be negative.
func (l *MediaLayout) GetCoordinates(position int) Coordinates {
	if position >= len(l.Coordinates) {
		position += l.CoordinateOffset
	} else if position >= 0 {
		return l.Coordinates[position]
	}
	return Coordinates{int32(position), int32(position), int32(position)}
}

// FindSpan returns the span that contains a position. Outside l.Spans, a token is a span of its own.
func (l *MediaLayout) FindSpan(position int) Span {
	i, _ := slices.BinarySearchFunc(l.Spans, position+1, func(s Span, end int) int { return s.End - end })
	if i < len(l.Spans) && l.Spans[i].Start <= position {
		return l.Spans[i]
	}
	return Span{position, position + 1}
}

// FindSpanEnd returns the end of the positions that abi.OpAttentionSpans attends to from a position of this step.
func (s *Sequence) FindSpanEnd(position int) int {
	return min(s.Media.FindSpan(position).End, s.Position+len(s.Tokens))
}

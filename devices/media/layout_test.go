package media

import (
	"slices"
	"testing"

	"github.com/archhost/archhost/devices"
)

// The expected values follow the rule of get_rope_index in Qwen3-VL.
func TestLayoutHasMultiAxisCoordinates(t *testing.T) {
	layout := NewLayout(2, []Image{
		{Tiles: []Tile{{4, 6}}, Spans: []devices.Span{{Start: 2, End: 8}}},
		{Tiles: []Tile{{4, 2}}, Spans: []devices.Span{{Start: 9, End: 11}}},
	})
	expected := []devices.Coordinates{
		{0, 0, 0}, {1, 1, 1}, {2, 2, 2}, {2, 2, 3}, {2, 2, 4}, {2, 3, 2}, {2, 3, 3}, {2, 3, 4},
		{5, 5, 5}, {6, 6, 6}, {6, 7, 6}, {8, 8, 8}, {9, 9, 9},
	}
	var actual []devices.Coordinates
	var spanEnds []int
	for position := range expected {
		actual = append(actual, layout.GetCoordinates(position))
		spanEnds = append(spanEnds, layout.FindSpan(position).End)
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("the coordinates are %v, expected %v", actual, expected)
	}
	if expected := []int{1, 2, 8, 8, 8, 8, 8, 8, 9, 11, 11, 12, 13}; !slices.Equal(spanEnds, expected) {
		t.Errorf("the spans end at %v, expected %v", spanEnds, expected)
	}
}

func TestPatchesAreInBlockOrder(t *testing.T) {
	var actual []int32
	for _, c := range newBatch(&devices.Config{}, 2, []Tile{{4, 4}}).Sequences[0].Media.Coordinates {
		actual = append(actual, 4*c[1]+c[2])
	}
	if expected := []int32{0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15}; !slices.Equal(actual, expected) {
		t.Errorf("the patches have the row-major indices %v, expected %v", actual, expected)
	}
}

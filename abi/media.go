package abi

import (
	"fmt"
	"slices"
)

// EntryImage is the image encoder. A sequence is one tile of an image, a token is a patch, and an output row belongs to
// one placeholder token of the prompt.
const EntryImage = "image"

// The inputs of EntryImage.
const (
	InputPixels = "pixels" // [3, patch size, patch size]: the normalized red, green and blue planes of a patch
	InputGrid   = "grid"   // [4]: the patch's row and column, then its tile's row count and column count
)

// OutputMedia is the output of an encoder, [outputs, size], whatever its medium.
const OutputMedia = "media"

// The inputs through which EntryMain reads an encoder's rows. Both are 0 for a text token.
const (
	InputMedia     = "media"      // the placeholder token's row of OutputMedia
	InputMediaMask = "media_mask" // [1]: 1 for a placeholder token
)

// IsMediaInput reports whether name is one of the inputs that are 0 for a text token.
func IsMediaInput(name string) bool { return name == InputMedia || name == InputMediaMask }

// FindNode returns the first node with the given op, or nil.
func (e *Entry) FindNode(op Op) *Node {
	if i := slices.IndexFunc(e.Nodes, func(n Node) bool { return n.Op == op }); i >= 0 {
		return &e.Nodes[i]
	}
	return nil
}

// validateImageEncoder checks that Graph.Image, the encoder and main agree. The entry points must be valid.
func (g *Graph) validateImageEncoder() error {
	if g.Image == nil {
		return nil
	}
	if err := g.Image.validate(); err != nil {
		return fmt.Errorf("image: %w", err)
	}
	encoder := g.Entry(EntryImage)
	if encoder == nil {
		return fmt.Errorf("the graph has the field image, but no entry %q", EntryImage)
	}
	types, err := encoder.Types()
	if err != nil {
		return err
	}
	output, found := encoder.Outputs[OutputMedia]
	if !found || types[output].Rows != OutputRows {
		return fmt.Errorf("entry %q needs the output %q, with output rows", EntryImage, OutputMedia)
	}
	mergeCount := g.Image.MergeSize * g.Image.MergeSize
	for i, n := range encoder.Nodes {
		switch {
		case n.Op == OpMergeRows && n.Count != mergeCount:
			err = fmt.Errorf("count is %d, expected %d, the square of merge_size", n.Count, mergeCount)
		case n.Op != OpMergeRows && n.Op.Has(SelectsRows), n.Op == OpTokens, n.Op.State() == Recurrent:
			err = fmt.Errorf("an encoder cannot use the op %s", n.Op)
		case n.Op == OpInput:
			err = checkInputSize(&n, map[string]int{InputPixels: g.Image.CountPatchValues(), InputGrid: 4})
		}
		if err != nil {
			return fmt.Errorf("entry %q: %s: %w", EntryImage, n.describeLocation(i), err)
		}
	}
	for i, n := range g.Entry(EntryMain).Nodes {
		if n.Op == OpInput && IsMediaInput(n.Name) {
			if err := checkInputSize(&n, map[string]int{InputMedia: types[output].Size(), InputMediaMask: 1}); err != nil {
				return fmt.Errorf("entry %q: %s: %w", EntryMain, n.describeLocation(i), err)
			}
		}
	}
	return nil
}

func checkInputSize(input *Node, sizes map[string]int) error {
	expected, isSupplied := sizes[input.Name]
	if !isSupplied {
		return fmt.Errorf("the host supplies no input %q", input.Name)
	}
	if size := Size(input.Shape); size != expected {
		return fmt.Errorf("input %q has %d elements, expected %d", input.Name, size, expected)
	}
	return nil
}

package sdk

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
)

const visionKeyPrefix = "clip.vision."

// ProjectorType returns the kind of the model's image encoder, or "" if it has none. It rejects a kind that is not
// one of the implemented ones.
func (s Scope) ProjectorType(implemented ...string) string {
	if !s.BoolOr("clip.has_vision_encoder", false) {
		return ""
	}
	kind := s.Text(s.FirstKey("clip.projector_type", visionKeyPrefix+"projector_type"))
	if !slices.Contains(implemented, kind) {
		s.Fail("the image encoder has the projector type %q; this architecture implements only %s", kind, strings.Join(implemented, ", "))
		return ""
	}
	s.Refuse("pooling_type", "image input for embeddings")
	return kind
}

// VisionKeys returns the image encoder's metadata, named without the prefix clip.vision.
func (s Scope) VisionKeys() Keys {
	keys := Keys{s.b, abi.Metadata{}, visionKeyPrefix}
	for key, value := range s.values {
		if short, found := strings.CutPrefix(key, visionKeyPrefix); found {
			keys.values[short] = value
		}
	}
	return keys
}

// InsertMedia returns the encoder's row for a placeholder token, and the embedding x for a text token.
func (s Scope) InsertMedia(x Tensor) Tensor { return s.MediaMask().Select(s.MediaRows(x.Last()), x) }

// ViT is a vision transformer (arXiv:2010.11929), with the tensor names of an mmproj file. Its Scope is the image
// encoder's entry point, with VisionKeys.
type ViT struct {
	Scope
	// Width is hidden_size, Patch the side of a patch in pixels, and Merged the patches that become one token.
	Width, Patch, Merged Dim
	Eps                  float64
}

// ViT is ImageEncoder for an mmproj file. It completes input: the normalization, the bounds that follow from the
// resize rule and, if it is 0, the patch size. The encoder's rows must have the size outputWidth.
func (s Scope) ViT(input ImageInput, outputWidth Dim) ViT {
	keys := s.VisionKeys()
	if size := keys.IntOr("projection_dim", outputWidth.Size); size != outputWidth.Size {
		s.Fail("the image encoder is for a hidden size of %d, but the model has %d; use the mmproj file of this model", size, outputWidth.Size)
	}
	input.PatchSize = cmp.Or(input.PatchSize, keys.Int("patch_size"))
	copy(input.Mean[:], keys.Floats("image_mean"))
	copy(input.Std[:], keys.Floats("image_std"))
	v := ViT{Width: keys.Dim("vision_width", "embedding_length"), Eps: keys.Float("attention.layer_norm_epsilon")}
	v.Patch = NewDim("patch_size", input.PatchSize)
	v.Merged = NewDim("merged_patches", input.MergeSize*input.MergeSize)

	resize := input.Resize
	tokenEdge := max(1, input.PatchSize*input.MergeSize)
	tileEdge := max(1, cmp.Or(resize.TileEdge, resize.Edge))
	tokensPerSide := (tileEdge + tokenEdge - 1) / tokenEdge
	input.MaxTilePatches = cmp.Or(resize.MaxPixels/(tokenEdge*tokenEdge), tokensPerSide*tokensPerSide) * v.Merged.Size
	input.MaxTiles = 1
	if resize.TileEdge > 0 {
		tilesPerSide := (resize.Edge + tileEdge - 1) / tileEdge
		input.MaxTiles += tilesPerSide * tilesPerSide
	}
	v.Scope = s.ImageEncoder(input)
	v.Keys = keys
	return v
}

// Layers yields the scope of each layer, v.blk.i.
func (v ViT) Layers() iter.Seq[Scope] { return v.In("v").Blocks(v.Int("block_count")) }

// Heads returns the axes of an attention layer's queries, keys and values.
func (v ViT) Heads() (heads, headDim Dim) {
	heads = v.Dim("heads", "attention.head_count")
	return heads, v.Width.Over(heads, "head_dim")
}

// PatchKernel returns a convolution kernel whose stride is its size as a matrix, [width, pixels].
func (v ViT) PatchKernel(name string) Tensor {
	channels := NewDim("channels", 3)
	return v.Tensor(name, v.Width, channels, v.Patch, v.Patch).As(v.Width, channels.Times(v.Patch).Times(v.Patch))
}

// AxialRope returns 2D RoPE for the heads: the first half of the pairs rotates by one coordinate and the second half
// by the other, with the same frequencies.
func (v ViT) AxialRope(pairing Pairing, base float64, firstAxis, secondAxis int) Rope {
	_, headDim := v.Heads()
	frequencies := v.computeInverseFrequencies(headDim.Over(NewDim("", 2), "half"), base)
	rope := v.newRope(pairing, slices.Repeat(frequencies, 2))
	for j := range 2 * len(frequencies) {
		rope.Axes = append(rope.Axes, []int{firstAxis, secondAxis}[j/len(frequencies)])
	}
	return rope
}

// Attend is a layer's self-attention among the patches of a tile. A nil rope rotates nothing.
func (v ViT) Attend(layer Scope, x Tensor, rope *Rope) Tensor {
	heads, headDim := v.Heads()
	queries, keys, values := Decoder{Heads: heads, KVHeads: heads, HeadDim: headDim}.QKV(layer, x)
	if rope != nil {
		queries = queries.Rotate(*rope)
		keys = keys.Rotate(*rope)
	}
	return layer.Linear("attn_out", Attention{Bidirectional: true}.Attend(queries, keys, values).Flatten(), v.Width)
}

// ApplyLayer is the standard pre-norm layer: attention and a GELU MLP, each after a LayerNorm.
func (v ViT) ApplyLayer(layer Scope, x Tensor, rope *Rope) Tensor {
	x = x.Add(v.Attend(layer, layer.LayerNorm("ln1", x, v.Eps), rope))
	intermediateSize := v.Dim("intermediate_size", "feed_forward_length")
	up, down := "ffn_up", "ffn_down"
	if shape := v.b.tensorShapes[layer.path+"ffn_up.bias"]; intermediateSize.Size != v.Width.Size && abi.Size(shape) == v.Width.Size {
		up, down = down, up // older files have the two names swapped
	}
	return x.Add(layer.Affine(down, layer.Affine(up, layer.LayerNorm("ln2", x, v.Eps), intermediateSize).GELUTanh(), v.Width))
}

package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// newModel returns the stage that encodes one piece.
func newModel(k *metadataReader, v *vocabulary, p *pipeline) (stage, error) {
	scores := getPerToken[float64](k, "scores", v.Size())
	var model stage
	switch {
	case v.model == modelWordPiece:
		return withCache(0, newWordPiece(v, p.MaxWordLength)), nil
	case v.model == modelByteBPE || p.RankedMerges:
		m, err := newRankedBPE(v, getValue[[]string](k, "merges", nil), p.IgnoreMerges)
		if err != nil {
			return nil, err
		}
		model = m.encode
	case scores == nil:
		return nil, errors.New("the model has no " + keyPrefix + "scores")
	case v.model == modelUnigram:
		model = newUnigram(v, scores)
	default:
		model = (&bpeModel{vocabulary: v, scores: scores, fallback: v.newByteFallback()}).encode
	}
	model = withCache(0, withSizeLimit(model))
	if v.model != modelByteBPE && !p.IgnoreMerges {
		model = splitAtUnmergeable(v, model)
	}
	if p.FuseUnknown {
		model = withFusedUnknown(v.unknown, model)
	}
	return model, nil
}

// maxPieceBytes bounds memory: a model uses about 40 bytes for each byte of its current piece.
const maxPieceBytes = 256 << 10

var errLongPiece = fmt.Errorf("the text has a run of more than %d KiB that the pre-tokenizer cannot split", maxPieceBytes>>10)

func withSizeLimit(next stage) stage {
	return func(e *encoder, piece string) {
		if len(piece) > maxPieceBytes {
			e.err = errLongPiece
			return
		}
		next(e, piece)
	}
}

// splitAtUnmergeable splits text between any two bytes that are adjacent in no token. The ids are unchanged, and
// the piece cache gets word-sized keys when the vocabulary has no pre-tokenizer.
func splitAtUnmergeable(v *vocabulary, next stage) stage {
	var adjacentPairs [256][256 / 8]uint8 // a bit for each pair of bytes
	for id, text := range v.tokens {
		for i := 1; i < len(text) && v.isEncodable(int32(id)); i++ {
			adjacentPairs[text[i-1]][text[i]/8] |= 1 << (text[i] % 8)
		}
	}
	return func(e *encoder, text string) {
		start := 0
		for i := 1; i < len(text); i++ {
			if b := text[i]; adjacentPairs[text[i-1]][b/8]&(1<<(b%8)) == 0 && utf8.RuneStart(b) {
				next(e, text[start:i])
				start = i
			}
		}
		next(e, text[start:])
	}
}

// newByteFallback returns the stage for text that no token covers. It emits byte tokens, or else the unknown
// token.
func (v *vocabulary) newByteFallback() stage {
	byteTokens := slices.Repeat([]int32{None}, 256)
	for id, text := range slices.Backward(v.tokens) { // the lowest id wins among duplicates
		if b, ok := parseByteToken(text); ok && v.types[id] == typeByte {
			byteTokens[b] = int32(id)
		}
	}
	unknown := listTokenIf(true, v.unknown)
	return func(e *encoder, text string) {
		before := len(e.ids)
		for i := range len(text) {
			e.ids = append(e.ids, byteTokens[text[i]])
		}
		if slices.Contains(e.ids[before:], None) {
			e.ids = append(e.ids[:before], unknown...)
		}
	}
}

// withFusedUnknown replaces each run of unknown tokens in a piece with one (fuse_unk).
func withFusedUnknown(unknown int32, next stage) stage {
	return func(e *encoder, text string) {
		before := len(e.ids)
		next(e, text)
		fused := slices.CompactFunc(e.ids[before:], func(a, b int32) bool { return a == unknown && b == unknown })
		e.ids = e.ids[:before+len(fused)]
	}
}

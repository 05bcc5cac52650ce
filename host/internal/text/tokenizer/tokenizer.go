// Package tokenizer converts text to token ids and back, using the tokenizer.* metadata of a GGUF file.
//
// Text is split at special tokens, normalized and pre-tokenized into pieces. The vocabulary's model then encodes
// each piece: BPE, Unigram or WordPiece.
package tokenizer

import (
	"cmp"
	"slices"

	"github.com/archhost/archhost/abi"
)

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	*vocabulary
	affixes affixes

	// Special tokens are matched in the raw text, or in the normalized text if they have the Normalized flag.
	raw, normalized specialMatcher
	normalize       func(*encoder, string) string
	encodeText      stage

	leadingSpace prefixRule
	// idleEncoders have warm caches. A sync.Pool would drop them at each garbage collection.
	idleEncoders  chan *encoder
	fragmentCache fragmentCache
}

// New builds the tokenizer that a model's metadata describes. extra holds the plugin's pre-tokenizers, which
// override the built-in ones.
func New(meta abi.Metadata, extra map[string]abi.PreTokenizer) (*Tokenizer, error) {
	k := &metadataReader{meta: meta}
	v, err := readVocabulary(k, extra)
	if err != nil {
		return nil, err
	}
	p, err := readPipeline(k, v)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{vocabulary: v, affixes: p.Affixes, leadingSpace: p.getPrefixRule(v), idleEncoders: make(chan *encoder, maxIdleEncoders)}
	t.normalize, err = newNormalizer(p.Normalizers, k)
	if err != nil {
		return nil, err
	}
	encodePiece, err := newModel(k, v, p)
	if err = cmp.Or(k.err, err); err != nil {
		return nil, err
	}
	t.encodeText, err = newSplitter(p.PreTokenizers, encodePiece)
	if err != nil {
		return nil, err
	}
	v.stops = slices.Compact(slices.Sorted(slices.Values(append(v.stops, p.Stops...))))
	t.indexSpecials(p.Flags)
	return t, nil
}

// Options control how Encode treats special tokens.
type Options struct {
	// AddSpecial adds the tokens that the model expects around a text, such as BOS.
	AddSpecial bool
	// ParseSpecial lets the text of a control token become that token.
	ParseSpecial bool
}

// Encode returns the token ids of text. It fails only if a pre-tokenizer regex times out or a piece exceeds
// maxPieceBytes.
func (t *Tokenizer) Encode(text string, opt Options) ([]int32, error) {
	e := t.acquireEncoder(len(text))
	defer t.releaseEncoder(e)
	if opt.AddSpecial {
		e.ids = append(e.ids, t.affixes.Before...)
	}
	t.raw.split(e, text, t.newSpecialFilter(opt.ParseSpecial), nil, t.encodeFragment)
	if opt.AddSpecial {
		e.ids = append(e.ids, t.affixes.After...)
	}
	return e.getResult()
}

// EncodePair encodes a query a and a document b for a reranker. second is the index of the first token with
// token type id 1, or len(ids) for a model with one token type.
func (t *Tokenizer) EncodePair(a, b string) (ids []int32, second int, err error) {
	e := t.acquireEncoder(len(a) + len(b))
	defer t.releaseEncoder(e)
	isAllowed := t.newSpecialFilter(false)
	e.ids = append(e.ids, t.affixes.Before...)
	t.raw.split(e, a, isAllowed, nil, t.encodeFragment)
	e.ids = append(e.ids, t.affixes.Between...)
	second = len(e.ids)
	e.atStart = true
	t.raw.split(e, b, isAllowed, nil, t.encodeFragment)
	e.ids = append(e.ids, t.affixes.After...)
	if !t.affixes.Segments {
		second = len(e.ids)
	}
	ids, err = e.getResult()
	return ids, second, err
}

// encodeFragment is the stage for the text between special tokens of the raw text.
func (t *Tokenizer) encodeFragment(e *encoder, text string) {
	t.normalized.split(e, t.normalize(e, text), allowAll, nil, t.encodeText)
}

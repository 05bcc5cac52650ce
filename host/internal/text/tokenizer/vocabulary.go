package tokenizer

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/archhost/archhost/abi"
)

// None is the id of a token that the vocabulary lacks.
const None int32 = -1

// tokenType is a value of tokenizer.ggml.token_type.
type tokenType uint8

const (
	typeNormal tokenType = iota + 1
	typeUnknown
	typeControl
	typeUserDefined
	typeUnused
	typeByte
	// typeMarker is a user-defined token that chats use as structure. It is never stored in a file.
	typeMarker
)

// metaspace represents a space in SentencePiece, and the start of a word in GGUF's WordPiece.
const metaspace = "▁"

type vocabulary struct {
	model  string
	pre    preTokenizer // of a BPE vocabulary without a stored pipeline
	tokens []string     // as stored in the file
	types  []tokenType
	index  map[string]int32

	pieces  []byte  // the decoded bytes of all tokens, concatenated
	offsets []int32 // [len(tokens)+1] byte offsets into pieces

	named      Named
	unknown    int32
	stops      []int32
	suppressed []int32
}

func readVocabulary(k *metadataReader, extra map[string]abi.PreTokenizer) (*vocabulary, error) {
	v := &vocabulary{model: getValue(k, "model", ""), tokens: getValue[[]string](k, "tokens", nil)}
	types := getPerToken[int64](k, "token_type", len(v.tokens))
	switch {
	case k.err != nil:
		return nil, k.err
	case len(v.tokens) == 0:
		return nil, errors.New("the model has no tokenizer")
	}
	if err := v.resolveModel(k, extra); err != nil {
		return nil, err
	}
	v.types = make([]tokenType, len(v.tokens))
	v.index = make(map[string]int32, len(v.tokens))
	for id, text := range v.tokens {
		v.types[id] = typeNormal
		if types != nil && types[id] > 0 && types[id] <= int64(typeByte) {
			v.types[id] = tokenType(types[id])
		}
		if v.types[id] == typeUserDefined && looksLikeControl(text) {
			v.types[id] = typeControl
		}
		v.index[text] = int32(id)
	}
	v.readRoles(k) // may change token types
	v.suppressed = v.readSuppressed(k)
	v.decodeTokens()
	v.classifyMarkers(k.meta)
	return v, k.err
}

// resolveModel reads the pre-tokenizer of a BPE vocabulary, which also decides between bytes and characters.
func (v *vocabulary) resolveModel(k *metadataReader, extra map[string]abi.PreTokenizer) (err error) {
	_, hasPipeline := k.meta[pipelineKey]
	switch v.model {
	case modelSentencePiece, modelUnigram, modelWordPiece:
	case modelCharacterBPE, modelWhitespace: // each has the pre-tokenizer of its own name
		v.pre, err = findPreTokenizer(v.model, nil)
	case modelByteBPE:
		if !hasPipeline {
			v.pre, err = findPreTokenizer(getValue(k, "pre", ""), extra)
		}
	default:
		return fmt.Errorf("%smodel is %.80q, expected gpt2, llama, gemma4, t5, bert or whitespace; "+
			"use the model's Hugging Face directory if it has a tokenizer.json", keyPrefix, v.model)
	}
	if v.pre.hasFlag(mergesCharacters) {
		v.model = modelCharacterBPE
	}
	return err
}

// looksLikeControl detects turn markers that tokenizer.json does not flag as special, such as <｜User｜>.
func looksLikeControl(text string) bool {
	return strings.HasPrefix(text, "<|") && strings.HasSuffix(text, "|>") ||
		strings.HasPrefix(text, "<｜") && strings.HasSuffix(text, "｜>")
}

func (v *vocabulary) decodeTokens() {
	v.pieces = make([]byte, 0, 8*len(v.tokens))
	v.offsets = make([]int32, len(v.tokens)+1)
	for id, text := range v.tokens {
		b, isByte := parseByteToken(text)
		switch {
		case v.types[id] == typeUnused: // padding decodes to nothing
		case v.types[id] == typeByte && isByte:
			v.pieces = append(v.pieces, b)
		case v.model == modelByteBPE && v.types[id] == typeNormal:
			v.pieces = appendUnmapped(v.pieces, text)
		case v.model != modelByteBPE && v.isEncodable(int32(id)):
			v.pieces = append(v.pieces, strings.ReplaceAll(text, metaspace, " ")...)
		default:
			v.pieces = append(v.pieces, text...)
		}
		v.offsets[id+1] = int32(len(v.pieces))
	}
}

// parseByteToken parses a token of the form <0x0A>.
func parseByteToken(text string) (byte, bool) {
	if len(text) != 6 || !strings.HasPrefix(text, "<0x") || text[5] != '>' {
		return 0, false
	}
	b, err := strconv.ParseUint(text[3:5], 16, 8)
	return byte(b), err == nil
}

// Size is the number of tokens, padding included.
func (v *vocabulary) Size() int { return len(v.tokens) }

// IsControl reports whether id is a control token, which only trusted text can produce.
func (v *vocabulary) IsControl(id int32) bool {
	return v.isValidID(id) && (v.types[id] == typeControl || v.types[id] == typeUnknown)
}

// Piece returns the bytes that id decodes to, which may end inside a UTF-8 character. The caller must not modify
// them. Padding and out-of-range ids have none.
func (v *vocabulary) Piece(id int32) []byte {
	if !v.isValidID(id) {
		return nil
	}
	return v.pieces[v.offsets[id]:v.offsets[id+1]:v.offsets[id+1]]
}

// Lookup returns the control or user-defined token with this text.
func (v *vocabulary) Lookup(text string) (int32, bool) {
	if id, ok := v.index[text]; ok && v.isSpecial(id) {
		return id, true
	}
	return None, false
}

func (v *vocabulary) isValidID(id int32) bool { return id >= 0 && int(id) < len(v.tokens) }

// isSpecial reports whether id is matched in the text before pre-tokenization.
func (v *vocabulary) isSpecial(id int32) bool {
	return v.IsControl(id) || v.isValidID(id) && (v.types[id] == typeUserDefined || v.types[id] == typeMarker)
}

// isEncodable reports whether the BPE, Unigram or WordPiece model may produce id from plain text.
func (v *vocabulary) isEncodable(id int32) bool {
	return v.types[id] == typeNormal || v.types[id] == typeUserDefined
}

// find returns the encodable token with this text, or None.
func (v *vocabulary) find(text string) int32 {
	if id, ok := v.index[text]; ok && v.isEncodable(id) {
		return id
	}
	return None
}

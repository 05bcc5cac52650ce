package tokenizer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
)

// characterMap is SentencePiece's compiled normalizer: a double-array trie whose leaves point
// into a list of replacements, each ending in a zero byte.
type characterMap struct {
	units        []uint32
	replacements []byte
	unchanged    [256]bool // ASCII characters that the map does not change
}

func readCharacterMap(stored []int64) (*characterMap, error) {
	m := new(characterMap)
	if len(stored) == 0 {
		return m, nil
	}
	data := make([]byte, len(stored))
	for i, b := range stored {
		data[i] = byte(b)
	}
	if len(data) < 4 || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, errors.New(keyPrefix + "precompiled_charsmap is truncated")
	}
	size := int(binary.LittleEndian.Uint32(data))
	m.units = make([]uint32, size/4)
	m.replacements = data[4+size:]
	for i := range m.units {
		m.units[i] = binary.LittleEndian.Uint32(data[4+4*i:])
	}
	for r := ' '; r < utf8.RuneSelf; r++ {
		_, changed := m.lookup(string(r))
		m.unchanged[r] = !changed
	}
	return m, nil
}

// lookup returns the replacement of the shortest key that text starts with.
func (m *characterMap) lookup(text string) ([]byte, bool) {
	const leafBit, valueBit = 1 << 8, 1 << 31
	unit := func(index uint32) uint32 {
		if int(index) >= len(m.units) {
			return valueBit // matches no label
		}
		return m.units[index]
	}
	// A unit has its label in the low byte, and the offset of its children from bit 10, times 256 if bit 9 is set.
	children := func(u uint32) uint32 { return u >> 10 << (u & (1 << 9) >> 6) }
	index := children(unit(0))
	for i := 0; i < len(text) && text[i] != 0; i++ {
		index ^= uint32(text[i])
		u := unit(index)
		if u&(valueBit|0xFF) != uint32(text[i]) {
			break
		}
		index ^= children(u)
		if u&leafBit != 0 {
			start := min(int(unit(index)&^valueBit), len(m.replacements))
			replacement, _, _ := bytes.Cut(m.replacements[start:], []byte{0})
			return replacement, true
		}
	}
	return nil, false
}

// apply normalizes text as the tokenizers library does: it looks up a grapheme cluster of under 6 bytes as a
// whole, else each character.
func (m *characterMap) apply(text string) string {
	if len(m.units) == 0 {
		return text
	}
	out := make([]byte, 0, len(text))
	for text != "" {
		asciiLength := 0 // an ASCII character followed by another is a whole grapheme cluster
		for asciiLength+1 < len(text) && m.unchanged[text[asciiLength]] && text[asciiLength+1] < utf8.RuneSelf {
			asciiLength++
		}
		clusters := graphemes.FromString(text[asciiLength:])
		clusters.Next()
		cluster := clusters.Value()
		out = append(out, text[:asciiLength]...)
		text = text[asciiLength+len(cluster):]
		if replacement, ok := m.lookup(cluster); ok && len(cluster) < 6 {
			out = append(out, replacement...)
			continue
		}
		for _, r := range cluster {
			if replacement, ok := m.lookup(string(r)); ok {
				out = append(out, replacement...)
			} else {
				out = utf8.AppendRune(out, r)
			}
		}
	}
	return string(out)
}

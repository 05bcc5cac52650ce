package main

import "fmt"

// This file loads a block's fields by name. Every offset and size comes from the format's quant.Layout.
// A load reads loadBytes of each row and transposes them, so that each lane holds a word of its own row.

const loadBytes = 16

// loadWords loads four words of a field, from a byte offset in it.
func (b *block) loadWords(name string, offset int) [4]vec {
	field := b.layout.Field(name)
	if offset+loadBytes > field.Bytes {
		panic(fmt.Sprintf("%s: a load at offset %d exceeds the %d bytes of field %s", b.layout.Name, offset, field.Bytes, name))
	}
	return b.loadTransposed(b.rows, field.Offset+offset)
}

// loadEightWords loads eight words of a field, from a byte offset in it.
func (b *block) loadEightWords(name string, offset int) []vec {
	first, second := b.loadWords(name, offset), b.loadWords(name, offset+loadBytes)
	return append(first[:], second[:]...)
}

// newWordLoader returns a function that gives word i of the fields from first to last, counted from the start of
// first. It loads lazily, and reads nothing past the end of last.
func (b *block) newWordLoader(first, last string) func(i int) vec {
	offset := b.layout.Field(first).Offset
	wordCount := (b.layout.Field(last).End() - offset) / 4
	words := map[int]vec{}
	return func(i int) vec {
		if words[i] == nil {
			firstWord := min(i, wordCount-loadBytes/4)
			for j, w := range b.loadTransposed(b.rows, offset+4*firstWord) {
				words[firstWord+j] = w
			}
		}
		return words[i]
	}
}

// window is one load, which serves every small field that lies within it.
type window struct {
	b      *block
	offset int // in the block
	words  [4]vec
}

// loadWindowFrom loads the window that starts with a field.
func (b *block) loadWindowFrom(name string) window {
	return b.loadWindow(b.layout.Field(name).Offset)
}

// loadWindowThrough loads the window that ends with a field, or the first of the block if that contains it.
func (b *block) loadWindowThrough(name string) window {
	return b.loadWindow(max(0, b.layout.Field(name).End()-loadBytes))
}

func (b *block) loadWindow(offset int) window {
	if offset+loadBytes > b.layout.BlockBytes {
		panic(fmt.Sprintf("%s: a load at offset %d exceeds the block's %d bytes", b.layout.Name, offset, b.layout.BlockBytes))
	}
	return window{b, offset, b.loadTransposed(b.rows, offset)}
}

// locateBit returns the word that holds a bit of a field, and the bit's position in that word.
func (w window) locateBit(name string, bit int) (word vec, position int) {
	position = 8*(w.b.layout.Field(name).Offset-w.offset) + bit
	return w.words[position/32], position % 32
}

// extractBits moves width bits of a field, which must lie in one word, from bit position from to bit position to.
func (w window) extractBits(name string, from, width, to int) vec {
	word, position := w.locateBit(name, from)
	return w.b.wordBits(word, position, width, to)
}

// extractWord returns word i of a field, at any alignment. Bits past the end of the field are those that
// follow it in the same loaded word, or zeros.
func (w window) extractWord(name string, i int) vec {
	word, position := w.locateBit(name, 32*i)
	low := w.b.shr(word, position)
	if remainingBits := 8*w.b.layout.Field(name).Bytes - 32*i; position == 0 || position+remainingBits <= 32 {
		return low
	}
	next, _ := w.locateBit(name, 32*(i+1))
	return w.b.do(or, low, w.b.shl(next, 32-position))
}

// extractF16 converts an F16 field to F32.
func (w window) extractF16(name string) vec { return w.b.do(f16ToF32, w.extractWord(name, 0)) }

// loadF16 loads an F16 field and converts it to F32.
func (b *block) loadF16(name string) vec { return b.loadWindowThrough(name).extractF16(name) }

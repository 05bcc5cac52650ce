package tokenizer

import "unicode/utf8"

// Byte-level vocabularies represent each byte as a printable character (GPT-2's bytes_to_unicode). Bytes that
// are printable in Latin-1 keep their code point, and the other 68 map to U+0100 onward.
var byteRunes, runeBytes = func() (runes [256]rune, bytes [256 + 68]int16) {
	for r := range bytes {
		bytes[r] = -1
	}
	nextRune := rune(256)
	for b := range runes {
		r := rune(b)
		if b <= ' ' || b >= 127 && b <= 160 || b == 173 {
			r = nextRune
			nextRune = nextRune + 1
		}
		runes[b] = r
		bytes[r] = int16(b)
	}
	return runes, bytes
}()

func appendMapped(dst []byte, text string) []byte {
	for i := range len(text) {
		dst = utf8.AppendRune(dst, byteRunes[text[i]])
	}
	return dst
}

func appendUnmapped(dst []byte, token string) []byte {
	for _, r := range token {
		if int(r) < len(runeBytes) && runeBytes[r] >= 0 {
			dst = append(dst, byte(runeBytes[r]))
		} else {
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst
}

package tokenizer

import (
	"hash/maphash"
	"time"
)

// stage is one step of the pipeline. It passes text, or parts of it, to the next stage; the last one appends
// token ids to e.
type stage func(e *encoder, text string)

// encoder is the state of one call, with scratch buffers that later calls reuse.
type encoder struct {
	textSize int // in bytes
	ids      []int32
	err      error
	timer    cpuTimer // for backtracking regexes
	atStart  bool     // nothing of the text has been encoded yet
	// skipPrefix means that the fragment continues a word, so it gets no dummy prefix space.
	skipPrefix bool

	matches []match // a stack: each pre-tokenizer's matches are above those of the previous one
	runes   []rune
	bytes   []byte
	symbols []symbol
	lattice []latticeNode
	cache   [pieceCacheSize]pieceCacheEntry
}

// The timeout of a backtracking regex for one text, in CPU time. Published patterns need a tenth of it.
const (
	patternTimeout        = time.Second
	patternTimeoutPerByte = 2 * time.Microsecond
)

const (
	maxIdleEncoders = 4
	maxIdleScratch  = 1 << 17 // elements of each slice
)

// acquireEncoder returns an encoder for a text of textSize bytes. The caller must call releaseEncoder.
func (t *Tokenizer) acquireEncoder(textSize int) (e *encoder) {
	select {
	case e = <-t.idleEncoders:
	default:
		e = new(encoder)
	}
	e.reset(textSize)
	return e
}

func (e *encoder) reset(textSize int) {
	e.ids = make([]int32, 0, textSize/3+8)
	e.textSize = textSize
	e.err = nil
	e.atStart = true
	e.timer.stop()
	e.timer.timeout = patternTimeout + time.Duration(textSize)*patternTimeoutPerByte
}

// releaseEncoder returns e to the idle list, and frees scratch buffers that a long text enlarged.
func (t *Tokenizer) releaseEncoder(e *encoder) {
	e.timer.stop()
	e.ids = nil
	if max(cap(e.matches), cap(e.runes), cap(e.bytes), cap(e.symbols), cap(e.lattice)) > maxIdleScratch {
		e.matches = nil
		e.runes = nil
		e.bytes = nil
		e.symbols = nil
		e.lattice = nil
	}
	select {
	case t.idleEncoders <- e:
	default:
	}
}

// growIDs gives a long text that has exceeded the initial estimate capacity for one id per byte. The
// steps of append would leave five times the final size as garbage.
func (e *encoder) growIDs() {
	const longTextBytes = 1 << 20
	if e.textSize > longTextBytes && cap(e.ids) < e.textSize {
		e.ids = append(make([]int32, 0, e.textSize+8), e.ids...)
	}
}

func (e *encoder) getResult() ([]int32, error) {
	if e.err != nil {
		return nil, e.err
	}
	return e.ids, nil
}

const pieceCacheSize = 1 << 14

// pieceCacheEntry is a recent piece with its token ids, in one 64-byte cache line.
type pieceCacheEntry struct {
	level, size, count uint8
	text               [25]byte
	ids                [9]int32
}

var cacheSeed = maphash.MakeSeed()

// withCache caches the ids of short pieces in a direct-mapped table: a few thousand pieces cover most of any
// text. Stages share the table, each with its own level.
func withCache(level uint8, next stage) stage {
	return func(e *encoder, piece string) {
		if cap(e.ids)-len(e.ids) < len(piece) {
			e.growIDs()
		}
		if len(piece) > len(pieceCacheEntry{}.text) {
			next(e, piece)
			return
		}
		c := &e.cache[(maphash.String(cacheSeed, piece)+uint64(level))%pieceCacheSize]
		if c.level == level && string(c.text[:c.size]) == piece {
			e.ids = append(e.ids, c.ids[:c.count]...)
			return
		}
		before := len(e.ids)
		next(e, piece)
		if ids := e.ids[before:]; len(ids) <= len(c.ids) && e.err == nil {
			c.level = level
			c.size = uint8(copy(c.text[:], piece))
			c.count = uint8(copy(c.ids[:], ids))
		}
	}
}

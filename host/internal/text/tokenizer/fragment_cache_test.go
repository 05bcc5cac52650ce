package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/testtext"
)

func TestCachedFragmentHasTheSameIDs(t *testing.T) {
	text := testtext.ReadGoFiles(t, "src/bufio", ".go")
	for name, marker := range map[string]string{"gpt-2": "<|endoftext|>", "llama-spm": "</s>"} {
		tok := must(New(testtext.ReadMetadata(t, name), nil))(t)
		var spans []Span
		for turn := range 12 {
			spans = append(spans, Span{Text: text[turn%5*300:][:200]}, Span{Text: marker, Template: true})
			got, _, err := tok.EncodeChat(spans)
			if expected := must(tok.Encode(Join(spans), Options{AddSpecial: true, ParseSpecial: true}))(t); err != nil || !slices.Equal(got, expected) {
				t.Fatalf("%s, turn %d: got %v, %v; expected %v", name, turn, got, err, expected)
			}
			clear(got)
		}
		if len(tok.fragmentCache.newer) != 5 {
			t.Errorf("%s: cached %d messages, expected 5", name, len(tok.fragmentCache.newer))
		}
	}
}

func TestFragmentCacheEvictsUnusedEntries(t *testing.T) {
	var h fragmentCache
	h.store("used", []int32{1})
	h.store("unused", []int32{2})
	for i := range 30 {
		h.store(fmt.Sprint(i), make([]int32, generationBytes/40))
		if ids, _ := h.find("used"); !slices.Equal(ids, []int32{1}) {
			t.Fatalf("after %d more entries: got %v", i, ids)
		}
	}
	if _, ok := h.find("unused"); ok {
		t.Error("the unused entry was not evicted")
	}
}

func TestOversizedPieceIsRejected(t *testing.T) {
	tok := must(New(testtext.ReadMetadata(t, "gpt-2"), nil))(t)
	if _, err := tok.Encode(strings.Repeat("a", maxPieceBytes+1), Options{}); !errors.Is(err, errLongPiece) {
		t.Errorf("got %v", err)
	}
}

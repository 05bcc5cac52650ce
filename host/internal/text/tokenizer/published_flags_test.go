package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/testtext"
)

// withControlTokens returns a copy of meta with texts as control tokens from firstID on, after unused padding.
func withControlTokens(meta abi.Metadata, firstID int, texts ...string) abi.Metadata {
	tokens := slices.Clone(meta[keyPrefix+"tokens"].([]string))
	types := slices.Clone(meta[keyPrefix+"token_type"].([]int64))
	for len(tokens) < firstID {
		tokens = append(tokens, fmt.Sprintf("[PAD%d]", len(tokens)))
		types = append(types, int64(typeUnused))
	}
	for _, text := range texts {
		tokens = append(tokens, text)
		types = append(types, int64(typeControl))
	}
	changes := abi.Metadata{"tokens": tokens, "token_type": types}
	if scores, ok := meta[keyPrefix+"scores"].([]float64); ok {
		changes["scores"] = slices.Concat(scores, make([]float64, len(tokens)-len(scores)))
	}
	return withMetadata(meta, changes)
}

func TestPhi3WhitespaceMatchesLlamaCpp(t *testing.T) {
	added := strings.Fields("<|endoftext|> <|assistant|> <|placeholder1|> <|placeholder2|> <|placeholder3|> <|placeholder4|> " +
		"<|system|> <|end|> <|placeholder5|> <|placeholder6|> <|user|>")
	meta := withControlTokens(testtext.ReadMetadata(t, "llama-spm"), 32000, added...)
	meta["general.name"] = "Phi3" // only llama.cpp reads it
	checkLlamaCpp(t, meta, strings.Join(append(added, "<unk>", "<s>", "</s>", "<|end|>\n<|assistant|>\n"), "\n Hi \n"))
}

func TestGGUFTokensStripWhitespaceAsPublished(t *testing.T) {
	for _, c := range []struct {
		name, pre, token string
		id               int32
		expected         []int32
	}{
		{"Phi-3", "dbrx", "<|end|>", 32007, []int32{' ', 32007}},
		{"Phi-4-mini", "dbrx", "<|tag|>", 200028, []int32{' ', 200028}},
		{"Phi-4", "dbrx", "<|im_sep|>", 100266, []int32{100266}},
		{"Jina", "jina-v2-de", "<mask>", 300, []int32{300, '\n'}},
		{"another id", "dbrx", "<|end|>", 32008, []int32{' ', 32008, '\n'}},
		{"another pre-tokenizer", "dbrx", "<mask>", 300, []int32{' ', 300, '\n'}},
	} {
		meta := withControlTokens(newByteLevelMetadata("a b"), int(c.id), c.token)
		tok := must(New(withMetadata(meta, abi.Metadata{"pre": c.pre}), nil))(t)
		if got := must(tok.Encode(" "+c.token+"\n", Options{ParseSpecial: true}))(t); !slices.Equal(got, c.expected) {
			t.Errorf("%s: got %v, expected %v", c.name, got, c.expected)
		}
	}
}

package tokenizer

import (
	"fmt"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/testtext"
)

func forEachVocabulary(b *testing.B, run func(*testing.B, abi.Metadata)) {
	for _, name := range []string{"gpt-2", "deepseek-llm", "llama-spm", "bert-bge"} {
		b.Run(name, func(b *testing.B) { run(b, testtext.ReadMetadata(b, name)) })
	}
	for name, repo := range map[string]string{"llama-bpe": llama3Repo, "unigram": "FacebookAI/xlm-roberta-base"} {
		b.Run(name, func(b *testing.B) { run(b, must(ImportDirectory(fetchTokenizer(b, repo), 0))(b)) })
	}
}

// benchmarkEncode clears the piece cache before each iteration, so that no iteration benefits from the previous
// one.
func benchmarkEncode(b *testing.B, tok *Tokenizer, text string) {
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		e := tok.acquireEncoder(0)
		clear(e.cache[:])
		tok.releaseEncoder(e)
		must(tok.Encode(text, Options{}))(b)
	}
}

func BenchmarkEncode(b *testing.B) {
	prose := testtext.ReadGoFiles(b, "src/testdata", "Opticks.txt")
	code := testtext.ReadGoFiles(b, "src/net/http", ".go")
	forEachVocabulary(b, func(b *testing.B, meta abi.Metadata) {
		tok := must(New(meta, nil))(b)
		b.Run("prose", func(b *testing.B) { benchmarkEncode(b, tok, prose) })
		b.Run("code", func(b *testing.B) { benchmarkEncode(b, tok, code) })
	})
}

// The throughput on a single piece must not fall with its length.
func BenchmarkLongPiece(b *testing.B) {
	forEachVocabulary(b, func(b *testing.B, meta abi.Metadata) {
		tok := must(New(meta, nil))(b)
		for _, unit := range []string{"a", " ", "the", "<|"} {
			for _, size := range []int{maxPieceBytes / 32, maxPieceBytes / 2} {
				b.Run(fmt.Sprintf("%q/%d", unit, size), func(b *testing.B) { benchmarkEncode(b, tok, strings.Repeat(unit, size/len(unit))) })
			}
		}
	})
}

func BenchmarkNew(b *testing.B) {
	forEachVocabulary(b, func(b *testing.B, meta abi.Metadata) {
		for b.Loop() {
			must(New(meta, nil))(b)
		}
	})
}

func BenchmarkImportDirectory(b *testing.B) {
	dir := fetchTokenizer(b, llama3Repo)
	for b.Loop() {
		must(ImportDirectory(dir, 0))(b)
	}
}

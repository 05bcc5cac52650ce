package tokenizer

import (
	"fmt"

	"github.com/archhost/archhost/abi"
)

const (
	keyPrefix = "tokenizer.ggml."
	// pipelineKey stores the parts of tokenizer.json that standard GGUF metadata cannot express. Other readers
	// ignore it.
	pipelineKey = "tokenizer.archhost.pipeline"
)

// The values of tokenizer.ggml.model.
const (
	modelByteBPE       = "gpt2"
	modelSentencePiece = "llama"
	modelUnigram       = "t5"
	modelWordPiece     = "bert"
	// modelCharacterBPE has ranked merges of Unicode characters, and byte fallback.
	modelCharacterBPE = "gemma4"
	// modelWhitespace is modelCharacterBPE on a text without its whitespace.
	modelWhitespace = "whitespace"
)

// metadataReader reads metadata, and records the first error.
type metadataReader struct {
	meta abi.Metadata
	err  error
}

func (k *metadataReader) fail(format string, args ...any) {
	if k.err == nil {
		k.err = fmt.Errorf(format, args...)
	}
}

// getValue returns the value of tokenizer.ggml.NAME, or fallback if it is absent.
func getValue[T any](k *metadataReader, name string, fallback T) T {
	value, present := k.meta[keyPrefix+name]
	if typed, ok := value.(T); ok {
		return typed
	}
	if present {
		k.fail("%s%s is %T, expected %T", keyPrefix, name, value, fallback)
	}
	return fallback
}

// getPerToken returns an array that must have tokenCount entries, or nil if it is absent.
func getPerToken[T any](k *metadataReader, name string, tokenCount int) []T {
	list := getValue[[]T](k, name, nil)
	if list != nil && len(list) != tokenCount {
		k.fail("%s%s has %d entries for %d tokens", keyPrefix, name, len(list), tokenCount)
		return nil
	}
	return list
}

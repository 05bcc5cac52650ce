package tokenizer

import (
	"fmt"

	"github.com/archhost/archhost/abi"
)

// NewByteMetadata returns the metadata and size of the smallest vocabulary that can encode any text, with one
// token for each byte. It is for models with random weights.
func NewByteMetadata() (abi.Metadata, int) {
	tokens := []string{"<unk>", "<s>", "</s>"}
	types := []int64{int64(typeUnknown), int64(typeControl), int64(typeControl)}
	for b := range 256 {
		tokens = append(tokens, fmt.Sprintf("<0x%02X>", b))
		types = append(types, int64(typeByte))
	}
	return abi.Metadata{
		keyPrefix + "model": modelSentencePiece, keyPrefix + "tokens": tokens, keyPrefix + "token_type": types,
		keyPrefix + "scores": make([]float64, len(tokens)), keyPrefix + "unknown_token_id": int64(0),
		keyPrefix + "bos_token_id": int64(1), keyPrefix + "eos_token_id": int64(2),
	}, len(tokens)
}

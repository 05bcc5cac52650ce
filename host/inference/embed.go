package inference

import (
	"context"
	"fmt"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/pooling"
)

// EmbedOptions configures [Model.Embed] and [Model.Rerank].
type EmbedOptions struct {
	// Truncate selects whether a text that is too long is truncated, or gives a [ContextLengthError]. By default it is
	// truncated only if the model has a sentence-transformers max_seq_length, as in that library.
	Truncate *bool
	// PromptName selects one of the model's sentence-transformers prompts, such as "query", in place of its default.
	PromptName string
	// Instruction, unless nil, is the text of the prompt; "" means none. It excludes PromptName.
	Instruction *string
}

func (o EmbedOptions) newEncoder(model *load.Model) (*pooling.Encoder, error) {
	return pooling.NewEncoder(model, pooling.Truncation{Enabled: o.Truncate}, pooling.Prompt{Name: o.PromptName, Instruction: o.Instruction})
}

// Embed returns the embedding of each text, with an L2 norm of 1. The model must be an embedding model.
func (m *Model) Embed(ctx context.Context, texts []string, options EmbedOptions) ([][]float32, error) {
	lease, err := m.pool.Acquire(ctx, m.source)
	if err != nil {
		return nil, err
	}
	defer m.pool.Release(lease)
	encoder, err := options.newEncoder(lease.Model)
	if err != nil {
		return nil, err
	}
	inputs := make([]engine.Pair, len(texts))
	for i, text := range texts {
		inputs[i], err = encoder.EncodeText(ctx, text)
		if err != nil {
			return nil, fmt.Errorf("texts[%d]: %w", i, err)
		}
	}
	vectors, err := lease.Engine.EmbedPairs(ctx, inputs)
	for _, vector := range vectors {
		pooling.Normalize(vector)
	}
	return vectors, err
}

// Rerank returns each document's relevance to query, as a logit. The model must be a reranker.
func (m *Model) Rerank(ctx context.Context, query string, documents []string, options EmbedOptions) ([]float32, error) {
	lease, err := m.pool.Acquire(ctx, m.source)
	if err != nil {
		return nil, err
	}
	defer m.pool.Release(lease)
	encoder, err := options.newEncoder(lease.Model)
	if err != nil {
		return nil, err
	}
	encodePair, err := encoder.NewPairEncoder(query)
	if err != nil {
		return nil, fmt.Errorf("query: %w", err)
	}
	pairs := make([]engine.Pair, len(documents))
	for i, document := range documents {
		pairs[i], err = encodePair(ctx, document)
		if err != nil {
			return nil, fmt.Errorf("documents[%d]: %w", i, err)
		}
	}
	return lease.Engine.Score(ctx, pairs)
}

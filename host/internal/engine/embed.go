package engine

import (
	"context"
	"slices"

	"github.com/archhost/archhost/abi"
)

// Embed returns each prompt's embedding, not normalized.
func (e *Engine) Embed(ctx context.Context, prompts [][]int32) ([][]float32, error) {
	inputs := make([]Pair, len(prompts))
	for i, prompt := range prompts {
		inputs[i].Tokens = prompt
	}
	return e.EmbedPairs(ctx, inputs)
}

// EmbedPairs is Embed for inputs that may start with an instruction, which a model can exclude from pooling.
func (e *Engine) EmbedPairs(ctx context.Context, inputs []Pair) ([][]float32, error) {
	if !e.info.Embeds {
		return nil, newInvalidError("this model gives no embeddings")
	}
	return e.computeOutputs(ctx, abi.OutputEmbedding, inputs)
}

// Pair is a query or an instruction, and a document, concatenated with their separator tokens.
type Pair struct {
	Tokens []int32
	// QueryLength is the number of tokens before the document; 0 means that there is only one text.
	QueryLength int
}

// Score returns a reranker's raw relevance score for each pair.
func (e *Engine) Score(ctx context.Context, pairs []Pair) ([]float32, error) {
	if !e.info.Scores {
		return nil, newInvalidError("this model gives no scores")
	}
	rows, err := e.computeOutputs(ctx, abi.OutputScore, pairs)
	return slices.Concat(rows...), err
}

// computeOutputs returns the named graph output for each input. Together they are one request.
// They have no cache scope, so they bypass the prefix cache.
func (e *Engine) computeOutputs(ctx context.Context, outputName string, inputs []Pair) (rows [][]float32, err error) {
	if len(inputs) == 0 {
		return nil, nil
	}
	sequences := make([]*sequence, len(inputs))
	for i, input := range inputs {
		s, err := e.newSequence(Request{Prompt: input.Tokens, NoCache: true}, 0)
		if err != nil {
			return nil, err
		}
		s.outputName = outputName
		if input.QueryLength > 0 {
			s.queryLength = input.QueryLength
		}
		sequences[i] = s
	}
	release, err := e.submit(ctx, sequences...)
	if err != nil {
		return nil, err
	}
	defer func() { release(err == nil) }()
	for _, s := range sequences {
		var output requestOutput
		for !output.isFinal() {
			output = e.waitForOutput(ctx, s, output)
		}
		if output.err != nil {
			return nil, output.err
		}
		rows = append(rows, output.vector)
	}
	return rows, nil
}

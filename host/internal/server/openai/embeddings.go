package openai

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/pooling"
	"github.com/archhost/archhost/host/internal/server/api"
)

type embeddingsRequest struct {
	api.PoolingFields
	Model          string      `json:"model"`
	Input          api.Prompts `json:"input" jsonschema:"required"`
	EncodingFormat string      `json:"encoding_format" jsonschema:"enum=float,enum=base64"`
	Dimensions     int         `json:"dimensions"`
	InputType      string      `json:"input_type"`
}

var unsupportedEmbeddingFields = api.UnsupportedFields{
	"embd_normalize": api.OneOf(2.0),
	"embed_dtype":    api.OneOf("float32"),
	"endianness":     api.OneOf("native", "little"),
	"normalize":      api.OneOf(true),
	"use_activation": api.OneOf(true),
}

func (*embeddingsRequest) ListUnsupportedFields() []api.UnsupportedFields {
	return []api.UnsupportedFields{api.UnsupportedPoolingFields, unsupportedEmbeddingFields}
}

type embeddingsResponse struct {
	Object string         `json:"object"`
	Model  string         `json:"model"`
	Data   []embedding    `json:"data"`
	Usage  api.InputUsage `json:"usage"`
}

type embedding struct {
	Object    string `json:"object"`
	Index     int    `json:"index"`
	Embedding any    `json:"embedding"` // []float32, or its little-endian bytes, which encode as base64
}

// inputTypePrompts maps input_type, as Cohere, Voyage and NVIDIA spell it, to prompt names in order of preference.
var inputTypePrompts = map[string][]string{
	"query": {"query"}, "search_query": {"query"},
	"document": {"document"}, "search_document": {"document"}, "passage": {"passage", "document"},
}

// resolveInputType sets PromptName from InputType.
func (body *embeddingsRequest) resolveInputType(promptNames []string) error {
	if body.InputType == "" {
		return nil
	}
	if body.PromptName != "" || body.Instruction != nil {
		return api.NewFieldError("input_type", "cannot be combined with prompt_name or instruction")
	}
	for _, name := range append(slices.Clone(inputTypePrompts[body.InputType]), body.InputType) {
		if slices.Contains(promptNames, name) {
			body.PromptName = name
			return nil
		}
	}
	return api.NewFieldError("input_type", "is %.40q, but the model has only the prompts %.40q; pass the prompt's text as instruction", body.InputType, promptNames)
}

func (body *embeddingsRequest) encodeInputs(c *api.Context) ([]engine.Pair, error) {
	if err := body.resolveInputType(pooling.ListPromptNames(c.Model.File.Metadata)); err != nil {
		return nil, err
	}
	encoder, err := body.NewEncoder(c.Model.Model)
	if err != nil {
		return nil, err
	}
	inputs := make([]engine.Pair, len(body.Input))
	for i, input := range body.Input {
		field := fmt.Sprintf("input[%d]", i)
		if err := api.CheckTokens(field, c.Model.Tokenizer, input.Tokens); err != nil {
			return nil, err
		}
		inputs[i], err = body.encodeInput(c, encoder, input)
		if err != nil {
			return nil, api.NewFieldError(field, "%w", err)
		}
		if len(inputs[i].Tokens) == 0 {
			return nil, api.NewFieldError(field, "is empty")
		}
		if err := c.AddInputTokens(inputs[i].Tokens); err != nil {
			return nil, err
		}
	}
	return inputs, nil
}

// encodeInput takes token ids as the whole input, with no prompt.
func (body *embeddingsRequest) encodeInput(c *api.Context, encoder *pooling.Encoder, input api.Prompt) (engine.Pair, error) {
	if input.Tokens != nil {
		if body.PromptName != "" || body.Instruction != nil && *body.Instruction != "" {
			return engine.Pair{}, errors.New("is token ids, which take no prompt_name, input_type or instruction")
		}
		tokens, err := encoder.Fit(input.Tokens)
		return engine.Pair{Tokens: tokens}, err
	}
	if err := c.CheckInputStart(encoder, input.Text); err != nil {
		return engine.Pair{}, err
	}
	return encoder.EncodeText(c.Request.Context(), input.Text)
}

func createEmbeddings(c *api.Context, body *embeddingsRequest) (*embeddingsResponse, error) {
	switch {
	case !slices.Contains([]string{"", "float", "base64"}, body.EncodingFormat):
		return nil, api.NewFieldError("encoding_format", "is %.40q, must be float or base64", body.EncodingFormat)
	case len(body.Input) == 0:
		return nil, api.NewFieldError("input", "is required")
	case len(body.Input) > api.MaxInputs:
		return nil, api.NewFieldError("input", "has more than %d items", api.MaxInputs)
	}
	if err := c.AcquireModel(body.Model); err != nil {
		return nil, err
	}
	inputs, err := body.encodeInputs(c)
	if err != nil {
		return nil, err
	}
	c.Memory.EndPreprocessing()
	vectors, err := c.Model.Engine.EmbedPairs(c.Request.Context(), inputs)
	if err != nil {
		return nil, err
	}
	embeddingSize := len(vectors[0])
	if body.Dimensions < 0 || body.Dimensions > embeddingSize {
		return nil, api.NewFieldError("dimensions", "is %d, must be in [1, %d]", body.Dimensions, embeddingSize)
	}
	if err := c.Memory.Grow(len(vectors) * binary.Size(vectors[0])); err != nil {
		return nil, err
	}
	response := &embeddingsResponse{Object: "list", Model: c.Source.Name, Usage: c.Usage.ToInputUsage()}
	for i, vector := range vectors {
		vector = vector[:cmp.Or(body.Dimensions, embeddingSize)]
		pooling.Normalize(vector)
		item := embedding{Object: "embedding", Index: i, Embedding: vector}
		if body.EncodingFormat == "base64" {
			item.Embedding, err = binary.Append(nil, binary.LittleEndian, vector)
			if err != nil {
				return nil, err
			}
		}
		response.Data = append(response.Data, item)
	}
	return response, nil
}

package llamacpp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/server/api"
)

type rerankRequest struct {
	api.PoolingFields
	Model           string            `json:"model"`
	Query           string            `json:"query" jsonschema:"required"`
	Documents       []json.RawMessage `json:"documents" jsonschema:"required"` // each a string or {"text": ...}
	TopN            int               `json:"top_n"`
	ReturnDocuments bool              `json:"return_documents"`
}

var unsupportedRerankFields = api.UnsupportedFields{
	"max_tokens_per_doc":   api.AtMost(0),
	"max_tokens_per_query": api.AtMost(0),
	"raw_scores":           api.OneOf(true),
	"use_activation":       api.OneOf(false),
}

func (*rerankRequest) ListUnsupportedFields() []api.UnsupportedFields {
	return []api.UnsupportedFields{api.UnsupportedPoolingFields, unsupportedRerankFields}
}

type rerankResponse struct {
	Object  string         `json:"object"`
	Model   string         `json:"model"`
	Results []rerankResult `json:"results"`
	Usage   api.InputUsage `json:"usage"`
}

type rerankResult struct {
	Index    int       `json:"index"`
	Score    float32   `json:"relevance_score"`
	Document *document `json:"document,omitempty"`
}

type document struct {
	Text string `json:"text"`
}

func getDocumentText(raw json.RawMessage) gjson.Result {
	value := gjson.ParseBytes(raw)
	if value.IsObject() {
		return value.Get("text")
	}
	return value
}

func (body *rerankRequest) encodePairs(c *api.Context) ([]engine.Pair, error) {
	encoder, err := body.NewEncoder(c.Model.Model)
	if err != nil {
		return nil, err
	}
	if err := c.CheckInputStart(encoder, body.Query); err != nil {
		return nil, api.NewFieldError("query", "%w", err)
	}
	encodePair, err := encoder.NewPairEncoder(body.Query)
	if err != nil {
		return nil, api.NewFieldError("query", "%w", err)
	}
	pairs := make([]engine.Pair, len(body.Documents))
	for i, raw := range body.Documents {
		field := fmt.Sprintf("documents[%d]", i)
		text := getDocumentText(raw)
		if text.Type != gjson.String {
			return nil, api.NewFieldError(field, "must be a string, or an object with text")
		}
		err := c.CheckInputStart(encoder, text.Str)
		if err == nil {
			pairs[i], err = encodePair(c.Request.Context(), text.Str)
		}
		if err != nil {
			return nil, api.NewFieldError(field, "%w", err)
		}
		if err := c.AddInputTokens(pairs[i].Tokens); err != nil {
			return nil, err
		}
	}
	return pairs, nil
}

func rerankDocuments(c *api.Context, body *rerankRequest) (*rerankResponse, error) {
	switch {
	case body.Query == "":
		return nil, api.NewFieldError("query", "is required")
	case len(body.Documents) == 0 || len(body.Documents) > api.MaxInputs:
		return nil, api.NewFieldError("documents", "has %d items, must have 1 to %d", len(body.Documents), api.MaxInputs)
	}
	if err := c.AcquireModel(body.Model); err != nil {
		return nil, err
	}
	pairs, err := body.encodePairs(c)
	if err != nil {
		return nil, err
	}
	c.Memory.EndPreprocessing()
	scores, err := c.Model.Engine.Score(c.Request.Context(), pairs)
	if err != nil {
		return nil, err
	}
	results := make([]rerankResult, len(pairs))
	for i, score := range scores {
		results[i] = rerankResult{Index: i, Score: score}
		if body.ReturnDocuments {
			results[i].Document = &document{getDocumentText(body.Documents[i]).Str}
		}
	}
	slices.SortStableFunc(results, func(a, b rerankResult) int { return cmp.Compare(b.Score, a.Score) })
	if body.TopN > 0 {
		results = results[:min(body.TopN, len(results))]
	}
	return &rerankResponse{Object: "list", Model: c.Source.Name, Results: results, Usage: c.Usage.ToInputUsage()}, nil
}

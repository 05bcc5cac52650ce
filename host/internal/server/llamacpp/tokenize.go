package llamacpp

import (
	"net/http"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/archhost/archhost/host/internal/server/api"
	"github.com/archhost/archhost/host/internal/server/openai"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// maxTokenizeBytes bounds the text of a /tokenize request, each byte of which can become a token.
const maxTokenizeBytes = 4 << 20

type tokenizeRequest struct {
	Model        string `json:"model"`
	Content      string `json:"content"`
	AddSpecial   bool   `json:"add_special"`
	ParseSpecial *bool  `json:"parse_special"`
	WithPieces   bool   `json:"with_pieces"`
}

type tokenizeResponse struct {
	Tokens any `json:"tokens"` // []int32 or tokenPieces
}

type tokenPiece struct {
	ID    int32 `json:"id"`
	Piece any   `json:"piece"` // a string, or byte values if it is not valid UTF-8
}

func tokenizeText(c *api.Context, body *tokenizeRequest) (*tokenizeResponse, error) {
	if len(body.Content) > maxTokenizeBytes {
		return nil, api.NewError(http.StatusRequestEntityTooLarge, "request_too_large",
			"content: has %d bytes, must have at most %d", len(body.Content), maxTokenizeBytes)
	}
	if err := c.AcquireModel(body.Model); err != nil {
		return nil, err
	}
	options := tokenizer.Options{AddSpecial: body.AddSpecial, ParseSpecial: true}
	api.Override(&options.ParseSpecial, body.ParseSpecial)
	tokens, err := c.Model.Tokenizer.Encode(body.Content, options)
	if err != nil {
		return nil, api.NewFieldError("content", "%w", err)
	}
	if err := c.Memory.Grow(cap(tokens) * api.BytesPerToken); err != nil {
		return nil, err
	}
	if body.WithPieces {
		return &tokenizeResponse{tokenPieces{c.Model.Tokenizer, tokens}}, nil
	}
	if tokens == nil {
		tokens = []int32{}
	}
	return &tokenizeResponse{tokens}, nil
}

// tokenPieces encodes as a list of tokenPiece without building that list in memory.
type tokenPieces struct {
	tokenizer *tokenizer.Tokenizer
	tokens    []int32
}

func (p tokenPieces) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if err := encoder.WriteToken(jsontext.BeginArray); err != nil {
		return err
	}
	for _, token := range p.tokens {
		piece := p.tokenizer.Piece(token)
		item := tokenPiece{ID: token, Piece: string(piece)}
		if !utf8.Valid(piece) {
			item.Piece = api.ToByteValues(piece)
		}
		if err := jsonv2.MarshalEncode(encoder, &item); err != nil {
			return err
		}
	}
	return encoder.WriteToken(jsontext.EndArray)
}

type detokenizeRequest struct {
	Model  string  `json:"model"`
	Tokens []int32 `json:"tokens"`
}

type detokenizeResponse struct {
	Content string `json:"content"`
}

func detokenizeTokens(c *api.Context, body *detokenizeRequest) (*detokenizeResponse, error) {
	if err := c.AcquireModel(body.Model); err != nil {
		return nil, err
	}
	if err := api.CheckTokens("tokens", c.Model.Tokenizer, body.Tokens); err != nil {
		return nil, err
	}
	textSize := 0
	for _, token := range body.Tokens {
		textSize += len(c.Model.Tokenizer.Piece(token))
	}
	if err := c.Memory.Grow(textSize * api.CopiesPerString); err != nil {
		return nil, err
	}
	return &detokenizeResponse{c.Model.Tokenizer.Decode(body.Tokens)}, nil
}

type templateResponse struct {
	Prompt string `json:"prompt"`
}

func applyTemplate(c *api.Context, body *openai.ChatRequest) (*templateResponse, error) {
	request, err := body.Translate(c)
	if err != nil {
		return nil, err
	}
	spans, err := c.Model.Generator.Render(c.Request.Context(), request)
	if err != nil {
		return nil, err
	}
	prompt := tokenizer.Join(spans)
	return &templateResponse{prompt}, c.Memory.Grow(len(prompt) * api.CopiesPerString)
}

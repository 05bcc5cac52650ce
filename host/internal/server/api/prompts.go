package api

import (
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// MaxInputs bounds the texts of one embedding or reranking request, as OpenAI does.
const MaxInputs = 2048

// Prompt is a text or its token ids.
type Prompt struct {
	Text   string
	Tokens []int32
}

// Prompts is a field that holds one prompt or a list of them.
type Prompts []Prompt

// UnmarshalJSONFrom keeps at most MaxInputs+1 prompts, which is enough for every route to reject the list.
func (p *Prompts) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	*p = nil // the field's name may be duplicated
	switch kind := decoder.PeekKind(); {
	case kind == 'n':
		return decoder.SkipValue()
	case kind != '[':
		return p.readPrompt(decoder)
	}
	_, err := decoder.ReadToken()
	if kind := decoder.PeekKind(); err == nil && kind != '"' && kind != '[' {
		tokens, err := readRemainingTokens(decoder)
		*p = Prompts{{Tokens: tokens}}
		return err
	}
	for err == nil && decoder.PeekKind() != ']' {
		if len(*p) > MaxInputs {
			err = decoder.SkipValue()
		} else {
			err = p.readPrompt(decoder)
		}
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	return err
}

func (p *Prompts) readPrompt(decoder *jsontext.Decoder) error {
	var value StringOrList[int32]
	err := value.UnmarshalJSONFrom(decoder)
	prompt := Prompt{Tokens: value.Items}
	Override(&prompt.Text, value.Text)
	*p = append(*p, prompt)
	return err
}

// Encode returns the tokens of each raw completion prompt, with control tokens parsed.
func (p Prompts) Encode(model *modelpool.Model) ([][]int32, error) {
	if len(p) == 0 {
		return nil, NewFieldError("prompt", "is required")
	}
	encoded := make([][]int32, len(p))
	for i, prompt := range p {
		field := "prompt"
		if len(p) > 1 {
			field = fmt.Sprintf("prompt[%d]", i)
		}
		overflow := model.Generator.CheckPrefixLength(tokenizer.Span{Text: prompt.Text})
		if overflow == nil {
			tokens, err := prompt.Encode(field, model.Tokenizer)
			if err != nil {
				return nil, err
			}
			encoded[i] = tokens
			overflow = model.Engine.CheckLength(len(tokens), 0)
		}
		if overflow != nil && len(p) > 1 {
			return nil, NewFieldError(field, "%w", overflow)
		}
		if overflow != nil {
			return nil, overflow
		}
	}
	return encoded, nil
}

// Encode returns the prompt's tokens, which are valid and not empty. A text gets the model's special tokens.
func (p Prompt) Encode(field string, t *tokenizer.Tokenizer) (tokens []int32, err error) {
	tokens = p.Tokens
	if tokens == nil {
		tokens, err = t.Encode(p.Text, tokenizer.Options{AddSpecial: true, ParseSpecial: true})
	}
	if err != nil {
		return nil, NewFieldError(field, "%w", err)
	}
	if len(tokens) == 0 {
		return nil, NewFieldError(field, "is empty")
	}
	return tokens, CheckTokens(field, t, tokens)
}

// CheckTokens rejects a token id outside the vocabulary.
func CheckTokens(field string, t *tokenizer.Tokenizer, tokens []int32) error {
	for _, token := range tokens {
		if token < 0 || int(token) >= t.Size() {
			return NewFieldError(field, "token %d is outside the vocabulary, must be in [0, %d]", token, t.Size()-1)
		}
	}
	return nil
}

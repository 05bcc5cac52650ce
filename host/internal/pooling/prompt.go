package pooling

import (
	"errors"
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// Prompt selects the text that precedes each embedding input or a reranker's query, as in sentence-transformers.
// The zero value selects the model's default prompt, if it has one.
type Prompt struct {
	// Name selects one of the model's prompts.
	Name string
	// Instruction, unless nil, is the prompt's text. It excludes Name.
	Instruction *string
}

// ListPromptNames returns the names of a model's prompts.
func ListPromptNames(metadata abi.Metadata) []string {
	names, _ := metadata[modelfile.PromptNamesKey].([]string)
	return names
}

// resolve returns the prompt's text. Only a prompt of the model's own can produce control tokens.
func (p Prompt) resolve(metadata abi.Metadata) (tokenizer.Span, error) {
	if p.Instruction != nil && p.Name != "" {
		return tokenizer.Span{}, &generate.FieldError{Field: "instruction", Err: errors.New("cannot be combined with a prompt name")}
	}
	if p.Instruction != nil {
		return tokenizer.Span{Text: *p.Instruction}, nil
	}
	if p.Name == "" {
		p.Name, _ = metadata[modelfile.DefaultPromptNameKey].(string)
	}
	if p.Name == "" {
		return tokenizer.Span{}, nil
	}
	names := ListPromptNames(metadata)
	texts, _ := metadata[modelfile.PromptsKey].([]string)
	index := slices.Index(names, p.Name)
	if index < 0 || index >= len(texts) {
		err := fmt.Errorf("the model has no prompt %.40q, only %.40q; pass the prompt's text as instruction", p.Name, names)
		return tokenizer.Span{}, &generate.FieldError{Field: "prompt_name", Err: err}
	}
	return tokenizer.Span{Text: texts[index], Template: true}, nil
}

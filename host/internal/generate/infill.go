package generate

import (
	"fmt"

	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// Infill is a fill-in-the-middle (FIM) request for the code between a prefix and a suffix.
type Infill struct {
	Prefix, Suffix string
	// Files are other files of the project, as context.
	Files []File
}

// File is a source file, or a chunk of one.
type File struct {
	Name string `json:"filename"`
	Text string `json:"text"`
}

// BuildInfillPrompt returns the token ids of a request in the repository-level FIM format of Qwen2.5-Coder
// (arXiv:2409.12186). A model without the repository and file tokens gets the files as plain text.
func (g *Generator) BuildInfillPrompt(request Infill) ([]int32, error) {
	t := g.model.Tokenizer
	named := t.Named()
	if min(named.FIMPrefix, named.FIMSuffix, named.FIMMiddle) < 0 {
		return nil, &FieldError{"model", fmt.Errorf("%s has no fill-in-the-middle tokens", g.model.Name)}
	}
	var spans []tokenizer.Span
	appendSection := func(marker int32, text string) {
		if marker >= 0 {
			spans = append(spans, tokenizer.Span{Text: string(t.Piece(marker)), Template: true})
		}
		spans = append(spans, tokenizer.Span{Text: text})
	}
	if len(request.Files) > 0 {
		appendSection(named.FIMRepo, "project\n")
		for _, file := range request.Files {
			appendSection(named.FIMSeparator, file.Name+"\n"+file.Text)
		}
		appendSection(named.FIMSeparator, "current\n")
	}
	appendSection(named.FIMPrefix, request.Prefix)
	appendSection(named.FIMSuffix, request.Suffix)
	appendSection(named.FIMMiddle, "")
	if err := g.CheckPrefixLength(spans...); err != nil {
		return nil, err
	}
	tokens, _, err := g.encode("prompt", spans)
	return tokens, err
}

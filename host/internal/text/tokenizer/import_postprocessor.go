package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// postProcessor is the part of tokenizer.json that adds tokens around a text.
type postProcessor struct {
	Type       string           `json:"type"`
	Processors []*postProcessor `json:"processors"`

	// For BertProcessing and RobertaProcessing: a token's text and id.
	Class     [2]any `json:"cls"`
	Separator [2]any `json:"sep"`

	// For TemplateProcessing.
	Single   []templateItem `json:"single"`
	Pair     []templateItem `json:"pair"`
	Specials map[string]struct {
		IDs []int32 `json:"ids"`
	} `json:"special_tokens"`
}

type templateItem struct {
	SpecialToken, Sequence *struct {
		ID      string `json:"id"`
		Segment int    `json:"type_id"`
	}
}

func (p *postProcessor) addTo(f *affixes) error {
	if p == nil {
		return nil
	}
	switch p.Type {
	case "ByteLevel": // only adjusts offsets
	case "Sequence":
		for _, member := range p.Processors {
			if err := member.addTo(f); err != nil {
				return err
			}
		}
	case "BertProcessing", "RobertaProcessing":
		class, okClass := p.Class[1].(float64)
		separator, okSeparator := p.Separator[1].(float64)
		if !okClass || !okSeparator {
			return fmt.Errorf("%s lacks cls or sep", p.Type)
		}
		end := []int32{int32(separator)}
		*f = affixes{Before: []int32{int32(class)}, Between: end, After: end, Segments: true}
		if p.Type == "RobertaProcessing" {
			f.Between = slices.Repeat(end, 2)
			f.Segments = false
		}
	case "TemplateProcessing":
		single, _ := p.groupSpecialTokens(p.Single)
		pair, segments := p.groupSpecialTokens(p.Pair)
		if len(single) != 2 {
			return errors.New("a post-processor that repeats or drops the text is not supported")
		}
		*f = affixes{Before: single[0], After: single[1], Segments: segments}
		if len(pair) == 3 {
			f.Between = pair[1]
		}
	default:
		return fmt.Errorf("the post-processor %q is not supported", p.Type)
	}
	return nil
}

// groupSpecialTokens returns the tokens before, between and after the sequences of a template.
func (p *postProcessor) groupSpecialTokens(items []templateItem) (groups [][]int32, segments bool) {
	groups = make([][]int32, 1)
	for _, item := range items {
		if last := len(groups) - 1; item.SpecialToken != nil {
			groups[last] = append(groups[last], p.Specials[item.SpecialToken.ID].IDs...)
		} else if item.Sequence != nil {
			groups = append(groups, nil)
			segments = item.Sequence.Segment == 1
		}
	}
	return groups, segments
}

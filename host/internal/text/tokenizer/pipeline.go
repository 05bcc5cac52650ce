package tokenizer

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// pipeline is the tokenizer's configuration apart from its vocabulary, in the terms of tokenizer.json. An
// imported model stores it under pipelineKey; for other files it is derived from the standard GGUF metadata.
type pipeline struct {
	Normalizers   []component `json:"normalizers,omitempty"`
	PreTokenizers []component `json:"pre_tokenizers,omitempty"`
	// IgnoreMerges emits a piece that is already a token without running BPE on it.
	IgnoreMerges bool `json:"whole_pieces,omitempty"`
	// RankedMerges makes a SentencePiece vocabulary merge by its list of merges, not by scores.
	RankedMerges bool `json:"ranked_merges,omitempty"`
	// FuseUnknown replaces a run of unknown tokens with one.
	FuseUnknown bool `json:"fuse_unknown,omitempty"`
	// MaxWordLength is WordPiece's max_input_chars_per_word.
	MaxWordLength int                       `json:"longest_word,omitempty"`
	Flags         map[int32]addedTokenFlags `json:"flags,omitempty"`
	Affixes       affixes                   `json:"frame"`
	Stops         []int32                   `json:"stops,omitempty"`
}

// affixes are the tokens that the post-processor adds around a text, and between the two texts of a pair.
type affixes struct {
	Before  []int32 `json:"before,omitempty"`
	Between []int32 `json:"between,omitempty"`
	After   []int32 `json:"after,omitempty"`
	// Segments gives the second text of a pair token type id 1.
	Segments bool `json:"segments,omitempty"`
}

// component is a normalizer or a pre-tokenizer. Each type uses a few of the fields.
type component struct {
	Type string `json:"type"`

	Pattern  pattern `json:"pattern,omitzero"`
	Content  string  `json:"content,omitempty"`
	Behavior string  `json:"behavior,omitempty"`
	Invert   bool    `json:"invert,omitempty"`

	Prepend    string `json:"prepend,omitempty"`
	StripLeft  bool   `json:"strip_left,omitempty"`
	StripRight bool   `json:"strip_right,omitempty"`

	CleanText          bool  `json:"clean_text,omitempty"`
	HandleChineseChars bool  `json:"handle_chinese_chars,omitempty"`
	StripAccents       *bool `json:"strip_accents,omitempty"`
	Lowercase          bool  `json:"lowercase,omitempty"`

	AddPrefixSpace   *bool  `json:"add_prefix_space,omitempty"`
	UseRegex         *bool  `json:"use_regex,omitempty"`
	Split            *bool  `json:"split,omitempty"`
	Replacement      string `json:"replacement,omitempty"`
	PrependScheme    string `json:"prepend_scheme,omitempty"`
	IndividualDigits bool   `json:"individual_digits,omitempty"`
}

type pattern struct {
	String string `json:"String,omitempty"`
	Regex  string `json:"Regex,omitempty"`
}

// isTrueOrUnset reads an option whose default is true.
func isTrueOrUnset(option *bool) bool { return option == nil || *option }

// getPrefixRule returns where a Metaspace component prepends a space.
func (c component) getPrefixRule() prefixRule {
	switch {
	case c.PrependScheme == "never" || !isTrueOrUnset(c.AddPrefixSpace):
		return prefixNever
	case c.PrependScheme == "first":
		return prefixFirst
	}
	return prefixAlways
}

// getPrefixRule treats the metaspace that starts each WordPiece word as a prefix of the first word.
func (p *pipeline) getPrefixRule(v *vocabulary) prefixRule {
	if v.model == modelWordPiece {
		return prefixFirst
	}
	return p.findSpacePrefix()
}

// findSpacePrefix returns where the components prepend a space.
func (p *pipeline) findSpacePrefix() prefixRule {
	rule := prefixNever
	for _, c := range slices.Concat(p.Normalizers, p.PreTokenizers) {
		switch {
		case c.Type == "Metaspace":
			rule = max(rule, c.getPrefixRule())
		case c.Type == "Prepend" && (c.Prepend == metaspace || c.Prepend == " "):
			rule = prefixAlways
		}
	}
	return rule
}

func readPipeline(k *metadataReader, v *vocabulary) (*pipeline, error) {
	stored, ok := k.meta[pipelineKey].(string)
	if !ok {
		return derivePipeline(k, v), nil
	}
	p := new(pipeline)
	if err := json.Unmarshal([]byte(stored), p); err != nil {
		return nil, fmt.Errorf("%s: %w", pipelineKey, err)
	}
	for _, id := range slices.Concat(p.Stops, p.Affixes.Before, p.Affixes.Between, p.Affixes.After, slices.Collect(maps.Keys(p.Flags))) {
		if !v.isValidID(id) {
			return nil, fmt.Errorf("%s has the token id %d, must be in [0, %d)", pipelineKey, id, v.Size())
		}
	}
	return p, nil
}

package tokenizer

import "slices"

// Named holds the ids of the special tokens with a fixed role, or None.
type Named struct {
	BOS, EOS, Separator                                    int32
	FIMPrefix, FIMSuffix, FIMMiddle, FIMRepo, FIMSeparator int32
}

// Tokens with these texts end generation, regardless of the metadata.
var stopTexts = []string{
	"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|eot|>",
	"<｜end▁of▁sentence｜>", "<end_of_turn>", "<end_of_utterance>", "<eos>", "<EOT>", "▁<EOT>", "[EOT]", "[EOS]",
	"<|return|>", "<|call|>", "<|flush|>", "<|calls|>", "<turn|>", "<|tool_response>", "[e~[", "<|ifm|im_end|>",
	"<|content_model_end_sampling|>", "<|role_end|>", "<|END_OF_TURN_TOKEN|>", "<seed:eos>", "</assistant>",
}

// readRoles finds the named tokens and the stop tokens, from the metadata or else by their texts.
func (v *vocabulary) readRoles(k *metadataReader) {
	// An imported vocabulary has exact token types. Other files may give a control token the normal type.
	_, hasExactTypes := k.meta[pipelineKey]
	// findByText returns the first of texts that is in the vocabulary, and makes it a control token.
	findByText := func(texts ...string) int32 {
		for _, text := range texts {
			if id, ok := v.index[text]; ok && (!hasExactTypes || v.types[id] != typeNormal) {
				v.types[id] = typeControl
				return id
			}
		}
		return None
	}
	role := func(key string, fallback int32) int32 {
		// Files store an absent token as −1, often as an unsigned integer.
		if id := getValue(k, key+"_token_id", int64(fallback)); id >= 0 && id < int64(len(v.tokens)) {
			return int32(id)
		}
		return None
	}
	unknown := None
	bos := None
	eos := None
	separator := None
	switch {
	case hasExactTypes:
	case v.model == modelSentencePiece:
		unknown = 0
		bos = 1
		eos = 2
	case v.model == modelUnigram:
		unknown = 2
		eos = 1
	case v.model == modelWordPiece:
		unknown = 100
		bos = 101
		separator = 102
	}
	v.unknown = role("unknown", unknown)
	v.named = Named{
		BOS:          role("bos", bos),
		EOS:          role("eos", eos),
		Separator:    role("seperator", separator), //nolint:misspell // GGUF's spelling
		FIMPrefix:    role("fim_pre", findByText("<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<|code_prefix|>", "▁<PRE>")),
		FIMSuffix:    role("fim_suf", findByText("<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<|code_suffix|>", "▁<SUF>")),
		FIMMiddle:    role("fim_mid", findByText("<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<|code_middle|>", "▁<MID>")),
		FIMRepo:      role("fim_rep", findByText("<|repo_name|>", "<reponame>")),
		FIMSeparator: role("fim_sep", findByText("<|file_sep|>")),
	}
	v.stops = []int32{
		v.named.EOS, role("eot", None), role("eom", None),
		role("fim_pad", findByText("<|fim_pad|>", "<fim_pad>")), v.named.FIMRepo, v.named.FIMSeparator,
	}
	for _, text := range stopTexts {
		v.stops = append(v.stops, findByText(text))
	}
	if observation := findByText("<|observation|>"); observation != None { // in GLM's format, the next role ends a turn
		v.stops = append(v.stops, observation, findByText("<|user|>"))
	}
	if findByText("<end_of_turn>", "<turn|>") == None { // in Gemma's vocabularies, </s> is an HTML tag
		v.stops = append(v.stops, findByText("</s>"))
	}
	// If another token ends a turn, as in Harmony, <|end|> only ends one message within it.
	messageEnd := findByText("<|end|>")
	if findByText("<|return|>", "<|flush|>") == None {
		v.stops = append(v.stops, messageEnd)
		messageEnd = None
	}
	v.stops = slices.DeleteFunc(v.stops, func(id int32) bool { return id == None || id == messageEnd && id != v.named.EOS })
	// User-defined tokens match in untrusted text, which must not be able to end a turn.
	for _, id := range v.stops {
		if v.types[id] == typeUserDefined {
			v.types[id] = typeControl
		}
	}
}

// Named returns the special tokens with a fixed role.
func (v *vocabulary) Named() Named { return v.named }

// Stops returns the end-of-generation tokens in ascending order.
func (v *vocabulary) Stops() []int32 { return slices.Clone(v.stops) }

// readSuppressed returns the tokens that the model must never generate.
func (v *vocabulary) readSuppressed(k *metadataReader) (ids []int32) {
	for _, id := range getValue[[]int64](k, "suppress_tokens", nil) {
		if id >= 0 && id < int64(v.Size()) {
			ids = append(ids, int32(id))
		}
	}
	return ids
}

// Suppressed returns the tokens that the model must never generate.
func (v *vocabulary) Suppressed() []int32 { return slices.Clone(v.suppressed) }

// IsStop reports whether a token ends generation.
func (v *vocabulary) IsStop(id int32) bool { return slices.Contains(v.stops, id) }

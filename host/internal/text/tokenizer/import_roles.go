package tokenizer

import (
	"errors"
	"slices"
)

// readRoles sets the affixes, the stop tokens and the token ids that GGUF stores by role.
func (im *importer) readRoles() error {
	s := im.settings
	p := &im.pipeline
	if err := im.file.PostProcessor.addTo(&p.Affixes); err != nil {
		return err
	}
	if slices.ContainsFunc(slices.Concat(p.Affixes.Before, p.Affixes.Between, p.Affixes.After), im.isOutOfRange) {
		return errors.New("its post-processor adds a token that the model lacks")
	}
	bos := im.findFirstValid(slices.Concat(p.Affixes.Before, []int32{im.findID(s.BOS)}, s.ids.BOS)...)
	eos := im.findFirstValid(slices.Concat([]int32{im.findID(s.EOS)}, s.ids.EOS, p.Affixes.After)...)
	// As in llama.cpp's converter, tokenizer_config.json can add a token but cannot remove one that
	// the post-processor adds.
	if s.AddBOS != nil && len(p.Affixes.Before) == 0 {
		p.Affixes.Before = listTokenIf(*s.AddBOS, bos)
	}
	if s.AddEOS != nil && len(p.Affixes.After) == 0 {
		p.Affixes.After = listTokenIf(*s.AddEOS, eos)
	}
	im.set("add_bos_token", len(p.Affixes.Before) > 0)
	im.set("add_eos_token", len(p.Affixes.After) > 0)

	if suppressed := s.ids.Suppressed; len(suppressed) > 0 {
		ids := make([]int64, len(suppressed))
		for i, id := range suppressed {
			ids[i] = int64(id)
		}
		im.set("suppress_tokens", ids)
	}

	p.Stops = slices.DeleteFunc(s.ids.EOS, func(id int32) bool { return id == eos || im.isOutOfRange(id) })
	for _, id := range p.Stops {
		if im.types[id] == int64(typeUserDefined) {
			im.types[id] = int64(typeControl)
		}
	}
	others := append(slices.Clone(p.Stops), None, None) // llama.cpp reads two more stop tokens: eot and eom
	for role, id := range map[string]int32{
		"bos": bos, "eos": eos, "eot": others[0], "eom": others[1], "padding": im.findID(s.Padding), "mask": im.findID(s.Mask),
		"unknown":   im.findFirstValid(im.findUnknownID(), im.findID(s.Unknown)),
		"seperator": im.findFirstValid(append([]int32{im.findID(s.Separator)}, p.Affixes.Between...)...), //nolint:misspell // GGUF's spelling
	} {
		if id != None {
			im.set(role+"_token_id", int64(id))
		}
	}
	return nil
}

// findUnknownID returns the unknown token that tokenizer.json's model specifies, by id or by text.
func (im *importer) findUnknownID() int32 {
	if id := im.file.Model.UnknownID; id != nil {
		return *id
	}
	return im.findID(im.file.Model.Unknown)
}

func (im *importer) findID(text tokenText) int32 {
	if text == "" {
		return None
	}
	return int32(slices.Index(im.tokens, string(text)))
}

// findFirstValid returns the first of ids that is in the vocabulary, or None.
func (im *importer) findFirstValid(ids ...int32) int32 {
	for _, id := range ids {
		if !im.isOutOfRange(id) {
			return id
		}
	}
	return None
}

func (im *importer) isOutOfRange(id int32) bool { return id < 0 || int(id) >= len(im.tokens) }

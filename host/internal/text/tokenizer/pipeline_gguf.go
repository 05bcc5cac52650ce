package tokenizer

import "slices"

// derivePipeline returns the pipeline for the standard GGUF metadata, with llama.cpp's defaults.
func derivePipeline(k *metadataReader, v *vocabulary) *pipeline {
	p := &pipeline{Flags: deriveFlags(v)}
	if getValue(k, "normalizer.nfc", v.pre.hasFlag(normalizesNFC)) {
		p.Normalizers = []component{{Type: "NFC"}}
	}
	addBOS := v.pre.hasFlag(addsBOS)
	addEOS := false
	switch v.model {
	case modelByteBPE, modelCharacterBPE:
		p.addBPEComponents(k, v)
	case modelSentencePiece:
		addPrefix := getValue(k, "add_space_prefix", true)
		if addPrefix && readPrependScheme(k) == "first" {
			p.PreTokenizers = []component{newMetaspace("first")}
		} else {
			p.Normalizers = append(p.Normalizers, newSentencePieceNormalizers(addPrefix)...)
		}
		addBOS = true
	case modelUnigram:
		p.Normalizers = append(p.Normalizers, component{Type: "Precompiled"})
		p.FuseUnknown = true
		addEOS = true
		if getValue(k, "remove_extra_whitespaces", false) {
			p.Normalizers = append(p.Normalizers, newRegexReplacement(" +", " "), component{Type: "Strip", StripLeft: true, StripRight: true})
		}
		p.Normalizers = append(p.Normalizers, newSentencePieceNormalizers(getValue(k, "add_space_prefix", false))...)
	case modelWordPiece:
		lowercase := getValue(k, "normalizer.lowercase", true)
		p.Normalizers = append(p.Normalizers, component{
			Type: "BertNormalizer", CleanText: true, HandleChineseChars: true,
			Lowercase: lowercase, StripAccents: new(getValue(k, "normalizer.strip_accents", lowercase)),
		})
		p.PreTokenizers = []component{{Type: "BertPreTokenizer"}}
		p.MaxWordLength = 100
		separator := listTokenIf(true, v.named.Separator)
		p.Affixes = affixes{Before: listTokenIf(true, v.named.BOS), Between: separator, After: separator, Segments: true}
		return p
	}
	p.Affixes.Before = listTokenIf(getValue(k, "add_bos_token", addBOS) || v.pre.hasFlag(requiresBOS), v.named.BOS)
	p.Affixes.After = listTokenIf(getValue(k, "add_eos_token", addEOS), v.named.EOS)
	p.Affixes.Between = slices.Concat(p.Affixes.After, listTokenIf(getValue(k, "add_sep_token", v.pre.hasFlag(addsSeparator)), v.named.Separator))
	if v.pre.hasFlag(hasOneSeparator) {
		p.Affixes.Between = slices.Compact(p.Affixes.Between)
	}
	return p
}

func (p *pipeline) addBPEComponents(k *metadataReader, v *vocabulary) {
	if getValue(k, "normalizer.lowercase", false) {
		p.Normalizers = append(p.Normalizers, component{Type: "Lowercase"})
	}
	p.Normalizers = append(p.Normalizers, v.pre.normalizers...)
	if v.pre.hasFlag(prefixesLines) {
		p.Normalizers = append(p.Normalizers, newRegexReplacement(`^(?=[^\n▁])`, metaspace))
	} else if scheme := readPrependScheme(k); scheme != "never" {
		p.PreTokenizers = []component{newMetaspace(scheme)}
	}
	if getValue(k, "model", "") == modelWhitespace {
		p.PreTokenizers = []component{{Type: "WhitespaceSplit"}}
	} else {
		p.PreTokenizers = append(p.PreTokenizers, v.pre.listComponents()...)
	}
	p.IgnoreMerges = v.pre.hasFlag(ignoresMerges)
	p.RankedMerges = v.model == modelCharacterBPE
}

// readPrependScheme returns the prepend_scheme of the Metaspace pre-tokenizer in the model's tokenizer.json.
func readPrependScheme(k *metadataReader) string {
	const key = "metaspace.prepend_scheme"
	scheme := getValue(k, key, "never")
	if !slices.Contains([]string{"never", "first", "always"}, scheme) {
		k.fail("%s%s is %.80q, expected never, first or always", keyPrefix, key, scheme)
	}
	return scheme
}

func newMetaspace(prependScheme string) component {
	return component{Type: "Metaspace", Replacement: metaspace, PrependScheme: prependScheme, Split: new(prependScheme == "always")}
}

var spaceReplacement = component{Type: "Replace", Pattern: pattern{String: " "}, Content: metaspace}

// newSentencePieceNormalizers returns the normalizers that replace spaces with the metaspace.
func newSentencePieceNormalizers(prefix bool) []component {
	if prefix {
		return []component{{Type: "Prepend", Prepend: metaspace}, spaceReplacement}
	}
	return []component{spaceReplacement}
}

// listTokenIf returns a list with id, or nil if condition is false or id is None.
func listTokenIf(condition bool, id int32) []int32 {
	if !condition || id == None {
		return nil
	}
	return []int32{id}
}

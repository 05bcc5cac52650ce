package tokenizer

// publishedFlags lists the lstrip and rstrip options in the tokenizer.json of published models, which standard
// GGUF metadata does not record. A vocabulary is identified by one of its tokens. llama.cpp uses general.name,
// which fine-tuning changes.
var publishedFlags = []struct {
	signatureID   int
	signatureText string
	idRanges      [][2]int32 // inclusive
	flags         addedTokenFlags
}{
	{32007, "<|end|>", [][2]int32{{2, 2}, {32001, 32010}}, addedTokenFlags{RStrip: true}},             // Phi-3 and Phi-3.5
	{200028, "<|tag|>", [][2]int32{{200019, 200028}}, addedTokenFlags{RStrip: true}},                  // Phi-4-mini
	{100266, "<|im_sep|>", [][2]int32{{100264, 100266}}, addedTokenFlags{LStrip: true, RStrip: true}}, // Phi-4
	{250001, "<mask>", [][2]int32{{250001, 250001}}, addedTokenFlags{LStrip: true}},                   // XLM-RoBERTa
}

// deriveFlags returns the options of the added tokens, by id, for a file without a stored pipeline.
func deriveFlags(v *vocabulary) map[int32]addedTokenFlags {
	flags := map[int32]addedTokenFlags{}
	for _, published := range publishedFlags {
		if published.signatureID >= v.Size() || v.tokens[published.signatureID] != published.signatureText {
			continue
		}
		for _, idRange := range published.idRanges {
			for id := idRange[0]; id <= idRange[1]; id++ {
				flags[id] = published.flags
			}
		}
	}
	for _, mask := range []string{"<mask>", "[MASK]"} {
		if id, ok := v.Lookup(mask); ok && v.pre.hasFlag(stripsBeforeMask) {
			flags[id] = addedTokenFlags{LStrip: true}
		}
	}
	return flags
}

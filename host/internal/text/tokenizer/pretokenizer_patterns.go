package tokenizer

// The regexes of the built-in pre-tokenizers. Where llama.cpp approximates a model's own regex, as with the case of
// non-ASCII letters, these are the model's.

// Alternatives and character classes that several patterns share.
const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	wordPrefix   = `[^\r\n\p{L}\p{N}]?`
	symbolRun    = ` ?[^\s\p{L}\p{N}]+`
	spaceRuns    = `\s*[\r\n]+|\s+(?!\S)|\s+`
	// rightAlignedDigits groups digits in threes from the end of their run.
	rightAlignedDigits = `\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))`

	asciiPunctuation = `!-/:-@\[-\x60{-~`
	hanAndKana       = `\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}`
	// Caseless letters are in both classes.
	uppercaseLetters = `\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}`
	lowercaseLetters = `\p{Ll}\p{Lm}\p{Lo}\p{M}`
)

const (
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+|` + symbolRun + `|\s+(?!\S)|\s+`
	markedPattern = contractions + `|` + wordPrefix + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|` + spaceRuns
	bloomPattern  = ` ?[^(\s|.,!?…。，、।۔،)]+`

	deepSeekWords     = `[` + asciiPunctuation + `][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+`
	deepSeekV3Pattern = deepSeekWords + `| ?[\p{P}\p{S}]+[\r\n]*|` + spaceRuns

	hanAndKanaRun = `[` + hanAndKana + `]+`
	eastAsianRun  = `[\x{4E00}-\x{9FA5}\x{0800}-\x{4E00}\x{AC00}-\x{D7FF}]+`
	// unspacedScriptRun has the Asian scripts that are written without spaces, and Hangul.
	unspacedScriptRun = `[\x{4E00}-\x{9FFF}\x{3400}-\x{4DBF}\x{8C48}-\x{FAFF}\x{3040}-\x{30FF}\x{FF65}-\x{FF9F}\x{2F00}-\x{2FDF}` +
		`\x{0E40}-\x{0EFF}\x{1780}-\x{17FF}\x{1000}-\x{109F}\x{AA60}-\x{AA7F}\x{A9E0}-\x{A9FF}\x{1100}-\x{11FF}]+`
	youtuScriptRuns = `[\x{AC00}-\x{D7A3}\x{3131}-\x{318E}]+|[！…“”‘’—：；，\x{3001}-\x{303F}\x{FE30}-\x{FE4F}]+|[\x{3105}-\x{312F}]+|` + hanAndKanaRun

	raonWord    = `(?:[\p{L}-[` + hanAndKana + `]]\p{M}*)+`
	raonPattern = ` ?` + hanAndKanaRun + `| ?` + raonWord + `(?: ` + raonWord + `)*|` + rightAlignedDigits + `|` + symbolRun + `[\r\n/]*|` + spaceRuns

	// jais2Pattern splits whitespace into runs whose lengths are powers of two.
	jais2Pattern = contractions + `|` + wordPrefix + `\p{L}+|\p{N}{1,3}|` + symbolRun + `[\r\n]*|\s*[\r\n]+|` +
		`(?:\s{512}|\s{256}|\s{128}|\s{64}|\s{32}|\s{16}|\s{8}|\s{4}|\s{1,2})(?!\S)|\s`
)

var (
	o200kWords    = buildCamelCaseWords(``, contractions+`?`)
	o200kPattern  = buildCamelCasePattern(o200kWords, `\p{N}{1,3}`)
	tekkenWords   = buildCamelCaseWords(``, ``)
	tekkenPattern = buildCamelCasePattern(tekkenWords, `\p{N}`)
	kimiPattern   = `[\p{Han}]+|` + buildCamelCaseWords(`-[\p{Han}]`, contractions+`?`) + `|\p{N}{1,3}|` + symbolRun + `[\r\n]*|` + spaceRuns
)

// buildWordPattern returns a regex of the GPT-4 (cl100k) family. digits is the quantifier for a run of digits.
func buildWordPattern(digits string) string {
	return contractions + `|` + buildUncontractedPattern(digits)
}

// buildUncontractedPattern is buildWordPattern without the English contractions.
func buildUncontractedPattern(digits string) string {
	return wordPrefix + `\p{L}+|\p{N}` + digits + `|` + symbolRun + `[\r\n]*|` + spaceRuns
}

// buildCamelCaseWords returns the alternatives that end a word where an uppercase letter follows a lowercase one.
// subtraction removes characters from both classes, and suffix follows each word.
func buildCamelCaseWords(subtraction, suffix string) string {
	upper := `[` + uppercaseLetters + subtraction + `]`
	lower := `[` + lowercaseLetters + subtraction + `]`
	return wordPrefix + upper + `*` + lower + `+` + suffix + `|` + wordPrefix + upper + `+` + lower + `*` + suffix
}

// buildCamelCasePattern returns a regex of the GPT-4o (o200k) family.
func buildCamelCasePattern(words, numbers string) string {
	return words + `|` + numbers + `|` + symbolRun + `[\r\n/]*|` + spaceRuns
}

// casedLetters is DeepSeek's list of the letters that have a case.
const casedLetters = `` +
	`\x{41}-\x{5A}\x{61}-\x{7A}\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF}\x{1C4}-\x{293}\x{295}-\x{2AF}` +
	`\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386}\x{388}-\x{38A}\x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5}` +
	`\x{3F7}-\x{481}\x{48A}-\x{52F}\x{531}-\x{556}\x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA}` +
	`\x{1CBD}-\x{1CBF}\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D}\x{1F20}-\x{1F45}` +
	`\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B}\x{1F5D}\x{1F5F}-\x{1F7D}\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE}` +
	`\x{1FC2}-\x{1FC4}\x{1FC6}-\x{1FCC}\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4}\x{1FF6}-\x{1FFC}` +
	`\x{2102}\x{2107}\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124}\x{2126}\x{2128}\x{212A}-\x{212D}\x{212F}-\x{2134}` +
	`\x{2139}\x{213C}-\x{213F}\x{2145}-\x{2149}\x{214E}\x{2183}\x{2184}\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4}\x{2CEB}-\x{2CEE}` +
	`\x{2CF2}\x{2CF3}\x{A640}-\x{A66D}\x{A680}-\x{A69B}\x{A722}-\x{A76F}\x{A771}-\x{A787}\x{A78B}-\x{A78E}\x{AB70}-\x{ABBF}` +
	`\x{FB00}-\x{FB06}\x{FB13}-\x{FB17}\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}\x{10400}-\x{1044F}\x{104B0}-\x{104D3}` +
	`\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2}\x{118A0}-\x{118DF}\x{1E900}-\x{1E943}`

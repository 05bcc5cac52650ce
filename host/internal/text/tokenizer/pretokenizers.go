package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
)

// preTokenizer is the definition of some values of tokenizer.ggml.pre.
type preTokenizer struct {
	names string // separated by spaces; an imported model gets the first
	flags preTokenizerFlags
	// patterns are applied in order, each to the pieces that the previous one produced.
	patterns    []string
	normalizers []component
}

type preTokenizerFlags uint16

const (
	// ignoresMerges emits a piece that is already a token without running BPE on it.
	ignoresMerges preTokenizerFlags = 1 << iota
	// addsBOS and addsSeparator are the defaults of add_bos_token and add_sep_token.
	addsBOS
	addsSeparator
	// requiresBOS overrides add_bos_token, which older converters wrote as false.
	requiresBOS
	// hasOneSeparator puts a single token between the texts of a pair, although the converter declares two.
	hasOneSeparator
	// normalizesNFC is the default of normalizer.nfc, which older converters do not write.
	normalizesNFC
	// mergesCharacters runs BPE on Unicode characters, with byte fallback, instead of on bytes.
	mergesCharacters
	// stripsBeforeMask makes the mask token consume the whitespace before it (lstrip).
	stripsBeforeMask
	// prefixesLines starts each line with a metaspace, in place of metaspace.prepend_scheme.
	prefixesLines
)

func (p preTokenizer) hasFlag(flag preTokenizerFlags) bool { return p.flags&flag != 0 }

func newPreTokenizer(names string, flags preTokenizerFlags, patterns ...string) preTokenizer {
	return preTokenizer{names: names, flags: flags, patterns: patterns}
}

func (p preTokenizer) withNormalizers(normalizers ...component) preTokenizer {
	p.normalizers = normalizers
	return p
}

func newRegexReplacement(regex, content string) component {
	return component{Type: "Replace", Pattern: pattern{Regex: regex}, Content: content}
}

// preTokenizers has every value that llama.cpp ca6e2e4 accepts.
var preTokenizers = []preTokenizer{
	// The GPT-2 family.
	newPreTokenizer("gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 jina-es jina-de jais trillion granite-docling", 0, gpt2Pattern),
	newPreTokenizer("olmo mpt", normalizesNFC, gpt2Pattern),
	newPreTokenizer("roberta-bpe jina-v1-en", addsSeparator, gpt2Pattern),
	newPreTokenizer("jina-v2-es jina-v2-de", stripsBeforeMask, gpt2Pattern),
	newPreTokenizer("jina-v2-code", addsSeparator|stripsBeforeMask, gpt2Pattern),
	newPreTokenizer("modern-bert", normalizesNFC|hasOneSeparator|stripsBeforeMask, gpt2Pattern),
	newPreTokenizer("smollm starcoder refact command-r codeshell mellum2 exaone minerva-7b", 0, `\p{N}`, gpt2Pattern),
	newPreTokenizer("falcon", 0, `[\p{P}$+<=>^~|\x60]+`, gpt2Pattern, `[0-9]{3}`),
	newPreTokenizer("default", 0, `[\p{P}$+<=>^~|]+`, gpt2Pattern, `\p{N}+`, `[0-9]{3}`),
	newPreTokenizer("chameleon", addsBOS,
		`<sentinel:[0-9]+>`, `IMGIMG[A-I]{1,4}Z`, `[\t\n]| {4}| {2}`, `\p{N}`, `[\p{P}`+asciiPunctuation+`]`, gpt2Pattern),

	// The GPT-4 family.
	newPreTokenizer("llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2 midm-2.0 jina-v5-nano", ignoresMerges|addsBOS, buildWordPattern("{1,3}")),
	newPreTokenizer("glm4 glm5", ignoresMerges, buildWordPattern("{1,3}")),
	newPreTokenizer("dbrx smaug-bpe chatglm-bpe", 0, buildWordPattern("{1,3}")),
	newPreTokenizer("qwen2 deepseek-r1-qwen", normalizesNFC, buildWordPattern("")),
	newPreTokenizer("stablelm2 kormo f2llmv2 domyn-edge megrez hunyuan solar-open grok-2 bailingmoe bailingmoe2 llada-moe", 0, buildWordPattern("")),
	newPreTokenizer("laguna", 0, `\n+`, buildWordPattern("")),
	newPreTokenizer("qwen35", normalizesNFC, markedPattern),
	newPreTokenizer("qwen4", ignoresMerges, markedPattern),
	newPreTokenizer("minicpm5", ignoresMerges|requiresBOS, `\p{N}{1,3}`, buildWordPattern("+")),
	newPreTokenizer("bilge", 0, buildUncontractedPattern("{1,3}")),
	newPreTokenizer("ufakzeka", 0, buildUncontractedPattern("")),
	newPreTokenizer("jais-2", 0, jais2Pattern),
	newPreTokenizer("seed-coder", 0, contractions+`|`+wordPrefix+`\p{L}+|\p{N}|`+symbolRun+`|`+spaceRuns),
	newPreTokenizer("k2-horizon", 0, contractions+`|`+wordPrefix+`[\p{L}\p{M}\x{200C}\x{200D}]+|\p{N}{1,3}|`+symbolRun+`[\r\n]*|`+spaceRuns),
	newPreTokenizer("exaone-moe", 0, contractions+`|`+wordPrefix+`\p{L}\p{M}*(?: ?\p{L}\p{M}*)*|\p{N}|`+symbolRun+`[\r\n/]?|`+spaceRuns),

	// The GPT-4o family.
	newPreTokenizer("gpt-4o llama4 kanana2 talkie minimax-m2", 0, o200kPattern),
	newPreTokenizer("inkling2 granite-embed-multi-97m", ignoresMerges, o200kPattern),
	newPreTokenizer("tiny_aya cohere2moe", 0, `\d{1,3}(?=(?:\d{3})*(?![\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}]))`, o200kPattern),
	newPreTokenizer("tekken pixtral", ignoresMerges|addsBOS, tekkenPattern),
	newPreTokenizer("nemotron-3.5-embed", ignoresMerges|addsBOS, tekkenPattern).
		withNormalizers(newRegexReplacement(`(?<=[<\[])\x{200C}`, "")),
	newPreTokenizer("tekken-num3", ignoresMerges|addsBOS, buildCamelCasePattern(tekkenWords, rightAlignedDigits+`|\p{N}{1,2}`)),
	newPreTokenizer("kimi-k2", 0, kimiPattern),
	newPreTokenizer("youtu", ignoresMerges, youtuScriptRuns, buildCamelCasePattern(o200kWords, `\p{N}`)),
	newPreTokenizer("flint", 0, `\p{N}{1,3}`, hanAndKanaRun, o200kWords+`| ?[\p{P}\p{S}]+[\r\n]*|`+spaceRuns),

	// The DeepSeek family.
	newPreTokenizer("deepseek-llm", 0, `[\r\n]`, `\s?[`+casedLetters+`]+`,
		`\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+`, `\s+$`, eastAsianRun, `\p{N}+`),
	newPreTokenizer("deepseek-coder", 0, `[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, eastAsianRun, `\p{N}`),
	newPreTokenizer("deepseek-v3 hunyuan-dense joyai-llm hy_v4", 0, `\p{N}{1,3}`, hanAndKanaRun, deepSeekV3Pattern),
	newPreTokenizer("spark2_5", 0, `\p{N}{1,3}`, hanAndKanaRun, deepSeekWords+`| ?[\p{P}\p{S}]+|[\r\n]|\s+(?!\S)|\s+`, `\p{N}`),
	newPreTokenizer("afmoe", 0, rightAlignedDigits, unspacedScriptRun, deepSeekV3Pattern),

	// BLOOM, and the vocabularies whose tokens span several words.
	newPreTokenizer("bloom poro-chat gpt3-finnish", 0, bloomPattern),
	newPreTokenizer("viking", 0, bloomPattern, `\p{N}`),
	newPreTokenizer("raon", normalizesNFC, raonPattern),
	newPreTokenizer("superbpe", 0, `\p{N}+`, `(?=(\d{3})+(?!\d))`),
	newPreTokenizer("zonos3", 0, `\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)`),

	// Character-level BPE.
	newPreTokenizer("gemma4 granite-embed-multi-311m", mergesCharacters|requiresBOS, `\n+`).withNormalizers(spaceReplacement),
	newPreTokenizer("sarvam-moe domyn-small", mergesCharacters, `\n+`).withNormalizers(spaceReplacement),
	newPreTokenizer("mmbert", mergesCharacters|prefixesLines|stripsBeforeMask, `\n+`, `▁[^▁]*`).withNormalizers(spaceReplacement),
	newPreTokenizer("whitespace", mergesCharacters, `\S+`),
	newPreTokenizer("soprano", mergesCharacters, `\p{N}`, `\s+|[\p{L}\p{N}_]+|[^\p{L}\p{N}_\s]+`).
		withNormalizers(component{Type: "Lowercase"}, newRegexReplacement(`\s+`, " ")),
}

func (p preTokenizer) listNames() []string { return strings.Fields(p.names) }

// findPreTokenizer returns the definition of a name. A plugin's, in extra, replaces the patterns of a built-in one.
func findPreTokenizer(name string, extra map[string]abi.PreTokenizer) (preTokenizer, error) {
	var pre preTokenizer
	known := slices.IndexFunc(preTokenizers, func(p preTokenizer) bool { return slices.Contains(p.listNames(), name) })
	if known >= 0 {
		pre = preTokenizers[known]
	}
	supplied, ok := extra[name]
	switch {
	case ok:
		pre.patterns = supplied.Patterns
		pre.flags &^= ignoresMerges
		if supplied.WholePieces {
			pre.flags |= ignoresMerges
		}
	case name == "":
		return pre, errors.New("the model has no " + keyPrefix + "pre, which selects the pre-tokenizer; convert it again")
	case known < 0:
		return pre, fmt.Errorf("%spre is %.80q, which is not built in and which the model's plugin does not supply; "+
			"use the model's Hugging Face directory, or a plugin that defines this pre-tokenizer", keyPrefix, name)
	}
	return pre, nil
}

func (p preTokenizer) listComponents() []component {
	var list []component
	for _, regex := range p.patterns {
		list = append(list, component{Type: "Split", Pattern: pattern{Regex: regex}, Behavior: "Isolated"})
	}
	return list
}

package tokenizer

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/archhost/archhost/host/internal/text/textfile"
)

// TiktokenName is the vocabulary file that Kimi's models publish in place of tokenizer.json.
const TiktokenName = "tiktoken.model"

// isKimi reports whether the tokenizer's custom code, which defines the pre-tokenizer, is Kimi's.
func (s *settings) isKimi() bool {
	classes := fmt.Sprint(s.AutoMap)
	return strings.Contains(classes, "tokenization_kimi.") || strings.Contains(classes, "tokenization_moonshot.")
}

// readTiktoken converts a tiktoken.model file to the equivalent tokenizer.json.
func readTiktoken(path string) (*tokenizerFile, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	_, ids, merges, err := parseTiktoken(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	encodedIDs, idsErr := json.Marshal(ids)
	encodedMerges, mergesErr := json.Marshal(merges)
	return &tokenizerFile{
		Model: modelFile{Type: "BPE", Vocab: encodedIDs, Merges: encodedMerges, IgnoreMerges: true},
		PreTokenizer: &componentTree{component: component{Type: "Sequence"}, PreTokenizers: []*componentTree{
			{component: component{Type: "Split", Pattern: pattern{Regex: strings.ReplaceAll(kimiPattern, `-[\p{Han}]`, `&&[^\p{Han}]`)}}},
			{component: component{Type: "ByteLevel", UseRegex: new(false), AddPrefixSpace: new(false)}},
		}},
	}, errors.Join(idsErr, mergesErr)
}

// parseTiktoken reads lines of a Base64 token and its rank. Any two tokens merge if their concatenation is a token,
// at the rank of that token.
func parseTiktoken(text string) (tokens []string, ids map[string]int, merges []string, err error) {
	const maxTokenBytes = 1024 // listing a token's merges takes quadratic time
	ids = map[string]int{}
	for line := range strings.Lines(text) {
		encoded, rank, _ := strings.Cut(strings.TrimSpace(line), " ")
		decoded, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil || rank != strconv.Itoa(len(tokens)) || len(decoded) > maxTokenBytes {
			return nil, nil, nil, fmt.Errorf("line %d is %.80q, expected a token of up to %d bytes in Base64, and the rank %d",
				len(tokens)+1, line, maxTokenBytes, len(tokens))
		}
		token := string(appendMapped(nil, string(decoded)))
		ids[token] = len(tokens)
		tokens = append(tokens, token)
	}
	for _, token := range tokens {
		for cut := range token {
			_, hasLeft := ids[token[:cut]]
			if _, hasRight := ids[token[cut:]]; hasLeft && hasRight {
				merges = append(merges, token[:cut]+" "+token[cut:])
			}
		}
	}
	return tokens, ids, merges, nil
}

package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	json "github.com/go-json-experiment/json/v1"
	"golang.org/x/sync/errgroup"
)

// modelFile is the model of a tokenizer.json. Old files omit its type.
type modelFile struct {
	Type   string          `json:"type"`
	Vocab  json.RawMessage `json:"vocab"`
	Merges json.RawMessage `json:"merges"`

	Unknown      tokenText `json:"unk_token"`
	UnknownID    *int32    `json:"unk_id"`
	FuseUnknown  bool      `json:"fuse_unk"`
	ByteFallback bool      `json:"byte_fallback"`
	IgnoreMerges bool      `json:"ignore_merges"`
	Dropout      float64   `json:"dropout"`

	ContinuingPrefix string `json:"continuing_subword_prefix"`
	EndSuffix        string `json:"end_of_word_suffix"`
	MaxWordLength    int    `json:"max_input_chars_per_word"`
}

func (im *importer) readModel() error {
	m := &im.file.Model
	im.set("pre", "default")
	var err error
	switch untyped := m.Type == ""; {
	case len(m.Vocab) == 0:
		return errors.New("model.vocab is missing: the file has no vocabulary")
	case m.Type == "Unigram" || untyped && m.Vocab[0] == '[':
		err = im.readUnigram(m)
	case m.Type == "BPE" || untyped && m.Merges != nil:
		err = im.readBPE(m)
	case m.Type == "WordPiece" || untyped && m.MaxWordLength > 0:
		im.model = modelWordPiece
		im.pipeline.MaxWordLength = m.MaxWordLength
		_, err = im.readTokenIDs(m)
	default:
		return fmt.Errorf("the model %q is not supported", m.Type)
	}
	if err != nil {
		return err
	}
	for id, text := range im.tokens {
		if _, ok := parseByteToken(text); ok && m.ByteFallback {
			im.types[id] = int64(typeByte)
		}
	}
	return nil
}

func (im *importer) readTokenIDs(m *modelFile) (map[string]int32, error) {
	var ids map[string]int32
	if err := json.Unmarshal(m.Vocab, &ids); err != nil {
		return nil, fmt.Errorf("vocab: %w", err)
	}
	size := 0
	for text, id := range ids {
		if id < 0 || id >= maxTokens {
			return nil, fmt.Errorf("the token %q has the id %d, must be in [0, %d)", text, id, maxTokens)
		}
		size = max(size, int(id)+1)
	}
	im.padTo(size)
	for text, id := range ids {
		im.tokens[id] = text
		im.types[id] = int64(typeNormal)
	}
	return ids, nil
}

func (im *importer) readUnigram(m *modelFile) error {
	var entries [][2]any
	if err := json.Unmarshal(m.Vocab, &entries); err != nil {
		return fmt.Errorf("vocab: %w", err)
	}
	im.model = modelUnigram
	im.pipeline.FuseUnknown = true
	for _, entry := range entries {
		text, isText := entry[0].(string)
		score, isScore := entry[1].(float64)
		if !isText || !isScore {
			return fmt.Errorf("vocab has %v, expected a token and its score", entry)
		}
		im.tokens = append(im.tokens, text)
		im.types = append(im.types, int64(typeNormal))
		im.scores = append(im.scores, score)
	}
	return nil
}

func (im *importer) readBPE(m *modelFile) error {
	if m.Dropout != 0 || m.ContinuingPrefix != "" || m.EndSuffix != "" {
		return errors.New("BPE with dropout, continuing_subword_prefix or end_of_word_suffix is not supported")
	}
	var merges []string
	var group errgroup.Group // each list takes about 0.1 s to parse
	group.Go(func() (err error) {
		merges, err = readMerges(m.Merges)
		return err
	})
	ids, err := im.readTokenIDs(m)
	if err := cmp.Or(err, group.Wait()); err != nil {
		return err
	}
	im.set("merges", merges)
	p := &im.pipeline
	p.IgnoreMerges = m.IgnoreMerges
	p.FuseUnknown = m.FuseUnknown
	if index := slices.IndexFunc(p.PreTokenizers, func(c component) bool { return c.Type == "ByteLevel" }); index >= 0 {
		if index != len(p.PreTokenizers)-1 {
			return fmt.Errorf("the pre-tokenizer %q after ByteLevel is not supported", p.PreTokenizers[index+1].Type)
		}
		name, err := findNearestPreTokenizer(p)
		im.model = modelByteBPE
		im.set("pre", name)
		return err
	}
	// GGUF's only character-level BPE is SentencePiece's, which ranks merges by score.
	im.model = modelSentencePiece
	p.RankedMerges = true
	for id := range im.scores {
		im.scores[id] = -float64(len(merges))
	}
	for rank, merge := range slices.Backward(merges) {
		left, right, _ := splitMerge(merge)
		if id, ok := ids[left+right]; ok {
			im.scores[id] = -float64(rank)
		}
	}
	return nil
}

// readMerges reads "a b" or ["a", "b"], and returns the first form.
func readMerges(list json.RawMessage) (merges []string, err error) {
	var pairs [][2]string
	if !pairListPattern.Match(list) {
		err = json.Unmarshal(list, &merges)
	} else {
		err = json.Unmarshal(list, &pairs)
	}
	if err != nil {
		return nil, fmt.Errorf("merges: %w", err)
	}
	for _, pair := range pairs {
		merge := pair[0] + " " + pair[1]
		if left, _, _ := splitMerge(merge); left != pair[0] {
			return nil, fmt.Errorf("the merge %q has a space inside a token, which GGUF cannot store", pair)
		}
		merges = append(merges, merge)
	}
	return merges, nil
}

var pairListPattern = regexp.MustCompile(`^\[\s*\[`)

package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/archhost/archhost/abi"
)

// tokenizerFile is tokenizer.json. Its decoder is implied by the model; its truncation and padding are not used.
type tokenizerFile struct {
	Added         []addedToken   `json:"added_tokens"`
	Normalizer    *componentTree `json:"normalizer"`
	PreTokenizer  *componentTree `json:"pre_tokenizer"`
	PostProcessor *postProcessor `json:"post_processor"`
	Model         modelFile      `json:"model"`
}

type addedToken struct {
	ID      int32  `json:"id"`
	Content string `json:"content"`
	Special bool   `json:"special"`
	addedTokenFlags
}

type componentTree struct {
	component
	Normalizers   []*componentTree `json:"normalizers"`
	PreTokenizers []*componentTree `json:"pretokenizers"`
	CharacterMap  []byte           `json:"precompiled_charsmap"`
}

// importer converts a tokenizerFile to GGUF metadata.
type importer struct {
	file     *tokenizerFile
	settings *settings
	meta     abi.Metadata
	pipeline pipeline

	model  string
	tokens []string
	types  []int64
	scores []float64
}

// maxTokens bounds the token ids in a file, which determine the size of an allocation.
const maxTokens = 1 << 24

func (im *importer) set(key string, value any) { im.meta[keyPrefix+key] = value }

func (im *importer) run(vocabularySize int) error {
	p := &im.pipeline
	p.Normalizers = im.flatten(im.file.Normalizer)
	p.PreTokenizers = im.flatten(im.file.PreTokenizer)
	if err := errors.Join(adaptPatterns(p.Normalizers), adaptPatterns(p.PreTokenizers)); err != nil {
		return err
	}
	// Building the stages rejects unsupported components.
	if _, err := newNormalizer(p.Normalizers, &metadataReader{meta: im.meta}); err != nil {
		return err
	}
	if _, err := newSplitter(p.PreTokenizers, discard); err != nil {
		return err
	}
	if err := im.readModel(); err != nil {
		return err
	}
	if err := im.addTokens(vocabularySize); err != nil {
		return err
	}
	if err := im.readRoles(); err != nil {
		return err
	}
	if im.model == modelWordPiece {
		im.markWordStarts()
	}
	im.set("model", im.model)
	im.set("tokens", im.tokens)
	im.set("token_type", im.types)
	if im.model == modelSentencePiece || im.model == modelUnigram {
		im.set("scores", im.scores)
		im.set("add_space_prefix", p.findSpacePrefix() != prefixNever)
	}
	stored, err := json.Marshal(p)
	im.meta[pipelineKey] = string(stored)
	return err
}

// flatten lists the members of nested Sequence components, and stores the options that llama.cpp reads as
// metadata.
func (im *importer) flatten(tree *componentTree) (list []component) {
	if tree == nil {
		return nil
	}
	switch tree.Type {
	case "Sequence":
		for _, member := range slices.Concat(tree.Normalizers, tree.PreTokenizers) {
			list = append(list, im.flatten(member)...)
		}
		return list
	case "Precompiled":
		values := make([]int64, len(tree.CharacterMap))
		for i, b := range tree.CharacterMap {
			values[i] = int64(b)
		}
		if len(values) > 0 {
			im.set("precompiled_charsmap", values)
		}
		im.set("remove_extra_whitespaces", true)
	case "BertNormalizer":
		im.set("normalizer.lowercase", tree.Lowercase)
		im.set("normalizer.strip_accents", tree.stripsAccents())
	}
	return []component{tree.component}
}

// padTo pads the token list with unused tokens up to size.
func (im *importer) padTo(size int) {
	paddingCount := max(0, size-len(im.tokens))
	im.tokens = slices.Grow(im.tokens, paddingCount)
	im.types = slices.Grow(im.types, paddingCount)
	im.scores = slices.Grow(im.scores, paddingCount)
	for len(im.tokens) < size {
		im.tokens = append(im.tokens, "[PAD"+strconv.Itoa(len(im.tokens))+"]")
		im.types = append(im.types, int64(typeUnused))
		im.scores = append(im.scores, 0)
	}
}

// addTokens inserts the added tokens, and pads the list to vocabularySize unless that is 0.
func (im *importer) addTokens(vocabularySize int) error {
	if vocabularySize > maxTokens {
		return fmt.Errorf("the vocabulary size is %d, must be at most %d", vocabularySize, maxTokens)
	}
	if vocabularySize > 0 && len(im.tokens) > vocabularySize {
		return fmt.Errorf("it has %d tokens, but the model has only %d embeddings", len(im.tokens), vocabularySize)
	}
	added := map[int32]addedToken{}
	maps.Copy(added, im.settings.Added)
	for _, token := range im.file.Added {
		added[token.ID] = token
	}
	im.pipeline.Flags = map[int32]addedTokenFlags{}
	for id, token := range added {
		if id < 0 || id >= maxTokens {
			return fmt.Errorf("the token %q has the id %d, must be in [0, %d)", token.Content, id, maxTokens)
		}
		if vocabularySize > 0 && int(id) >= vocabularySize {
			continue // such as the image token of a model's text-only variant
		}
		im.padTo(int(id) + 1)
		im.tokens[id] = token.Content
		im.types[id] = int64(typeUserDefined)
		if token.Special || looksLikeControl(token.Content) {
			im.types[id] = int64(typeControl)
			token.Normalized = false
		}
		if token.addedTokenFlags != (addedTokenFlags{}) {
			im.pipeline.Flags[id] = token.addedTokenFlags
		}
	}
	im.padTo(vocabularySize)
	return nil
}

// markWordStarts converts WordPiece's "word" and "##ing" to GGUF's "▁word" and "ing".
func (im *importer) markWordStarts() {
	for id, text := range im.tokens {
		if im.types[id] != int64(typeNormal) {
			continue
		}
		rest, continues := strings.CutPrefix(text, im.file.Model.ContinuingPrefix)
		switch {
		case !continues || rest == "":
			im.tokens[id] = metaspace + text
		case strings.HasPrefix(rest, metaspace) && rest != metaspace: // "##▁a" would collide with "a"
			im.types[id] = int64(typeUnused)
		default:
			im.tokens[id] = rest
		}
	}
}

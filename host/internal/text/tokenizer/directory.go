package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/text/textfile"
)

// ImportDirectory converts the tokenizer.json, tokenizer configuration and chat templates of a Hugging Face
// model directory to GGUF metadata. vocabularySize is the model's number of embeddings, to which the token list
// is padded; 0 means no padding. If the directory has no tokenizer, the error wraps fs.ErrNotExist.
func ImportDirectory(dir string, vocabularySize int) (abi.Metadata, error) {
	path := filepath.Join(dir, "tokenizer.json")
	file := new(tokenizerFile)
	err := textfile.ReadJSON(path, file)
	if errors.Is(err, fs.ErrNotExist) {
		path = filepath.Join(dir, TiktokenName)
		file, err = readTiktoken(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, explainMissingFile(dir, err)
	} else if err != nil {
		return nil, err
	}
	s, err := readSettings(dir)
	if err != nil {
		return nil, err
	}
	if filepath.Base(path) == TiktokenName && !s.isKimi() {
		return nil, fmt.Errorf("%s: the pre-tokenizer is unknown, since tokenizer_config.json does not name Kimi's tokenizer; use a GGUF of the model", path)
	}
	im := importer{file: file, settings: s, meta: abi.Metadata{}}
	if err := im.run(vocabularySize); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return im.meta, importTemplates(dir, s.ChatTemplate, im.meta)
}

// explainMissingFile returns a specific error if dir has a tokenizer in an older format, else notFound.
func explainMissingFile(dir string, notFound error) error {
	for _, name := range []string{"tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "tekken.json"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf("%s has %s but no tokenizer.json; transformers writes one with AutoTokenizer.from_pretrained(dir).save_pretrained(dir)", dir, name)
		}
	}
	return notFound
}

// settings holds the values from the configuration files next to tokenizer.json.
type settings struct {
	// From tokenizer_config.json and special_tokens_map.json.
	BOS          tokenText            `json:"bos_token"`
	EOS          tokenText            `json:"eos_token"`
	Unknown      tokenText            `json:"unk_token"`
	Separator    tokenText            `json:"sep_token"`
	Padding      tokenText            `json:"pad_token"`
	Mask         tokenText            `json:"mask_token"`
	AddBOS       *bool                `json:"add_bos_token"`
	AddEOS       *bool                `json:"add_eos_token"`
	Added        map[int32]addedToken `json:"added_tokens_decoder"`
	ChatTemplate namedTemplates       `json:"chat_template"`
	AutoMap      any                  `json:"auto_map"`

	ids configIDs
}

// configIDs are from config.json, and then generation_config.json.
type configIDs struct {
	BOS        idList `json:"bos_token_id"`
	EOS        idList `json:"eos_token_id"`
	Suppressed idList `json:"suppress_tokens"`
}

func readSettings(dir string) (*settings, error) {
	s := new(settings)
	wrapper := struct { // of a multimodal model
		Text *configIDs `json:"text_config"`
	}{&s.ids}
	for _, file := range []struct {
		name string
		into any
	}{
		{"special_tokens_map.json", s}, {"chat_template.json", s}, {"tokenizer_config.json", s},
		{"config.json", &wrapper}, {"config.json", &s.ids}, {"generation_config.json", &s.ids},
	} {
		if err := textfile.ReadJSON(filepath.Join(dir, file.name), file.into); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return s, nil
}

// tokenText is a JSON string, or an object with the string as its content. Like the types below, it reads from
// the file's own decoder, so that an error names the key.
type tokenText string

func (t *tokenText) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != '{' {
		return jsonv2.UnmarshalDecode(decoder, (*string)(t))
	}
	var token addedToken
	err := jsonv2.UnmarshalDecode(decoder, &token)
	*t = tokenText(token.Content)
	return err
}

// idList is one token id or an array of them.
type idList []int32

func (l *idList) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	switch decoder.PeekKind() {
	case 'n': // null keeps the ids from an earlier file
		return decoder.SkipValue()
	case '[':
		return jsonv2.UnmarshalDecode(decoder, (*[]int32)(l))
	}
	*l = make(idList, 1)
	return jsonv2.UnmarshalDecode(decoder, &(*l)[0])
}

// namedTemplates is one template, or an array of named templates.
type namedTemplates []struct{ Name, Template string }

func (n *namedTemplates) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != '"' {
		return jsonv2.UnmarshalDecode(decoder, (*[]struct{ Name, Template string })(n))
	}
	*n = make(namedTemplates, 1)
	return jsonv2.UnmarshalDecode(decoder, &(*n)[0].Template)
}

// importTemplates stores the chat templates in meta. As in transformers, .jinja files override the
// configuration.
func importTemplates(dir string, configured namedTemplates, meta abi.Metadata) error {
	templates := map[string]string{}
	for _, t := range configured {
		templates[cmp.Or(t.Name, "default")] = t.Template
	}
	for name, file := range map[string]string{"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"} {
		path := filepath.Join(dir, file)
		text, err := textfile.Read(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		// A failed download is still a valid template, which would drop every message.
		if cause := textfile.DetectFailedDownload(text); cause != nil {
			return fmt.Errorf("%s: %w", path, cause)
		}
		templates[name] = string(text)
	}
	if source, ok := templates["default"]; ok {
		meta["tokenizer.chat_template"] = source
		delete(templates, "default")
	}
	for name, source := range templates {
		meta["tokenizer.chat_template."+name] = source
	}
	if len(templates) > 0 {
		meta["tokenizer.chat_templates"] = slices.Sorted(maps.Keys(templates))
	}
	return nil
}

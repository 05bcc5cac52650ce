package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/textfile"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

type tokenizeCommand struct {
	Model string  `short:"m" required:"" placeholder:"MODEL" help:"${model}"`
	Text  *string `arg:"" optional:"" help:"The text. The default is standard input."`
	File  string  `short:"f" placeholder:"PATH" help:"Read the text from a file."`
	Arch  string  `placeholder:"NAME" help:"Use this architecture's plugin, whatever the file says."`

	NoBOS          bool `name:"no-bos" help:"Leave out the tokens that the model puts around a text, such as BOS."`
	NoParseSpecial bool `help:"Treat the text of control tokens as ordinary text."`
	Chat           bool `xor:"input" help:"Put the text through the chat template, as a user's message."`
	Decode         bool `xor:"input,output" help:"Take ids, and print their text."`
	Pieces         bool `xor:"output" help:"Print a line for each token, with its text."`
	Count          bool `xor:"output" help:"Print only the number of tokens."`
}

func (c *tokenizeCommand) Run(ctx context.Context, env *Env) error {
	text, err := c.readInput(env)
	if err != nil {
		return err
	}
	file, tok, err := c.openTokenizer(ctx, env)
	if err != nil {
		return err
	}
	defer file.Close()
	var ids []int32
	switch {
	case c.Decode:
		ids, err = parseIDs(text, tok.Size())
	case c.Chat:
		ids, err = encodeUserTurn(ctx, file, tok, text)
	default:
		ids, err = tok.Encode(text, tokenizer.Options{AddSpecial: !c.NoBOS, ParseSpecial: !c.NoParseSpecial})
	}
	if err == nil {
		_, err = io.WriteString(env.Stdout, c.formatTokens(tok, ids))
	}
	return err
}

func (c *tokenizeCommand) readInput(env *Env) (string, error) {
	var text []byte
	var err error
	switch {
	case c.Text != nil && c.File != "":
		err = usagef("give the text or --file, not both")
	case c.Text != nil:
		return *c.Text, nil
	case c.File != "":
		text, err = textfile.Read(c.File)
	case isTerminal(env.Stdin):
		err = usagef("give the text as an argument, with --file, or on standard input")
	default:
		text, err = textfile.ReadInput(env.Stdin)
	}
	return string(text), err
}

// openTokenizer needs a plugin only for the pre-tokenizers that it supplies, so a vocabulary-only file works.
func (c *tokenizeCommand) openTokenizer(ctx context.Context, env *Env) (*modelfile.File, *tokenizer.Tokenizer, error) {
	plugins, err := env.openPlugins()
	if err != nil {
		return nil, nil, err
	}
	file, err := openModelFile(ctx, env, load.Options{Ref: c.Model, Arch: c.Arch, Plugins: plugins, NoMMProj: true})
	if err != nil {
		return nil, nil, err
	}
	var tok *tokenizer.Tokenizer
	found, err := plugins.Find(ctx, cmp.Or(c.Arch, file.Architecture), file.Dir())
	if err == nil {
		tok, err = tokenizer.New(file.Metadata, found.Architecture.PreTokenizers)
	} else if errors.Is(err, plugin.ErrNotFound) && c.Arch == "" {
		tok, err = tokenizer.New(file.Metadata, nil)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, tok, nil
}

func encodeUserTurn(ctx context.Context, file *modelfile.File, tok *tokenizer.Tokenizer, text string) ([]int32, error) {
	template, err := chat.New(file.Metadata)
	if err != nil {
		return nil, err
	}
	defer template.Close()
	spans, err := template.Render(ctx, chat.Request{Messages: []chat.Message{{Role: chat.RoleUser, Content: text}}, AddGenerationPrompt: true})
	if err != nil {
		return nil, err
	}
	ids, _, err := tok.EncodeChat(spans)
	return ids, err
}

// parseIDs parses token ids separated by white space or commas, optionally in brackets.
func parseIDs(text string, vocabularySize int) (ids []int32, err error) {
	isSeparator := func(r rune) bool { return r == ',' || r == '[' || r == ']' || unicode.IsSpace(r) }
	for field := range strings.FieldsFuncSeq(text, isSeparator) {
		id, err := strconv.Atoi(field)
		if err != nil || id < 0 || id >= vocabularySize {
			return nil, fmt.Errorf("%.20q is not a token id from 0 to %d", field, vocabularySize-1)
		}
		ids = append(ids, int32(id))
	}
	return ids, nil
}

func (c *tokenizeCommand) formatTokens(tok *tokenizer.Tokenizer, ids []int32) string {
	var lines strings.Builder
	switch {
	case c.Decode:
		return tok.Decode(ids)
	case c.Count:
		fmt.Fprintln(&lines, len(ids))
	case c.Pieces:
		for _, id := range ids {
			fmt.Fprintf(&lines, "%d\t%q", id, tok.Piece(id))
			if tok.IsControl(id) {
				lines.WriteString("\tcontrol")
			}
			lines.WriteByte('\n')
		}
	default:
		list, _ := json.Marshal(append([]int32{}, ids...))        // numbers always encode
		return strings.ReplaceAll(string(list), ",", ", ") + "\n" // as llama-tokenize --ids prints
	}
	return lines.String()
}

package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/archhost/archhost/host/internal/measure"
	"github.com/archhost/archhost/host/internal/text/textfile"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

type perplexityCommand struct {
	Model   string `short:"m" required:"" placeholder:"MODEL" env:"LLAMA_ARG_MODEL" help:"${model}"`
	File    string `short:"f" required:"" placeholder:"FILE" help:"The text to score."`
	CtxSize count  `short:"c" default:"512" env:"LLAMA_ARG_CTX_SIZE" help:"Tokens in each chunk; its second half is scored."`
	Chunks  count  `placeholder:"N" help:"Stop after this many chunks."`
	JSON    bool   `help:"Print the result as JSON."`

	placementFlags `embed:"" group:"Placement"`
}

func (c *perplexityCommand) Run(ctx context.Context, env *Env) error {
	if c.CtxSize < 4 {
		return usagef("--ctx-size is %d, must be at least 4", c.CtxSize)
	}
	text, err := textfile.Read(c.File)
	if err != nil {
		return err
	}
	options, err := c.buildOptions(env, c.Model)
	if err != nil {
		return err
	}
	options.Context = int(c.CtxSize)
	options.Parallel = 1
	options.OutputRows = min(256, int(c.CtxSize))
	program, err := openForLogits(ctx, options)
	if err != nil {
		return err
	}
	defer program.Close()
	tok, err := tokenizer.New(program.File.Metadata, program.Plugin.Architecture.PreTokenizers)
	if err != nil {
		return err
	}
	tokens, err := tok.Encode(strings.TrimSuffix(string(text), "\n"), tokenizer.Options{AddSpecial: true})
	if err != nil {
		return err
	}
	if c.Chunks > 0 {
		tokens = tokens[:min(len(tokens), int(c.Chunks*c.CtxSize))]
	}
	var start []int32
	if len(tokens) > 0 && tokens[0] == tok.Named().BOS {
		start = tokens[:1]
	}
	result, err := measure.MeasurePerplexity(ctx, program, tokens, start, func(q measure.PerplexityResult) {
		env.Log.Info().Msgf("chunk %d of %d: %.4f", q.Chunks, len(tokens)/int(c.CtxSize), q.Perplexity)
	})
	if err != nil {
		return err
	}
	if c.JSON {
		return json.NewEncoder(env.Stdout).Encode(result)
	}
	_, err = fmt.Fprintf(env.Stdout, "perplexity %.4f ± %.4f over %d tokens\n", result.Perplexity, result.StandardError, result.Tokens)
	return err
}

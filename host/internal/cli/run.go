package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/archhost/archhost/host/inference"
	"github.com/archhost/archhost/host/internal/images"
	"github.com/archhost/archhost/host/internal/text/textfile"
)

type runCommand struct {
	Model  string   `short:"m" required:"" placeholder:"MODEL" env:"LLAMA_ARG_MODEL" help:"${model}"`
	Prompt []string `arg:"" optional:"" help:"The prompt. Without it, standard input is the prompt or, on a terminal, a chat."`
	System string   `placeholder:"TEXT" help:"The system message."`
	Image  []string `sep:"none" placeholder:"FILE" help:"Put this PNG, JPEG, WebP or GIF file before the prompt. Repeat it for several."`
	Raw    bool     `help:"Continue the prompt as it is, without the chat template."`
	Think  *bool    `negatable:"" help:"Switch reasoning on or off, where the model has it."`

	Predict       int          `group:"Sampling" short:"n" aliases:"n-predict" placeholder:"N" env:"LLAMA_ARG_N_PREDICT" help:"Maximum tokens to generate."`
	SamplingFlags kong.Plugins `embed:""` // set by bindSamplingFlags
	Seed          *uint64      `group:"Sampling" short:"s" placeholder:"N" help:"Random seed for sampling."`

	engineFlags `embed:""`

	sampling inference.Sampling // filled through SamplingFlags
}

// readImages reads the files and checks their headers, before the model takes time to load.
func readImages(paths []string) (attachments []inference.Image, err error) {
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if _, err := images.ParseFile(data); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		attachments = append(attachments, inference.Image{Data: data, Name: path})
	}
	return attachments, nil
}

func (c *runCommand) Run(ctx context.Context, env *Env) (err error) {
	prompt := strings.Join(c.Prompt, " ")
	interactive := len(c.Prompt) == 0 && isTerminal(env.Stdin)
	if len(c.Prompt) == 0 && !interactive {
		input, err := textfile.ReadInput(env.Stdin)
		if err != nil {
			return err
		}
		prompt = string(input)
	}
	if prompt == "" && !interactive && len(c.Image) == 0 {
		return usagef("there is no prompt")
	}
	attachments, err := readImages(c.Image)
	if err != nil {
		return err
	}
	options := c.convertFlags(env, 1)
	options.NoMMProj = options.NoMMProj || len(attachments) == 0 && c.MMProj == "" // nothing would use the encoder
	if err := prepareOptions(&options); err != nil {
		return err
	}
	model, err := inference.Open(ctx, c.Model, options)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, model.Close()) }()
	s := &session{env: env, model: model, raw: c.Raw || !model.Info().HasChatTemplate}
	switch {
	case len(attachments) == 0:
	case s.raw:
		return errors.New("--image needs a chat template")
	case !model.Info().SupportsImages:
		return errors.New("--image needs a model with an image encoder; name that of a GGUF file with --mmproj")
	}
	s.images = attachments
	s.options.MaxTokens = max(0, c.Predict)
	s.options.Reasoning = c.Think
	s.options.Sampling = c.sampling
	s.options.Sampling.Seed = c.Seed
	if c.System != "" {
		if s.raw {
			return errors.New("--system needs a chat template")
		}
		s.messages = []inference.Message{{Role: "system", Content: c.System}}
	}
	if interactive {
		return s.runChat(ctx)
	}
	usage, err := s.generateResponse(ctx, prompt)
	if err == nil {
		env.Log.Info().Msg(describeUsage(usage))
	}
	return err
}

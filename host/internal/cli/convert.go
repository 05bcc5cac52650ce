package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/model/convert"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

type convertCommand struct {
	Model string `arg:"" help:"A .gguf file, a Hugging Face model directory or hf:owner/repo[:quant]."`
	Out   string `arg:"" help:"The GGUF file to write, or the directory for q4nx."`
	Type  string `default:"f16" help:"f32, f16, bf16, q8_0, q6_k, q5_k_m, q5_1, q5_0, q4_k_m, q4_1, q4_0 or q4nx."`
	Arch  string `placeholder:"NAME" help:"Use this architecture's plugin, whatever the model says."`
	Force bool   `help:"Replace the output if it exists."`

	MMProj   string `name:"mmproj" xor:"mmproj" placeholder:"FILE" help:"Convert this image encoder with the model."`
	NoMMProj bool   `name:"no-mmproj" xor:"mmproj" help:"Write no mmproj file for the image encoder."`
}

func (c *convertCommand) Run(ctx context.Context, env *Env) error {
	const q4nx = "q4nx"
	typeName := strings.ToLower(c.Type)
	if types := append(convert.Types(), q4nx); !slices.Contains(types, typeName) {
		return usagef("--type must be one of %s, not %q", strings.Join(types, ", "), c.Type)
	}
	plugins, err := env.openPlugins()
	if err != nil {
		return err
	}
	model, err := openModelFile(ctx, env, load.Options{Ref: c.Model, Arch: c.Arch, Plugins: plugins, MMProj: c.MMProj, NoMMProj: c.NoMMProj})
	if err != nil {
		return err
	}
	defer model.Close()
	if model.Metadata["tokenizer.ggml.tokens"] == nil {
		env.Log.Warn().Msg("the model has no tokenizer, so the result will take only token ids")
	}
	projector := model.RemoveProjector()
	projectorPath := modelfile.FormatProjectorPath(c.Out)
	if projector != nil {
		if err := convert.CheckOutput(model, projectorPath, convert.Force(c.Force)); err != nil {
			return err
		}
	} else if _, err := os.Stat(projectorPath); err == nil && !c.NoMMProj {
		return fmt.Errorf("%s has no image encoder, but %s would be loaded with the output; move that file, or pass --no-mmproj to keep it", c.Model, projectorPath)
	}

	if typeName == q4nx {
		plugin, findErr := plugins.Find(ctx, cmp.Or(c.Arch, model.Architecture), model.Dir())
		if findErr != nil {
			return findErr
		}
		err = convert.ToQ4NX(ctx, model, plugin.Architecture, c.Out, env.Stderr, convert.Force(c.Force))
	} else {
		err = convert.ToGGUF(ctx, model, c.Out, typeName, env.Stderr, convert.Force(c.Force))
	}
	if err == nil && projector != nil {
		err = convert.ToProjector(ctx, model, projector, projectorPath, typeName, env.Stderr, convert.Force(c.Force))
	}
	if err == nil {
		fmt.Fprintln(env.Stdout, c.Out)
	}
	return err
}

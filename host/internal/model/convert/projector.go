package convert

import (
	"context"
	"io"

	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

// CheckOutput returns the error with which a conversion of model would refuse to write the file at path.
func CheckOutput(model *modelfile.File, path string, options ...Option) error {
	return newOutput(model, options).checkFile(path)
}

// ToProjector writes the result of model.RemoveProjector as an mmproj file. Its matrices are F32 or BF16 if typeName
// is, and otherwise F16.
func ToProjector(ctx context.Context, model *modelfile.File, projector *gguf.File, path, typeName string, progress io.Writer, options ...Option) error {
	recipe := quantRecipes["f16"]
	if typeName == "f32" || typeName == "bf16" {
		recipe = quantRecipes[typeName]
	}
	formats := map[string]quant.Type{}
	for name, t := range projector.Tensors {
		formats[name] = quant.F32
		// llama.cpp's converter writes no BF16 for convolution kernels or for these two.
		if gguf.IsMatrix(name, t.Shape) && len(t.Shape) == 2 && name != "v.position_embd.weight" && name != "mm.input_projection.weight" {
			formats[name] = recipe.base
		}
	}
	return newOutput(model, options).writeGGUF(ctx, path, projector, recipe, formats, progress)
}

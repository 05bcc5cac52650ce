// Package convert writes an open model in another format.
package convert

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

// Types returns the quantization type names that ToGGUF accepts.
func Types() []string { return slices.Sorted(maps.Keys(quantRecipes)) }

// ToGGUF converts a model to one of Types, on all cores and one tensor at a time. It writes path atomically.
func ToGGUF(ctx context.Context, model *modelfile.File, path, typeName string, progress io.Writer, options ...Option) error {
	recipe, known := quantRecipes[typeName]
	if !known {
		return fmt.Errorf("the type %q is not one of %v", typeName, Types())
	}
	source := gguf.File{Metadata: maps.Clone(model.Metadata), ValueTypes: model.ValueTypes, Tensors: model.ListStoredTensors()}
	if tokenTypes, ok := model.Tensors["token_types.weight"]; ok && len(tokenTypes.Shape) == 2 {
		source.Metadata["tokenizer.ggml.token_type_count"] = int64(tokenTypes.Shape[0]) // llama.cpp loads no encoder without it
	}
	return newOutput(model, options).writeGGUF(ctx, path, &source, recipe, recipe.chooseFormats(source.Tensors), progress)
}

// writeGGUF writes file with each tensor converted to its element of formats.
func (o output) writeGGUF(ctx context.Context, path string, file *gguf.File, recipe quantRecipe, formats map[string]quant.Type, progress io.Writer) error {
	if err := o.checkFile(path); err != nil {
		return err
	}
	out := gguf.File{Metadata: maps.Clone(file.Metadata), ValueTypes: file.ValueTypes, Tensors: map[string]quant.Tensor{}}
	out.Metadata["general.file_type"] = recipe.fileType
	out.Metadata["general.quantization_version"] = int64(2)
	for name, format := range formats {
		out.Tensors[name] = quant.Tensor{Type: format, Shape: file.Tensors[name].Shape}
	}
	layout, err := out.Layout()
	if err != nil {
		return err
	}
	var outputTensors []outputTensor
	for name, t := range out.Tensors {
		outputTensors = append(outputTensors, newConvertedTensor(name, file.Tensors[name], t.Type, layout.Offsets[name]))
	}
	return o.writeTensors(ctx, path, layout.Header, layout.Size, outputTensors, progress)
}

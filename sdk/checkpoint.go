package sdk

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/archhost/archhost/abi"
)

// Checkpoint maps a Hugging Face model to GGUF metadata and tensors. Its Keys are those of config.json: nested ones
// are named outer.inner, and null ones are absent. Like a Scope it carries a tensor name prefix, here one for each
// format.
type Checkpoint struct {
	Keys
	// Index is the layer index.
	Index int

	mapping                  *abi.Mapping
	ggufPrefix, modulePrefix string
}

// Transform converts a checkpoint tensor to its GGUF form. The host executes it.
type Transform func(Tensor) Tensor

// Mapping runs the import function for the checkpoint's model_type.
func (a Arch) Mapping(request abi.ImportRequest) (*abi.Mapping, error) {
	if request.Format != abi.FormatHuggingFace {
		return nil, fmt.Errorf("architecture %s cannot import the format %q", a.Name, request.Format)
	}
	config, err := flattenConfig(request.Config)
	if err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	modelType, _ := config["model_type"].(string)
	translate := a.HuggingFace[modelType]
	if translate == nil {
		// The user selected this architecture for another model_type; every tensor must still be mapped.
		types := a.Describe().ModelTypes
		if len(types) == 0 {
			return nil, fmt.Errorf("architecture %s imports no Hugging Face models", a.Name)
		}
		translate = a.HuggingFace[types[0]]
	}
	b := newBuilder(request.Tensors)
	mapping := &abi.Mapping{Keys: abi.Metadata{}}
	if err := b.run(func() { translate(Checkpoint{Keys: Keys{b: b, values: config}, mapping: mapping}) }); err != nil {
		return nil, err
	}
	mapping.Tensors = b.extractEntry(abi.EntryMain)
	mapping.Skipped = b.skippedNames()
	return mapping, checkMappedWeights(mapping, request.Tensors)
}

// checkMappedWeights is abi.CheckWeights for a mapping, whose stacked weights Stack has already checked.
func checkMappedWeights(mapping *abi.Mapping, file []abi.TensorInfo) error {
	file = slices.Clip(file)
	skipped := slices.Clip(mapping.Skipped)
	for _, node := range mapping.Tensors.Nodes {
		if members := node.StackMembers(); members != nil {
			file = append(file, abi.TensorInfo{Name: node.Name, Shape: node.Shape})
			skipped = append(skipped, members...)
		}
	}
	return abi.CheckWeights([]abi.Entry{mapping.Tensors}, skipped, file)
}

// Set sets a GGUF metadata key, named without the architecture's prefix.
func (c Checkpoint) Set(key string, value any) { c.mapping.Keys[key] = toMetadataValue(value) }

// Unset removes a GGUF key that an earlier call set.
func (c Checkpoint) Unset(key string) { delete(c.mapping.Keys, key) }

// SetArchitecture names the architecture that builds this model, for a model type that GGUF has several names for.
func (c Checkpoint) SetArchitecture(name string) { c.mapping.Architecture = name }

// SetVocab sets the vocabulary size: the row count of the embedding table.
func (c Checkpoint) SetVocab(size int) { c.mapping.Vocabulary = size }

// Expect fails if the config key is present and has none of the implemented values.
func (c Checkpoint) Expect(key string, implemented ...any) {
	formatted := make([]string, len(implemented))
	for i, value := range implemented {
		formatted[i] = formatValue(value)
	}
	if found := formatValue(c.values[key]); c.HasKey(key) && !slices.Contains(formatted, found) {
		c.Fail("%s is %s; this plugin implements only %s", key, found, strings.Join(formatted, ", "))
	}
}

// Section returns the checkpoint with the keys of a nested config object, such as text_config, overriding the outer
// ones.
func (c Checkpoint) Section(name string) Checkpoint {
	values := abi.Metadata{}
	for key, value := range c.values {
		if inner, nested := strings.CutPrefix(key, name+"."); nested {
			values[inner] = value
		} else if !c.HasKey(name + "." + key) {
			values[key] = value
		}
	}
	c.values = values
	return c
}

// Under appends to the module prefix the first of the given modules that the checkpoint has, if any.
func (c Checkpoint) Under(modules ...string) Checkpoint {
	for _, module := range modules {
		for name := range c.b.tensorShapes {
			if strings.HasPrefix(name, c.modulePrefix+module+".") {
				c.modulePrefix += module + "."
				return c
			}
		}
	}
	return c
}

// Block maps layer i, the GGUF prefix blk.i, to a module.
func (c Checkpoint) Block(i int, module string) Checkpoint {
	c.Index = i
	c.ggufPrefix = fmt.Sprintf("blk.%d.", i)
	c.modulePrefix += module + "."
	return c
}

// Blocks maps each of the first n layers to its element of a module list.
func (c Checkpoint) Blocks(list string, n int) iter.Seq[Checkpoint] {
	return iterateUntilError(c.b, n, func(i int) Checkpoint { return c.Block(i, fmt.Sprint(list, ".", i)) })
}

// Has reports whether the checkpoint has the tensor module.weight.
func (c Checkpoint) Has(module string) bool { return c.HasTensor(module + ".weight") }

// HasTensor reports whether the checkpoint has a tensor of exactly this name.
func (c Checkpoint) HasTensor(name string) bool {
	_, found := c.b.tensorShapes[c.modulePrefix+name]
	return found
}

// Tensor returns the checkpoint's tensor of exactly this name. Its axes are identified by index.
func (c Checkpoint) Tensor(name string) Tensor {
	name = c.modulePrefix + name
	shape, found := c.b.tensorShapes[name]
	if !found {
		return c.b.fail("the checkpoint has no tensor %s", name)
	}
	return c.b.addSource(name, abi.OpWeight, abi.Attrs{Name: name, Shape: shape}, c.b.numberAxes(shape))
}

// Put stores t as the GGUF tensor of exactly this name.
func (c Checkpoint) Put(name string, t Tensor) { c.b.addOutput(abi.EntryMain, c.ggufPrefix+name, t) }

// PutNumbers stores values as a GGUF vector.
func (c Checkpoint) PutNumbers(name string, values []float64) {
	c.Put(name, c.b.addConstant(values, NewDim("values", len(values))))
}

// Copy maps module.weight to name.weight, and likewise the bias if there is one.
func (c Checkpoint) Copy(name, module string, transforms ...Transform) {
	for _, suffix := range []string{".weight", ".bias"} {
		if suffix == ".bias" && !c.HasTensor(module+suffix) {
			continue
		}
		t := c.Tensor(module + suffix)
		for _, transform := range transforms {
			t = transform(t)
		}
		c.Put(name+suffix, t)
	}
}

// Stack returns the matrices list.i.module.weight, for i < n, as one tensor of shape [n, rows, columns].
func (c Checkpoint) Stack(list string, n int, module string) Tensor {
	first := c.Tensor(formatListElement(list, 0, module))
	if !c.b.checkTensors(first) {
		return first
	}
	if n > abi.MaxInputs {
		return c.b.fail("%s%s has %d elements; the limit is %d", c.modulePrefix, list, n, abi.MaxInputs)
	}
	axes := []Dim{NewDim("count", max(n, 1)), first.Axis(0), first.Last()}
	shape := shapeOf(axes)
	for i := range axes[0].Size {
		name := c.modulePrefix + formatListElement(list, i, module)
		if found, exists := c.b.tensorShapes[name]; !exists {
			return c.b.fail("the checkpoint has no tensor %s", name)
		} else if !slices.Equal(found, shape[1:]) {
			return c.b.fail("%s has the shape %v, expected %v", name, found, shape[1:])
		}
	}
	name := c.modulePrefix + list + abi.StackWildcard + module + ".weight"
	return c.b.add(abi.OpWeight, abi.Attrs{Name: name, Shape: shape}, axes)
}

func formatListElement(list string, i int, module string) string {
	return list + "." + strconv.Itoa(i) + "." + module + ".weight"
}

// Skip marks the tensors whose names start with prefix as intentionally unused.
func (c Checkpoint) Skip(prefix string) { c.b.skip(c.modulePrefix + prefix) }

// SkipBlocksFrom skips the elements of a module list from index first on, such as MTP layers.
func (c Checkpoint) SkipBlocksFrom(list string, first int) {
	for name := range c.b.tensorShapes {
		rest, isInList := strings.CutPrefix(name, c.modulePrefix+list+".")
		element, _, _ := strings.Cut(rest, ".")
		if index, err := strconv.Atoi(element); isInList && err == nil && index >= first {
			c.b.skipped[name] = true
		}
	}
}

// AddOne is the Transform for a norm weight w that the checkpoint applies as 1 + w.
func AddOne(t Tensor) Tensor { return t.Shift(1) }

// Transposed is the Transform for a matrix stored as [in_features, out_features]. A vector is unchanged.
func Transposed(t Tensor) Tensor {
	if len(t.axes) < 2 {
		return t
	}
	return t.Swap(t.Axis(-2), t.Last())
}

// Interleave views an axis as [blocks, ways, n, unit] and reorders it to [blocks, n, ways, unit].
func Interleave(axis, blocks, ways, unit int) Transform {
	return func(t Tensor) Tensor {
		whole := t.Axis(axis)
		parts := []Dim{NewDim("blocks", blocks), NewDim("ways", ways), {}, NewDim("unit", unit)}
		parts[2] = whole.Over(NewDim("", blocks*ways*unit), "n")
		return t.Split(whole, parts...).Swap(parts[1], parts[2]).As(t.axes...)
	}
}

// AdjacentPairs permutes each head's rows from NeoX-style RoPE order to interleaved (GPT-J style) order.
func AdjacentPairs(heads int) Transform { return Interleave(0, heads, 2, 1) }

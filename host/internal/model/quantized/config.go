package quantized

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Config is the part of config.json's quantization_config that the tensors do not tell.
type Config struct {
	// HeadersOnly is set by a caller whose tensors hold zeros, because they are not downloaded yet. Unpack then checks only their shapes.
	HeadersOnly bool `json:"-"`

	Method string `json:"quant_method"`
	// BlockShape is the rows and columns that share a scale in the method fp8.
	BlockShape []int `json:"weight_block_size"`

	// AWQ and GPTQ.
	Bits             int            `json:"bits"`
	GroupSize        int            `json:"group_size"`
	Symmetric        bool           `json:"sym"`
	Version          any            `json:"version"`
	CheckpointFormat string         `json:"checkpoint_format"`
	ActOrder         bool           `json:"desc_act"`
	StaticGroups     bool           `json:"static_groups"`
	ModuleOverrides  map[string]any `json:"dynamic"`

	// compressed-tensors. GPTQ has Format as a newer name for CheckpointFormat.
	Format     string                  `json:"format"`
	Groups     map[string]configGroup  `json:"config_groups"`
	Transforms map[string]any          `json:"transform_config"`
	Sparsity   struct{ Format string } `json:"sparsity_config"`
}

type configGroup struct {
	Format  string
	Weights struct {
		Bits       int `json:"num_bits"`
		GroupSize  int `json:"group_size"`
		BlockShape any `json:"block_structure"`
	}
}

var (
	methods = []string{"fp8", "mxfp8", "mxfp4", "modelopt", "modelopt_mixed", "compressed-tensors", "awq", "gptq"}

	compressedFormats = []string{
		"dense", "float-quantized", "naive-quantized", "mxfp8-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
		"pack-quantized", "mixed-precision",
	}

	errActOrder = errors.New("act-order (desc_act, g_idx), which permutes the columns of the groups, is not supported")
)

// ParseConfig reads a quantization_config, which may be absent or null. It rejects one that Unpack cannot apply.
func ParseConfig(text json.RawMessage) (c Config, err error) {
	if text != nil {
		err = json.Unmarshal(text, &c)
	}
	if err == nil || c.Method != "" && !slices.Contains(methods, c.Method) { // another method's fields may have other types
		err = c.check()
	}
	if err != nil {
		return c, fmt.Errorf("quantization_config: %w; use another quantization of the model, or a GGUF", err)
	}
	return c, nil
}

func (c Config) check() error {
	switch c.Method {
	case "":
		if c.Bits > 0 {
			return errors.New("it has bits but no quant_method, as in MLX's format, which is not supported")
		}
		return nil
	case "awq":
		version, _ := c.Version.(string)
		return cmp.Or(checkBits(c.Bits), checkOneOf("the AWQ version", strings.ToLower(cmp.Or(version, "gemm")), "gemm"))
	case "gptq":
		if c.ActOrder && !c.StaticGroups && c.GroupSize > 0 {
			return errActOrder
		}
		return cmp.Or(checkBits(c.Bits), checkOneOf("checkpoint_format", c.getGPTQFormat(), "gptq", "gptq_v2"))
	case "compressed-tensors":
		return c.checkCompressedTensors()
	}
	return checkOneOf("quant_method", c.Method, methods...)
}

func (c Config) checkCompressedTensors() error {
	if len(c.Transforms) > 0 {
		return errors.New("transform_config, which rotates the activations, is not supported")
	}
	err := checkOneOf("the format of sparsity_config", cmp.Or(c.Sparsity.Format, "dense"), "dense")
	for _, group := range c.Groups {
		format := cmp.Or(group.Format, c.Format)
		err = cmp.Or(err, checkOneOf("format", format, compressedFormats...))
		if format == "pack-quantized" {
			err = cmp.Or(err, checkBits(group.Weights.Bits))
		}
	}
	return err
}

func (c Config) getGPTQFormat() string { return cmp.Or(c.CheckpointFormat, c.Format, "gptq") }

// listBlockShapes returns every [rows, columns] that the config gives for an FP8 block.
func (c Config) listBlockShapes() (shapes [][2]int) {
	if len(c.BlockShape) == 2 {
		shapes = append(shapes, [2]int(c.BlockShape))
	}
	for _, group := range c.Groups {
		if list, _ := group.Weights.BlockShape.([]any); len(list) == 2 {
			rows, _ := list[0].(float64)
			columns, _ := list[1].(float64)
			shapes = append(shapes, [2]int{int(rows), int(columns)})
		}
	}
	slices.SortFunc(shapes, func(a, b [2]int) int { return slices.Compare(a[:], b[:]) })
	return slices.DeleteFunc(shapes, func(shape [2]int) bool { return min(shape[0], shape[1]) < 1 })
}

// inferColumnCount returns the row length of a pack-quantized matrix from the first config group that fits its shapes, or 0.
func (c Config) inferColumnCount(wordCount, groupCount int) int {
	for _, name := range slices.Sorted(maps.Keys(c.Groups)) {
		weights := c.Groups[name].Weights
		columnCount := 32 * wordCount / max(weights.Bits, 1)
		if columnCount == groupCount*weights.GroupSize || groupCount == 1 && weights.GroupSize < 1 {
			return columnCount
		}
	}
	return 0
}

func checkBits(bits int) error {
	if bits != 4 && bits != 8 {
		return fmt.Errorf("the integer weights have %d bits, must have 4 or 8", bits)
	}
	return nil
}

func checkOneOf(name, value string, supported ...string) error {
	if !slices.Contains(supported, value) {
		return fmt.Errorf("%s is %.40q, which is not supported (only %s)", name, value, strings.Join(supported, ", "))
	}
	return nil
}

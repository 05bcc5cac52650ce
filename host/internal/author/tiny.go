package author

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/internal/atomicfile"
)

const maxTinyWeights = 1 << 26

// WriteTinyModel writes a GGUF model with the plugin's example metadata, random weights and a byte-level vocabulary. It
// can be served, and generates random text.
func WriteTinyModel(ctx context.Context, p *plugin.Plugin, path string) error {
	a := p.Architecture
	if len(a.Example) == 0 {
		return fmt.Errorf("the architecture %s has no example keys to make a tiny model from", a.Name)
	}
	file := gguf.File{Tensors: map[string]quant.Tensor{}}
	var vocabulary int
	file.Metadata, vocabulary = tokenizer.NewByteMetadata()
	file.Metadata["general.architecture"] = a.Name
	file.Metadata["tokenizer.chat_template"] = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}assistant:"
	for key, value := range a.Example {
		file.Metadata[a.Name+"."+key] = value
	}
	graph, err := p.Build(ctx, abi.BuildRequest{Keys: a.Example, Prefix: a.Name + ".", Vocabulary: vocabulary, NoFile: true})
	if err != nil {
		return err
	}
	rng := rand.New(rand.NewPCG(1, 2))
	weightCount := 0
	for _, e := range graph.Entries {
		negative := findDecayRates(&e)
		for i, n := range e.Nodes {
			if _, exists := file.Tensors[n.Name]; exists || n.Op != abi.OpWeight {
				continue
			}
			weightCount += abi.Size(n.Shape)
			if weightCount > maxTinyWeights {
				return fmt.Errorf("the example keys of %s require more than %d weights; make them smaller", a.Name, maxTinyWeights)
			}
			file.Tensors[n.Name] = newRandomTensor(rng, n.Shape, negative[i])
		}
	}
	data, err := file.Bytes()
	if err != nil {
		return err
	}
	return atomicfile.Write(path, data)
}

// findDecayRates marks the nodes that are factors of an exponent. In a trained model such a weight is negative; a
// positive one would make the recurrent state diverge.
func findDecayRates(e *abi.Entry) []bool {
	marked := make([]bool, len(e.Nodes))
	for i, n := range slices.Backward(e.Nodes) {
		if n.Op == abi.OpExp || marked[i] && (n.Op == abi.OpMul || n.Op.Class() == abi.Movement) {
			for _, from := range n.Inputs {
				marked[from] = true
			}
		}
	}
	return marked
}

// newRandomTensor returns negative decay rates, a variance-preserving matrix, or a vector with elements near 1.
func newRandomTensor(rng *rand.Rand, shape []int, negative bool) quant.Tensor {
	values := make([]float32, abi.Size(shape))
	columnCount := abi.Type{Shape: shape}.Last()
	for i := range values {
		switch {
		case negative:
			values[i] = -0.05 - rng.Float32()
		case columnCount < len(values):
			values[i] = float32(rng.NormFloat64() / math.Sqrt(float64(columnCount)))
		default:
			values[i] = 0.5 + rng.Float32()
		}
	}
	data := make([]byte, quant.F32.Bytes(len(values)))
	quant.Encode(quant.F32, data, values)
	if len(shape) == 0 {
		shape = []int{1}
	}
	return quant.Tensor{Type: quant.F32, Shape: shape, Data: func() []byte { return data }}
}

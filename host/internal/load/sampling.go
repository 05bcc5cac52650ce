package load

import (
	"math"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/sampling"
)

// readDefaultSampling returns the model's sampling parameters, which ban its suppressed tokens. Those that it
// omits have llama-server's defaults.
func (m *Model) readDefaultSampling() sampling.Values {
	values := sampling.ReadDefaults(m.File.Metadata, true)
	values.LogitBias = map[int32]float32{}
	vocabularySize := m.Graph.Entry(abi.EntryMain).Vocabulary()
	for _, id := range m.Tokenizer.Suppressed() {
		if int(id) < vocabularySize {
			values.LogitBias[id] = float32(math.Inf(-1))
		}
	}
	return values
}

// SamplingWithoutDefaultTruncation is Model.Sampling with the truncating samplers disabled unless
// the model's own metadata sets them.
func (m *Model) SamplingWithoutDefaultTruncation() sampling.Values {
	values := sampling.ReadDefaults(m.File.Metadata, false)
	values.LogitBias = m.Sampling.LogitBias
	return values
}

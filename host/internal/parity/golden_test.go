package parity

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/archhost/archhost/internal/testenv"
)

// The bounds on the difference from an oracle's logits.
const (
	exactBound         = 1e-3 // maximum, with an F32 KV cache
	f16MedianBound     = 3e-3 // with an F16 KV cache: median over positions of the maximum among the top 20 logits
	f16PercentileBound = 2e-2 // likewise, at the 99th percentile
	topLogitCount      = 20
)

// logitRow is a subset of an oracle's logits at one position.
type logitRow struct {
	Position int       `json:"position"`
	IDs      []int     `json:"ids"`
	Logits   []float64 `json:"logits"`
}

// selectTopLogits keeps the n largest logits.
func selectTopLogits(position int, logits []float32, n int) logitRow {
	r := logitRow{Position: position, IDs: make([]int, len(logits))}
	for id := range r.IDs {
		r.IDs[id] = id
	}
	slices.SortStableFunc(r.IDs, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })
	r.IDs = r.IDs[:n]
	for _, id := range r.IDs {
		r.Logits = append(r.Logits, math.Round(float64(logits[id])*1e5)/1e5)
	}
	return r
}

// selectAllLogits keeps every logit.
func selectAllLogits(logits [][]float32) (rows []logitRow) {
	for position, at := range logits {
		rows = append(rows, selectTopLogits(position, at, len(at)))
	}
	return rows
}

// errorSamples is a sample of errors. NaN counts as infinite.
type errorSamples []float64

// computeMaxErrors returns the largest difference in each golden row for which logits were computed.
func computeMaxErrors(rows []logitRow, logits [][]float32) (f errorSamples) {
	for _, r := range rows {
		if r.Position >= len(logits) || logits[r.Position] == nil {
			continue
		}
		maximum := 0.0
		for i, id := range r.IDs {
			maximum = max(maximum, math.Abs(float64(logits[r.Position][id])-r.Logits[i]))
		}
		f = append(f, maximum)
	}
	return f
}

func (f errorSamples) quantile(q float64) float64 {
	if len(f) == 0 || slices.ContainsFunc(f, math.IsNaN) {
		return math.Inf(1)
	}
	return slices.Sorted(slices.Values(f))[int(math.Ceil(q*float64(len(f))))-1]
}

func (f errorSamples) mean() (mean float64) {
	for _, x := range f {
		mean += x / float64(len(f))
	}
	return mean
}

// expectAtMost logs a value, and fails the test if it exceeds bound.
func expectAtMost(t *testing.T, label string, value, bound float64) {
	t.Helper()
	if value <= bound {
		t.Logf("%s: %.3g", label, value)
	} else {
		t.Errorf("%s: %.3g, expected at most %.3g", label, value, bound)
	}
}

func (f errorSamples) expectF32Bound(t *testing.T, label string) {
	t.Helper()
	expectAtMost(t, label+", largest difference", f.quantile(1), exactBound)
}

func (f errorSamples) expectF16Bounds(t *testing.T, label string) {
	t.Helper()
	expectAtMost(t, label+", median", f.quantile(0.5), f16MedianBound)
	expectAtMost(t, label+", 99th percentile", f.quantile(0.99), f16PercentileBound)
}

// expectMismatch is for negative controls.
func (f errorSamples) expectMismatch(t *testing.T) {
	t.Helper()
	if maximum := f.quantile(1); maximum <= exactBound || math.IsInf(maximum, 0) {
		t.Errorf("the negative control differs by %.2g; expected a finite difference above the bound", maximum)
	} else {
		t.Logf("negative control, largest difference: %.2g", maximum)
	}
}

func goldenPath(t *testing.T, name string) string {
	return filepath.Join(testenv.FindRoot(t), "host", "internal", "parity", "testdata", name+".json")
}

func readGolden[T any](t *testing.T, name string) (golden T) {
	t.Helper()
	check(t, json.Unmarshal(must(os.ReadFile(goldenPath(t, name)))(t), &golden))
	return golden
}

func writeGolden(t *testing.T, name string, golden any) {
	t.Helper()
	lines := bytes.ReplaceAll(must(json.Marshal(golden))(t), []byte("},{"), []byte("},\n{"))
	check(t, os.MkdirAll(filepath.Dir(goldenPath(t, name)), 0o755))
	check(t, os.WriteFile(goldenPath(t, name), append(lines, '\n'), 0o644))
}

func computeChecksum(t *testing.T, path string) string {
	t.Helper()
	file := must(os.Open(path))(t)
	hash := sha256.New()
	defer file.Close()
	must(io.Copy(hash, file))(t)
	return hex.EncodeToString(hash.Sum(nil))
}

// requireChecksum fails the test if the file is not the one that the golden results are for.
func requireChecksum(t *testing.T, path, expected string) {
	t.Helper()
	if actual := computeChecksum(t, path); actual != expected {
		t.Fatalf("%s has the SHA-256 %s, but the golden file is for %s; its generator has changed, so run the test with -update",
			filepath.Base(path), actual, expected)
	}
}

// generateNoise returns numbers in [−1, 1) from SplitMix64, seeded with the name, as tools/tiny_models.py does.
func generateNoise(name string, count int) []float64 {
	values := make([]float64, count)
	rngState := uint64(crc32.ChecksumIEEE([]byte(name)))
	for i := range values {
		rngState += 0x9E3779B97F4A7C15
		z := (rngState ^ rngState>>30) * 0xBF58476D1CE4E5B9
		z = (z ^ z>>27) * 0x94D049BB133111EB
		values[i] = float64(z>>40)/(1<<23) - 1
	}
	return values
}

func randomTokens(seed string, count, vocabulary int) []int32 {
	tokens := make([]int32, count)
	for i, x := range generateNoise(seed, count) {
		tokens[i] = int32((x + 1) / 2 * float64(vocabulary))
	}
	return tokens
}

// runOracle runs a script that takes the arguments of tools/llamacpp.py, and returns a row of logits for
// each token.
func (m model) runOracle(t *testing.T, script, path string, sequences [][]int32, args ...string) [][]float32 {
	t.Helper()
	python := testenv.FindPython(t)
	programs := testenv.FindLlamaCpp(t, "")
	input := filepath.Join(t.TempDir(), "tokens.json")
	check(t, os.WriteFile(input, must(json.Marshal(sequences))(t), 0o644))
	args = append([]string{filepath.Join(testenv.FindRoot(t), "tools", script), programs, path, input, "--context", strconv.Itoa(m.context)}, args...)
	logits := make([]float32, len(slices.Concat(sequences...))*m.VocabSize())
	must(binary.Decode(testenv.Run(t, python, args...), binary.LittleEndian, logits))(t)
	return slices.Collect(slices.Chunk(logits, m.VocabSize()))
}

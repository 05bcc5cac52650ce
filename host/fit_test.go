package main

import (
	"cmp"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/internal/testenv"
)

// The default model is small, because the process overhead is then the largest fraction of the RSS.
func TestPlanMatchesResidentMemory(t *testing.T) {
	if runtime.GOOS != "linux" || cmp.Or(os.Getenv("ARCHHOST_TEST_DEVICE"), "cpu") != "cpu" {
		t.Skip("this reads the resident memory of a Linux process")
	}
	model := os.Getenv("ARCHHOST_TEST_MODEL")
	if model == "" {
		testenv.RequireDownloads(t)
		model = filepath.Join(t.TempDir(), "model.gguf")
		getOutput(t, "convert", realModel, model, "--type", "q8_0")
	}
	const context = 2048
	const completionTokens = 256
	flags := []string{"-c", strconv.Itoa(context), "-np", "1", "--cache-ram", "0", "--draft-max", "0"}
	plan := decodeJSON[struct {
		Placement []load.Part
		Tensors   []struct {
			Name  string
			Shape []int
		}
	}](t, getOutput(t, append([]string{"inspect", "--json", "--tensors", model}, flags...)...))
	vocabulary := 0
	for _, tensor := range plan.Tensors {
		if tensor.Name == "token_embd.weight" {
			vocabulary = tensor.Shape[0]
		}
	}

	// A memory-mapped weight becomes resident when it is read. The prompt spans the embedding table, and
	// random output tokens reach the last layer's experts, which prefill skips.
	prompt := make([]int, context-completionTokens)
	for i := range prompt {
		prompt[i] = i * vocabulary / len(prompt)
	}
	s := startServer(t, append([]string{"-m", model}, flags...)...)
	s.fetchBody(t, "/v1/completions", object{"prompt": prompt, "ignore_eos": true, "temperature": 5, "top_k": 0, "seed": 1, "max_tokens": completionTokens})

	planned := float64(plan.Placement[0].RequiredBytes())
	resident := s.sumMetric(t, "process_resident_memory_bytes")
	t.Logf("planned %.0f MiB, resident %.0f MiB", planned/(1<<20), resident/(1<<20))
	if math.Abs(planned-resident) > 0.05*resident {
		t.Error("the plan is off by more than 5%")
	}
}

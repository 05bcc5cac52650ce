package inference_test

import (
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"runtime/metrics"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/archhost/archhost/host/inference"
)

// initialSettings is read before TestMain, and so before any use of the API or of a plugin.
var initialSettings = readProcessSettings()

func readProcessSettings() map[string]string {
	status := string(must(os.ReadFile("/proc/self/status")))
	settings := map[string]string{
		"status":      fmt.Sprint(regexp.MustCompile(`(?m)^(Umask|SigIgn|SigCgt|NoNewPrivs|Seccomp|Cpus_allowed|THP_enabled):.*`).FindAllString(status, -1)),
		"rlimits":     string(must(os.ReadFile("/proc/self/limits"))),
		"environment": fmt.Sprint(os.Environ()),
		"directory":   must(os.Getwd()),
		"loggers":     fmt.Sprintf("%p %p %d %v %s", slog.Default(), log.Writer(), log.Flags(), zerolog.GlobalLevel(), zerolog.TimeFieldFormat),
		"http":        fmt.Sprintf("%p %+v", http.DefaultTransport, *http.DefaultClient),
	}
	samples := []metrics.Sample{{Name: "/sched/gomaxprocs:threads"}, {Name: "/gc/gogc:percent"}, {Name: "/gc/gomemlimit:bytes"}}
	metrics.Read(samples)
	for _, sample := range samples {
		settings[sample.Name] = fmt.Sprint(sample.Value.Uint64())
	}
	for _, family := range must(prometheus.DefaultGatherer.Gather()) {
		settings["metrics"] += family.GetName() + " "
	}
	return settings
}

func TestProcessSettingsAreUnchanged(t *testing.T) {
	model := must(inference.Open(t.Context(), chatModelPath, inference.Options{}))
	defer model.Close()
	must(collectEvents(model.Chat(t.Context(), userMessage, inference.ChatOptions{GenerateOptions: inference.GenerateOptions{MaxTokens: 4}})))
	postJSON(t, model, "/v1/completions", `{"prompt":"a","max_tokens":4}`)
	must(openModel(t, embeddingModelPath).Embed(t.Context(), []string{"a"}, inference.EmbedOptions{}))
	for name, actual := range readProcessSettings() {
		if expected := initialSettings[name]; actual != expected {
			t.Errorf("%s changed from %s to %s", name, expected, actual)
		}
	}
}

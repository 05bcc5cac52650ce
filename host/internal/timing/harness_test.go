package timing

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/archhost/archhost/internal/testenv"
)

var (
	baselineDirectory = flag.String("peer", "", "the `directory` of llama.cpp's programs; without it, only host is timed")
	baselineScript    = flag.String("peer-script", "", "the `path` of llama.cpp's convert_hf_to_gguf.py")
	hostPath          = flag.String("host", "", "the `program` to time; the default is built from the checkout")
)

// buildHost returns the path of the program under test, which it builds unless -host is set.
func buildHost(b *testing.B) string {
	if *hostPath != "" {
		return *hostPath
	}
	path := filepath.Join(b.TempDir(), "host")
	testenv.Run(b, "go", "build", "-o", path, filepath.Join(testenv.FindRoot(b), "host"))
	return path
}

// getBaselinePath returns the path of one of llama.cpp's programs, or "" without -peer.
func getBaselinePath(program string) string {
	if *baselineDirectory == "" {
		return ""
	}
	return filepath.Join(*baselineDirectory, program)
}

// benchmarkRound runs one round of a benchmark, and returns the duration of its measured part.
type benchmarkRound func(round int) time.Duration

// compareAlternately alternates subject and baseline rounds, so that changes in machine load affect both,
// and reports their medians. baseline may be nil.
func compareAlternately(b *testing.B, subject, baseline benchmarkRound) {
	var subjectTimes, baselineTimes []time.Duration
	for round := 1; b.Loop(); round++ {
		subjectTimes = append(subjectTimes, subject(round))
		if baseline != nil {
			baselineTimes = append(baselineTimes, baseline(round))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(computeMedianMS(subjectTimes), "host-ms")
	if baseline != nil {
		b.ReportMetric(computeMedianMS(baselineTimes), "peer-ms")
		b.ReportMetric(computeMedianMS(baselineTimes)/computeMedianMS(subjectTimes), "speedup")
	}
}

func computeMedianMS(times []time.Duration) float64 {
	slices.Sort(times)
	return (times[(len(times)-1)/2] + times[len(times)/2]).Seconds() * 1000 / 2
}

func measureDuration(run func()) time.Duration {
	startTime := time.Now()
	run()
	return time.Since(startTime)
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}

func writeTempFile(b *testing.B, name, text string) string {
	path := filepath.Join(b.TempDir(), name)
	panicOnError(os.WriteFile(path, []byte(text), 0o600))
	return path
}

package timing

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/archhost/archhost/internal/testenv"
)

// newCommandRound times a program from start to exit. It returns nil if program is "".
func newCommandRound(b *testing.B, program string, args ...string) benchmarkRound {
	if program == "" {
		return nil
	}
	return func(int) time.Duration { return measureDuration(func() { testenv.Run(b, program, args...) }) }
}

// withOutputRemoved removes the previous round's output at path before each round.
func withOutputRemoved(path string, run benchmarkRound) benchmarkRound {
	if run == nil {
		return nil
	}
	return func(round int) time.Duration {
		panicOnError(os.RemoveAll(path))
		return run(round)
	}
}

// BenchmarkLoad times a server from its start to its first token, with the model in the page cache.
func BenchmarkLoad(b *testing.B) {
	host := buildHost(b)
	first := request{"", "/completion", func(int) object { return object{"prompt": []int{300}, "n_predict": 1} }}
	for _, m := range []struct {
		name string
		path func(*testing.B) string
		gguf bool
	}{
		{"135M", func(b *testing.B) string { return convertModel(b, host, downloadModel(b, smallModel), "q8_0") }, true},
		{"1B", func(b *testing.B) string { return testenv.SynthesizeModel(b, "llama", "--size", "real") }, true},
		{"directory", func(b *testing.B) string { return downloadModel(b, largeModel) }, false},
	} {
		b.Run(m.name, func(b *testing.B) {
			model := m.path(b)
			load := func(program string) benchmarkRound {
				return func(round int) time.Duration {
					startTime := time.Now()
					s := startServer(b, program, model, "-c", "8192")
					defer s.stop()
					s.newRequestRound(b, first, http.StatusOK)(round)
					return time.Since(startTime)
				}
			}
			var baseline benchmarkRound
			if program := getBaselinePath("llama-server"); program != "" && m.gguf {
				baseline = load(program)
			}
			compareAlternately(b, load(host), baseline)
		})
	}
}

// BenchmarkConvert converts a Hugging Face model directory to a GGUF file.
func BenchmarkConvert(b *testing.B) {
	host := buildHost(b)
	for _, c := range []struct{ name, ref, format string }{{"135M/f16", smallModel, "f16"}, {"360M/q8_0", largeModel, "q8_0"}} {
		b.Run(c.name, func(b *testing.B) {
			from := downloadModel(b, c.ref)
			out := filepath.Join(b.TempDir(), "out.gguf")
			var baseline benchmarkRound
			if *baselineScript != "" {
				baseline = newCommandRound(b, testenv.FindPython(b), *baselineScript, from, "--outfile", out, "--outtype", c.format)
			}
			compareAlternately(b, withOutputRemoved(out, newCommandRound(b, host, "convert", from, out, "--type", c.format)), withOutputRemoved(out, baseline))
		})
	}
}

// BenchmarkQuantize quantizes an F16 file to each format.
func BenchmarkQuantize(b *testing.B) {
	host := buildHost(b)
	for _, m := range []struct {
		name string
		path func(*testing.B) string
	}{
		{"135M", func(b *testing.B) string { return downloadModel(b, smallModel) }},
		// Unlike the real small models, this one has rows that are whole blocks of the K formats.
		{"wide", func(b *testing.B) string {
			return testenv.SynthesizeModel(b, "llama", "--size", "real", "--layers", "8", "--set", "V=16384", "--type", "q8_0")
		}},
	} {
		b.Run(m.name, func(b *testing.B) {
			from := convertModel(b, host, m.path(b), "f16")
			out := filepath.Join(b.TempDir(), "out.gguf")
			for _, format := range []string{"q8_0", "q4_0", "q4_k_m"} {
				b.Run(format, func(b *testing.B) {
					compareAlternately(b, withOutputRemoved(out, newCommandRound(b, host, "convert", from, out, "--type", format)),
						withOutputRemoved(out, newCommandRound(b, getBaselinePath("llama-quantize"), from, out, format, threads)))
				})
			}
			b.Run("q4nx", func(b *testing.B) {
				compareAlternately(b, withOutputRemoved(out, newCommandRound(b, host, "convert", from, out, "--type", "q4nx")), nil)
			})
		})
	}
}

// BenchmarkCommand times the other commands that read a model.
func BenchmarkCommand(b *testing.B) {
	host := buildHost(b)
	text := readCorpus(b)
	model := convertModel(b, host, downloadModel(b, smallModel), "q8_0")
	tokenize := func(size int) (subject, baseline []string) {
		file := writeTempFile(b, "text", text.getPassage(1, size))
		return []string{"tokenize", "-m", model, "-f", file}, []string{"llama-tokenize", "-m", model, "-f", file, "--ids", "--no-escape"}
	}
	perplexity := func(context, chunks string) (subject, baseline []string) {
		args := []string{"-m", model, "-f", writeTempFile(b, "text", text.getPassage(1, 20e3)), "-c", context, "--chunks", chunks, "-t", threads}
		return append([]string{"perplexity", "--device", "cpu"}, args...), append([]string{"llama-perplexity"}, args...)
	}
	run := func(name string) func(subject, baseline []string) {
		return func(subject, baseline []string) {
			b.Run(name, func(b *testing.B) {
				var baselineRound benchmarkRound
				if baseline != nil {
					baselineRound = newCommandRound(b, getBaselinePath(baseline[0]), baseline[1:]...)
				}
				compareAlternately(b, newCommandRound(b, host, subject...), baselineRound)
			})
		}
	}
	run("tokenize/1KB")(tokenize(1e3))
	run("tokenize/10MB")(tokenize(10e6))
	for _, count := range []int{250, 2_500_000} {
		file := writeTempFile(b, "ids", string(encodeJSON(generateTokenIDs(1, count))))
		run(fmt.Sprint("decode/", count))([]string{"tokenize", "-m", model, "-f", file, "--decode"}, nil)
	}
	run("perplexity/128")(perplexity("128", "1"))
	run("perplexity/2048")(perplexity("512", "4"))
	run("run")([]string{"run", "-m", model, "--device", "cpu", "-n", "1", "Hello"}, nil)
	run("inspect/gguf")([]string{"inspect", model}, nil)
	run("inspect/directory")([]string{"inspect", downloadModel(b, largeModel)}, nil)
	run("pull/stored")([]string{"pull", smallModel}, nil)
	run("completion/script")([]string{"completion", "bash"}, nil)
	run("completion/flags")([]string{"complete", "--", "serve", "--c"}, nil)
	for _, name := range []string{"list", "devices", "version"} {
		run(name)([]string{name}, nil)
	}
}

// BenchmarkMeasuring times the benchmark commands, from start to exit. compare runs llama-bench itself,
// so it has no baseline.
func BenchmarkMeasuring(b *testing.B) {
	host := buildHost(b)
	for _, m := range []struct {
		name, prompt, decode string
		path                 func(*testing.B) string
	}{
		{"135M", "32", "8", func(b *testing.B) string { return convertModel(b, host, downloadModel(b, smallModel), "q8_0") }},
		{"1B", "256", "32", func(b *testing.B) string { return testenv.SynthesizeModel(b, "llama", "--size", "real") }},
	} {
		b.Run(m.name, func(b *testing.B) {
			flags := []string{"-m", m.path(b), "-t", threads, "-r", "1"}
			row := slices.Concat(flags, []string{"-p", m.prompt, "-n", m.decode})
			b.Run("bench", func(b *testing.B) {
				compareAlternately(b, newCommandRound(b, host, slices.Concat([]string{"bench", "--device", "cpu"}, row)...), newCommandRound(b, getBaselinePath("llama-bench"), row...))
			})
			compare := slices.Concat([]string{"compare", "--case", "p=" + m.prompt + ",n=" + m.decode}, flags)
			b.Run("compare", func(b *testing.B) { compareAlternately(b, newCommandRound(b, host, compare...), nil) })
		})
	}
}

// BenchmarkDiff compares a built-in plugin with activations from transformers.
func BenchmarkDiff(b *testing.B) {
	host := buildHost(b)
	for _, m := range []struct {
		name, ref string
		tokens    int
	}{{"135M", smallModel, 24}, {"360M", largeModel, 96}} {
		b.Run(m.name, func(b *testing.B) {
			model := downloadModel(b, m.ref)
			dump := filepath.Join(b.TempDir(), "dump.safetensors")
			script := []string{filepath.Join(testenv.FindRoot(b), "tools", "dump_activations.py"), model, dump, "--tokens"}
			for _, id := range generateTokenIDs(1, m.tokens) {
				script = append(script, strconv.Itoa(id))
			}
			testenv.Run(b, testenv.FindPython(b), script...)
			for _, device := range []string{"reference", "cpu"} {
				b.Run(device, func(b *testing.B) {
					compareAlternately(b, newCommandRound(b, host, "plugin", "diff", "built-in", "-m", model, "-a", dump, "--device", device), nil)
				})
			}
		})
	}
}

// BenchmarkTrust pins an executable plugin of the usual size, and of the largest. Pinning runs nothing.
func BenchmarkTrust(b *testing.B) {
	host := buildHost(b)
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		b.Setenv(name, b.TempDir())
	}
	for _, mebibytes := range []int{16, 128} {
		b.Run(fmt.Sprint(mebibytes, "MiB"), func(b *testing.B) {
			compareAlternately(b, newCommandRound(b, host, "plugin", "trust", writeTempFile(b, "mine.exe", strings.Repeat("x", mebibytes<<20))), nil)
		})
	}
}

// BenchmarkPlugin times a plugin author's edit-build-check cycle. Each round changes the source, and so the module.
func BenchmarkPlugin(b *testing.B) {
	host := buildHost(b)
	dir := filepath.Join(b.TempDir(), "mine")
	module := filepath.Join(b.TempDir(), "mine.wasm")
	create := withOutputRemoved(dir, newCommandRound(b, host, "plugin", "new", dir, "--arch", "mine"))
	build := func(b *testing.B, output ...string) benchmarkRound {
		return func(round int) time.Duration {
			edit := fmt.Sprintf("package main\n\nvar edited int64\n\nfunc init() { edited = %d }\n", time.Now().UnixNano())
			panicOnError(os.WriteFile(filepath.Join(dir, "edit.go"), []byte(edit), 0o600))
			return newCommandRound(b, host, append([]string{"plugin", "build", dir, "-o"}, output...)...)(round)
		}
	}
	create(0)
	build(b, module)(0)
	b.Run("new", func(b *testing.B) { compareAlternately(b, create, nil) })
	b.Run("build", func(b *testing.B) { compareAlternately(b, build(b, module), nil) })
	b.Run("build/process", func(b *testing.B) {
		compareAlternately(b, build(b, filepath.Join(b.TempDir(), "mine.exe"), "--process"), nil)
	})
	for _, name := range []string{"check", "graph"} {
		b.Run(name, func(b *testing.B) { compareAlternately(b, newCommandRound(b, host, "plugin", name, module), nil) })
	}
	b.Run("list", func(b *testing.B) { compareAlternately(b, newCommandRound(b, host, "plugin", "list"), nil) })
}

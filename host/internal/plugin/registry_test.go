package plugin

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost"
	"github.com/archhost/archhost/abi"
)

func buildContextLength(t *testing.T, p *Plugin) int {
	t.Helper()
	graph, err := p.Build(t.Context(), abi.BuildRequest{})
	if err != nil {
		t.Fatal(err)
	}
	return graph.Context
}

func TestDiscoveryOrder(t *testing.T) {
	t.Chdir(t.TempDir())
	optionDirectory := t.TempDir()
	modelDirectory := t.TempDir()
	order := []string{optionDirectory, filepath.Join(filepath.Dir(must(os.Executable())), "plugins"), must(configPath("plugins"))}
	for i, dir := range append(order, localDirectory, modelDirectory) {
		writeFile(t, filepath.Join(dir, "own.wasm"), newModule("llama", i+1))
	}
	writeFile(t, filepath.Join(modelDirectory, "novel.wasm"), newModule("novel", 9))
	r := openRegistry(optionDirectory)
	for i, dir := range order {
		p := must(r.Find(t.Context(), "llama", modelDirectory))
		if buildContextLength(t, p) != i+1 {
			t.Errorf("chose %s, expected the plugin in %s", p.Path, dir)
		}
		os.RemoveAll(dir)
	}
	if p := must(r.Find(t.Context(), "llama", modelDirectory)); p.Path != BuiltIn {
		t.Errorf("chose %s over the built-in plugin", p.Path)
	}
	if p := must(r.Find(t.Context(), "novel", modelDirectory)); buildContextLength(t, p) != 9 {
		t.Errorf("chose %s, expected the plugin beside the weights", p.Path)
	}
	_, err := r.Find(t.Context(), "novel", "")
	if expectError(t, err, "no plugin for the architecture \"novel\"; `host plugin list`"); !errors.Is(err, ErrNotFound) {
		t.Error("the error is not ErrNotFound")
	}
	if _, err := Open(Options{Dirs: []string{optionDirectory}}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing directory in Options.Dirs: got %v", err)
	}
}

func TestLocalDirectoryOnlyAddsArchitectures(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFile(t, filepath.Join(localDirectory, "by-name.wasm"), newModule("llama", 1))
	writeFile(t, filepath.Join(localDirectory, "by-model-type.wasm"), bytes.ReplaceAll(newModule("other", 2), []byte(`"other_type"`), []byte(`"qwen2"     `)))
	if p := must(openRegistry().Find(t.Context(), "other", "")); !slices.Equal(p.Architecture.ModelTypes, []string{"qwen2"}) {
		t.Errorf("the added architecture has the model types %v, expected qwen2", p.Architecture.ModelTypes)
	}
	if p := must(openRegistry().Find(t.Context(), "llama", "")); p.Path != BuiltIn {
		t.Errorf("%s replaced the built-in architecture", p.Path)
	}
	_, _, err := openRegistry().Importer("", "")(t.Context(), "qwen2", abi.ImportRequest{})
	expectError(t, err, "plugin qwen2 (built-in)")
	if p := must(openRegistry(localDirectory).Find(t.Context(), "llama", "")); p.Path == BuiltIn {
		t.Error("the directory was passed as an option, but did not replace the built-in architecture")
	}

	bundle := archhost.Bundle
	t.Cleanup(func() { archhost.Bundle = bundle })
	archhost.Bundle = nil
	_, err = openRegistry().Find(t.Context(), "llama", "")
	expectError(t, err, "skipped built-in")
}

func TestAddedAndReplacedFiles(t *testing.T) {
	dir := t.TempDir()
	var log bytes.Buffer
	r := must(Open(Options{Dirs: []string{dir}, Log: zerolog.New(&log)}))
	writeFile(t, filepath.Join(dir, "a broken.wasm"), []byte("half a download"))
	_, err := r.Find(t.Context(), "novel", "")
	expectError(t, err, "skipped "+filepath.Join(dir, "a broken.wasm"))

	path := writeFile(t, filepath.Join(dir, "novel.wasm"), newModule("novel", 1))
	old := must(r.Find(t.Context(), "novel", ""))
	writeFile(t, path, newModule("novel", 2))
	replaced := must(r.Find(t.Context(), "novel", ""))
	if a, b := buildContextLength(t, old), buildContextLength(t, replaced); a != 1 || b != 2 {
		t.Errorf("the old plugin gives graph %d and the new one graph %d", a, b)
	}
	if text := log.String(); strings.Count(text, "skipped a plugin") != 1 || !strings.Contains(text, computeChecksum(newModule("novel", 2))) {
		t.Errorf("expected one warning, and the checksum of the plugin chosen, in:\n%s", text)
	}
}

func TestImporter(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "one.wasm"), newModule("one", 1))
	writeFile(t, filepath.Join(dir, "two.wasm"), newModule("two", 2))
	for override, expected := range map[string]string{"": "two", "one": "one"} {
		architecture, mapping, err := openRegistry(dir).Importer("", override)(t.Context(), "two_type", abi.ImportRequest{})
		if err != nil || architecture != expected || (mapping.Vocabulary == 1) != (expected == "one") {
			t.Errorf("with the override %q: got %q, %+v, %v", override, architecture, mapping, err)
		}
	}
	_, _, err := openRegistry(dir).Importer("", "")(t.Context(), "three_type", abi.ImportRequest{})
	expectError(t, err, `no plugin for the model type "three_type"`)
}

func TestBuildChecksWeightsAgainstTheFile(t *testing.T) {
	weight := abi.Node{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "w", Shape: []int{4}}, At: "mine.go:7"}
	module := newModule("a", 1, weight, abi.Node{Op: abi.OpAdd, Inputs: []int{0, 1}})
	p := must(openRegistry().Load(t.Context(), writeFile(t, filepath.Join(t.TempDir(), "a.wasm"), module))).Plugin("a")
	_, err := p.Build(t.Context(), abi.BuildRequest{Tensors: []abi.TensorInfo{{Name: "w", Shape: []int{3}}}})
	expectError(t, err, `mine.go:7 (node 1): weight "w": `)
	expectError(t, err, "[4], file has [3]")
}

func TestCommonKeysAreNotIgnored(t *testing.T) {
	p := must(openRegistry().Load(t.Context(), writeFile(t, filepath.Join(t.TempDir(), "a.wasm"), newModule("a", 1)))).Plugin("a")
	_, err := p.Build(t.Context(), abi.BuildRequest{Prefix: "a.", Keys: abi.Metadata{"pooling_type": int64(3)}})
	expectError(t, err, "a.pooling_type = 3")

	causal := &abi.Entry{Nodes: []abi.Node{{Op: abi.OpAttention, Attrs: abi.Attrs{Mode: abi.Causal}}}}
	expectError(t, checkCommonKeys(abi.BuildRequest{Keys: abi.Metadata{"attention.causal": false}}, causal), "attention.causal = false")
}

// BenchmarkLoad measures all that a compiled plugin adds to the first load of a process, for a
// model of 48 layers with experts.
func BenchmarkLoad(b *testing.B) {
	vocabulary := 100
	for name, step := range map[string]int{"new model": 1, "known model": 0} {
		load := func() {
			p := must(openRegistry().Find(b.Context(), "qwen3moe", ""))
			p.Architecture.Example["block_count"] = int64(48)
			vocabulary += step
			must(p.Build(b.Context(), abi.BuildRequest{Keys: p.Architecture.Example, Vocabulary: vocabulary, NoFile: true}))
		}
		load()
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				load()
			}
		})
	}
}

// The first load compiles the core and one part, in a time proportional to their code. Release f3b4151 had one module.
func TestBundleCompilesNoMoreCodeThanTheFirstRelease(t *testing.T) {
	const firstReleaseBytes = 2_669_900
	measureCode := func(name string) int {
		const codeSection = 10
		module := must(readBundleFile(archhost.Bundle, name+".wasm"))[8:] // after the magic number and the version
		for {
			size, sizeLength := binary.Uvarint(module[1:])
			if module[0] == codeSection {
				return int(size)
			}
			module = module[1+sizeLength+int(size):]
		}
	}
	var partNames map[string]string
	if err := json.Unmarshal(must(readBundleFile(archhost.Bundle, archhost.BundleIndex)), &partNames); err != nil || len(partNames) == 0 {
		t.Fatalf("the index is %v: %v", partNames, err)
	}
	coreBytes := measureCode(archhost.BundleCore)
	for architecture, name := range partNames {
		if size := coreBytes + measureCode(name); size > firstReleaseBytes {
			t.Errorf("%s has %d bytes of code, %d of them in the core; expected at most %d", architecture, size, coreBytes, firstReleaseBytes)
		}
	}
}

package parity

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/plugins/syntax"
)

// The other tests call the plugins' source, so this one shows that the embedded bundle is equivalent to it.
func TestBundleMatchesSource(t *testing.T) {
	t.Parallel()
	bundle := must(must(plugin.Open(plugin.Options{}))(t).Load(t.Context(), plugin.BuiltIn))(t)
	var described []abi.Architecture
	for _, arch := range plugins.All() {
		arch.Syntaxes = slices.Concat(arch.Syntaxes, syntax.All())
		described = append(described, arch.Describe())
	}
	expectSameResponse(t, "describe", described, bundle.Architectures)

	expectSameGraph := func(label string, r abi.BuildRequest) {
		source := loadArchitecture(t, r.Architecture)
		bundled := bundle.Plugin(r.Architecture)
		expectSameResponse(t, label, clearSourcePositions(must(source.Build(t.Context(), r))(t)), clearSourcePositions(must(bundled.Build(t.Context(), r))(t)))
	}
	for _, arch := range described {
		expectSameGraph("example "+arch.Name, abi.BuildRequest{Architecture: arch.Name, Keys: arch.Example, Vocabulary: 64, NoFile: true})
	}
	for name, c := range builtInCheckpoints() {
		golden := readCheckpoint(t, name)
		if golden.Pooling != "" { // the host adds the pooling mode to such a model's config
			continue
		}
		source := loadArchitecture(t, c.arch)
		r := abi.ImportRequest{Architecture: c.arch, Format: abi.FormatHuggingFace, Config: golden.Config}
		for _, tensor := range golden.Tensors {
			r.Tensors = append(r.Tensors, abi.TensorInfo{Name: tensor.Name, Shape: tensor.Shape, Type: "F32"})
		}
		expectSameResponse(t, "import "+name, must(source.Import(t.Context(), r))(t), must(bundle.Plugin(c.arch).Import(t.Context(), r))(t))
		expectSameGraph("build "+name, openModel(t, golden.writeDirectory(t), c.arch, source, checkpointContext).newBuildRequest())
	}
	for name, c := range imageCheckpoints {
		m := openModel(t, readCheckpoint(t, name).writeDirectory(t), c.arch, bundle.Plugin(c.arch), checkpointContext)
		check(t, m.ProjectorError)
		expectSameGraph("build "+name, m.newBuildRequest())
	}
}

// clearSourcePositions lets a plugin's line numbers change without a new bundle.
func clearSourcePositions(g *abi.Graph) *abi.Graph {
	for _, e := range g.Entries {
		for i := range e.Nodes {
			e.Nodes[i].At = ""
		}
	}
	return g
}

func expectSameResponse(t *testing.T, label string, source, bundle any) {
	t.Helper()
	if !bytes.Equal(must(json.Marshal(source))(t), must(json.Marshal(bundle))(t)) {
		t.Fatalf("%s: the bundle's response differs from the source's; run `go generate ./plugins`", label)
	}
}

package parity

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/internal/testenv"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

// architecture is a plugin's two calls. *plugin.Plugin makes them in the sandbox.
type architecture interface {
	Build(context.Context, abi.BuildRequest) (*abi.Graph, error)
	Import(context.Context, abi.ImportRequest) (*abi.Mapping, error)
}

// nativePlugin calls a built-in plugin's source.
type nativePlugin struct{ arch sdk.Arch }

func (n nativePlugin) Build(_ context.Context, r abi.BuildRequest) (*abi.Graph, error) {
	return n.arch.Graph(r)
}

func (n nativePlugin) Import(_ context.Context, r abi.ImportRequest) (*abi.Mapping, error) {
	return n.arch.Mapping(r)
}

var examples = []string{"gptneox"}

// loadArchitecture returns a built-in plugin, or one of the examples built as a third-party wasm module.
func loadArchitecture(t *testing.T, name string) architecture {
	t.Helper()
	if !slices.Contains(examples, name) {
		return nativePlugin{must(sdk.Find(plugins.All(), name))(t)}
	}
	return loadSandboxed(t, buildExample(t, name), name)
}

func loadSandboxed(t testing.TB, path, name string) *plugin.Plugin {
	t.Helper()
	p := must(must(plugin.Open(plugin.Options{}))(t).Load(t.Context(), path))(t).Plugin(name)
	if p == nil {
		t.Fatalf("%s has no architecture %s", path, name)
	}
	return p
}

// buildExample builds an example's module, unless ARCHHOST_TEST_EXAMPLES has a prebuilt one.
func buildExample(t *testing.T, name string) string {
	t.Helper()
	if dir := os.Getenv("ARCHHOST_TEST_EXAMPLES"); dir != "" {
		return filepath.Join(dir, name+".wasm")
	}
	if _, err := exec.LookPath("go"); err != nil {
		testenv.SkipUnlessStrict(t, "needs Go, or ARCHHOST_TEST_EXAMPLES set to a directory with %s.wasm", name)
	}
	path := filepath.Join(t.TempDir(), name+".wasm")
	build := exec.CommandContext(t.Context(), "go", "build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -buildid=", "-o", path)
	build.Dir = filepath.Join(testenv.FindRoot(t), "examples", name)
	build.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", build, err, out)
	}
	return path
}

// model is an open file with the plugin that reads it.
type model struct {
	*modelfile.File
	plugin  architecture
	context int
	threads int // of the cpu device; one suits tests that run in parallel, and 0 is all
}

func openModel(t *testing.T, path, name string, arch architecture, positions int) model {
	t.Helper()
	file, err := modelfile.Open(t.Context(), path, func(ctx context.Context, _ string, r abi.ImportRequest) (string, *abi.Mapping, error) {
		r.Architecture = name
		mapping, err := arch.Import(ctx, r)
		if err != nil {
			err = fmt.Errorf("%s: %w", name, err)
		}
		return name, mapping, err
	})
	check(t, err)
	t.Cleanup(func() { check(t, file.Close()) })
	return model{file, arch, positions, 1}
}

func (m model) newBuildRequest() abi.BuildRequest { return m.BuildRequest(m.Architecture, m.context) }

func (m model) buildGraph(t *testing.T) *abi.Graph {
	t.Helper()
	return must(m.plugin.Build(t.Context(), m.newBuildRequest()))(t)
}

// A mutation returns a graph with one plausible bug. It is a negative control: the comparison that passes the
// correct graph must fail this one.
type mutation func(*testing.T, model) *abi.Graph

// withKey builds the model as if a key had another value, or, for nil, were absent.
func withKey(key string, value any) mutation {
	return func(t *testing.T, m model) *abi.Graph {
		request := m.newBuildRequest()
		request.Keys[key] = value
		if value == nil {
			delete(request.Keys, key)
		}
		return must(m.plugin.Build(t.Context(), request))(t)
	}
}

// withoutTensor builds the model as if the file lacked a tensor.
func withoutTensor(name string) mutation {
	return func(t *testing.T, m model) *abi.Graph {
		request := m.newBuildRequest()
		request.Tensors = slices.DeleteFunc(request.Tensors, func(info abi.TensorInfo) bool { return info.Name == name })
		return must(m.plugin.Build(t.Context(), request))(t)
	}
}

// withEditedNodes edits every node that has the op.
func withEditedNodes(op abi.Op, edit func(n *abi.Node, all []abi.Node)) mutation {
	return func(t *testing.T, m model) *abi.Graph {
		g := m.buildGraph(t)
		for _, e := range g.Entries {
			for i := range e.Nodes {
				if e.Nodes[i].Op == op {
					edit(&e.Nodes[i], e.Nodes)
				}
			}
		}
		return g
	}
}

var withWrongRopeStyle = withEditedNodes(abi.OpRope, func(n *abi.Node, _ []abi.Node) {
	n.Mode = map[abi.Mode]abi.Mode{abi.Adjacent: abi.Halves, abi.Halves: abi.Adjacent}[n.Mode]
})

// withSwappedHalves exchanges the two equal parts of the op's output, such as gate and up.
func withSwappedHalves(of abi.Op) mutation {
	return withEditedNodes(abi.OpSlice, func(n *abi.Node, all []abi.Node) {
		if all[n.Inputs[0]].Op == of {
			n.Start = n.Count - n.Start
		}
	})
}

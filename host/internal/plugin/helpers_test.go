package plugin

import (
	"encoding/json"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/testwasm"
	"github.com/archhost/archhost/internal/worker"
)

// toolEnvironment is the environment before TestMain redirects the user's directories, which hold Go's caches.
var toolEnvironment = os.Environ()

func TestMain(m *testing.M) {
	worker.Main()
	home, err := os.MkdirTemp("", "home")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(home)
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "AppData", "LocalAppData"} {
		os.Setenv(name, home)
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openRegistry(dirs ...string) *Registry {
	return must(Open(Options{Dirs: dirs, Log: zerolog.Nop()}))
}

func writeFile(t *testing.T, path string, content []byte) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// expectError checks that err is one printable line that contains expected.
func expectError(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) || strings.ContainsAny(err.Error(), "\n\x1b") {
		t.Errorf("got %q, expected one line with %q", err, expected)
	}
}

// newModule returns a wasm module whose graph has the given context length, which identifies it in tests.
func newModule(architecture string, context int, nodes ...abi.Node) []byte {
	nodes = append([]abi.Node{{Op: abi.OpInput, Attrs: abi.Attrs{Name: "x"}}}, nodes...)
	return testwasm.NewConstantModule(string(must(json.Marshal(abi.Response{
		ABI:           abi.Version,
		Architectures: []abi.Architecture{{Name: architecture, ModelTypes: []string{architecture + "_type"}}},
		Graph: &abi.Graph{ABI: abi.Version, Context: context, Entries: []abi.Entry{
			{Name: abi.EntryMain, Nodes: nodes, Outputs: map[string]int{"y": len(nodes) - 1}},
		}},
		Mapping: &abi.Mapping{Vocabulary: context},
	}))))
}

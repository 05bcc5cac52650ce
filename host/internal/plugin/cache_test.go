package plugin

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
)

func setCacheDirectory(t *testing.T, directory string) {
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "LocalAppData"} {
		t.Setenv(name, directory)
	}
}

// readCacheFiles returns the contents of the non-empty files under directory, by path.
func readCacheFiles(t *testing.T, directory string) map[string][]byte {
	files := map[string][]byte{}
	err := filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && must(entry.Info()).Size() > 0 {
			files[path], err = os.ReadFile(path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestResponsesAreCached(t *testing.T) {
	m := must(openRegistry().Load(t.Context(), writeFile(t, filepath.Join(t.TempDir(), "a.wasm"), newModule("a", 1))))
	buildContextLength(t, m.Plugin("a"))
	m.code = nil // so that only the cache can respond
	if actual := buildContextLength(t, m.Plugin("a")); actual != 1 {
		t.Errorf("the cached graph has the context %d, expected 1", actual)
	}
}

func TestCorruptResponsesAreRecomputed(t *testing.T) {
	directory := t.TempDir()
	setCacheDirectory(t, directory)
	path := writeFile(t, filepath.Join(t.TempDir(), "a.wasm"), newModule("a", 2))
	buildContextLength(t, must(openRegistry().Load(t.Context(), path)).Plugin("a"))

	corrupted := 0
	for file, content := range readCacheFiles(t, directory) {
		// One flipped bit, which leaves a valid graph.
		if changed := bytes.Replace(content, []byte(`"context":2`), []byte(`"context":3`), 1); !bytes.Equal(changed, content) {
			writeFile(t, file, changed)
			corrupted++
		}
	}
	if actual := buildContextLength(t, must(openRegistry().Load(t.Context(), path)).Plugin("a")); actual != 2 || corrupted != 2 {
		t.Errorf("with %d of 2 responses corrupted, the graph has the context %d, expected 2", corrupted, actual)
	}
}

// wazero's own checksum covers its machine code, but not the function offsets that precede it.
func TestCorruptMachineCodeIsRecompiled(t *testing.T) {
	directory := t.TempDir()
	setCacheDirectory(t, directory)
	p := must(openRegistry().Load(t.Context(), writeFile(t, filepath.Join(t.TempDir(), "a.wasm"), newModule("a", 2)))).Plugin("a")
	var path string
	var original []byte
	for file, content := range readCacheFiles(t, directory) {
		if strings.Contains(file, "wazero-") {
			path = file
			original = content
		}
	}
	if path == "" {
		t.Fatal("the cache has no compiled code")
	}
	const magicLength, countLength, offsetLength = len("WAZEVO"), 4, 8
	offsetTable := magicLength + 1 + int(original[magicLength]) + countLength
	for i, index := range []int{offsetTable, offsetTable + offsetLength, len(original) / 2} {
		corrupt := bytes.Clone(original)
		corrupt[index] ^= 0x10
		writeFile(t, path, corrupt)
		graph, err := p.Build(t.Context(), abi.BuildRequest{Vocabulary: i}) // a new request, so that the module runs
		if err != nil || graph.Context != 2 || !bytes.Equal(must(os.ReadFile(path)), original) {
			t.Errorf("with a bit flipped at offset %d, the module was not recompiled: %v", index, err)
		}
	}
}

func TestPluginsRunWithoutCacheDirectory(t *testing.T) {
	path := writeFile(t, filepath.Join(t.TempDir(), "a.wasm"), newModule("a", 1))
	setCacheDirectory(t, path) // a regular file, so that no directory can be created
	if actual := buildContextLength(t, must(openRegistry().Load(t.Context(), path)).Plugin("a")); actual != 1 {
		t.Errorf("the graph has the context %d, expected 1", actual)
	}
}

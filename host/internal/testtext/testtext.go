// Package testtext provides tests with real text and with the public vocabularies in the shared directory.
package testtext

import (
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/internal/testenv"
)

// GetVocabularyPath returns the GGUF file of a vocabulary, such as "gpt-2".
func GetVocabularyPath(t testing.TB, name string) string {
	return testenv.FindSharedData(t, "data", "vocab", "ggml-vocab-"+name+".gguf")
}

// ReadMetadata returns the metadata of a vocabulary.
func ReadMetadata(t testing.TB, name string) abi.Metadata {
	data, err := readVocabularyFile(t, name)
	if err != nil {
		t.Fatal(err)
	}
	file, err := gguf.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return file.Metadata
}

// readVocabularyFile returns the bytes of a vocabulary's GGUF file. The largest ones are stored with gzip.
func readVocabularyFile(t testing.TB, name string) ([]byte, error) {
	file, err := os.Open(filepath.Join(testenv.FindSharedData(t, "data", "vocab"), "ggml-vocab-"+name+".gguf.gz"))
	if errors.Is(err, fs.ErrNotExist) {
		return os.ReadFile(GetVocabularyPath(t, name))
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	reader, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

// ReadGoFiles returns the concatenated files with extension under GOROOT/dir.
func ReadGoFiles(t testing.TB, dir, extension string) string {
	root := strings.TrimSpace(string(testenv.Run(t, "go", "env", "GOROOT")))
	var text []byte
	err := filepath.WalkDir(filepath.Join(root, dir), func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, extension) {
			var file []byte
			file, err = os.ReadFile(path)
			text = append(text, file...)
		}
		return err
	})
	if err != nil || len(text) == 0 {
		t.Fatalf("no %s files under %s: %v", extension, dir, err)
	}
	return string(text)
}

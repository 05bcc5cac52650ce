package q4nx_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/model/q4nx"
)

// The plugin, not the host, knows what a checkpoint's config.json calls the scale.
func TestForeignDirectoryIsRejectedIfItsPluginFindsAnEmbeddingScale(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"config.json": `{"model_type": "toy"}`, q4nx.FileName: "\x02\x00\x00\x00\x00\x00\x00\x00{}"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for key, expected := range map[string]error{"embedding_length": nil, "embedding_scale": q4nx.ErrForeign} {
		model, err := modelfile.Open(t.Context(), dir, func(context.Context, string, abi.ImportRequest) (string, *abi.Mapping, error) {
			return "toy", &abi.Mapping{Keys: abi.Metadata{key: 12.0}}, nil
		})
		if !errors.Is(err, expected) {
			t.Errorf("with %s: got %v, expected %v", key, err, expected)
		}
		if err == nil {
			model.Close()
		}
	}
}

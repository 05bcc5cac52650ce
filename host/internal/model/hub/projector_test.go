package hub

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestChooseProjector(t *testing.T) {
	files := listing{}
	for _, name := range []string{"mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf", "mmproj-M-7B-Q8_0.gguf", "own/mmproj.gguf", "mmproj.txt"} {
		files[name] = remoteFile{}
	}
	for entry, expected := range map[string]string{
		"M-27B-Q4_K_M.gguf": "mmproj-M-7B-Q8_0.gguf", "M.f32.gguf": "mmproj-F32.gguf", "own/M-F32.gguf": "own/mmproj.gguf",
		"BF16/M-BF16-00001-of-00002.gguf": "mmproj-BF16.gguf",
	} {
		if actual := files.chooseProjector(entry); actual != expected {
			t.Errorf("%s gets %q, expected %s", entry, actual, expected)
		}
	}
	if actual := (listing{"other/mmproj.gguf": {}}).chooseProjector("M.gguf"); actual != "" {
		t.Errorf("got %q from a directory that is not an ancestor of the model", actual)
	}
}

func TestImageFilesAreAddedToStoredModel(t *testing.T) {
	m := newMock(t, "M-Q4_K_M.gguf", "mmproj-F16.gguf", "config.json", "model.safetensors", "preprocessor_config.json")
	for model, name := range map[string]string{ref: "preprocessor_config.json", ref + ":Q4_K_M": "mmproj-F16.gguf"} {
		modelPath, err := Resolve(t.Context(), model, nil)
		must(t, err)
		t.Setenv("HF_HUB_OFFLINE", "1")
		if _, err := ResolveProjector(t.Context(), model, modelPath, nil); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("offline, the error is %v, expected one that names %s", err, name)
		}
		_, err = Resolve(t.Context(), model, nil)
		must(t, err)
		t.Setenv("HF_HUB_OFFLINE", "")
		path, err := ResolveProjector(t.Context(), model, modelPath, nil)
		must(t, err)
		if model == ref {
			path = filepath.Join(modelPath, path, name)
		}
		if content, err := os.ReadFile(path); string(content) != m.files[name] {
			t.Errorf("%s does not have the content of %s: %v", path, name, err)
		}
		m.requests = nil
		_, err = ResolveProjector(t.Context(), model, modelPath, nil)
		must(t, err)
		m.checkRequests(t)
	}
}

package hub

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// mock serves the repository me/model as the Hub does, with two files in each listing page.
type mock struct {
	*httptest.Server
	cache string

	mu     sync.Mutex
	commit string
	files  map[string]string
	// requests has the path and range of each request for a file.
	requests []string
	// intercept may handle a request in place of the mock.
	intercept func(w http.ResponseWriter, r *http.Request) (done bool)
}

var weights = strings.Repeat("0123456789", 1000)

func newMock(t *testing.T, names ...string) *mock {
	m := &mock{commit: strings.Repeat("a", 40), files: map[string]string{}}
	for _, name := range names {
		m.files[name] = name + weights
	}
	m.Server = httptest.NewServer(m)
	t.Cleanup(m.Close)
	home := filepath.Join(t.TempDir(), "my models")
	m.cache = filepath.Join(home, "hub")
	for _, name := range []string{
		"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
	} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_ENDPOINT", m.URL)
	t.Setenv("HF_HOME", home)
	firstBackoff = time.Millisecond
	return m
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	name, isFile := strings.CutPrefix(r.URL.Path, "/me/model/resolve/"+m.commit+"/")
	if isFile {
		m.requests = append(m.requests, strings.TrimSpace(name+" "+r.Header.Get("Range")))
	}
	switch {
	case m.intercept != nil && m.intercept(w, r):
	case isFile:
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(m.files[name]))
	case r.URL.Path == "/api/models/me/model/revision/main":
		fmt.Fprintf(w, `{"sha": %q}`, m.commit)
	case r.URL.Path == "/api/models/me/model/tree/"+m.commit:
		names := filter(slices.Sorted(maps.Keys(m.files)), func(name string) bool { return name > r.FormValue("cursor") })
		if len(names) > 2 {
			names = names[:2]
			query := r.URL.Query()
			query.Set("cursor", names[1])
			w.Header().Set("Link", fmt.Sprintf(`<%s%s?%s>; rel="next"`, m.URL, r.URL.Path, query.Encode()))
		}
		var page []any
		for _, name := range names {
			f := m.describe(name)
			entry := map[string]any{"type": "file", "path": name, "size": f.Size, "oid": f.GitID}
			if f.SHA256 != "" {
				entry["lfs"] = map[string]any{"oid": f.SHA256, "size": f.Size}
			}
			page = append(page, entry)
		}
		_ = json.NewEncoder(w).Encode(page)
	default:
		w.WriteHeader(http.StatusUnauthorized)
	}
}

func (m *mock) describe(name string) remoteFile {
	content := m.files[name]
	sum := func(f remoteFile) string {
		digest := f.newDigest()
		digest.Write([]byte(content))
		return fmt.Sprintf("%x", digest.Sum(nil))
	}
	f := remoteFile{Size: int64(len(content))}
	f.GitID = sum(f)
	if filepath.Ext(name) != ".json" {
		f.SHA256 = sum(remoteFile{SHA256: "any"})
	}
	return f
}

// interceptFiles intercepts the first n requests for files.
func (m *mock) interceptFiles(n int, handler http.HandlerFunc) {
	m.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/resolve/") || len(m.requests) > n {
			return false
		}
		handler(w, r)
		return true
	}
}

func (m *mock) repository() repository { return (&settings{cache: m.cache}).getRepository("me/model") }

// checkResolves expects a reference to resolve to the named file, with its content.
func (m *mock) checkResolves(t *testing.T, ref, name string) {
	t.Helper()
	path, err := Resolve(t.Context(), ref, nil)
	if err != nil {
		t.Fatal(err)
	}
	if content, err := os.ReadFile(path); string(content) != m.files[name] {
		t.Fatalf("%s gives %s (%v), expected %s", ref, path, err, name)
	}
}

// checkRejected expects a reference to fail and to leave no model in the cache.
func (m *mock) checkRejected(t *testing.T, ref, expected string) {
	t.Helper()
	if _, err := Resolve(t.Context(), ref, nil); err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("%s: %v, expected %q", ref, err, expected)
	}
	if got := listStoredRefs(t); got != nil {
		t.Errorf("%s left the models %q", ref, got)
	}
}

func (m *mock) checkRequests(t *testing.T, expected ...string) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.Sort(m.requests); !slices.Equal(m.requests, expected) {
		t.Errorf("requests %q, expected %q", m.requests, expected)
	}
	m.requests = nil
}

func listStoredRefs(t *testing.T) (refs []string) {
	t.Helper()
	models, err := ListStored()
	must(t, err)
	for _, model := range models {
		refs = append(refs, model.Ref)
	}
	return refs
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

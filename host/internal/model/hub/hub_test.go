package hub

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/internal/atomicfile"
	"github.com/archhost/archhost/internal/testenv"
)

const ref = "hf:me/model"

func TestChoose(t *testing.T) {
	files := listing{}
	for _, name := range []string{
		"M-7B-Q4_K_M.gguf", "M-7B-UD-Q4_K_XL.gguf", "M-7B-IQ2_M.gguf", "M-7B-UD-IQ2_M.gguf", "m.f16.gguf", "mmproj-F16.gguf", "imatrix.gguf",
		"BF16/M-BF16-00001-of-00002.gguf", "BF16/M-BF16-00002-of-00002.gguf", "a-Q8_0.gguf", "b-Q8_0.gguf", "config.json",
		"mtp-M-7B-Q4_K_M.gguf", "MTP/mtp-M-7B-BF16.gguf", "dflash-M-7B-F16.gguf", "M-7B-MTP-Q6_K.gguf",
	} {
		files[name] = remoteFile{}
	}
	for quant, expected := range map[string]string{
		"": "M-7B-Q4_K_M.gguf", "q4_k_m": "M-7B-Q4_K_M.gguf", "Q4_K_XL": "M-7B-UD-Q4_K_XL.gguf", "IQ2_M": "M-7B-IQ2_M.gguf",
		"ud-iq2_m": "M-7B-UD-IQ2_M.gguf", "F16": "m.f16.gguf", "bf16": "BF16/M-BF16-00001-of-00002.gguf", "b-Q8_0.gguf": "b-Q8_0.gguf",
		"Q8_0": `"a-Q8_0.gguf" "b-Q8_0.gguf"`, "Q4_K": `one of ["BF16" "IQ2_M" "Q6_K" "Q4_K_M"`,
	} {
		if got, err := chooseModel(files.listModels(), quant); got.entry != expected && (err == nil || !strings.Contains(err.Error(), expected)) {
			t.Errorf("%q gives %q, %v; expected %s", quant, got.entry, err, expected)
		}
	}
}

func TestDirectoryIsDownloadedOnce(t *testing.T) {
	expectedFiles := []string{
		"1_Pooling/config.json", "arch.wasm", "config.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
		"model.safetensors.index.json", "tokenizer.json",
	}
	m := newMock(t, append(expectedFiles, "README.md", "consolidated.safetensors", "model.fp16.safetensors", "onnx/config.json", "pytorch_model.bin", "x-Q4_K_M.gguf")...)
	path, err := Resolve(t.Context(), ref, nil)
	must(t, err)
	m.checkRequests(t, expectedFiles...)
	for _, name := range expectedFiles {
		if content, err := os.ReadFile(filepath.Join(path, name)); string(content) != m.files[name] {
			t.Errorf("%s is wrong: %v", name, err)
		}
	}
	m.intercept = func(_ http.ResponseWriter, r *http.Request) bool { t.Errorf("asked for %s", r.URL); return true }
	if secondPath, err := Resolve(t.Context(), ref, nil); secondPath != path || !slices.Equal(listStoredRefs(t), []string{ref}) {
		t.Errorf("the second time: %s, %v; stored %q", secondPath, err, listStoredRefs(t))
	}

	// An older client leaves no listing.
	must(t, os.Remove(m.repository().treePath(m.commit)))
	m.Close()
	var log strings.Builder
	if secondPath, err := Resolve(t.Context(), ref, &log); secondPath != path || !strings.Contains(log.String(), "cannot reach") {
		t.Errorf("without a listing or a network: %s, %v, log %q", secondPath, err, &log)
	}
	must(t, os.Remove(filepath.Join(path, expectedFiles[4])))
	m.checkRejected(t, ref, "cannot reach")
	t.Setenv("HF_HUB_OFFLINE", "1")
	m.checkRejected(t, ref, "HF_HUB_OFFLINE")
}

func TestQuantizationsAndRevisions(t *testing.T) {
	first, second := "big #1/m-Q8_0-00001-of-00002.gguf", "big #1/m-Q8_0-00002-of-00002.gguf"
	m := newMock(t, first, second, "m-Q4_K_M.gguf")
	m.checkResolves(t, ref+":q8_0", first)
	m.checkRequests(t, first, second)

	t.Setenv("HF_HUB_OFFLINE", "1")
	m.checkResolves(t, ref, first)
	t.Setenv("HF_HUB_OFFLINE", "0")
	m.commit = strings.Repeat("b", 40)
	m.checkResolves(t, ref, "m-Q4_K_M.gguf")
	m.checkResolves(t, ref+":Q8_0", first)
	m.checkRequests(t, "m-Q4_K_M.gguf")

	m.commit = strings.Repeat("c", 40)
	m.files[first] = "new"
	_, err := Pull(t.Context(), "me/model:Q8_0", nil)
	must(t, err)
	m.checkResolves(t, ref+":Q8_0", first)
	m.checkRequests(t, first)
	if got := listStoredRefs(t); !slices.Equal(got, []string{ref + ":Q4_K_M", ref + ":Q8_0"}) {
		t.Errorf("stored %q", got)
	}
}

func TestResumeAfterDisconnectAndIdleTimeout(t *testing.T) {
	m := newMock(t, "m.gguf")
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5")
	m.interceptFiles(7, func(w http.ResponseWriter, r *http.Request) { // more often than maxAttempts
		at := 1000 * (len(m.requests) - 1)
		w.Header().Set("Content-Length", fmt.Sprint(len(m.files["m.gguf"])-at))
		w.WriteHeader(http.StatusPartialContent)
		fmt.Fprint(w, m.files["m.gguf"][at:at+1000])
		w.(http.Flusher).Flush()
		if at == 0 {
			<-r.Context().Done()
		}
	})
	m.checkResolves(t, ref, "m.gguf")
	expected := []string{"m.gguf"}
	for i := 1; i <= 7; i++ {
		expected = append(expected, fmt.Sprintf("m.gguf bytes=%d000-", i))
	}
	m.checkRequests(t, expected...)
}

func TestResumeFromIncompleteFile(t *testing.T) {
	whole := "m.gguf" + weights
	for name, c := range map[string]struct {
		partialContent string
		noRanges       bool
		requests       []string
	}{
		"valid prefix":   {whole[:100], false, []string{"m.gguf bytes=100-"}},
		"Range ignored":  {whole[:100], true, []string{"m.gguf bytes=100-"}},
		"complete":       {whole, false, nil},
		"corrupt prefix": {"junk", false, []string{"m.gguf", "m.gguf bytes=4-"}},
		"too long":       {whole + "!", false, []string{"m.gguf"}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t, "m.gguf")
			must(t, atomicfile.Write(m.repository().blobPath(m.describe("m.gguf"))+".incomplete", []byte(c.partialContent)))
			if c.noRanges {
				m.interceptFiles(1, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, whole) })
			}
			m.checkResolves(t, ref, "m.gguf")
			m.checkRequests(t, c.requests...)
		})
	}
}

func TestFailuresNameTheirCauseAndKeepCacheValid(t *testing.T) {
	for expected, handler := range map[string]http.HandlerFunc{
		"does not match its checksum": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, weights+weights) },
		"login page":                  func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>Sign in</html>") },
		"503":                         func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"gated; accept its terms": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Error-Code", "GatedRepo")
			w.WriteHeader(http.StatusUnauthorized)
		},
		"rate limit": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "86400")
			w.WriteHeader(http.StatusTooManyRequests)
		},
	} {
		m := newMock(t, "m.gguf")
		m.interceptFiles(maxAttempts, handler)
		m.checkRejected(t, ref, expected)
		m.intercept = nil
		m.checkResolves(t, ref, "m.gguf")
	}
}

func TestRetryAfterRateLimit(t *testing.T) {
	m := newMock(t, "m.gguf")
	m.interceptFiles(1, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("RateLimit", `"resolvers";r=0;t=1`)
		w.WriteHeader(http.StatusTooManyRequests)
	})
	var log strings.Builder
	start := time.Now()
	_, err := Resolve(t.Context(), ref, &log)
	if err != nil || time.Since(start) < time.Second || !strings.Contains(log.String(), "trying again in 1s") {
		t.Errorf("after %v: %v\n%s", time.Since(start), err, &log)
	}
}

func TestTokenGoesOnlyToTheHub(t *testing.T) {
	m := newMock(t, "m.gguf")
	must(t, atomicfile.Write(filepath.Join(m.cache, "..", "token"), []byte("\ufeffhf_test\r\n")))
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, cmp.Or(r.Header.Get("Authorization"), m.files["m.gguf"]))
	}))
	defer storage.Close()
	m.interceptFiles(1, func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Authorization"); got != "Bearer hf_test" {
			t.Errorf("the Hub got %q", got)
		}
		http.Redirect(w, r, storage.URL, http.StatusFound)
	})
	m.checkResolves(t, ref, "m.gguf")
}

func TestInvalidNamesAreRejected(t *testing.T) {
	m := newMock(t, "../../out-Q4_0.gguf", `a\..\..\out-Q4_1.gguf`, "/out-Q5_0.gguf", "m-Q8_0-00001-of-00002.gguf")
	for ref, expected := range map[string]string{
		ref + ":Q4_0": "outside its directory", ref + ":Q4_1": "outside its directory", ref + ":Q5_0": "outside its directory",
		ref + ":Q8_0": "lacks the shard", "hf:me/other": "not found, or private",
		"hf:model": "not of the form", "hf:../model": "not of the form", "hf:me/a--b": "not of the form", "hf:me/model/../x": "not of the form",
	} {
		m.checkRejected(t, ref, expected)
	}
	m.checkRequests(t)

	for expected, responses := range map[string][2]string{
		"40 hexadecimal":    {`{"sha": "../x"}`},
		"login page":        {"<html>"},
		"no valid checksum": {1: `[{"type": "file", "path": "m.gguf", "oid": "../../x"}]`},
		"gated":             {1: `[{"type": "file", "path": "m.gguf", "lfs": {"oid": "****"}}]`},
	} {
		m.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			response := responses[strings.Count(r.URL.Path, "/tree/")]
			if response != "" {
				fmt.Fprint(w, response)
			}
			return response != ""
		}
		m.checkRejected(t, ref, expected)
	}
}

// File locks belong to an open file, so goroutines contend for them as processes do.
func TestConcurrentPullsFetchOnce(t *testing.T) {
	m := newMock(t, "m.gguf")
	var group errgroup.Group
	for range 8 {
		group.Go(func() error { _, err := Pull(t.Context(), ref, nil); return err })
	}
	must(t, group.Wait())
	m.checkResolves(t, ref, "m.gguf")
	m.checkRequests(t, "m.gguf")
}

// A dangling link at the path makes both kinds of link fail, as on exFAT.
func TestFileThatCannotBeLinkedIsMoved(t *testing.T) {
	m := newMock(t, "m.gguf")
	path := m.repository().snapshotPath(m.commit, "m.gguf")
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.Symlink("nowhere", path))
	m.checkResolves(t, ref, "m.gguf")
	_, err := Pull(t.Context(), ref, nil)
	must(t, err)
	m.checkRequests(t, "m.gguf")
}

func TestPullRepairsCorruptFiles(t *testing.T) {
	zeroMiddle := func(content string) string { return content[:100] + strings.Repeat("\x00", 100) + content[200:] }
	truncate := func(content string) string { return content[:100] }
	for storage, link := range map[string]func(blob, path string) error{
		"symbolic link": os.Symlink,
		"hard link":     os.Link,
		"no blob":       os.Rename,
		"copy":          func(string, string) error { return nil },
	} {
		for _, corrupt := range []func(string) string{zeroMiddle, truncate} {
			m := newMock(t, "config.json", "model.safetensors")
			directory, err := Pull(t.Context(), ref, nil)
			must(t, err)
			for name, content := range m.files {
				path := filepath.Join(directory, name)
				must(t, os.Remove(path))
				must(t, link(m.repository().blobPath(m.describe(name)), path))
				must(t, os.WriteFile(path, []byte(corrupt(content)), 0o666))
			}
			var log strings.Builder
			_, err = Pull(t.Context(), ref, &log)
			must(t, err)
			expectedFiles := maps.Clone(m.files)
			expectedFiles["config.json"+backupSuffix] = corrupt(m.files["config.json"])
			for name, expected := range expectedFiles {
				if actual, err := os.ReadFile(filepath.Join(directory, name)); string(actual) != expected {
					t.Errorf("%s: %s has wrong content (%v)", storage, name, err)
				}
			}
			if strings.Count(log.String(), "does not match its checksum") != 2 {
				t.Errorf("%s: expected two mismatches in the log:\n%s", storage, &log)
			}
			m.requests = nil
			_, err = Pull(t.Context(), ref, nil)
			must(t, err)
			m.checkRequests(t)
		}
	}
}

func TestQuantizationThatIsBothWholeAndSplit(t *testing.T) {
	for _, directory := range []string{"", "Q2_K/"} {
		firstShard := directory + "m-q2_k-00001-of-00002.gguf"
		m := newMock(t, "m-q2_k.gguf", firstShard, directory+"m-q2_k-00002-of-00002.gguf")
		m.checkResolves(t, ref+":Q2_K", "m-q2_k.gguf")
		m.checkResolves(t, ref, "m-q2_k.gguf")
		m.checkRequests(t, "m-q2_k.gguf")
		m.checkResolves(t, ref+":"+firstShard, firstShard)
	}
}

func TestLargeFileIsRequestedInBoundedRanges(t *testing.T) {
	defer func(original int64) { maxRangeBytes = original }(maxRangeBytes)
	maxRangeBytes = 4000
	m := newMock(t, "m.gguf")
	m.checkResolves(t, ref, "m.gguf")
	m.checkRequests(t, "m.gguf bytes=0-3999", "m.gguf bytes=4000-7999", "m.gguf bytes=8000-10005")

	ignoresRange := newMock(t, "m.gguf")
	ignoresRange.interceptFiles(1, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, m.files["m.gguf"]) })
	ignoresRange.checkResolves(t, ref, "m.gguf")
	ignoresRange.checkRequests(t, "m.gguf bytes=0-3999")
}

func TestAdapterIsRejectedBeforeDownloading(t *testing.T) {
	adapter := []string{"adapter_config.json", "adapter_model.safetensors"}
	for _, names := range [][]string{adapter, append(adapter, "config.json", "model.safetensors")} {
		m := newMock(t, names...)
		m.checkRejected(t, ref, "adapter_config.json: PEFT adapters are not supported")
		m.checkRequests(t)
	}
	newMock(t, append(adapter, "merged-Q8_0.gguf")...).checkResolves(t, ref, "merged-Q8_0.gguf")
}

func TestMissingConfigFileIsDownloadedOrNamed(t *testing.T) {
	const name = "sentence_bert_config.json"
	m := newMock(t, "config.json", "model.safetensors", name)
	directory, err := Resolve(t.Context(), ref, nil)
	must(t, err)
	must(t, errors.Join(os.Remove(filepath.Join(directory, name)), os.Remove(m.repository().blobPath(m.describe(name)))))
	t.Setenv("HF_HUB_OFFLINE", "1")
	m.checkRejected(t, ref, name)
	t.Setenv("HF_HUB_OFFLINE", "0")
	m.requests = nil
	_, err = Resolve(t.Context(), ref, nil)
	must(t, err)
	m.checkRequests(t, name)
}

func TestFullDisk(t *testing.T) {
	if _, err := os.Stat("/dev/full"); errors.Is(err, os.ErrNotExist) {
		testenv.SkipUnlessStrict(t, "needs /dev/full")
	}
	m := newMock(t, "m.gguf")
	partial := m.repository().blobPath(m.describe("m.gguf")) + ".incomplete"
	must(t, os.MkdirAll(filepath.Dir(partial), 0o777))
	must(t, os.Symlink("/dev/full", partial))
	m.checkRejected(t, ref, "no space left on device; run the command again to resume")
	m.checkRequests(t, "m.gguf")
}

// This checks the protocol and both kinds of checksum against the Hub itself.
func TestRealDownloadIsUsableByHuggingFace(t *testing.T) {
	testenv.RequireDownloads(t)
	python := testenv.FindPython(t)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	const repo = "sentence-transformers/all-MiniLM-L6-v2"
	path, err := Resolve(t.Context(), Prefix+repo, nil)
	must(t, err)
	const script = "import sys, huggingface_hub as h; print(h.hf_hub_download(sys.argv[1], 'model.safetensors', local_files_only=True))"
	if got := strings.TrimSpace(string(testenv.Run(t, python, "-c", script, repo))); got != filepath.Join(path, "model.safetensors") {
		t.Errorf("huggingface_hub finds %s, not the file in %s", got, path)
	}
}

package diskcache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openDirectory(t *testing.T, cache *Cache, key string) *Directory {
	t.Helper()
	directory, err := cache.OpenDirectory(t.Context(), []byte(key))
	must(t, err)
	t.Cleanup(directory.Close)
	return directory
}

func commitFile(t *testing.T, cache *Cache, key string, size int) *Directory {
	t.Helper()
	directory := openDirectory(t, cache, key)
	must(t, os.MkdirAll(filepath.Join(directory.Path, "sub"), 0o700))
	must(t, os.WriteFile(filepath.Join(directory.Path, "sub", "file"), make([]byte, size), 0o600))
	directory.Commit()
	return directory
}

func TestCorruptValueIsRemoved(t *testing.T) {
	cache := New(t.TempDir(), 1<<20, zerolog.Nop())
	key := []byte("key")
	cache.Put(key, []byte("value"))
	if value, _ := cache.Get(key); string(value) != "value" {
		t.Fatalf("Get returns %q", value)
	}
	stored, err := os.ReadFile(cache.entryPath(key))
	must(t, err)
	corruptions := [][]byte{make([]byte, 4)}
	for i := range stored {
		flipped := bytes.Clone(stored)
		flipped[i] ^= 1
		corruptions = append(corruptions, flipped, stored[:i])
	}
	for _, corrupt := range corruptions {
		must(t, os.WriteFile(cache.entryPath(key), corrupt, 0o600))
		_, found := cache.Get(key)
		if _, err := os.Stat(cache.entryPath(key)); found || !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%q: found is %v, Stat returns %v", corrupt, found, err)
		}
	}
}

func TestEvictsLeastRecentlyUsed(t *testing.T) {
	cache := New(t.TempDir(), 3500, zerolog.Nop())
	for i, key := range []string{"a", "b", "c"} {
		cache.Put([]byte(key), make([]byte, 1000))
		must(t, os.Chtimes(cache.entryPath([]byte(key)), time.Time{}, time.Unix(int64(1000+i), 0)))
	}
	cache.Get([]byte("a"))
	cache.Put([]byte("d"), make([]byte, 1000))
	for key, expected := range map[string]bool{"a": true, "b": false, "c": true, "d": true} {
		if _, found := cache.Get([]byte(key)); found != expected {
			t.Errorf("%s: found is %v, expected %v", key, found, expected)
		}
	}
}

func TestUnusableCacheComputesAndWarnsOnce(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	var log strings.Builder
	cache := New(filepath.Join(file, "cache"), 1<<20, zerolog.New(&log))
	for range 2 {
		value, err := cache.GetOrCompute(nil, func() ([]byte, error) { return []byte("value"), nil })
		if string(value) != "value" || err != nil {
			t.Errorf("got %q, %v", value, err)
		}
	}
	if strings.Count(log.String(), `"warn"`) != 1 {
		t.Errorf("expected one warning in %s", &log)
	}
}

func TestFailedComputationIsNotStored(t *testing.T) {
	cache := New(t.TempDir(), 1<<20, zerolog.Nop())
	_, err := cache.GetOrCompute(nil, func() ([]byte, error) { return []byte("partial"), io.ErrUnexpectedEOF })
	if _, found := cache.Get(nil); found || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("found is %v, error %v", found, err)
	}
}

func TestChangedDirectoryIsCleared(t *testing.T) {
	cache := New(t.TempDir(), 1<<20, zerolog.Nop())
	for name, change := range map[string]func(path string) error{
		"flipped bit":      func(path string) error { return os.WriteFile(path, []byte{0, 1}, 0o600) },
		"missing file":     os.Remove,
		"uncommitted file": func(path string) error { return os.WriteFile(path+"2", nil, 0o600) },
	} {
		path := filepath.Join(commitFile(t, cache, name, 2).Path, "sub", "file")
		intact := openDirectory(t, cache, name)
		if intact.IsEmpty() {
			t.Fatal("a committed directory is a miss")
		}
		must(t, change(path))
		intact.Close()
		changed := openDirectory(t, cache, name)
		if files, err := os.ReadDir(changed.Path); !changed.IsEmpty() || len(files) > 0 || err != nil {
			t.Errorf("%s: the directory has %v, %v", name, files, err)
		}
	}
}

func TestOpenDirectoryIsNotEvicted(t *testing.T) {
	cache := New(t.TempDir(), 1500, zerolog.Nop())
	first := commitFile(t, cache, "first", 1000)
	commitFile(t, cache, "second", 1000)
	_, err := os.Stat(first.Path)
	must(t, err)
	first.Close()
	must(t, cache.evict())
	if _, err := os.Stat(first.Path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a closed directory over the budget: Stat returns %v", err)
	}
}

func TestDirectoryIsExclusiveUntilCommit(t *testing.T) {
	cache := New(t.TempDir(), 1<<20, zerolog.Nop())
	openDirectory(t, cache, "key")
	ctx, cancel := context.WithTimeout(t.Context(), 3*lockRetryInterval)
	defer cancel()
	if _, err := cache.OpenDirectory(ctx, []byte("key")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, expected to wait until the deadline", err)
	}
}

// Each goroutine has its own Cache and file locks, as a separate process would.
func TestConcurrentUseUnderEviction(t *testing.T) {
	root := t.TempDir()
	var group errgroup.Group
	for i := range 24 {
		group.Go(func() error {
			cache := New(root, 2500, zerolog.Nop())
			expected := bytes.Repeat([]byte{byte(i % 5)}, 1000)
			value, err := cache.GetOrCompute(expected, func() ([]byte, error) { return expected, nil })
			if err != nil {
				return err
			}
			directory, err := cache.OpenDirectory(t.Context(), expected)
			if err != nil {
				return err
			}
			defer directory.Close()
			path := filepath.Join(directory.Path, "file")
			if directory.IsEmpty() {
				if err := os.WriteFile(path, value, 0o600); err != nil {
					return err
				}
			}
			directory.Commit()
			if actual, err := os.ReadFile(path); !bytes.Equal(actual, expected) {
				return errors.Join(fmt.Errorf("key %d has wrong content", i%5), err)
			}
			return nil
		})
	}
	must(t, group.Wait())
}

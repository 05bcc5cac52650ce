package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkDirectory(t *testing.T, directory string, expected ...string) {
	t.Helper()
	names, err := fs.Glob(os.DirFS(directory), "*")
	must(t, err)
	if !slices.Equal(names, expected) {
		t.Errorf("the directory has %q, expected %q", names, expected)
	}
}

func checkContent(t *testing.T, path, expected string) {
	t.Helper()
	if content, err := os.ReadFile(path); string(content) != expected {
		t.Errorf("%s has %q (%v), expected %q", path, content, err, expected)
	}
}

func TestFailureLeavesOnlyTheOldFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new directory", "file")
	must(t, Write(path, []byte("old")))
	err := Create(path, func(file *os.File) error {
		_, err := file.WriteString("half")
		return errors.Join(err, io.ErrShortWrite)
	})
	if !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("got %v, expected fill's error", err)
	}
	checkContent(t, path, "old")
	checkDirectory(t, filepath.Dir(path), "file")
}

func TestCreateNewKeepsFileThatAppearsDuringFill(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	err := CreateNew(path, func(*os.File) error { return os.WriteFile(path, []byte("other"), 0o600) })
	if !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v, expected fs.ErrExist", err)
	}
	checkContent(t, path, "other")
	checkDirectory(t, filepath.Dir(path), "file")
}

func TestWriteRemovesOnlyStaleTemporaryFiles(t *testing.T) {
	directory := t.TempDir()
	const stale, download = "killed.gguf.ABCD2345.incomplete", "0123abcd.incomplete"
	for _, name := range []string{stale, download} {
		must(t, os.WriteFile(filepath.Join(directory, name), nil, 0o600))
		must(t, os.Chtimes(filepath.Join(directory, name), time.Time{}, time.Now().Add(-time.Hour)))
	}
	must(t, Create(filepath.Join(directory, "live"), func(file *os.File) error {
		_, err := file.WriteString("content")
		must(t, os.Chtimes(file.Name(), time.Time{}, time.Now().Add(-time.Hour)))
		return errors.Join(err, Write(filepath.Join(directory, "second"), nil))
	}))
	checkContent(t, filepath.Join(directory, "live"), "content")
	checkDirectory(t, directory, download, "live", "second")
}

func TestConcurrentWritersAllSucceed(t *testing.T) {
	directory := t.TempDir()
	var group errgroup.Group
	for i := range 32 {
		group.Go(func() error { return Write(filepath.Join(directory, strconv.Itoa(i%2)), []byte("content")) })
	}
	must(t, group.Wait())
	checkDirectory(t, directory, "0", "1")
}

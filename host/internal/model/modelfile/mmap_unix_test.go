//go:build unix

package modelfile

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/internal/atomicfile"
)

func TestCheckUnchanged(t *testing.T) {
	for name, test := range map[string]struct {
		modify   func(path string) error
		expected error
	}{
		"overwrite":   {func(path string) error { return os.WriteFile(path, []byte(encodeShard(1, "c")), 0o600) }, ErrChanged},
		"truncate":    {func(path string) error { return os.Truncate(path, 0) }, ErrChanged},
		"rename over": {func(path string) error { return atomicfile.Write(path, []byte("other")) }, nil},
		"unlink":      {os.Remove, nil},
	} {
		path := filepath.Join(split.write(t), secondShard)
		if err := os.Chtimes(path, time.Time{}, time.Unix(1000, 0)); err != nil { // timestamps are as coarse as the kernel's tick
			t.Fatal(err)
		}
		f := openModel(t, path)
		if allocations := testing.AllocsPerRun(10, func() { must(0, f.CheckUnchanged()) }); allocations > 0 {
			t.Errorf("CheckUnchanged allocates %v times", allocations)
		}
		must(0, test.modify(path))
		err := f.CheckUnchanged()
		if !errors.Is(err, test.expected) || err != nil && !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v, expected %v", name, err, test.expected)
		}
	}
}

func TestTruncationDuringParseIsAnError(t *testing.T) {
	f := &File{Path: filepath.Join(split.write(t), firstShard)}
	defer f.Close()
	err := f.GuardReads(func() error {
		_, err := parseMapped(f, f.Path, func(data []byte) (*gguf.File, error) {
			must(0, os.Truncate(f.Path, 0))
			return gguf.Parse(data)
		})
		t.Error("reading the truncated file did not fault")
		return err
	})
	if !errors.Is(err, ErrChanged) {
		t.Errorf("got %v, expected ErrChanged", err)
	}
}

func TestTruncationDuringOpenIsAnError(t *testing.T) {
	directory := sharded.write(t)
	_, err := Open(t.Context(), directory, func(ctx context.Context, modelType string, request abi.ImportRequest) (string, *abi.Mapping, error) {
		must(0, os.Truncate(filepath.Join(directory, "2.safetensors"), 0))
		return importByConcatenation(ctx, modelType, request)
	})
	if !errors.Is(err, ErrChanged) {
		t.Errorf("got %v, expected ErrChanged", err)
	}
}

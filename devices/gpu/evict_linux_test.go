package gpu

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/edsrzf/mmap-go"
	"github.com/shirou/gopsutil/v4/process"
	"golang.org/x/sys/unix"
)

func TestEvictFreesAMappedFile(t *testing.T) {
	content := bytes.Repeat([]byte("weights "), 2<<20)
	path := filepath.Join(t.TempDir(), "model")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var system unix.Statfs_t
	if err := unix.Statfs(path, &system); err != nil || system.Type == unix.TMPFS_MAGIC || file.Sync() != nil {
		t.Skip("the temporary directory is not on a disk")
	}
	mapped, err := mmap.Map(file, mmap.RDONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = mapped.Unmap() }()
	residentKiB := func() (size uint64) {
		maps, err := (&process.Process{Pid: int32(os.Getpid())}).MemoryMaps(false)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range *maps {
			if m.Path == path {
				size += m.Rss
			}
		}
		return size
	}
	same := bytes.Equal(mapped, content)
	before := residentKiB()
	if err := errors.Join(evict(mapped[100:]), evict(mapped[100:200])); err != nil {
		t.Fatal(err)
	}
	if after := residentKiB(); after >= before/2 {
		t.Errorf("%d KiB of %d are still in memory", after, before)
	}
	if !same || !bytes.Equal(mapped, content) {
		t.Error("the bytes changed")
	}
}

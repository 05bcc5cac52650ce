package ort

import (
	"errors"
	"fmt"
	"os"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"
)

// NewArena returns zeroed memory, which the system commits as it is touched.
func NewArena(size int) (*Arena, error) {
	fd, err := unix.MemfdCreate("archhost-npu", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("shared memory: %w", err)
	}
	a := &Arena{file: os.NewFile(uintptr(fd), "shared memory"), path: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd)}
	err = a.file.Truncate(int64(max(size, 1)))
	if err == nil {
		a.Bytes, err = mapShared(a.path)
	}
	if err != nil {
		return nil, errors.Join(err, a.file.Close())
	}
	return a, nil
}

func mapShared(path string) (mmap.MMap, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return mmap.Map(file, mmap.RDWR, 0)
}

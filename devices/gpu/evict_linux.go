package gpu

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// evict pages out the whole pages of a file mapping. They remain readable, from the file.
func evict(mapped []byte) error {
	pageSize := os.Getpagesize()
	start := int(-uintptr(unsafe.Pointer(unsafe.SliceData(mapped))) % uintptr(pageSize))
	length := (len(mapped) - start) / pageSize * pageSize
	if length <= 0 {
		return nil
	}
	return unix.Madvise(mapped[start:][:length], unix.MADV_PAGEOUT)
}

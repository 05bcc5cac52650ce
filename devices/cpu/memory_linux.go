package cpu

import "golang.org/x/sys/unix"

// adviseHugePages requests transparent huge pages to reduce TLB misses. It is a hint: failure changes only speed.
func adviseHugePages(region []byte) { _ = unix.Madvise(region, unix.MADV_HUGEPAGE) }

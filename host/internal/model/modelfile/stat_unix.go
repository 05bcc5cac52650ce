//go:build unix

package modelfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// statVersion calls fstat directly, because os.File.Stat allocates.
func statVersion(file *os.File) (fileVersion, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	for err == unix.EINTR {
		err = unix.Fstat(int(file.Fd()), &stat)
	}
	return fileVersion{size: stat.Size, modTime: stat.Mtim.Nano()}, err
}

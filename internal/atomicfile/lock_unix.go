//go:build unix

package atomicfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// lockFile holds a flock on file until unlock is called or the process exits. The lock is on a
// duplicate descriptor, so it outlasts file.Close and covers the rename.
func lockFile(file *os.File) (unlock func(), err error) {
	descriptor, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// On a file system without locks this fails, and so does removeIfUnlocked, which then removes nothing.
	_ = unix.Flock(descriptor, unix.LOCK_EX)
	return func() { _ = unix.Close(descriptor) }, nil
}

func removeIfUnlocked(path string) {
	file, err := os.OpenFile(path, os.O_RDWR, 0) // NFS grants exclusive locks only to writers
	if err != nil {
		return
	}
	defer file.Close()
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		_ = os.Remove(path)
	}
}

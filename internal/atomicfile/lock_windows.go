package atomicfile

import (
	"os"
	"time"
)

// renameGracePeriod covers the interval in which a writer has closed its file and not yet renamed it.
const renameGracePeriod = time.Minute

// lockFile takes no lock, because Windows does not remove a file that a process has open.
func lockFile(*os.File) (unlock func(), err error) { return func() {}, nil }

func removeIfUnlocked(path string) {
	if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > renameGracePeriod {
		_ = os.Remove(path)
	}
}

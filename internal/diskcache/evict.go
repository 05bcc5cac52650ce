package diskcache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/archhost/archhost/internal/atomicfile"
)

// rootLockName is the lock that is held while evicting or pinning, so that no lock file is removed while another process opens it.
const rootLockName = "root.lock"

type entryUsage struct {
	path        string
	isDirectory bool
	lastUsed    time.Time
	bytes       int64
}

func (c *Cache) withRootLock(action func() error) error {
	lock := flock.New(filepath.Join(c.root, rootLockName))
	if err := lock.Lock(); err != nil {
		return err
	}
	return errors.Join(action(), lock.Unlock())
}

// evict removes the least recently used entries until the rest fit in maxBytes. It skips open directories.
func (c *Cache) evict() error {
	return c.withRootLock(func() error {
		entries, totalBytes, err := c.listEntries()
		slices.SortFunc(entries, func(a, b entryUsage) int { return a.lastUsed.Compare(b.lastUsed) })
		for _, entry := range entries {
			if totalBytes <= c.maxBytes {
				break
			}
			removed, removeErr := removeUnlessPinned(entry)
			err = errors.Join(err, removeErr)
			if removed {
				totalBytes -= entry.bytes
			}
		}
		return err
	})
}

func (c *Cache) listEntries() (entries []entryUsage, totalBytes int64, err error) {
	children, err := os.ReadDir(c.root)
	for _, child := range children {
		if child.Name() == rootLockName || atomicfile.IsTemporary(child.Name()) {
			continue
		}
		info, statErr := child.Info()
		if statErr != nil {
			continue // removed since ReadDir
		}
		entry := entryUsage{path: filepath.Join(c.root, child.Name()), isDirectory: info.IsDir(), lastUsed: info.ModTime(), bytes: info.Size()}
		if entry.isDirectory {
			entry.bytes = measureDirectory(entry.path)
		}
		entries = append(entries, entry)
		totalBytes += entry.bytes
	}
	return entries, totalBytes, err
}

// measureDirectory returns the total size of the files under path. Files that a writer removes meanwhile count as 0.
func measureDirectory(path string) (bytes int64) {
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}

// removeUnlessPinned requires the root lock.
func removeUnlessPinned(entry entryUsage) (removed bool, err error) {
	if entry.isDirectory {
		pin := flock.New(filepath.Join(entry.path, pinLockName))
		if locked, err := pin.TryLock(); !locked {
			return false, err
		}
		if err := pin.Unlock(); err != nil { // Windows does not remove an open file
			return false, err
		}
	}
	err = os.RemoveAll(entry.path)
	return err == nil, err
}

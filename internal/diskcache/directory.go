package diskcache

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/archhost/archhost/internal/atomicfile"
)

// The children of a directory entry.
const (
	contentName   = "files"
	manifestName  = "manifest.json"
	pinLockName   = "pin.lock"   // shared, from OpenDirectory to Close; prevents eviction
	writeLockName = "write.lock" // exclusive, from OpenDirectory to Commit or Close
)

const lockRetryInterval = 10 * time.Millisecond

// manifest has the CRC-32C of each file, by its slash-separated relative path.
type manifest map[string]uint32

// Directory is an open directory entry. It is not evicted until Close.
type Directory struct {
	// Path has exactly the files of the last Commit, or is empty.
	Path string

	cache     *Cache
	entryPath string
	committed manifest
	pinLock   *flock.Flock
	writeLock *flock.Flock
}

// OpenDirectory opens or creates the directory entry for key, and verifies its files. The caller has
// exclusive access until Commit or Close: another OpenDirectory of key, in any process, waits until then.
func (c *Cache) OpenDirectory(ctx context.Context, key []byte) (*Directory, error) {
	if err := c.createRoot(); err != nil {
		return nil, err
	}
	entryPath := c.entryPath(key) + ".d"
	d := &Directory{
		Path:      filepath.Join(entryPath, contentName),
		cache:     c,
		entryPath: entryPath,
		pinLock:   flock.New(filepath.Join(entryPath, pinLockName)),
		writeLock: flock.New(filepath.Join(entryPath, writeLockName)),
	}
	if err := d.lockAndVerify(ctx); err != nil {
		d.Close()
		return nil, err
	}
	c.markUsed(entryPath)
	return d, nil
}

func (d *Directory) lockAndVerify(ctx context.Context) error {
	err := d.cache.withRootLock(func() error {
		if err := os.MkdirAll(d.entryPath, 0o700); err != nil {
			return err
		}
		return d.pinLock.RLock()
	})
	if err != nil {
		return err
	}
	if _, err := d.writeLock.TryLockContext(ctx, lockRetryInterval); err != nil {
		return err
	}
	err = d.verify()
	if err == nil {
		return nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		d.cache.logError(err)
	}
	return d.Clear()
}

// verify compares the files with the manifest. Files from a writer that did not commit are a mismatch too.
func (d *Directory) verify() error {
	encoded, err := os.ReadFile(filepath.Join(d.entryPath, manifestName))
	if err != nil {
		return err
	}
	actual, err := checksumFiles(d.Path)
	if err != nil {
		return err
	}
	if json.Unmarshal(encoded, &d.committed) != nil || !maps.Equal(actual, d.committed) {
		return fmt.Errorf("%s fails its checksums", d.Path)
	}
	return nil
}

// IsEmpty reports a cache miss: the directory has no committed file.
func (d *Directory) IsEmpty() bool { return len(d.committed) == 0 }

// Clear removes the directory's files, as when a library rejects them. Call it before Commit.
func (d *Directory) Clear() error {
	d.committed = nil
	if err := errors.Join(os.RemoveAll(filepath.Join(d.entryPath, manifestName)), os.RemoveAll(d.Path)); err != nil {
		return err
	}
	return os.Mkdir(d.Path, 0o700)
}

// Commit records the checksums of the files now in Path, ends exclusive access and evicts other entries.
// The files must not change afterwards. A second call does nothing.
func (d *Directory) Commit() {
	if !d.writeLock.Locked() {
		return
	}
	d.cache.logError(d.writeManifest())
	d.cache.logError(d.writeLock.Unlock())
	d.cache.logError(d.cache.evict())
}

func (d *Directory) writeManifest() error {
	actual, err := checksumFiles(d.Path)
	if err != nil || maps.Equal(actual, d.committed) {
		return err
	}
	encoded, err := json.Marshal(actual)
	if err != nil {
		return err
	}
	d.committed = actual
	return atomicfile.Write(filepath.Join(d.entryPath, manifestName), encoded)
}

// Close allows eviction. If files were changed and not committed, the next OpenDirectory is a miss.
func (d *Directory) Close() {
	d.cache.logError(errors.Join(d.writeLock.Unlock(), d.pinLock.Unlock()))
}

func checksumFiles(directory string) (manifest, error) {
	checksums := manifest{}
	files := os.DirFS(directory)
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := files.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		hash := crc32.New(checksumTable)
		_, err = io.Copy(hash, file)
		checksums[name] = hash.Sum32()
		return err
	})
	return checksums, err
}

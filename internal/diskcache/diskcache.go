// Package diskcache stores recomputable results on disk, with checksums and LRU eviction to a byte budget.
// Any number of goroutines and processes may share a cache.
//
// An entry is either a value (Get, Put) or a directory for a library that needs file paths (OpenDirectory).
// An entry that fails its checksum is removed and is a cache miss.
package diskcache

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/internal/atomicfile"
)

// The checksum is CRC-32C, which runs at memory speed. It detects corruption; the directory's mode, 0700, prevents tampering.
var checksumTable = crc32.MakeTable(crc32.Castagnoli)

// Cache is one cache directory. Its I/O errors only cost time, so it logs them and reports a miss.
type Cache struct {
	root      string
	rootErr   error // why there is no root
	maxBytes  int64
	log       zerolog.Logger
	hasWarned atomic.Bool
}

// Open returns the cache archhost/name under os.UserCacheDir. It does no I/O.
func Open(name string, maxBytes int64, log zerolog.Logger) *Cache {
	base, err := os.UserCacheDir()
	if err != nil {
		return &Cache{rootErr: err, log: log}
	}
	return New(filepath.Join(base, "archhost", name), maxBytes, log)
}

// New returns the cache in the directory root. Everything in root is subject to eviction.
func New(root string, maxBytes int64, log zerolog.Logger) *Cache {
	return &Cache{root: root, maxBytes: maxBytes, log: log}
}

// Get returns the value that is stored for key. A key has any length, and must contain every input of the value.
func (c *Cache) Get(key []byte) (value []byte, found bool) {
	if c.rootErr != nil {
		return nil, false
	}
	path := c.entryPath(key)
	stored, err := os.ReadFile(path)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			c.logError(err)
		}
		return nil, false
	}
	length := len(stored) - crc32.Size
	if length < 0 || binary.LittleEndian.Uint32(stored[length:]) != checksumValue(path, stored[:length]) {
		c.logError(errors.Join(fmt.Errorf("%s fails its checksum", path), os.RemoveAll(path)))
		return nil, false
	}
	c.markUsed(path)
	return stored[:length:length], true
}

// Put stores value for key, then evicts entries until the cache is within its budget.
func (c *Cache) Put(key, value []byte) {
	if err := c.createRoot(); err != nil {
		c.logError(err)
		return
	}
	path := c.entryPath(key)
	c.logError(atomicfile.Create(path, func(file *os.File) error {
		if _, err := file.Write(value); err != nil {
			return err
		}
		return binary.Write(file, binary.LittleEndian, checksumValue(path, value))
	}))
	c.logError(c.evict())
}

// GetOrCompute returns the value for key, and on a miss calls compute and stores its result. The error is compute's.
func (c *Cache) GetOrCompute(key []byte, compute func() ([]byte, error)) ([]byte, error) {
	if value, found := c.Get(key); found {
		return value, nil
	}
	value, err := compute()
	if err != nil {
		return nil, err
	}
	c.Put(key, value)
	return value, nil
}

func (c *Cache) entryPath(key []byte) string {
	digest := sha256.Sum256(key)
	return filepath.Join(c.root, hex.EncodeToString(digest[:]))
}

// checksumValue covers the entry's name too, so that neither another key's entry nor a file of zeros is valid.
func checksumValue(path string, value []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(filepath.Base(path)), checksumTable), checksumTable, value)
}

func (c *Cache) createRoot() error {
	if c.rootErr != nil {
		return c.rootErr
	}
	return os.MkdirAll(c.root, 0o700)
}

// markUsed sets an entry's modification time, which is its LRU timestamp.
func (c *Cache) markUsed(path string) {
	if err := os.Chtimes(path, time.Time{}, time.Now()); err != nil {
		c.log.Debug().Err(err).Msg("disk cache entry is read-only or was evicted")
	}
}

// logError logs the first error as a warning and later ones at debug level: a full disk fails every write.
func (c *Cache) logError(err error) {
	if err == nil {
		return
	}
	level := zerolog.WarnLevel
	if c.hasWarned.Swap(true) {
		level = zerolog.DebugLevel
	}
	c.log.WithLevel(level).Err(err).Msg("disk cache error; results are recomputed")
}

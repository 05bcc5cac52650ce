// Package atomicfile writes a file through a temporary file and a rename, so that readers never see partial content.
//
// A process that is killed leaves its temporary file. The next write to the same directory removes it.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

var temporaryName = regexp.MustCompile(`.\.[A-Z2-7]{8}\.incomplete$`)

// IsTemporary reports whether name has the form of this package's temporary files.
func IsTemporary(name string) bool { return temporaryName.MatchString(name) }

// Create creates the directory of path, lets fill write a temporary file there, and renames that to path.
// After a failure, path is unchanged.
func Create(path string, fill func(*os.File) error) error {
	return writeAndRename(path, fill, os.Rename)
}

// CreateNew is Create, but fails with fs.ErrExist if path exists, even if it appears while fill runs.
// A reader may see an empty file at path just before the rename.
func CreateNew(path string, fill func(*os.File) error) error {
	return writeAndRename(path, fill, renameExclusive)
}

// Write is Create for content that is already in memory.
func Write(path string, data []byte) error {
	return Create(path, func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

func writeAndRename(path string, fill func(*os.File) error, rename func(oldPath, newPath string) error) error {
	directory := filepath.Dir(path)
	if err := os.MkdirAll(directory, 0o777); err != nil {
		return err
	}
	RemoveStale(directory)
	file, unlock, err := createTemporary(path)
	if err != nil {
		return err
	}
	defer unlock()
	defer os.Remove(file.Name())
	defer file.Close()
	if err := fill(file); err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	return rename(file.Name(), path)
}

// createTemporary creates a temporary file beside path, which RemoveStale skips until unlock is called.
func createTemporary(path string) (file *os.File, unlock func(), err error) {
	for {
		name := path + "." + rand.Text()[:8] + ".incomplete"
		file, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666) // os.CreateTemp would ignore the umask
		if err != nil {
			return nil, nil, err
		}
		unlock, err = lockFile(file)
		if err != nil {
			return nil, nil, errors.Join(err, file.Close(), os.Remove(name))
		}
		if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
			return file, unlock, nil
		}
		// A concurrent RemoveStale removed the file before it was locked.
		unlock()
		if err := file.Close(); err != nil {
			return nil, nil, err
		}
	}
}

// renameExclusive reserves newPath with O_EXCL, which unlike link(2) and RENAME_NOREPLACE works on every file system.
func renameExclusive(oldPath, newPath string) error {
	placeholder, err := os.OpenFile(newPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	err = placeholder.Close()
	if err == nil {
		err = os.Rename(oldPath, newPath)
	}
	if err != nil {
		return errors.Join(err, os.Remove(newPath))
	}
	return nil
}

// RemoveStale removes the temporary files in directory whose writer has exited. It is best effort: a file
// that this user may not list or remove is left for its owner's next write.
func RemoveStale(directory string) {
	entries, _ := os.ReadDir(directory)
	for _, entry := range entries {
		if entry.Type().IsRegular() && IsTemporary(entry.Name()) {
			removeIfUnlocked(filepath.Join(directory, entry.Name()))
		}
	}
}

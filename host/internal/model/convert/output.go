package convert

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/model/q4nx"
	"github.com/archhost/archhost/internal/atomicfile"
)

// Option configures a conversion.
type Option func(*output)

// Force lets a conversion replace an existing output, but never a file of its input.
func Force(force bool) Option { return func(o *output) { o.force = force } }

// output creates the files of one conversion.
type output struct {
	input *modelfile.File
	force bool
}

func newOutput(input *modelfile.File, options []Option) output {
	o := output{input: input}
	for _, apply := range options {
		apply(&o)
	}
	return o
}

func newExistsError(path string) error {
	return fmt.Errorf("%s: %w; use --force to replace it", path, fs.ErrExist)
}

// checkFile fails before any work is done if createFile may not write path.
func (o output) checkFile(path string) error {
	if info, err := os.Stat(path); err == nil {
		if o.input.UsesFile(info) {
			return fmt.Errorf("%s is a file of the model being converted; choose another output path", path)
		}
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%s exists and is not a regular file; choose another output path", path)
		}
	}
	if _, err := os.Lstat(path); err == nil && !o.force {
		return newExistsError(path)
	}
	return nil
}

// checkQ4NXDirectory accepts a new or empty directory, and with force one that holds an earlier conversion.
func (o output) checkQ4NXDirectory(directory string, fileNames []string) error {
	entries, err := os.ReadDir(directory)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	identity, _ := modelfile.Identify(filepath.Join(directory, q4nx.FileName)) // only this package's output has an architecture
	for _, entry := range entries {
		if identity.Architecture == "" && entry.Name() != q4nx.FileName && !atomicfile.IsTemporary(entry.Name()) {
			return fmt.Errorf("%s holds other files, such as %q; choose a new or empty directory", directory, entry.Name())
		}
	}
	for _, name := range append([]string{q4nx.FileName}, fileNames...) {
		if err := o.checkFile(filepath.Join(directory, name)); err != nil {
			return err
		}
	}
	return nil
}

// createFile writes path atomically. Without force it also keeps a file that appears while fill runs.
func (o output) createFile(path string, fill func(*os.File) error) error {
	if o.force {
		return atomicfile.Create(path, fill)
	}
	err := atomicfile.CreateNew(path, fill)
	if errors.Is(err, fs.ErrExist) {
		return newExistsError(path)
	}
	return err
}

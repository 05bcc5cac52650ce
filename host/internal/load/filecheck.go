package load

import (
	"errors"
	"fmt"
	"slices"

	"github.com/archhost/archhost/host/internal/model/modelfile"
)

// ErrFileChanged reports that a model's file was overwritten or truncated while it was memory-mapped.
// The request can be retried: the model pool reloads the file for the next request.
var ErrFileChanged = errors.New("the model file changed on disk")

// CheckFiles returns ErrFileChanged if the main or the draft program reads a memory-mapped file that
// has changed since it was loaded. It must not be called during or after Close.
func (m *Model) CheckFiles() error {
	if err := m.main.CheckFile(); err != nil {
		return err
	}
	return m.draft.CheckFile()
}

// CheckFile is Model.CheckFiles for one program.
func (p *Program) CheckFile() error {
	if p.CheckWeights == nil {
		return nil
	}
	return p.CheckWeights()
}

// watchFile sets CheckWeights if steps read the file's mapping. A program whose weights were all
// uploaded to a GPU no longer depends on the file.
func (p *Program) watchFile() {
	if p.Footprint.Mapped == 0 && !slices.ContainsFunc(p.Placement, func(part Part) bool { return part.onHost }) {
		return
	}
	file := p.File
	p.CheckWeights = func() error {
		// A failed fstat counts as a change: NFS reports a replaced file as ESTALE.
		if err := file.CheckUnchanged(); err != nil {
			return fmt.Errorf("%w: %w", ErrFileChanged, err)
		}
		return nil
	}
}

// guardFileReads calls read, which reads the file's mapping on the calling goroutine. If the file has
// changed since it was opened, the result is ErrFileChanged instead of read's result or of SIGBUS.
func (p *Program) guardFileReads(read func() error) error {
	return wrapFileChange(p.File.GuardReads(read))
}

func wrapFileChange(err error) error {
	if errors.Is(err, modelfile.ErrChanged) {
		return fmt.Errorf("%w: %w", ErrFileChanged, err)
	}
	return err
}

package ort

import (
	"errors"
	"os"

	"github.com/edsrzf/mmap-go"
)

// Arena is memory outside Go's heap that a child can map too.
type Arena struct {
	Bytes mmap.MMap
	file  *os.File
	path  string
}

// Close frees the memory.
func (a *Arena) Close() error { return errors.Join(a.Bytes.Unmap(), a.file.Close()) }

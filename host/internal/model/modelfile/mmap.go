package modelfile

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/edsrzf/mmap-go"

	"github.com/archhost/archhost/host/internal/text/textfile"
)

// ErrChanged means that a memory-mapped file was written or truncated while the model was open.
var ErrChanged = errors.New("the file was modified while in use")

// fileMapping is a memory-mapped file. Its descriptor stays open for CheckUnchanged.
type fileMapping struct {
	file    *os.File
	info    os.FileInfo
	version fileVersion // before the first read
	data    mmap.MMap   // nil for an empty file
}

// fileVersion is what a write to a file changes, and a rename or unlink does not.
type fileVersion struct {
	size    int64
	modTime int64 // nanoseconds since 1970
}

// CheckUnchanged returns ErrChanged, with the file's path, if the size or modification time of a mapped file
// differs from that at Open. A rename over the path is no change, since the mapping keeps the old file.
// It makes one system call for each file, and allocates only on failure.
func (f *File) CheckUnchanged() error {
	for i := range f.mappings {
		mapping := &f.mappings[i]
		version, err := statVersion(mapping.file)
		if err != nil {
			return fmt.Errorf("checking %s: %w", mapping.file.Name(), err)
		}
		if version != mapping.version {
			return fmt.Errorf("%s: %w", mapping.file.Name(), ErrChanged)
		}
	}
	return nil
}

// GuardReads calls read, which reads the mapped files on the calling goroutine. It returns ErrChanged in place
// of read's result if a file has changed, and an error in place of the SIGBUS that a truncated file raises.
func (f *File) GuardReads(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		recovered := recover()
		if changed := f.CheckUnchanged(); changed != nil {
			err = changed
		} else if _, isFault := recovered.(interface{ Addr() uintptr }); isFault {
			err = fmt.Errorf("%s: I/O error in a memory-mapped file: %v", f.Path, recovered)
		} else if recovered != nil {
			panic(recovered)
		}
	}()
	return read()
}

// Close unmaps and closes the model's files.
func (f *File) Close() error {
	var err error
	for _, mapping := range f.mappings {
		if mapping.data != nil {
			err = errors.Join(err, mapping.data.Unmap())
		}
		err = errors.Join(err, mapping.file.Close())
	}
	f.mappings = nil
	return err
}

// mapFile maps a file read-only until f is closed.
func (f *File) mapFile(path string) ([]byte, error) {
	if _, err := textfile.Stat(path); err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	mapping := fileMapping{file: file}
	mapping.info, err = file.Stat()
	if err == nil {
		mapping.version, err = statVersion(file)
	}
	if err == nil && mapping.version.size > 0 {
		mapping.data, err = mmap.MapRegion(file, int(mapping.version.size), mmap.RDONLY, 0, 0)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("mapping %s: %w", path, err), file.Close())
	}
	f.mappings = append(f.mappings, mapping)
	return mapping.data, nil
}

// parseMapped maps a file until f is closed, and parses it. An error names the file.
func parseMapped[T any](f *File, path string, parse func([]byte) (*T, error)) (*T, error) {
	data, err := f.mapFile(path)
	if err != nil {
		return nil, err
	}
	parsed, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, explainParseError(data, err))
	}
	return parsed, nil
}

// explainParseError replaces a parser's error when data has the signature of another file type.
func explainParseError(data []byte, err error) error {
	if cause := textfile.DetectFailedDownload(data); cause != nil {
		return cause
	}
	switch string(data[:min(len(data), 4)]) {
	case "lmgg", "fmgg", "tjgg":
		return errors.New("this is GGML, the format before GGUF; download a GGUF version of the model")
	case "PK\x03\x04":
		return errors.New("this is a zip archive or a PyTorch checkpoint; use a GGUF file or a safetensors directory")
	}
	return err
}

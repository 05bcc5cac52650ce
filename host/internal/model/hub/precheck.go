package hub

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/model/safetensors"
	"github.com/archhost/archhost/internal/atomicfile"
)

// Check rejects a model before its weights are downloaded. modelPath is a temporary copy of the model in which all
// tensor data is zero.
type Check func(ctx context.Context, modelPath string) error

const (
	parallelHeaders  = 16
	firstPrefixBytes = 256 << 10
)

func isWeightFile(name string) bool {
	return (gguf.IsModel(name) || path.Ext(name) == ".safetensors") && !slices.Contains(modelfile.ConfigFiles, name)
}

// precheckModel downloads a model's small files and the headers of its weight files, and runs checks on them.
func (c *client) precheckModel(ctx context.Context, repo repository, commit string, files listing, model candidate, checks []Check) (err error) {
	var missingBytes int64
	for _, name := range filter(model.files, isWeightFile) {
		if repo.findStoredFile(commit, name, files[name]) == "" {
			missingBytes += files[name].Size
		}
	}
	if missingBytes == 0 || len(checks) == 0 {
		return nil
	}
	smallFiles := filter(model.files, func(name string) bool { return !isWeightFile(name) })
	if err := errors.Join(os.MkdirAll(repo.dir, 0o777), c.download(ctx, repo, commit, files, smallFiles)); err != nil {
		return err
	}
	directory, err := os.MkdirTemp(repo.dir, "headers")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(directory)) }()

	group, groupContext := errgroup.WithContext(ctx)
	group.SetLimit(parallelHeaders)
	for _, name := range model.files {
		group.Go(func() error {
			if err := c.writeHeaderCopy(groupContext, repo, commit, name, files[name], filepath.Join(directory, name)); err != nil {
				return fmt.Errorf("%q: %w", name, err)
			}
			return nil
		})
	}
	if err := errors.Join(group.Wait(), os.WriteFile(filepath.Join(directory, modelfile.HeadersOnlyName), nil, 0o600)); err != nil {
		return err
	}
	for _, check := range checks {
		if err := check(ctx, filepath.Join(directory, model.entry)); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return rejectionError{err, directory, missingBytes}
		}
	}
	return nil
}

// rejectionError is the error of a Check, without the name of its temporary directory.
type rejectionError struct {
	cause        error
	directory    string
	missingBytes int64
}

func (e rejectionError) Unwrap() error { return e.cause }

func (e rejectionError) Error() string {
	shortener := strings.NewReplacer(e.directory+string(filepath.Separator), "", e.directory+": ", "", e.directory, "the repository")
	return fmt.Sprintf("%s. Its %s of weights were not downloaded: choose another model or quantization, or store it anyway with `host pull --force`",
		shortener.Replace(e.cause.Error()), humanize.Bytes(uint64(e.missingBytes)))
}

// writeHeaderCopy copies a small file. For a weight file it writes a sparse file of the same size, with only the header.
func (c *client) writeHeaderCopy(ctx context.Context, repo repository, commit, name string, f remoteFile, outputPath string) (err error) {
	var content []byte
	if isWeightFile(name) {
		content, err = c.downloadHeader(ctx, commit, name, f.Size)
	} else {
		content, err = os.ReadFile(repo.findStoredFile(commit, name, f))
	}
	if err != nil {
		return err
	}
	if err := atomicfile.Write(outputPath, content); err != nil {
		return err
	}
	return os.Truncate(outputPath, f.Size)
}

// downloadHeader returns a prefix of a weight file that includes its header, unless that is invalid.
func (c *client) downloadHeader(ctx context.Context, commit, name string, fileBytes int64) (prefix []byte, err error) {
	for size := min(firstPrefixBytes, fileBytes); size > int64(len(prefix)); size = min(estimateHeaderBytes(name, prefix), fileBytes) {
		prefix = make([]byte, size)
		err := c.retry(ctx, maxAttempts, func() error {
			return c.get(ctx, c.formatFileURL(commit, name), fmt.Sprintf("bytes=0-%d", size-1), func(response *http.Response) error {
				_, err := io.ReadFull(response.Body, prefix)
				return err
			})
		})
		if err != nil {
			return nil, fmt.Errorf("reading the first %d bytes: %w", size, err)
		}
	}
	return prefix, nil
}

// estimateHeaderBytes returns the length of the next prefix to request, which is at most len(prefix) once that is enough.
func estimateHeaderBytes(name string, prefix []byte) int64 {
	const lengthBytes = 8
	if gguf.IsModel(name) { // the format does not store its header's length
		if _, err := gguf.Parse(prefix); errors.Is(err, gguf.ErrIncompleteHeader) {
			return min(4*int64(len(prefix)), gguf.MaxHeader)
		}
	} else if len(prefix) >= lengthBytes && binary.LittleEndian.Uint64(prefix) <= safetensors.MaxHeader {
		return lengthBytes + int64(binary.LittleEndian.Uint64(prefix))
	}
	return 0
}

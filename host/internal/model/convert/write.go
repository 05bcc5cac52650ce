package convert

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/host/internal/progress"
)

// outputTensor is a tensor of the output file, converted in independent chunks.
type outputTensor struct {
	name string
	// readSource returns the data of the whole source tensor, or nil if fill reads its chunk from the mapped files.
	readSource func() []byte
	offset     int64
	// size and chunkBytes are in bytes of output. The last chunk may be shorter.
	size, chunkBytes int
	// fill converts one chunk into the zeroed dst. source is the result of readSource.
	fill func(dst, source []byte, chunkIndex int) error
}

var chunkBuffers = sync.Pool{New: func() any { return new([]byte) }}

// writeChunk converts and writes the chunk that starts at byte offset of the output tensor.
func (p *outputTensor) writeChunk(file io.WriterAt, source []byte, offset int) (int, error) {
	buffer := chunkBuffers.Get().(*[]byte)
	defer chunkBuffers.Put(buffer)
	*buffer = append((*buffer)[:0], make([]byte, min(p.chunkBytes, p.size-offset))...)
	if err := p.fill(*buffer, source, offset/p.chunkBytes); err != nil {
		return 0, fmt.Errorf("tensor %q: %w", p.name, err)
	}
	return file.WriteAt(*buffer, p.offset+int64(offset))
}

// writeTensors writes the header and converts the tensors in parallel. A derived source tensor is in memory
// only while its chunks are being converted.
func (o output) writeTensors(ctx context.Context, path string, header []byte, size int64, outputTensors []outputTensor, out io.Writer) error {
	slices.SortFunc(outputTensors, func(a, b outputTensor) int { return cmp.Compare(a.offset, b.offset) })
	var total int64
	for _, p := range outputTensors {
		total += int64(p.size)
	}
	return o.createFile(path, func(file *os.File) error {
		if _, err := file.Write(header); err != nil {
			return err
		}
		bar := progress.New(out, "writing "+filepath.Base(path), total)
		defer bar.Close()
		stopSyncing := startBackgroundSync(file)
		group, groupContext := errgroup.WithContext(ctx)
		group.SetLimit(runtime.GOMAXPROCS(0))
		readErr := o.input.GuardReads(func() error {
			for _, p := range outputTensors {
				if err := groupContext.Err(); err != nil {
					return err
				}
				source := p.readSource()
				for offset := 0; offset < p.size && groupContext.Err() == nil; offset += p.chunkBytes {
					group.Go(func() error {
						return o.input.GuardReads(func() error {
							n, err := p.writeChunk(file, source, offset)
							bar.Add(int64(n))
							return err
						})
					})
				}
			}
			return nil
		})
		if err := cmp.Or(group.Wait(), readErr, stopSyncing(), ctx.Err()); err != nil {
			return err
		}
		return file.Truncate(size) // the last tensor's padding
	})
}

// startBackgroundSync calls fsync periodically until stop, so that writeback overlaps the conversion.
func startBackgroundSync(file *os.File) (stop func() error) {
	stopping := make(chan struct{})
	result := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			select {
			case <-time.After(20 * time.Millisecond):
				err = file.Sync()
			case <-stopping:
				result <- nil
				return
			}
		}
		result <- err
	}()
	return func() error {
		close(stopping)
		return <-result
	}
}

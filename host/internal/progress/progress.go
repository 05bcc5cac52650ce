// Package progress reports the progress of a download, verification or conversion.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// Bar is a progress bar on a terminal, and elsewhere a line for each tenth of the work.
// Any goroutine may call its methods.
type Bar struct {
	label         string
	total         int64
	start         time.Time
	done, skipped atomic.Int64

	mu        sync.Mutex
	out       io.Writer
	container *mpb.Progress // nil without a terminal
	bar       *mpb.Bar
}

// New starts a bar for a total number of bytes.
func New(out io.Writer, label string, total int64) *Bar {
	b := &Bar{label: label, total: max(total, 1), start: time.Now(), out: out}
	if isTerminal(out) {
		b.container = mpb.New(mpb.WithOutput(out))
		b.bar = b.container.AddBar(b.total,
			mpb.PrependDecorators(decor.Name(label)),
			mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return b.formatStatus() })))
		b.out = b.container
	} else {
		fmt.Fprintf(out, "%s: %s\n", label, formatBytes(total))
	}
	return b
}

// isTerminal reports whether out is a terminal with at least two rows. Some terminals report a size of 0.
func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	if !ok {
		return false
	}
	_, rows, err := term.GetSize(int(file.Fd()))
	return err == nil && rows > 1
}

// Add counts bytes that were just transferred.
func (b *Bar) Add(n int64) {
	done := b.done.Add(n)
	if b.bar != nil {
		b.bar.SetCurrent(min(done, b.total-1)) // mpb ignores updates to a completed bar
	} else if done*10/b.total > (done-n)*10/b.total && time.Since(b.start) > time.Second {
		fmt.Fprintf(b, "%s: %s\n", b.label, b.formatStatus())
	}
}

// Skip counts bytes that needed no transfer, and so not for the rate. n is negative when a transfer restarts.
func (b *Bar) Skip(n int64) {
	b.skipped.Add(n)
	b.Add(n)
}

// Write prints lines above the bar.
func (b *Bar) Write(text []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.out.Write(text)
}

// Close stops updating the bar and leaves it on the terminal.
func (b *Bar) Close() {
	if b.bar != nil {
		b.bar.SetCurrent(b.done.Load())
		b.bar.Abort(false)
		b.container.Wait()
	}
}

func (b *Bar) formatStatus() string {
	done := b.done.Load()
	text := formatBytes(done) + " of " + formatBytes(b.total)
	if rate := float64(done-b.skipped.Load()) / time.Since(b.start).Seconds(); rate >= 1 {
		text += ", " + formatBytes(int64(rate)) + "/s"
		if done < b.total {
			text += fmt.Sprintf(", %v left", time.Duration(float64(b.total-done)/rate)*time.Second)
		}
	}
	return text
}

func formatBytes(bytes int64) string { return humanize.Bytes(uint64(max(bytes, 0))) }

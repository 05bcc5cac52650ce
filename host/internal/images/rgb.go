package images

import (
	"image"
	"runtime"
	"sync"
)

const channelCount = 3

// RGB is an opaque image with 8 bits for each channel.
type RGB struct {
	Size image.Point
	// Pix has the shape [Size.Y, Size.X, 3].
	Pix []uint8
}

func newRGB(size image.Point) *RGB {
	return &RGB{Size: size, Pix: make([]uint8, size.X*size.Y*channelCount)}
}

func (m *RGB) getRow(y int) []uint8 {
	stride := m.Size.X * channelCount
	return m.Pix[y*stride:][:stride]
}

func (m *RGB) fillWhite() {
	for i := range m.Pix {
		m.Pix[i] = 0xFF
	}
}

// runInParallel calls run concurrently on disjoint ranges that cover [0, rowCount).
func runInParallel(rowCount, pixelsPerRow int, run func(start, end int)) {
	const minPixelsPerTask = 1 << 16
	taskCount := max(1, min(runtime.GOMAXPROCS(0), rowCount, rowCount*pixelsPerRow/minPixelsPerTask))
	var group sync.WaitGroup
	for i := range taskCount {
		group.Go(func() { run(i*rowCount/taskCount, (i+1)*rowCount/taskCount) })
	}
	group.Wait()
}

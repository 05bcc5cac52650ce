package cpu

import (
	"errors"
	"fmt"

	"github.com/edsrzf/mmap-go"

	"github.com/archhost/archhost/devices"
)

// mappings holds anonymous memory mappings. The OS commits them on first touch, and they do not count
// towards the garbage collector's heap goal, which would double their cost.
type mappings []mmap.MMap

func (m *mappings) allocate(size int) ([]byte, error) {
	region, err := mmap.MapRegion(nil, max(size, 1), mmap.COPY, mmap.ANON, 0)
	if err != nil {
		return nil, fmt.Errorf("%w: %d bytes: %w", devices.ErrOutOfMemory, size, err)
	}
	adviseHugePages(region)
	*m = append(*m, region)
	return region, nil
}

func (m *mappings) release() (err error) {
	for _, region := range *m {
		err = errors.Join(err, region.Unmap())
	}
	*m = nil
	return err
}

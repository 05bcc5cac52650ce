package load

import (
	"sync"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu"
)

// sharedCPUs holds the open CPU devices by thread count. Models share one thread pool, so that their
// steps are serialized and the cores are not oversubscribed.
var sharedCPUs = struct {
	sync.Mutex
	open map[int]*sharedCPU
}{open: map[int]*sharedCPU{}}

type sharedCPU struct {
	devices.Device
	threads, refCount int
}

func openCPU(o DeviceOptions) (devices.Device, error) {
	sharedCPUs.Lock()
	defer sharedCPUs.Unlock()
	if sharedCPUs.open[o.Threads] == nil {
		device, err := cpu.New(cpu.Options{Threads: o.Threads})
		if err != nil {
			return nil, err
		}
		sharedCPUs.open[o.Threads] = &sharedCPU{Device: device, threads: o.Threads}
	}
	sharedCPUs.open[o.Threads].refCount++
	return sharedCPUs.open[o.Threads], nil
}

func (c *sharedCPU) Close() error {
	sharedCPUs.Lock()
	defer sharedCPUs.Unlock()
	c.refCount--
	if c.refCount > 0 {
		return nil
	}
	delete(sharedCPUs.open, c.threads)
	return c.Device.Close()
}

package load

import (
	"slices"
	"testing"

	"github.com/archhost/archhost/devices"
)

// UseGPU makes a device the first that Auto tries, under the name "gpu", and hides any real GPU.
func UseGPU(t *testing.T, open func() (devices.Device, error)) {
	before := deviceKinds
	t.Cleanup(func() { deviceKinds = before })
	deviceKinds = slices.Clone(before[max(0, slices.Index(ListDeviceNames(), "cpu")):])
	deviceKinds = slices.Insert(deviceKinds, 0, deviceKinds[0])
	deviceKinds[0].name = "gpu"
	deviceKinds[0].open = func(DeviceOptions) (devices.Device, error) { return open() }
}

package load

import (
	"errors"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/npu"
)

func openNPU(o DeviceOptions) (devices.Device, error) {
	cpu, err := openCPU(o)
	if err != nil {
		return nil, err
	}
	device, err := npu.New(npu.Options{Provider: o.NPUProvider, CPU: cpu, Log: o.log})
	if err != nil {
		return nil, errors.Join(err, cpu.Close())
	}
	return device, nil
}

package load

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/rs/zerolog"
	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/process"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/gpu"
	"github.com/archhost/archhost/devices/reference"
)

// DeviceOptions chooses a device.
type DeviceOptions struct {
	// Device is Auto, "" for Auto, or one of ListDeviceNames with an optional ordinal.
	Device string
	// Threads is the size of the CPU's thread pool; 0 selects the default.
	Threads int
	// NPUProvider is one of npu.Providers, or "" for that of the NPU found.
	NPUProvider string

	log     zerolog.Logger
	ordinal int
}

// Auto selects the first working GPU, or else the CPU. It offloads to the CPU what the GPU cannot hold.
const Auto = "auto"

// deviceKinds is in the order in which Auto tries them. Auto stops at the CPU.
var deviceKinds = []struct {
	name string
	open func(DeviceOptions) (devices.Device, error)
}{
	{"cuda", openGPU(gpu.CUDA)},
	{"hip", openGPU(gpu.HIP)},
	{"cpu", openCPU},
	{"npu", openNPU},
	{"reference", func(DeviceOptions) (devices.Device, error) { return reference.New(), nil }},
}

func openGPU(vendor gpu.Vendor) func(DeviceOptions) (devices.Device, error) {
	return func(o DeviceOptions) (devices.Device, error) {
		return gpu.New(gpu.Options{Vendor: vendor, Ordinal: o.ordinal, Log: o.log})
	}
}

// ParseDeviceName parses a value of DeviceOptions.Device. Only a GPU backend takes an ordinal, as in cuda:1.
func ParseDeviceName(name string) (devices.ID, error) {
	id, err := devices.ParseID(cmp.Or(name, Auto))
	if err != nil {
		return id, err
	}
	if id.Backend != Auto && !slices.Contains(ListDeviceNames(), id.Backend) {
		return id, fmt.Errorf("%q is not auto, %s", name, strings.Join(ListDeviceNames(), ", "))
	}
	if id.Ordinal != 0 && id.Backend != "cuda" && id.Backend != "hip" {
		return id, fmt.Errorf("%q has an ordinal, which only cuda and hip take", name)
	}
	return id, nil
}

// ListDeviceNames lists the kinds of device.
func ListDeviceNames() (names []string) {
	for _, kind := range deviceKinds {
		names = append(names, kind.name)
	}
	return names
}

func (o DeviceOptions) isAuto() bool { return o.Device == "" || o.Device == Auto }

// OpenDevice opens the requested device or fails. Only Auto falls back to another device.
func OpenDevice(o DeviceOptions, log zerolog.Logger) (devices.Device, error) {
	id, err := ParseDeviceName(o.Device)
	if err != nil {
		return nil, err
	}
	o.log = log
	o.ordinal = id.Ordinal
	for _, kind := range deviceKinds {
		if !o.isAuto() && id.Backend != kind.name {
			continue
		}
		device, err := kind.open(o)
		switch {
		case err == nil:
			return device, nil
		case !o.isAuto() || kind.name == "cpu":
			return nil, fmt.Errorf("device %s: %w", devices.ID{Backend: kind.name, Ordinal: id.Ordinal}, err)
		case !errors.Is(err, devices.ErrAbsent):
			log.Warn().Err(err).Str("device", kind.name).Msg("skipping a device that failed to initialize")
		}
	}
	return nil, devices.ErrAbsent
}

// mappedWeightBytes counts the memory-mapped weights of the open programs, which the OS reports as available.
var mappedWeightBytes atomic.Int64

// GetFreeHostMemory returns the bytes that this process can still take without swapping.
func GetFreeHostMemory() (int64, error) {
	system, err := mem.VirtualMemory()
	if err != nil {
		return 0, fmt.Errorf("reading the free memory: %w", err)
	}
	free := max(0, int64(system.Available)-mappedWeightBytes.Load())
	// A cgroup's usage counter includes the reclaimable page cache, so subtract the process's RSS instead.
	if limit, err := memlimit.FromCgroup(); err == nil && limit < system.Total {
		self := process.Process{Pid: int32(os.Getpid())}
		if used, err := self.MemoryInfo(); err == nil {
			limit -= min(limit, used.RSS)
		}
		free = min(free, int64(limit))
	}
	return free, nil
}

package driver

import (
	"fmt"
	"os"
	"strconv"
	"unsafe"

	"github.com/archhost/archhost/devices/native"
)

// CUDA is NVIDIA's driver, from version 12.
var CUDA = &Vendor{
	Name:      "cuda",
	Libraries: []string{"libcuda.so.1", "nvcuda.dll"},
	Compiler: Compiler{
		Variable: "ARCHHOST_NVRTC",
		Libraries: []string{
			"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so", "/opt/cuda/lib64/libnvrtc.so",
			"nvrtc64_130_0.dll", "nvrtc64_120_0.dll",
		},
		prefix: "nvrtc", binaryName: "CUBIN",
		options: func(architecture string) []string {
			return []string{"--gpu-architecture=" + architecture, "--std=c++17", "--device-as-default-execution-space", "-w"}
		},
	},
	symbols:  &cudaSymbols,
	describe: describeCUDA, launch: launchCUDA, configure: configureCUDA,
	errorText: func(g *GPU, status uintptr) string {
		var message uintptr
		g.functions[errorString].Call(status, uintptr(unsafe.Pointer(&message)))
		return native.String(message)
	},
}

var cudaSymbols = [callCount]string{
	initialize: "cuInit", errorString: "cuGetErrorString", driverVersion: "cuDriverGetVersion",
	deviceCount: "cuDeviceGetCount", deviceGet: "cuDeviceGet", deviceName: "cuDeviceGetName", deviceAttribute: "cuDeviceGetAttribute",
	contextRetain: "cuDevicePrimaryCtxRetain", contextRelease: "cuDevicePrimaryCtxRelease_v2", contextSet: "cuCtxSetCurrent",

	memoryInfo: "cuMemGetInfo_v2", allocate: "cuMemAlloc_v2", free: "cuMemFree_v2",
	allocateHost: "cuMemHostAlloc", hostPointer: "cuMemHostGetDevicePointer_v2", freeHost: "cuMemFreeHost",
	granularity: "cuMemGetAllocationGranularity", addressReserve: "cuMemAddressReserve", addressFree: "cuMemAddressFree",
	physicalCreate: "cuMemCreate", physicalRelease: "cuMemRelease",
	memoryMap: "cuMemMap", memoryUnmap: "cuMemUnmap", memorySetAccess: "cuMemSetAccess",

	upload: "cuMemcpyHtoDAsync_v2", download: "cuMemcpyDtoHAsync_v2", copyOnDevice: "cuMemcpyDtoDAsync_v2", fillBytes: "cuMemsetD8Async",
	streamCreate: "cuStreamCreate", streamDestroy: "cuStreamDestroy_v2", streamSynchronize: "cuStreamSynchronize",

	moduleLoad: "cuModuleLoadData", moduleUnload: "cuModuleUnload", moduleFunction: "cuModuleGetFunction",
	functionSetAttribute: "cuFuncSetAttribute", launchKernel: "cuLaunchKernelEx",
	captureBegin: "cuStreamBeginCapture_v2", captureEnd: "cuStreamEndCapture", graphInstantiate: "cuGraphInstantiateWithFlags",
	graphDestroy: "cuGraphDestroy", graphLaunch: "cuGraphLaunch", executableDestroy: "cuGraphExecDestroy",
}

// Values of CUdevice_attribute.
const (
	cudaSMCount          = 16
	cudaMajor            = 75
	cudaMinor            = 76
	cudaSharedBytesPerSM = 81
	cudaSharedBytes      = 97
	cudaVirtualMemory    = 102
)

// Values of CUfunction_attribute.
const (
	cudaMaxDynamicShared = 8
	cudaCarveOut         = 9
)

// The compute capabilities, as 10*major + minor, at which the primitives change.
const (
	turing = 75
	ampere = 80
	hopper = 90
)

func describeCUDA(g *GPU) error {
	var major, minor, hasVirtualMemory int
	err := g.queryAttributes(map[uintptr]*int{
		cudaSMCount: &g.SMCount, cudaMajor: &major, cudaMinor: &minor,
		cudaSharedBytesPerSM: &g.sharedBytesPerSM, cudaSharedBytes: &g.SharedBytes, cudaVirtualMemory: &hasVirtualMemory,
	})
	if err != nil {
		return err
	}
	g.ArchVersion = 10*major + minor
	g.WarpSize = 32
	g.hasVirtualMemory = hasVirtualMemory != 0
	if g.ArchVersion < turing {
		return fmt.Errorf("%s has compute capability %d.%d, must be at least 7.5", g.Name, major, minor)
	}
	g.Architecture = "sm_" + strconv.Itoa(g.ArchVersion)
	// The kernels of an older compute capability can be forced, to test them.
	if setting := os.Getenv("ARCHHOST_CUDA_LEVEL"); setting != "" {
		forced, err := strconv.Atoi(setting)
		if err != nil || forced != turing && forced != ampere || forced > g.ArchVersion {
			return fmt.Errorf("ARCHHOST_CUDA_LEVEL is %q, must be 75 or 80 and at most the GPU's compute capability, %d", setting, g.ArchVersion)
		}
		g.ArchVersion = forced
		g.SharedBytes = min(g.SharedBytes, map[int]int{turing: 64 << 10, ampere: 99 << 10}[forced])
	}
	g.HasWGMMA = g.ArchVersion == hopper
	if g.HasWGMMA {
		g.Architecture += "a"
	}
	return nil
}

func configureCUDA(g *GPU, k Kernel, blocksPerSM int) error {
	const reservedPerBlock = 1024
	// Consecutive kernels overlap only if they have the same shared memory carveout, so most use this percentage.
	const defaultCarveout = 57
	requiredCarveout := 100 * blocksPerSM * (k.sharedBytes + reservedPerBlock) / g.sharedBytesPerSM
	if err := g.call(functionSetAttribute, k.function, cudaMaxDynamicShared, uintptr(k.sharedBytes)); err != nil {
		return err
	}
	return g.call(functionSetAttribute, k.function, cudaCarveOut, uintptr(min(max(defaultCarveout, requiredCarveout+1), 100)))
}

// launchConfiguration and launchAttribute are CUlaunchConfig and CUlaunchAttribute.
type launchConfiguration struct {
	grid, block [3]uint32
	sharedBytes uint32
	stream      uintptr
	attributes  *launchAttribute
	count       uint32
}

type launchAttribute struct {
	id    uint64
	value [8]uint64
}

// programmaticDependentLaunch is CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION.
var programmaticDependentLaunch = &launchAttribute{id: 6, value: [8]uint64{1}}

func launchCUDA(g *GPU, s Stream, k Kernel, x, y int, arguments *unsafe.Pointer) error {
	c := &launchConfiguration{
		grid: [3]uint32{uint32(x), uint32(y), 1}, block: [3]uint32{uint32(k.threads), 1, 1},
		sharedBytes: uint32(k.sharedBytes), stream: s.handle,
	}
	if g.ArchVersion >= hopper {
		c.attributes = programmaticDependentLaunch
		c.count = 1
	}
	return g.call(launchKernel, uintptr(unsafe.Pointer(c)), k.function, uintptr(unsafe.Pointer(arguments)), 0)
}

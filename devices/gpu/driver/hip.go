package driver

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unsafe"

	"github.com/archhost/archhost/devices/native"
)

// HIP is AMD's runtime, from ROCm 6.2.
var HIP = &Vendor{
	Name: "hip",
	Libraries: []string{
		"libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so", "amdhip64_7.dll", "amdhip64_6.dll",
	},
	Compiler: Compiler{
		Variable:  "ARCHHOST_HIPRTC",
		Libraries: append([]string{"libhiprtc.so.7", "libhiprtc.so.6", "/opt/rocm/lib/libhiprtc.so"}, findWindowsHIPRTC()...),
		prefix:    "hiprtc", binaryName: "Code",
		options: func(architecture string) []string {
			return []string{"--offload-arch=" + architecture, "-std=c++17", "-w"}
		},
	},
	symbols:  &hipSymbols,
	describe: describeHIP, launch: launchHIP,
	configure: func(*GPU, Kernel, int) error { return nil }, // the LDS has no carveout and no opt-in limit
	errorText: func(g *GPU, status uintptr) string { return native.String(g.functions[errorString].Call(status)) },
}

// findWindowsHIPRTC finds the library in AMD's SDK, whose file name contains the release number.
func findWindowsHIPRTC() []string {
	// Glob fails only if HIP_PATH is not a valid pattern. The error of native.Open then lists what was tried.
	found, _ := filepath.Glob(filepath.Join(os.Getenv("HIP_PATH"), string(filepath.Separator), "bin", "hiprtc0*.dll"))
	return found
}

// hipSymbols omits virtual memory management. In HIP's beta API each mapping is a separate
// allocation, and KV cache pages are copied across the boundaries between mappings.
var hipSymbols = [callCount]string{
	initialize: "hipInit", errorString: "hipGetErrorString", driverVersion: "hipRuntimeGetVersion",
	deviceCount: "hipGetDeviceCount", deviceGet: "hipDeviceGet", deviceName: "hipDeviceGetName",
	deviceAttribute: "hipDeviceGetAttribute", deviceProperties: "hipGetDevicePropertiesR0600",
	// In HIP a thread selects a device and not a context, so GPU.context holds the device.
	contextSet: "hipSetDevice",

	memoryInfo: "hipMemGetInfo", allocate: "hipMalloc", free: "hipFree",
	allocateHost: "hipHostMalloc", hostPointer: "hipHostGetDevicePointer", freeHost: "hipHostFree",

	upload: "hipMemcpyHtoDAsync", download: "hipMemcpyDtoHAsync", copyOnDevice: "hipMemcpyDtoDAsync", fillBytes: "hipMemsetD8Async",
	streamCreate: "hipStreamCreateWithFlags", streamDestroy: "hipStreamDestroy", streamSynchronize: "hipStreamSynchronize",

	moduleLoad: "hipModuleLoadData", moduleUnload: "hipModuleUnload", moduleFunction: "hipModuleGetFunction",
	launchKernel: "hipModuleLaunchKernel",
	captureBegin: "hipStreamBeginCapture", captureEnd: "hipStreamEndCapture", graphInstantiate: "hipGraphInstantiateWithFlags",
	graphDestroy: "hipGraphDestroy", graphLaunch: "hipGraphLaunch", executableDestroy: "hipGraphExecDestroy",
}

// Values of hipDeviceAttribute_t.
const (
	hipIntegrated  = 16
	hipSMCount     = 63
	hipPCIBus      = 67
	hipPCIDevice   = 68
	hipPCIDomain   = 69
	hipSharedBytes = 74
)

// hipProperties is hipDeviceProp_tR0600.
type hipProperties struct {
	_            [145]uint64
	architecture [256]byte
	_            [56]byte
}

// amdFamilies are the GPUs whose matrix instructions hip_mma.cuh supports.
var amdFamilies = []struct {
	names                 *regexp.Regexp
	archVersion, warpSize int
	// HIP counts RDNA's workgroup processors, each of two compute units.
	computeUnitsPerSM int
}{
	{regexp.MustCompile(`^gfx11[05]\d$`), 1100, 32, 2},
	{regexp.MustCompile(`^gfx120\d$`), 1200, 32, 2},
	{regexp.MustCompile(`^gfx9(42|50)$`), 940, 64, 1},
}

// DescribeAMD completes a Description whose Architecture, SMCount and SharedBytes are as HIP reports them.
func DescribeAMD(d Description) (Description, error) {
	// Code compiled without target features, such as those of gfx942:sramecc+:xnack-, runs with any of them.
	d.Architecture, _, _ = strings.Cut(d.Architecture, ":")
	for _, family := range amdFamilies {
		if family.names.MatchString(d.Architecture) {
			d.ArchVersion = family.archVersion
			d.WarpSize = family.warpSize
			d.SMCount *= family.computeUnitsPerSM
			return d, nil
		}
	}
	return d, fmt.Errorf("%s has architecture %s, must be RDNA 3, 3.5 or 4, or CDNA 3 or 4", d.Name, d.Architecture)
}

func describeHIP(g *GPU) error {
	g.context = uintptr(g.device)
	var integrated, domain, bus, device int
	err := g.queryAttributes(map[uintptr]*int{
		hipSMCount: &g.SMCount, hipSharedBytes: &g.SharedBytes, hipIntegrated: &integrated,
		hipPCIDomain: &domain, hipPCIBus: &bus, hipPCIDevice: &device,
	})
	if err != nil {
		return err
	}
	var properties hipProperties
	if err := g.call(deviceProperties, uintptr(unsafe.Pointer(&properties)), uintptr(g.device)); err != nil {
		return err
	}
	g.Architecture = decodeCString(properties.architecture[:])
	g.Integrated = integrated != 0
	if g.Integrated {
		g.SharesHostMemory, err = allocatesFromGTT(fmt.Sprintf("/sys/bus/pci/devices/%04x:%02x:%02x.0", domain, bus, device))
		if err != nil {
			return err
		}
	}
	g.Description, err = DescribeAMD(g.Description)
	return err
}

// allocatesFromGTT reports whether an APU allocates from system RAM (GTT), and not from the firmware's
// carveout (VRAM). Linux uses the larger of the two. Without the sysfs files, as on Windows, it is false.
func allocatesFromGTT(sysfsDirectory string) (bool, error) {
	sizes := map[string]uint64{}
	for _, pool := range []string{"gtt", "vram"} {
		path := filepath.Join(sysfsDirectory, "mem_info_"+pool+"_total")
		content, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		sizes[pool], err = strconv.ParseUint(strings.TrimSpace(string(content)), 10, 64)
		if err != nil {
			return false, fmt.Errorf("%s: %w", path, err)
		}
	}
	return sizes["gtt"] > sizes["vram"], nil
}

func launchHIP(g *GPU, s Stream, k Kernel, x, y int, arguments *unsafe.Pointer) error {
	return g.call(launchKernel, k.function, uintptr(x), uintptr(y), 1, uintptr(k.threads), 1, 1,
		uintptr(k.sharedBytes), s.handle, uintptr(unsafe.Pointer(arguments)), 0)
}

package driver

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/archhost/archhost/devices/native"
	"github.com/archhost/archhost/internal/testenv"
)

// parameters has each call's parameter sizes: i for an int, a char or an enum, w for a pointer or a size.
// hipParameters has those that differ in HIP.
var parameters = [callCount]string{
	initialize: "i", driverVersion: "w", errorString: "iw", deviceCount: "w", deviceGet: "wi", deviceName: "wii",
	deviceAttribute: "wii", deviceProperties: "wi", contextRetain: "wi", contextRelease: "i", contextSet: "w",
	memoryInfo: "ww", allocate: "ww", free: "w", allocateHost: "wwi", hostPointer: "wwi", freeHost: "w",
	granularity: "wwi", addressReserve: "wwwww", addressFree: "ww", physicalCreate: "wwww", physicalRelease: "w",
	memoryMap: "wwwww", memoryUnmap: "ww", memorySetAccess: "wwww",
	upload: "wwww", download: "wwww", copyOnDevice: "wwww", fillBytes: "wiww", streamCreate: "wi", streamDestroy: "w", streamSynchronize: "w",
	moduleLoad: "ww", moduleUnload: "w", moduleFunction: "www", functionSetAttribute: "wii", launchKernel: "wwww",
	captureBegin: "wi", captureEnd: "ww", graphInstantiate: "www", graphDestroy: "w", graphLaunch: "ww", executableDestroy: "w",
}

var hipParameters = map[call]string{errorString: "i", contextSet: "i", launchKernel: "wiiiiiiiwww"}

// checkHeader has g++ check a vendor's signatures against header, and that each C expression has its expected value.
func checkHeader(t *testing.T, variable, header string, vendor *Vendor, differing map[call]string, values map[string]uintptr) {
	t.Helper()
	directory := testenv.RequireEnv(t, variable, "the directory that contains "+header)
	source := fmt.Sprintf(`#include <cstddef>
#include <string_view>
#include <%s>
template <class R, class... A> constexpr bool takes(R (*)(A...), std::string_view sizes) {
  const char found[] = {(sizeof(A) == 8 ? 'w' : 'i')..., 0};
  return sizes == found;
}
`, header)
	for c, name := range vendor.symbols {
		sizes, differs := differing[call(c)]
		if !differs {
			sizes = parameters[c]
		}
		if name != "" {
			source += fmt.Sprintf("static_assert(takes(%s, %q), %[1]q);\n", name, sizes)
		}
	}
	for expression, value := range values {
		source += fmt.Sprintf("static_assert(%s == %d, %[1]q);\n", expression, value)
	}
	cmd := exec.CommandContext(t.Context(), "g++", "-std=c++17", "-fsyntax-only", "-w",
		"-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__", "-I", directory, "-x", "c++", "-")
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("g++: %v\n%s", err, out)
	}
}

func TestAgreesWithHIPHeaders(t *testing.T) {
	var p hipProperties
	checkHeader(t, "ARCHHOST_TEST_HIP_INCLUDE", "hip/hip_runtime_api.h", HIP, hipParameters, map[string]uintptr{
		"hipErrorOutOfMemory": statusOutOfMemory, "hipHostMallocMapped": hostMapped,
		"hipStreamNonBlocking": nonBlocking, "hipStreamCaptureModeRelaxed": relaxedCapture,

		"hipDeviceAttributeIntegrated": hipIntegrated, "hipDeviceAttributeMultiprocessorCount": hipSMCount,
		"hipDeviceAttributePciBusId": hipPCIBus, "hipDeviceAttributePciDeviceId": hipPCIDevice, "hipDeviceAttributePciDomainID": hipPCIDomain,
		"hipDeviceAttributeMaxSharedMemoryPerBlock": hipSharedBytes,

		"sizeof(hipDeviceProp_tR0600)": unsafe.Sizeof(p), "alignof(hipDeviceProp_tR0600)": unsafe.Alignof(p),
		"offsetof(hipDeviceProp_tR0600, gcnArchName)": unsafe.Offsetof(p.architecture),
		"sizeof(hipDeviceProp_tR0600::gcnArchName)":   unsafe.Sizeof(p.architecture),
	})
}

func TestAgreesWithCUDAHeaders(t *testing.T) {
	var (
		c launchConfiguration
		p allocationProperties
	)
	checkHeader(t, "ARCHHOST_TEST_CUDA_INCLUDE", "cuda.h", CUDA, nil, map[string]uintptr{
		"CUDA_ERROR_OUT_OF_MEMORY": statusOutOfMemory, "CU_MEMHOSTALLOC_DEVICEMAP": hostMapped,
		"CU_STREAM_NON_BLOCKING": nonBlocking, "CU_STREAM_CAPTURE_MODE_RELAXED": relaxedCapture,
		"CU_MEM_ALLOCATION_TYPE_PINNED": pinnedAllocation, "CU_MEM_LOCATION_TYPE_DEVICE": onDevice, "CU_MEM_ACCESS_FLAGS_PROT_READWRITE": readWrite,

		"CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT":                 cudaSMCount,
		"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR":             cudaMajor,
		"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR":             cudaMinor,
		"CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": cudaSharedBytesPerSM,
		"CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN":    cudaSharedBytes,
		"CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED":  cudaVirtualMemory,
		"CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES":          cudaMaxDynamicShared,
		"CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT":       cudaCarveOut,
		"CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION":    uintptr(programmaticDependentLaunch.id),

		"sizeof(CUlaunchConfig)":                   unsafe.Sizeof(c),
		"offsetof(CUlaunchConfig, blockDimX)":      unsafe.Offsetof(c.block),
		"offsetof(CUlaunchConfig, sharedMemBytes)": unsafe.Offsetof(c.sharedBytes),
		"offsetof(CUlaunchConfig, hStream)":        unsafe.Offsetof(c.stream),
		"offsetof(CUlaunchConfig, attrs)":          unsafe.Offsetof(c.attributes),
		"offsetof(CUlaunchConfig, numAttrs)":       unsafe.Offsetof(c.count),
		"sizeof(CUlaunchAttribute)":                unsafe.Sizeof(*programmaticDependentLaunch),
		"offsetof(CUlaunchAttribute, value)":       unsafe.Offsetof(programmaticDependentLaunch.value),
		"sizeof(CUmemAllocationProp)":              unsafe.Sizeof(p),
		"offsetof(CUmemAllocationProp, location)":  unsafe.Offsetof(p.location),
		"offsetof(CUmemLocation, id)":              unsafe.Offsetof(p.location.device),
		"sizeof(CUmemAccessDesc)":                  unsafe.Sizeof(access{}),
		"offsetof(CUmemAccessDesc, flags)":         unsafe.Offsetof(access{}.flags),
	})
}

// AMD's runtime is installed beside hiprtc, and loads without a GPU.
func TestHIPRuntimeHasEveryCall(t *testing.T) {
	library, err := native.Open(filepath.Join(filepath.Dir(testenv.RequireEnv(t, HIP.Compiler.Variable, "hiprtc")), "libamdhip64.so"))
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range HIP.symbols {
		if _, err := library.Function(name); name != "" && err != nil {
			t.Error(err)
		}
	}
}

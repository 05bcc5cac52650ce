package gpu

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/gpu/driver"
	"github.com/archhost/archhost/devices/native"
	"github.com/archhost/archhost/internal/testenv"
)

var testCache = openKernelCache(zerolog.New(os.Stderr).Level(zerolog.WarnLevel))

// emulator runs a GPU's kernels on the CPU, behind the driver in testdata/simt. AMD's primitives are
// the real ones, over emulated builtins. NVIDIA's are inline PTX, so primitives.h replaces them.
type emulator struct {
	gpuSpec
	t *testing.T
	// edit changes the prelude, to inject a fault.
	edit *strings.Replacer
}

// emulatedDeviceCount is DEVICE_COUNT in driver.cc.
const emulatedDeviceCount = 3

// open returns GPU 0 of a new driver.
func (e emulator) open() *device {
	e.t.Helper()
	d, err := e.openDevice(e.loadDriver(), 0)
	if err != nil {
		e.t.Fatal(err)
	}
	return d
}

// loadDriver loads a new copy of the emulated driver, whose state is global.
func (e emulator) loadDriver() *driver.Vendor {
	e.t.Helper()
	testenv.RequireEnv(e.t, "ARCHHOST_TEST_EMULATOR", "g++ 12 on x86-64 Linux, and some minutes")
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		testenv.SkipUnlessStrict(e.t, "the emulator needs x86-64 Linux")
	}
	code, err := buildEmulatedDriver()
	if err != nil {
		e.t.Fatal(err)
	}
	vendor := *vendors[e.vendor]
	vendor.Libraries = []string{e.saveLibrary(code)}
	e.findFunction(&vendor, "configure_emulator").Call(uintptr(unsafe.Pointer(native.CString(e.Architecture))), uintptr(e.SharedBytes))
	return &vendor
}

func (e emulator) findFunction(vendor *driver.Vendor, name string) native.Function {
	e.t.Helper()
	library, err := native.Open(vendor.Libraries...)
	if err != nil {
		e.t.Fatal(err)
	}
	function, err := library.Function(name)
	if err != nil {
		e.t.Fatal(err)
	}
	return function
}

func (e emulator) openDevice(vendor *driver.Vendor, ordinal int) (*device, error) {
	d, err := openDevice(vendor, Options{Ordinal: ordinal})
	if err != nil {
		return nil, err
	}
	d.cache = testCache
	d.compile = e.compile
	d.target.MemoryBoundTokens = 24       // so that short prompts reach the prefill kernels
	d.target.IndexerScoreBytes = 40 << 10 // and the indexer has several chunks
	return d, nil
}

func (e emulator) saveLibrary(library []byte) string {
	path := filepath.Join(e.t.TempDir(), "library.so")
	if err := os.WriteFile(path, library, 0o600); err != nil {
		e.t.Error(err)
	}
	return path
}

var buildEmulatedDriver = sync.OnceValues(func() ([]byte, error) {
	return buildLibrary(context.Background(), `#include "driver.cc"`, "-O2")
})

func (e emulator) compile(ctx context.Context, kernels []*codegen.Kernel) ([][]byte, error) {
	const shim = "\n#undef UNROLL\n#define UNROLL\n#include %q\n"
	primitives, err := os.ReadFile(filepath.Join("codegen", "kernels", string(e.vendor)+".cuh"))
	if err != nil {
		return nil, err
	}
	replacement := fmt.Sprintf(shim, "primitives.h")
	if e.vendor == HIP {
		replacement = fmt.Sprintf(shim, "amdgcn.h") + string(primitives)
	}
	modules := make([][]byte, len(kernels))
	for _, b := range makeBundles(e.gpuSpec, kernels, math.MaxInt) {
		source := strings.Replace(b.prelude, string(primitives), replacement, 1)
		if e.edit != nil {
			source = e.edit.Replace(source)
		}
		source += b.formatSource(kernels) + "template <class A> A argument_of(void (*)(A));\n"
		for _, i := range b.kernels {
			source += fmt.Sprintf(`typedef decltype(argument_of(of%d::kernel%[1]d)) A%[1]d;
extern "C" __attribute__((visibility("default"))) const Function function%[1]d = {
  [](Block* b, const void* a) { enter(b), of%[1]d::kernel%[1]d(*(const A%[1]d*)a); }, sizeof(A%[1]d), of%[1]d::THREADS * WARP_LANES / WARP, WARP_LANES};
`, i)
		}
		library, err := buildLibrary(ctx, source, "-O0", "-fvisibility=hidden")
		if err != nil {
			return nil, err
		}
		path := e.saveLibrary(library)
		for _, i := range b.kernels {
			modules[i] = fmt.Appendf(nil, "function%d %s\x00", i, path)
		}
	}
	return modules, nil
}

// buildLibrary compiles source with g++, and caches the result in the kernel cache.
func buildLibrary(ctx context.Context, source string, options ...string) ([]byte, error) {
	shims := filepath.Join("testdata", "simt")
	options = append(options, "-std=c++17", "-w", "-shared", "-fPIC", "-mf16c", "-fno-strict-aliasing", "-fno-asynchronous-unwind-tables",
		"-fmax-errors=5", "-pipe", "-I", shims, "-x", "c++", "-")
	key := fmt.Append(nil, options, source)
	for _, name := range []string{"driver.cc", "fibers.h", "primitives.h", "amdgcn.h"} {
		text, err := os.ReadFile(filepath.Join(shims, name))
		if err != nil {
			return nil, err
		}
		key = append(key, text...)
	}
	return testCache.GetOrCompute(key, func() ([]byte, error) {
		directory, err := os.MkdirTemp("", "emulator")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(directory)
		path := filepath.Join(directory, "library.so")
		cmd := exec.CommandContext(ctx, "g++", append(options, "-o", path)...)
		cmd.Stdin = strings.NewReader(source)
		if out, err := cmd.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("g++: %w\n%s", err, out)
		}
		return os.ReadFile(path)
	})
}

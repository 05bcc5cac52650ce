package gpu

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/devices/gpu/codegen"
	"github.com/archhost/archhost/devices/gpu/driver"
	"github.com/archhost/archhost/internal/diskcache"
	"github.com/archhost/archhost/internal/worker"
)

// compileFunc returns a module for each kernel, in the same order.
type compileFunc func(context.Context, []*codegen.Kernel) ([][]byte, error)

const compileService = "gpu compiler"

func openKernelCache(log zerolog.Logger) *diskcache.Cache {
	const maxBytes = 1 << 30
	return diskcache.Open("kernels", maxBytes, log)
}

// toolchain identifies a run-time compiler and its options.
type toolchain struct {
	Vendor             Vendor
	Libraries, Options []string
	CompilerVersion    string
	DriverVersion      int // hiprtc's own version does not change between ROCm releases
}

// compileRequest holds every input of a module, so it is also the module's cache key.
type compileRequest struct {
	Toolchain toolchain
	Source    string // "" requests the compiler's version
}

func init() {
	worker.Register(compileService, func(message []byte) ([]byte, error) {
		var request compileRequest
		if err := json.Unmarshal(message, &request); err != nil {
			return nil, err
		}
		compiler := &vendors[request.Toolchain.Vendor].Compiler
		if request.Source == "" {
			version, err := compiler.QueryVersion(request.Toolchain.Libraries)
			return []byte(version), err
		}
		return compiler.Compile(request.Toolchain.Libraries, request.Source, request.Toolchain.Options)
	})
}

func newCompileWorker() *worker.Worker {
	return worker.New(compileService, worker.Limits{Timeout: 5 * time.Minute, Memory: 8 << 30, Children: runtime.GOMAXPROCS(0)})
}

// findToolchain loads the vendor's compiler in a worker process, to query its version.
func findToolchain(ctx context.Context, vendor Vendor, description driver.Description) (toolchain, error) {
	compiler := &vendors[vendor].Compiler
	found := toolchain{
		Vendor: vendor, Libraries: compiler.ListLibraries(), Options: compiler.Options(description.Architecture),
		DriverVersion: description.DriverVersion,
	}
	request, err := json.Marshal(compileRequest{Toolchain: found})
	if err != nil {
		return found, err
	}
	children := newCompileWorker()
	defer children.Close()
	version, err := children.Call(ctx, request)
	found.CompilerVersion = string(version)
	return found, err
}

// compileKernels is the compileFunc of a real GPU.
func (d *device) compileKernels(ctx context.Context, kernels []*codegen.Kernel) ([][]byte, error) {
	units := make([]translationUnit, len(kernels))
	for i, k := range kernels {
		units[i] = translationUnit{k.Label, k.Source(d.id.Backend, d.gpu.ArchVersion)}
	}
	return d.toolchain.compileUnits(ctx, d.cache, units)
}

type translationUnit struct{ label, source string }

// compileUnits compiles the units that cache lacks, in one worker process per CPU core.
func (t toolchain) compileUnits(ctx context.Context, cache *diskcache.Cache, units []translationUnit) ([][]byte, error) {
	children := newCompileWorker()
	defer children.Close()
	modules := make([][]byte, len(units))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, unit := range slices.Backward(units) { // the prefill kernels are last, and take longest
		group.Go(func() error {
			request, err := json.Marshal(compileRequest{t, unit.source})
			if err != nil {
				return err
			}
			modules[i], err = cache.GetOrCompute(request, func() ([]byte, error) { return children.Call(ctx, request) })
			if err != nil {
				return fmt.Errorf("compiling kernel %q: %w", unit.label, err)
			}
			return nil
		})
	}
	return modules, group.Wait()
}

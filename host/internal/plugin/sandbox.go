package plugin

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"

	"github.com/edsrzf/mmap-go"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/archhost/archhost"
	"github.com/archhost/archhost/abi"
)

// sandbox is the worker process's side of a wasm call.
type sandbox struct {
	runtime  wazero.Runtime
	compiled wazero.CompiledModule
	part     wazero.CompiledModule // nil outside the built-in bundle
}

func (s *sandbox) serve(message []byte) ([]byte, error) {
	ctx := context.Background()
	switch {
	case s.compiled == nil && len(message) == 0:
		debug.SetGCPercent(400) // this process is short-lived
		return []byte(strconv.Itoa(os.Getpid())), nil
	case s.compiled == nil:
		return nil, s.prepare(ctx, message)
	}
	var output outputCapture
	response, err := s.call(ctx, message, &output)
	if err != nil {
		return nil, err
	}
	var encoded bytes.Buffer
	err = gob.NewEncoder(&encoded).Encode(callResult{response, output.String()})
	return encoded.Bytes(), err
}

func (s *sandbox) prepare(ctx context.Context, message []byte) error {
	var request compileRequest
	if err := gob.NewDecoder(bytes.NewReader(message)).Decode(&request); err != nil {
		return err
	}
	err := s.compile(ctx, request)
	if err != nil && request.CacheDirectory != "" { // wazero fails if it cannot write to its cache
		request.CacheDirectory = ""
		err = s.compile(ctx, request)
	}
	if err != nil {
		return fmt.Errorf("it is not a WebAssembly module that can run here: %w", err)
	}
	exports := s.compiled.ExportedFunctions()
	hasExport := func(name string, params []api.ValueType, result api.ValueType) bool {
		f := exports[name]
		return f != nil && slices.Equal(f.ParamTypes(), params) && slices.Equal(f.ResultTypes(), []api.ValueType{result})
	}
	if !hasExport(abi.ExportInput, []api.ValueType{api.ValueTypeI32}, api.ValueTypeI32) ||
		!hasExport(abi.ExportCall, nil, api.ValueTypeI64) || s.compiled.ExportedMemories()["memory"] == nil {
		return fmt.Errorf("it must export memory, %s(i32) i32 and %s() i64", abi.ExportInput, abi.ExportCall)
	}
	if _, err := wasi_snapshot_preview1.Instantiate(ctx, s.runtime); err != nil {
		return err
	}
	return confineSandbox()
}

func (s *sandbox) compile(ctx context.Context, request compileRequest) (err error) {
	const wasmPage = 64 << 10
	config := wazero.NewRuntimeConfig().WithMemoryLimitPages(guestMemoryBytes / wasmPage).WithDebugInfoEnabled(false)
	if request.CacheDirectory != "" {
		compilations, err := wazero.NewCompilationCacheWithDir(request.CacheDirectory)
		if err != nil {
			return err
		}
		config = config.WithCompilationCache(compilations)
	}
	s.runtime = wazero.NewRuntimeWithConfig(ctx, config)
	ctx = experimental.WithCompilationWorkers(ctx, min(4, runtime.NumCPU()))
	s.compiled, err = s.runtime.CompileModule(ctx, request.Code)
	if err == nil && request.Part != nil {
		s.part, err = s.runtime.CompileModule(ctx, request.Part)
	}
	return err
}

// call runs the guest with wazero's defaults: no files, no environment, a fake clock and fixed randomness.
func (s *sandbox) call(ctx context.Context, request []byte, output *outputCapture) ([]byte, error) {
	region, err := mmap.MapRegion(nil, guestMemoryBytes, mmap.COPY, mmap.ANON, 0)
	if err != nil {
		return nil, err
	}
	adviseHugePages(region)
	ctx = experimental.WithMemoryAllocator(ctx, fixedMemory(region))
	guest, err := s.instantiate(ctx, output)
	if err != nil {
		return nil, output.describeCrash(err)
	}
	address, err := guest.ExportedFunction(abi.ExportInput).Call(ctx, uint64(len(request)))
	if err != nil {
		return nil, output.describeCrash(err)
	}
	if !guest.Memory().Write(uint32(address[0]), request) {
		return nil, errors.New("its input buffer lies outside its memory")
	}
	span, err := guest.ExportedFunction(abi.ExportCall).Call(ctx)
	if err != nil {
		return nil, output.describeCrash(err)
	}
	response, ok := guest.Memory().Read(uint32(span[0]>>32), uint32(span[0]))
	if !ok {
		return nil, errors.New("its response lies outside its memory")
	}
	return response[:min(len(response), abi.MaxResponseBytes+1)], nil // enough for the host to reject it
}

// instantiate links the part, if there is one, and then initializes the guest.
func (s *sandbox) instantiate(ctx context.Context, output *outputCapture) (api.Module, error) {
	config := wazero.NewModuleConfig().WithStartFunctions().WithStdout(output).WithStderr(output)
	guest, err := s.runtime.InstantiateModule(ctx, s.compiled, config.WithName(archhost.BundleCore))
	if err == nil && s.part != nil {
		_, err = s.runtime.InstantiateModule(ctx, s.part, config)
	}
	if err != nil {
		return nil, err
	}
	if initialize := guest.ExportedFunction("_initialize"); initialize != nil {
		_, err = initialize.Call(ctx)
	}
	return guest, err
}

// fixedMemory backs a guest's linear memory with one lazily committed mapping, so that growing it copies nothing.
type fixedMemory []byte

func (m fixedMemory) Allocate(_, _ uint64) experimental.LinearMemory { return m }

func (m fixedMemory) Reallocate(size uint64) []byte { return m[:size] }

func (m fixedMemory) Free() {} // the process ends with the call

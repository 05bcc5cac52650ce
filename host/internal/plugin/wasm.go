package plugin

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"strconv"

	"github.com/archhost/archhost/internal/worker"
)

// wazero runs in a worker process because it limits neither its compiler nor a guest's tables, and because
// its own deadline check slows every loop of the guest. A worker takes three messages: an empty one, to which
// it responds with its process id; a gob-encoded compileRequest; and the ABI request.
const wasmService = "plugin"

func init() { worker.Register(wasmService, new(sandbox).serve) }

type compileRequest struct {
	Code []byte
	// Part, unless nil, is a module of the built-in bundle that imports from Code.
	Part           []byte
	CacheDirectory string // of wazero's compilation cache, or "" for none
}

func (m *Module) callWasm(ctx context.Context, code compileRequest, request []byte) (result callResult, err error) {
	child := worker.New(wasmService, worker.Limits{Memory: workerMemoryBytes})
	defer func() { go child.Close() }() // unmapping the child's memory is slow
	encodedPID, err := child.Call(ctx, nil)
	if err != nil {
		return result, causeOr(ctx, err)
	}
	pid, err := strconv.Atoi(string(encodedPID))
	if err != nil {
		return result, err
	}
	if err := m.compileInWorker(ctx, child, pid, code); err != nil {
		return result, err
	}
	ctx, cancel := m.withCallTimeout(ctx, pid, request)
	defer cancel()
	encoded, err := child.Call(ctx, request)
	if err != nil {
		return result, causeOr(ctx, err)
	}
	err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&result)
	return result, err
}

// compileInWorker has the worker compile the module, or load its machine code from the disk cache. The cache
// verifies whole files, since wazero's own checksum does not cover its function offsets.
func (m *Module) compileInWorker(ctx context.Context, child *worker.Worker, pid int, request compileRequest) error {
	directory, err := m.cache.OpenDirectory(ctx, []byte("wazero "+m.SHA256))
	if err != nil {
		m.log.Debug().Err(err).Msg("compiling a plugin without the disk cache")
		return sendCompileRequest(ctx, child, pid, request)
	}
	defer directory.Close()
	request.CacheDirectory = directory.Path
	if err := sendCompileRequest(ctx, child, pid, request); err != nil {
		return err
	}
	directory.Commit()
	return nil
}

func sendCompileRequest(ctx context.Context, child *worker.Worker, pid int, request compileRequest) error {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(request); err != nil {
		return err
	}
	ctx, cancel := withProcessTimeout(ctx, pid, compileTimeout, wallTimeFactor*compileTimeout)
	defer cancel()
	_, err := child.Call(ctx, encoded.Bytes())
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("compiling: %w", context.Cause(ctx))
	}
	return err
}

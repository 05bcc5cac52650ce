package npu

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/npu/ort"
	"github.com/archhost/archhost/internal/diskcache"
)

const progressInterval = 10 * time.Second

// accelerator is the NPU without the CPU fallback: it rejects every op that is not in operators.
type accelerator struct {
	provider       *provider
	libraries      ort.Provider
	runtimeVersion string
	limits         ort.Limits
	cpu            devices.Device // verifies the compiled graphs
	cache          *diskcache.Cache
	log            zerolog.Logger
}

func (a *accelerator) Info() devices.Info {
	info := devices.Info{Name: "npu", Description: a.provider.description + " (runtime " + a.runtimeVersion + ")", BatchTokens: 4 * chunkRowCount}
	if a.provider.isEmulated() {
		info.Name += " (STAND-IN)" // benchmarks and status reports show only the name
	}
	return info
}

func (a *accelerator) Close() error { return nil }

func (a *accelerator) Estimate(model devices.Model, config devices.Config) (devices.Footprint, error) {
	p, err := newProgram(model, config, a.provider.weightFormat)
	if err != nil {
		return devices.Footprint{}, err
	}
	return p.footprint, nil
}

func (a *accelerator) Compile(ctx context.Context, model devices.Model, config devices.Config) (devices.Program, error) {
	p, err := newProgram(model, config, a.provider.weightFormat)
	if err != nil {
		return nil, err
	}
	err = p.allocateMemory()
	if err == nil {
		err = a.compilePartitions(ctx, p)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("provider %s: %w", a.provider.name, err), p.Close())
	}
	return p, nil
}

// compilePartitions writes the files of later partitions while the runtime process compiles earlier ones.
func (a *accelerator) compilePartitions(ctx context.Context, p *program) error {
	limits := a.limits
	limits.MemoryBytes += 8 * (p.footprint.Weights + p.footprint.Scratch) // vendor compilers dequantize and copy weights
	p.runtime = ort.New(a.libraries, p.ports, limits)

	start, tasks := time.Now(), make(chan compileTask, len(p.npuPartitions))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(tasks)
		pathByKey := map[string]string{}
		for _, part := range p.npuPartitions {
			if err := ctx.Err(); err != nil {
				return err
			}
			var task compileTask
			err := devices.CatchMemoryFault(func() (err error) {
				task, err = a.writePartition(ctx, p, part, pathByKey)
				return err
			})
			if err != nil {
				return err
			}
			tasks <- task
		}
		return nil
	})
	maxError := 0.0
	group.Go(func() error {
		finishedCount, lastReport := 0, start
		for task := range tasks {
			var relativeError float64
			err := devices.CatchMemoryFault(func() (err error) {
				relativeError, err = a.compileAndVerify(ctx, p, task)
				return err
			})
			if err != nil {
				return err
			}
			maxError = max(maxError, relativeError)
			finishedCount++
			if time.Since(lastReport) > progressInterval {
				a.log.Info().Int("done", finishedCount).Int("of", len(p.npuPartitions)).Msg("compiling and checking the NPU's partitions")
				lastReport = time.Now()
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	a.log.Info().Str("provider", a.provider.description).Int("dispatches_per_token", len(p.npuPartitions)).
		Str("requantization", string(a.provider.weightFormat)).Str("deviation_from_cpu", fmt.Sprintf("%.2g", maxError)).
		Stringer("took", time.Since(start).Round(time.Millisecond)).Msg("loaded the NPU's partitions")
	return nil
}

// compileAndVerify loads a partition's graphs. The first task with a set of files also verifies them against
// the CPU, and commits them to the compile cache only if they pass.
func (a *accelerator) compileAndVerify(ctx context.Context, p *program, task compileTask) (relativeError float64, err error) {
	err = p.loadGraphs(ctx, task.partition)
	if err == nil && task.directory != nil {
		relativeError, err = p.verifyPartition(ctx, task.partition, a.cpu)
	}
	switch {
	case err == nil && task.directory != nil:
		task.directory.Commit()
	case err != nil && ctx.Err() == nil:
		err = fmt.Errorf("%v is rejected: %w", task.partition, err)
		if task.directory != nil {
			err = errors.Join(err, task.directory.Clear())
		}
	}
	return relativeError, err
}

func (p *program) loadGraphs(ctx context.Context, part *partition) error {
	for _, graphs := range part.graphs {
		for _, g := range graphs {
			if err := p.runtime.Load(ctx, &g.Graph); err != nil {
				return err
			}
		}
	}
	return nil
}

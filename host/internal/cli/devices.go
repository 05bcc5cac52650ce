package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/author"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/plugin"
)

type devicesCommand struct {
	NoTest bool `help:"Skip the self-test."`
}

// Run fails if a device is present and does not work.
func (c *devicesCommand) Run(ctx context.Context, env *Env) error {
	if c.NoTest {
		return c.printReport(ctx, env, nil)
	}
	plugins, o, err := (&pluginUnderTest{File: plugin.BuiltIn}).open(ctx, env)
	if err != nil {
		return err
	}
	// The example configuration with the most hyperparameters exercises the most kernels.
	largestExample := slices.MaxFunc(plugins, func(a, b *plugin.Plugin) int {
		return len(a.Architecture.Example) - len(b.Architecture.Example)
	})
	return withTinyModel(ctx, largestExample, "", func(path string) error {
		o.Ref = path
		checker, err := author.NewChecker(ctx, o)
		if err != nil {
			return err
		}
		return c.printReport(ctx, env, checker)
	})
}

func (c *devicesCommand) printReport(ctx context.Context, env *Env, checker *author.Checker) error {
	hostMemory, err := load.GetFreeHostMemory()
	if err != nil {
		return err
	}
	var failedDevices []string
	for _, name := range load.ListDeviceNames() {
		device, err := load.OpenDevice(load.DeviceOptions{Device: name}, env.Log)
		if err != nil {
			fmt.Fprintf(env.Stdout, "%-10s %s\n", name, formatSingleLine(errors.Unwrap(err).Error()))
			if !errors.Is(err, devices.ErrAbsent) {
				failedDevices = append(failedDevices, name)
			}
			continue
		}
		info := device.Info()
		fmt.Fprintf(env.Stdout, "%-10s %s; %s free\n", name, info.Description, load.FormatBytes(cmp.Or(info.FreeMemory, hostMemory)))
		err = device.Close()
		if err == nil && checker != nil {
			var deviation float64
			deviation, err = checker.Check(ctx, name)
			if err == nil {
				fmt.Fprintf(env.Stdout, "%-10s self-test passed: a tiny model is within %.1e of float64\n", "", deviation)
			}
		}
		if err != nil {
			fmt.Fprintf(env.Stdout, "%-10s self-test FAILED: %s\n", "", formatSingleLine(err.Error()))
			failedDevices = append(failedDevices, name)
		}
	}
	if len(failedDevices) > 0 {
		return fmt.Errorf("present but not working: %s", strings.Join(failedDevices, ", "))
	}
	return nil
}

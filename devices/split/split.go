// Package split runs one model on any number of devices, as a pipeline. It partitions each entry point by
// a placement rule, compiles each device's partitions as the entry points of one program, and transfers
// activations between them through host memory.
package split

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
)

// Rule returns the device of a node, given its op and the name of the weight that it reads, or "". It is
// not called for constants, inputs, indices and KV cache writes, which are replicated where they are read.
type Rule func(op abi.Op, weight string) DeviceIndex

// DeviceIndex is an index in the device list of New, or AnyDevice.
type DeviceIndex int

// The named device indices.
const (
	// AnyDevice places a node with its inputs or with its first consumer.
	AnyDevice DeviceIndex = iota - 1
	First
	Second
)

// Device is a list of devices that act as one.
type Device struct {
	// Adapters holds the LoRA updates that devices.Sequence.Adapter selects from, by weight name.
	Adapters map[string]plan.LoRA

	targets []devices.Device
	rule    Rule
}

// New combines one or more devices. The caller still owns and closes them.
func New(rule Rule, first devices.Device, others ...devices.Device) *Device {
	return &Device{targets: append([]devices.Device{first}, others...), rule: rule}
}

// Info describes the first device, with the names and descriptions of all.
func (d *Device) Info() devices.Info {
	var names, descriptions []string
	for _, target := range d.targets {
		info := target.Info()
		names = append(names, info.Name)
		descriptions = append(descriptions, info.Description)
	}
	info := d.targets[0].Info()
	info.Name = strings.Join(names, "+")
	info.Description = strings.Join(descriptions, " and ")
	return info
}

// Close does nothing.
func (d *Device) Close() error { return nil }

// Estimates returns the memory that Compile would use on each device.
func (d *Device) Estimates(model devices.Model, config devices.Config) ([]devices.Footprint, error) {
	l, err := d.layOut(model, config)
	if err != nil {
		return make([]devices.Footprint, len(d.targets)), err
	}
	return d.estimateShards(l)
}

func (d *Device) estimateShards(l *layout) (footprints []devices.Footprint, err error) {
	footprints = make([]devices.Footprint, len(d.targets))
	for i, shard := range l.shards {
		if shard.isEmpty() {
			continue
		}
		footprints[i], err = d.targets[i].Estimate(shard.model, shard.config)
		if err != nil {
			break
		}
	}
	return footprints, err
}

// Estimate returns the sum of Estimates.
func (d *Device) Estimate(model devices.Model, config devices.Config) (total devices.Footprint, err error) {
	footprints, err := d.Estimates(model, config)
	for _, f := range footprints {
		total.Add(f)
	}
	return total, err
}

// Compile compiles each device's shard. All shards use the same page and slot indices.
func (d *Device) Compile(ctx context.Context, model devices.Model, config devices.Config) (devices.Program, error) {
	l, err := d.layOut(model, config)
	if err != nil {
		return nil, err
	}
	footprints, err := d.estimateShards(l)
	if err != nil {
		return nil, err
	}
	p := newProgram(l, footprints)
	for i, shard := range l.shards {
		if shard.isEmpty() {
			continue
		}
		compiled, err := d.targets[i].Compile(ctx, shard.model, shard.config)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", d.targets[i].Info().Name, err), p.Close())
		}
		p.shards[i] = compiled
	}
	return p, nil
}

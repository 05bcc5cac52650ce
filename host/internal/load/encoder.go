package load

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/media"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/engine"
)

// encoderPlacement is the device and configuration of the image encoder, which is a program of its own.
type encoderPlacement struct {
	device devices.Device // nil if the encoder is not compiled
	config devices.Config
}

// placeEncoder adds the image encoder's memory to pl.budgets. The encoder runs on the primary device, or on the CPU if
// that is an NPU or runs no layer.
func (p *placer) placeEncoder(pl *placement) (err error) {
	graph := p.model.Graph
	if graph.Image == nil || p.Outputs != nil {
		return nil
	}
	encoder := encoderPlacement{device: p.device, config: media.NewEncoderConfig(graph, quant.F16)}
	if pl.config.KeyType == quant.F32 {
		encoder.config = media.NewEncoderConfig(graph, quant.F32)
	}
	if !slices.ContainsFunc(pl.budgets, func(b deviceBudget) bool { return b.usesHostMemory() }) {
		cpu, err := p.openCPU()
		if err != nil {
			return err
		}
		pl.budgets = append(pl.budgets, p.newDeviceBudget(cpu, devices.Footprint{}, "the image cache"))
	}
	hostIndex := slices.IndexFunc(pl.budgets, func(b deviceBudget) bool { return b.usesHostMemory() })
	if name := p.device.Info().Name; strings.HasPrefix(name, "npu") || name != pl.budgets[0].device.Name {
		if encoder.device, err = p.openCPU(); err != nil {
			return err
		}
	}
	footprint, err := encoder.device.Estimate(p.model, encoder.config)
	if err != nil {
		return fmt.Errorf("image encoder: %w", err)
	}
	b := &pl.budgets[0]
	b.Weights += footprint.Weights
	b.Mapped += footprint.Mapped
	b.Scratch += footprint.Scratch + (&deviceBudget{Footprint: footprint}).sumBlockBytes(&encoder.config, getBlockCount)
	pl.budgets[hostIndex].Scratch += engine.EstimateImageBytes(graph, pl.config.MaxTokens)
	pl.encoder = encoder
	return nil
}

func (p *Program) compileEncoder(ctx context.Context) error {
	if p.encoder.device == nil {
		return nil
	}
	program, err := p.encoder.device.Compile(ctx, p.getDeviceModel(), p.encoder.config)
	if err != nil {
		return fmt.Errorf("image encoder: %w", err)
	}
	p.Encoder = &engine.Encoder{Program: program, Config: p.encoder.config}
	p.closers = append(p.closers, program.Close)
	return nil
}

package load

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/split"
	"github.com/archhost/archhost/host/internal/engine"
)

// Part describes what one device runs, and its memory there in bytes.
type Part struct {
	Device      string `json:"device"`
	Description string `json:"description"`
	// Runs names the part of the model in words, such as "the whole model".
	Runs    string `json:"runs"`
	Weights int64  `json:"weights"`
	Scratch int64  `json:"scratch"`
	// Process is the server's code, heap and tokenizer. It is 0 on a device with its own memory.
	Process int64 `json:"process"`
	// State is the maximum cache memory (KV cache and recurrent state), which is committed as it is used.
	State int64 `json:"state"`
	// Sequence is the cache memory of one sequence at the full context length.
	Sequence int64 `json:"sequence"`
	// Free is the memory that was available to this model when it was planned.
	Free int64 `json:"free"`
	// Paged is true if the expert weights do not fit, so that the OS pages them in on demand.
	Paged bool `json:"paged,omitempty"`

	onHost        bool     // the device computes from system RAM
	memoryDomains []string // to which MemoryBudget charges this part
	marginBytes   int64
}

// RequiredBytes returns the resident size once every weight has been read and one sequence fills the context.
func (p *Part) RequiredBytes() int64 { return p.Weights + p.Scratch + p.Process + p.Sequence }

// placer chooses a model's CPU offload and context length.
type placer struct {
	*Options
	model devices.Model
	// device is the primary device. openCPU is called only when an offload is evaluated.
	device        devices.Device
	openCPU       func() (devices.Device, error)
	hostFreeBytes int64
	draftBytes    int64 // of the primary device, reserved for the draft model
	budget        *MemoryBudget
	headroomBytes map[string]int64 // by device name; left for models that are not loaded yet

	layerCount  int
	hasExperts  bool
	expertBytes int64 // of the routed experts that are mapped from the file
	// hasRepackedExperts is true if some of them are faster as a copy: see devices.Config.CopyExperts.
	hasRepackedExperts bool
}

// placement is one candidate offload, with the largest configuration that fits it.
type placement struct {
	offload
	device  devices.Device
	config  devices.Config
	budgets []deviceBudget
	encoder encoderPlacement
	fits    bool
}

func (pl *placement) isPaged() bool {
	return slices.ContainsFunc(pl.budgets, func(b deviceBudget) bool { return b.paged })
}

// Thresholds for the default context length. Below offloadContext, Auto offloads to the CPU, and below
// minDefaultContext the model is rejected. Offloading a few more experts costs little, so once any must
// be offloaded, the target is preferredContext.
const (
	preferredContext  = 32768
	offloadContext    = 4096
	minDefaultContext = 256
)

// scanGraph sets layerCount, hasExperts, expertBytes and hasRepackedExperts.
func (p *placer) scanGraph() {
	main := p.model.Graph.Entry(abi.EntryMain)
	isExpertWeight := make([]bool, len(main.Nodes))
	for i := len(main.Nodes) - 1; i >= 0; i-- {
		n := &main.Nodes[i]
		switch tensor := p.model.Weights[n.Name]; {
		case n.Op == abi.OpMatMulRouted:
			isExpertWeight[n.Inputs[1]] = true
			p.hasExperts = true
		case isExpertWeight[i] && (n.Op == abi.OpSlice || n.Op == abi.OpReshape):
			isExpertWeight[n.Inputs[0]] = true
		case n.Op == abi.OpWeight:
			if layer, ok := parseLayerIndex(n.Name); ok {
				p.layerCount = max(p.layerCount, layer+1)
			}
			if isExpertWeight[i] && (!tensor.Derived || tensor.Matrices() != nil || tensor.Repack != nil) {
				p.expertBytes += int64(tensor.Bytes())
				p.hasRepackedExperts = p.hasRepackedExperts || tensor.Repack != nil
			}
		}
	}
}

// choosePlacement returns the requested placement or, under Auto, the one with the least offload that fits.
func (p *placer) choosePlacement() (*placement, error) {
	p.scanGraph()
	requested, err := p.getRequestedOffload()
	if err != nil {
		return nil, err
	}
	if p.RequireFullFit {
		return p.placeWithoutOffload(requested)
	}
	first, err := p.evaluateOffload(requested, offloadContext)
	if err != nil || first.fits {
		return first, err
	}
	var alternative *placement
	if !first.budgets[0].usesHostMemory() {
		if p.hasExperts {
			alternative, err = p.findMinOffload(requested, preferredContext)
		}
		if err == nil && (alternative == nil || alternative.layerCount > requested.layerCount) {
			alternative, err = p.findMinOffload(requested, offloadContext)
		}
		if err != nil {
			return nil, err
		}
	}
	if alternative != nil && p.isAuto() && p.GPULayers == nil {
		p.Log.Warn().Msgf("the model does not fit on %s, so the CPU runs %s", p.device.Info().Name, alternative.budgets[len(alternative.budgets)-1].runs)
		return alternative, nil
	}
	last, err := p.evaluateOffload(requested, minDefaultContext)
	if err != nil || last.fits {
		return last, err
	}
	return nil, p.newFitError(last, alternative)
}

// placeWithoutOffload returns the requested placement if it reaches preferredContext and pages no weights.
func (p *placer) placeWithoutOffload(requested offload) (*placement, error) {
	pl, err := p.evaluateOffload(requested, preferredContext)
	if err == nil && (!pl.fits || pl.isPaged()) {
		return nil, &FitError{"the model does not fit beside the loaded models"}
	}
	return pl, err
}

// leaveHeadroom shrinks the KV cache of a chosen placement so that the pending models can load beside it.
// It changes neither the offload nor a requested context, and keeps a default context of preferredContext.
func (p *placer) leaveHeadroom(chosen *placement) (*placement, error) {
	if len(p.pending.weightBytes) == 0 {
		return chosen, nil
	}
	minConfig := chosen.config
	minConfig.Context = cmp.Or(p.Context, min(chosen.config.Context, preferredContext))
	p.headroomBytes = map[string]int64{}
	for i := range chosen.budgets {
		if b := &chosen.budgets[i]; !b.paged {
			minCacheBytes := b.getSequenceBytes(minConfig) + b.getReservedBytes(chosen.config)
			p.headroomBytes[b.device.Name] = p.pending.computeHeadroom(b.getCacheBytes(), minCacheBytes, b.Weights, b.Scratch+b.getMarginBytes()+p.draftBytes)
		}
	}
	reduced, err := p.evaluateOffload(chosen.offload, minConfig.Context)
	if err == nil && !reduced.fits { // another process took memory since the first estimate
		p.headroomBytes = nil
		return chosen, nil
	}
	return reduced, err
}

// recomputePlacement evaluates a chosen placement again, for the graph that was built for its context length.
func (p *placer) recomputePlacement(model devices.Model, chosen *placement) (*placement, error) {
	options := *p.Options
	options.Context = chosen.config.Context
	p.Options = &options
	p.model = model
	pl, err := p.evaluateOffload(chosen.offload, options.Context)
	if err == nil && !pl.fits {
		err = p.newFitError(pl, nil)
	}
	return pl, err
}

// clampExpertLayers limits an offload's expertLayerCount to the model's layers, or to 0 for a dense model.
func (p *placer) clampExpertLayers(count int) int {
	if !p.hasExperts {
		return 0
	}
	return min(count, p.layerCount)
}

func (p *placer) getRequestedOffload() (offload, error) {
	o := offload{expertLayerCount: p.clampExpertLayers(p.CPUExperts)}
	if p.GPULayers != nil && *p.GPULayers >= 0 {
		o.layerCount = max(0, p.layerCount-*p.GPULayers)
	}
	if p.device.Info().Name == "cpu" {
		return offload{}, nil
	}
	if p.layerCount == 0 && (p.CPUExperts > 0 || p.GPULayers != nil && *p.GPULayers >= 0) {
		return o, errors.New("cannot offload layers to the CPU: no tensor name has the form blk.N.*")
	}
	return o, nil
}

// findMinOffload returns the smallest offload that fits minContext, or nil. It offloads experts first,
// since a token reads few of them, and then whole layers.
func (p *placer) findMinOffload(requested offload, minContext int) (best *placement, err error) {
	// Binary search: the primary device's footprint decreases monotonically with the level.
	sort.Search(2*p.layerCount+1, func(level int) bool {
		candidate, evaluationErr := p.evaluateOffload(offload{
			layerCount:       max(requested.layerCount, level-p.layerCount),
			expertLayerCount: max(requested.expertLayerCount, p.clampExpertLayers(level)),
		}, minContext)
		if evaluationErr != nil {
			err = cmp.Or(err, evaluationErr)
			return true
		}
		if candidate.fits {
			best = candidate
		}
		b := &candidate.budgets[0]
		return candidate.fits || b.usesHostMemory() || b.findMaxContext(candidate.config, b.getReservedBytes(candidate.config)) == candidate.config.Context
	})
	return best, err
}

// evaluateOffload returns the placement for one offload. Without Options.Context, it takes the largest
// context length that fits, and the placement fits if that is at least minContext.
func (p *placer) evaluateOffload(o offload, minContext int) (*placement, error) {
	pl := &placement{offload: o, device: p.device}
	if o != (offload{}) {
		cpu, err := p.openCPU()
		if err != nil {
			return nil, err
		}
		pl.device = split.New(o.assignSide, p.device, cpu)
		if o.layerCount == p.layerCount {
			pl.device = cpu
		}
	}
	g := p.model.Graph
	contextLimit := cmp.Or(p.Context, min(g.Context, cmp.Or(g.Entry(abi.EntryMain).MaxPositions(), g.Context)))
	minContext = cmp.Or(p.Context, min(contextLimit, minContext))
	maxContext, err := p.fitContext(pl, contextLimit, minContext)
	if err == nil && maxContext < contextLimit && minContext < contextLimit {
		maxContext, err = p.fitContext(pl, max(maxContext, minContext), minContext) // scratch shrinks with the context
	}
	pl.fits = maxContext == pl.config.Context
	if err == nil && p.hasRepackedExperts && !pl.isPaged() {
		err = p.copyExperts(pl)
	}
	return pl, err
}

// copyExperts sets Config.CopyExperts if the CPU runs experts. The copy takes the memory that pl gives to their mapping.
func (p *placer) copyExperts(pl *placement) error {
	if !slices.ContainsFunc(pl.budgets, func(b deviceBudget) bool { return b.pageableBytes > 0 }) {
		return nil
	}
	pl.config.CopyExperts = true
	estimated := *pl
	if err := p.estimateFootprints(&estimated); err != nil {
		return err
	}
	for i := range pl.budgets {
		pl.budgets[i].Footprint = estimated.budgets[i].Footprint
	}
	return nil
}

// fitContext estimates pl at the given context length, and returns the largest length up to it that fits.
func (p *placer) fitContext(pl *placement, context, minContext int) (int, error) {
	pl.config = p.buildConfig(pl.device.Info(), context)
	if err := p.estimateFootprints(pl); err != nil {
		return 0, err
	}
	if err := p.placeEncoder(pl); err != nil {
		return 0, err
	}
	for i := range pl.budgets {
		b := &pl.budgets[i]
		findMaxContext := func() int {
			if p.Context > 0 {
				return b.findMaxContext(pl.config, 0)
			}
			return b.findMaxContext(pl.config, b.getReservedBytes(pl.config))
		}
		b.paged = b.pageableBytes > 0 && findMaxContext() < minContext
		context = min(context, findMaxContext())
	}
	return context, nil
}

// estimateFootprints sets pl.budgets for pl.config, with the primary device first.
func (p *placer) estimateFootprints(pl *placement) error {
	if pair, ok := pl.device.(*split.Device); ok {
		cpu, err := p.openCPU()
		if err != nil {
			return err
		}
		footprints, err := pair.Estimates(p.model, pl.config)
		pl.budgets = []deviceBudget{p.newDeviceBudget(p.device, footprints[0], "the rest"), p.newDeviceBudget(cpu, footprints[1], pl.describe())}
		if gpu := &pl.budgets[0]; gpu.device.Memory == devices.UnifiedMemory {
			pl.budgets[1].availableBytes -= min(pl.budgets[1].availableBytes, gpu.Weights+gpu.Scratch+gpu.getSequenceBytes(pl.config))
		}
		return err
	}
	footprint, err := pl.device.Estimate(p.model, pl.config)
	pl.budgets = []deviceBudget{p.newDeviceBudget(pl.device, footprint, "the whole model")}
	return err
}

func (p *placer) newDeviceBudget(device devices.Device, f devices.Footprint, runs string) deviceBudget {
	info := device.Info()
	b := deviceBudget{Footprint: f, device: info, runs: runs, availableBytes: math.MaxInt64, headroomBytes: p.headroomBytes[info.Name]}
	var limit, draftBytes int64
	if device == p.device {
		limit = p.Memory
		draftBytes = p.draftBytes
	}
	for _, domain := range b.listMemoryDomains() {
		freeBytes := info.FreeMemory
		if domain == hostDomain {
			freeBytes = p.hostFreeBytes
		}
		b.availableBytes = min(b.availableBytes, p.budget.getAvailableBytes(domain, p.reclaimable.estimateFreeBytes(info.Name, freeBytes), limit))
		limit = 0 // it applies only to the device's own domain, which is the first
	}
	b.availableBytes = max(0, b.availableBytes-draftBytes)
	if b.usesHostMemory() {
		b.pageableBytes = min(f.Mapped, p.expertBytes)
	}
	return b
}

func (p *placer) buildConfig(info devices.Info, context int) devices.Config {
	g := p.model.Graph
	c := devices.Config{
		Outputs: p.Outputs, Context: context,
		MaxTokens: cmp.Or(p.BatchTokens, info.BatchTokens), MaxSequences: cmp.Or(p.Parallel, DefaultParallel),
		KeyType: *cmp.Or(p.KeyType, new(quant.F16)), ValueType: *cmp.Or(p.ValueType, new(quant.F16)),
	}
	if c.Outputs == nil {
		c.Outputs = engine.SelectOutputs(g, p.MaxDraft > 0 && p.DraftRef == "")
	}
	c.MaxTokens = max(c.MaxTokens, engine.CountMinBatchTokens(g, c.MaxSequences))
	if g.Entry(abi.EntryMain).WholeSequence() {
		c.MaxTokens = max(c.MaxTokens, context)
	}
	c.MaxOutputs = min(c.MaxTokens, max(p.OutputRows, c.MaxSequences+p.MaxDraft))
	c.SetCacheGroups(g, 0, 0)
	return c
}

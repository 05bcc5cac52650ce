package codegen

import (
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

// sequenceOpEmitters has the emitter of each op that mixes tokens. Each op's file adds its own in init.
var sequenceOpEmitters = map[abi.Op]func(*generator, *plan.FusionGroup) error{
	abi.OpNGramEmbedding: func(*generator, *plan.FusionGroup) error { return nil }, // see Variant.HostResults
}

// generator generates one variant of one entry point.
type generator struct {
	shared   *sharedResources
	config   variantConfig
	model    *plan.Model
	entry    *plan.Entry
	target   Target
	schedule *plan.Schedule
	// allowsF16Activations has the nodes that depend on a quantized matmul. That matmul already
	// rounds its activations, so these nodes may round theirs too.
	allowsF16Activations map[*plan.Node]bool

	stage       int // the index of the schedule's current stage
	launches    []*Launch
	buffers     []*plan.Buffer
	nodeBuffers map[*plan.Node]*plan.Buffer
	expertSorts map[expertSortKey]*expertSort
	stored      map[*plan.Node]bool // by a fused prologue
}

func newGenerator(shared *sharedResources, model *plan.Model, entry *plan.Entry, target Target, config variantConfig) *generator {
	g := &generator{
		shared: shared, config: config, model: model, entry: entry, target: target,
		allowsF16Activations: map[*plan.Node]bool{},
		nodeBuffers:          map[*plan.Node]*plan.Buffer{},
		expertSorts:          map[expertSortKey]*expertSort{},
		stored:               map[*plan.Node]bool{},
	}
	g.schedule = plan.NewSchedule(entry, g.selectFusion())
	for _, n := range entry.Nodes {
		isQuantized := n.Op.Class() == abi.MatMul && n.In[1].Constant.Type.IsQuantized()
		g.allowsF16Activations[n] = g.isF16Entry() || isQuantized || slices.ContainsFunc(n.In, func(in *plan.Node) bool { return g.allowsF16Activations[in] })
	}
	return g
}

func (g *generator) selectFusion() plan.FusionOptions {
	fusion := plan.FusionOptions{Epilogues: true, ExpertReduction: g.isBatch1(), ConvEpilogue: g.isBatch1()}
	if g.config.savesSharedMemory {
		fusion.MaxPrologueRowSize = g.target.SharedBytes / 3 / 4
	}
	if !g.isMemoryBound(abi.TokenRows) {
		// With a smaller N, a few warps would run the epilogue of a whole M tile while the other SMs are idle.
		fusion.MinEpilogueSize = 128
	}
	return fusion
}

func (g *generator) isF16Entry() bool {
	return g.model.Config.Entries[g.entry.Name].AllowsF16Activations
}

func (g *generator) isBatch1() bool { return g.config.isBatch1() }

// isPrefill reports whether the variant is for compute-bound steps with many tokens of each sequence.
func (g *generator) isPrefill() bool {
	return !g.isMemoryBound(abi.TokenRows) && !g.config.isDecodeOnly
}

// isMemoryBound reports whether the variant has so few rows of the given kind that their matmuls are memory-bound.
func (g *generator) isMemoryBound(rows abi.Rows) bool {
	return g.maxRows(rows) <= g.target.MemoryBoundTokens
}

func (g *generator) maxRows(rows abi.Rows) int { return min(g.config.maxTokens, g.entry.MaxRows(rows)) }

func (g *generator) generateVariant() (*Variant, error) {
	for i, stage := range g.schedule.Stages {
		g.stage = i
		for _, rows := range []abi.Rows{abi.TokenRows, abi.OutputRows} {
			if err := g.emitStage(stage, rows); err != nil {
				return nil, err
			}
		}
	}
	variant := &Variant{MaxTokens: g.config.maxTokens, IsDecodeOnly: g.config.isDecodeOnly, Launches: g.launches, Inputs: map[string]*plan.Buffer{}, Outputs: map[string]*plan.Buffer{}}
	variant.HostResults = map[*plan.Node]*plan.Buffer{}
	for _, n := range g.entry.Nodes {
		if n.Op == abi.OpInput {
			variant.Inputs[n.Attrs.Name] = g.nodeBuffer(n)
		}
		if n.Op.Has(abi.ReadsLargeTable) {
			variant.HostResults[n] = g.nodeBuffer(n)
		}
	}
	for name, n := range g.entry.Outputs {
		variant.Outputs[name] = g.nodeBuffer(n)
	}
	if logits := g.entry.Outputs[abi.OutputLogits]; logits != nil {
		launch, err := g.buildTopKCandidates(logits)
		if err != nil {
			return nil, err
		}
		variant.TopKCandidates = launch
	}
	program := g.shared.program
	program.ArenaBytes = max(program.ArenaBytes, plan.AssignOffsets(g.buffers, alignment))
	return variant, nil
}

// emitStage emits the kernels of those of a stage's fusion groups that have the given kind of rows.
func (g *generator) emitStage(stage *plan.Stage, rows abi.Rows) error {
	var matmuls []*matmul
	var others []*plan.FusionGroup
	for _, group := range stage.Groups {
		if group.Rows != rows {
			continue
		}
		if len(group.Anchors) == 0 || group.Anchors[0].Op.Class() != abi.MatMul {
			others = append(others, group)
			continue
		}
		m, err := g.newMatmul(group)
		if err != nil {
			return err
		}
		matmuls = append(matmuls, m)
	}
	if err := g.emitMatmuls(stage, rows, matmuls); err != nil {
		return err
	}
	for _, group := range others {
		if err := g.emitGroup(group); err != nil {
			return err
		}
	}
	return nil
}

func (g *generator) emitMatmuls(stage *plan.Stage, rows abi.Rows, matmuls []*matmul) error {
	if g.isBatch1() {
		return g.emitBatch1Matmuls(matmuls)
	}
	if err := g.emitStagePrologue(stage, rows, matmuls); err != nil {
		return err
	}
	return g.emitBatchedMatmuls(matmuls)
}

// emitGroup emits a fusion group whose anchor is a sequence op, or that has no anchor.
func (g *generator) emitGroup(group *plan.FusionGroup) error {
	if len(group.Anchors) == 0 {
		return g.emitUnfusedPrologue(group)
	}
	emit, supported := sequenceOpEmitters[group.Anchors[0].Op]
	if !supported {
		return group.Anchors[0].Unsupported()
	}
	return emit(g, group)
}

// nodeBuffer returns the arena buffer of a node's rows. Every element takes 4 bytes.
func (g *generator) nodeBuffer(n *plan.Node) *plan.Buffer {
	n = n.ViewSource()
	if g.nodeBuffers[n] == nil {
		buffer := g.allocateTemporary(4 * n.Size() * g.maxRows(n.Rows))
		buffer.First, buffer.Last = g.schedule.Lifetime(n)
		g.nodeBuffers[n] = buffer
	}
	return g.nodeBuffers[n]
}

// allocateTemporary returns an arena buffer that is live during the current stage.
func (g *generator) allocateTemporary(bytes int) *plan.Buffer {
	buffer := &plan.Buffer{Size: bytes, First: g.stage, Last: g.stage}
	g.buffers = append(g.buffers, buffer)
	return buffer
}

package codegen

import (
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/plan"
)

func init() {
	sequenceOpEmitters[abi.OpDeltaRule] = (*generator).emitRecurrence
	sequenceOpEmitters[abi.OpLinearRecurrence] = (*generator).emitRecurrence
}

func (g *generator) emitRecurrence(group *plan.FusionGroup) error {
	n := group.Anchors[0]
	shape := plan.NewRecurrence(n)
	if config, applicable := g.selectChunkedRecurrence(n, shape); applicable {
		return g.emitChunkedRecurrence(n, config)
	}
	return g.emitSerialRecurrence(group, g.selectSerialRecurrence(shape))
}

func formatRecurrenceLabel(shape plan.Recurrence) string {
	name := "selective scan"
	if shape.IsDelta {
		name = "delta rule"
	}
	return fmt.Sprintf("%s %dx%dx%d", name, shape.ValueHeads, shape.ValueDim, shape.KeyDim)
}

// formatRecurrenceInputs returns the matrix readers of q, k, v, decay and beta.
func formatRecurrenceInputs(r *rowWriter, n *plan.Node) string {
	const betaIndex = 4
	readers := formatList(n.In, r.matrixReader)
	if len(n.In) == betaIndex {
		return readers + ", broadcast(broadcast(1.0f))"
	}
	return readers
}

// serialRecurrenceConfig configures SerialRecurrence in recurrence.cuh.
type serialRecurrenceConfig struct {
	Shape       plan.Recurrence
	LanesPerRow int // lanes that hold one row of the state
	TileTokens  int // tokens whose inputs are in shared memory together
}

const serialRecurrenceThreads = 256

func (c serialRecurrenceConfig) rowsPerBlock() int { return serialRecurrenceThreads / c.LanesPerRow }

// tokenInputBytes returns sizeof(SerialRecurrence::TokenInputs).
func (c serialRecurrenceConfig) tokenInputBytes() int {
	decayRows := map[int]int{plan.DecayByChannel: 1, plan.DecayByElement: c.rowsPerBlock()}[c.Shape.DecayRank]
	return 4 * ((2+decayRows)*plan.RoundUp(c.Shape.KeyDim, 4*c.LanesPerRow) + c.rowsPerBlock() + 4)
}

func (g *generator) selectSerialRecurrence(shape plan.Recurrence) serialRecurrenceConfig {
	const batchedDecodeTileTokens = 4
	config := serialRecurrenceConfig{Shape: shape, LanesPerRow: 8, TileTokens: 1}
	if shape.KeyDim <= 16 {
		config.LanesPerRow = 4
	}
	maxTileTokens := max(1, g.target.SharedBytes/2/config.tokenInputBytes())
	if g.isPrefill() {
		config.TileTokens = min(warpSize, maxTileTokens)
	} else if !g.isBatch1() {
		config.TileTokens = min(batchedDecodeTileTokens, maxTileTokens)
	}
	return config
}

func (g *generator) emitSerialRecurrence(group *plan.FusionGroup, config serialRecurrenceConfig) error {
	n := group.Anchors[0]
	blocksPerSequence := config.Shape.ValueHeads * ceilDiv(config.Shape.ValueDim, config.rowsPerBlock())
	w := g.newKernelWriter(formatRecurrenceLabel(config.Shape), serialRecurrenceThreads, 2)
	w.includeHeader("recurrence")
	states := w.declareRecurrentState(n)
	sequence := "only_sequence(step)"
	if !g.isBatch1() {
		w.writeLine("if (block_idx_x() / %d >= step.sequence_count) return args.wait_for_inputs();", blocksPerSequence)
		sequence = fmt.Sprintf("step.sequence(block_idx_x() / %d)", blocksPerSequence)
	}
	w.writeLine("typedef SerialRecurrence<%s> Scan;", w.declareConfig(config))
	w.assertSize("Scan::TokenInputs", config.tokenInputBytes())
	w.writeLine("Scan scan(%s, block_idx_x() %% %d);", sequence, blocksPerSequence)
	w.writeLine("scan.load_state(%s[scan.sequence.slot]);", states)
	prologue := w.fusePrologue(group)
	waitForHeadInputs(prologue, n)
	prologue.computeNodes()
	tokenInputs := w.allocateShared("Scan::TokenInputs", config.TileTokens*config.tokenInputBytes())
	w.writeLine("scan.run(step, %s, %s, %s, (float*)%s);", tokenInputs, states, formatRecurrenceInputs(prologue, n), w.nodeAddress(n))
	prologue.storeLiveOutInParts("block_idx_x()", blocksPerSequence)
	if g.isBatch1() || g.isPrefill() {
		w.limitToOneBlockPerSM()
	}
	return w.appendLaunch(func(s Shape) Grid { return Grid{X: blocksPerSequence * s.Sequences, Y: 1} })
}

// waitForHeadInputs is rowWriter.waitForInputs for a block that reads one head of the recurrence's inputs. The block
// normalizes only its own query and key, and stages whole rows only if another row-wise op needs them.
func waitForHeadInputs(r *rowWriter, recurrence *plan.Node) {
	keyOffset := r.w.declareVariable("scan.key_offset()")
	r.vectorOffsets = map[*plan.Node]string{}
	readsWholeRows := false
	for _, n := range r.nodes {
		isNorm := n.Op == abi.OpRMSNorm || n.Op == abi.OpL2Norm
		if isNorm && n.Last() == recurrence.In[1].Last() && isOnlyReadAsKey(n, recurrence, r.nodes) {
			r.vectorOffsets[n] = keyOffset
		} else if n.Class() == abi.RowWise {
			readsWholeRows = true
		}
	}
	if readsWholeRows {
		r.waitForInputs()
		return
	}
	for _, in := range r.listInputs(r.nodes) {
		if in.Constant != nil && in.Size() <= serialRecurrenceThreads { // these miss the L2 cache
			r.stageInput(in)
		}
	}
	r.w.writeLine("args.wait_for_inputs();")
}

// isOnlyReadAsKey reports whether each element of n reaches only the same element of the recurrence's query or key.
func isOnlyReadAsKey(n, recurrence *plan.Node, prologue []*plan.Node) bool {
	isReadOtherwise := func(user *plan.Node) bool {
		if user == recurrence {
			return slices.ContainsFunc(user.In[2:], func(in *plan.Node) bool { return in.ViewSource() == n })
		}
		isSameElement := user.Class() == abi.Elementwise && user.Size() == n.Size() && slices.Contains(prologue, user)
		return !isSameElement || !isOnlyReadAsKey(user, recurrence, prologue)
	}
	return !n.Output && !slices.ContainsFunc(n.Users, isReadOtherwise)
}

// chunkedRecurrenceConfig configures ChunkedRecurrence in recurrence_chunked.cuh.
type chunkedRecurrenceConfig struct {
	Shape         plan.Recurrence
	ProducerWarps int // each prepares one chunk per pipeline stage
	ConsumerWarps int // each holds 16 rows of the state
}

// chunkBytes returns sizeof(ChunkedRecurrence::Chunk).
func (c chunkedRecurrenceConfig) chunkBytes() int {
	const chunkTokens = 16
	paddedKeyDim := plan.RoundUp(c.Shape.KeyDim, 16)
	tileBytes := chunkTokens * (2*paddedKeyDim + 16)
	bytes := 2*tileBytes + chunkTokens*240 + 16
	if c.Shape.DecayRank == plan.DecayByChannel {
		bytes += tileBytes + 4*paddedKeyDim
	}
	return bytes
}

func (g *generator) selectChunkedRecurrence(n *plan.Node, shape plan.Recurrence) (config chunkedRecurrenceConfig, applicable bool) {
	const maxKeyDim = 128 // a larger state does not fit in registers
	config = chunkedRecurrenceConfig{Shape: shape, ProducerWarps: 8, ConsumerWarps: 4}
	if shape.DecayRank == plan.DecayByChannel {
		config.ProducerWarps = 4 // with more, a producer would spill registers
	}
	hasMatrixForm := shape.DecayRank != plan.DecayByElement
	return config, g.target.HasWGMMA && g.isPrefill() && g.allowsF16Activations[n] && shape.KeyDim <= maxKeyDim && hasMatrixForm
}

func (g *generator) emitChunkedRecurrence(n *plan.Node, config chunkedRecurrenceConfig) error {
	const stages = 2
	blocksPerSequence := config.Shape.ValueHeads * ceilDiv(config.Shape.ValueDim, 16*config.ConsumerWarps)
	w := g.newKernelWriter("chunked "+formatRecurrenceLabel(config.Shape), (config.ProducerWarps+config.ConsumerWarps)*warpSize, 1)
	w.kernel.UsesMMA = true
	w.includeHeader("recurrence_chunked")
	states := w.declareRecurrentState(n)
	w.writeLine("if (block_idx_x() / %d >= step.sequence_count) return args.wait_for_inputs();", blocksPerSequence)
	w.writeLine("typedef ChunkedRecurrence<%s> Scan;", w.declareConfig(config))
	w.assertSize("Scan::Chunk", config.chunkBytes())
	w.writeLine("Scan scan(step.sequence(block_idx_x() / %d), block_idx_x() %% %[1]d);", blocksPerSequence)
	w.writeLine("args.wait_for_inputs();")
	inputs := formatRecurrenceInputs(w.newRowWriter("0", n.Rows, nil), n)
	chunks := w.allocateShared("Scan::Chunk", stages*config.ProducerWarps*config.chunkBytes())
	w.writeLine("scan.run(step, %s, %s, %s, (float*)%s);", chunks, states, inputs, w.nodeAddress(n))
	return w.appendLaunch(func(s Shape) Grid { return Grid{X: blocksPerSequence * s.Sequences, Y: 1} })
}

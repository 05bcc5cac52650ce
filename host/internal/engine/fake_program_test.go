package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/sampling"
)

const (
	vocabularySize = 48
	stopToken      = 47
)

// modelShape selects the cache groups and entry points of a fake model.
type modelShape struct {
	Full, Recurrent, Encoder bool
	// An MTP head predicts 3 of 4 tokens correctly; an inaccurate one predicts at random.
	MTP, InaccurateMTP bool
	Window             int
}

// buildGraph returns a valid graph that declares the shape's caches. It is never computed.
func (sh modelShape) buildGraph() *abi.Graph {
	entry := func(name string) abi.Entry {
		e := abi.Entry{Name: name, Outputs: map[string]int{}}
		add := func(op abi.Op, attrs abi.Attrs, in ...int) int {
			e.Nodes = append(e.Nodes, abi.Node{Op: op, Attrs: attrs, Inputs: in})
			return len(e.Nodes) - 1
		}
		zeros := func(dims ...int) int {
			return add(abi.OpConstant, abi.Attrs{Shape: dims, Values: make([]float64, abi.Size(dims))})
		}
		table := zeros(vocabularySize, 1)
		x := add(abi.OpGather, abi.Attrs{}, table, add(abi.OpTokens, abi.Attrs{Count: vocabularySize}))
		attend := func(window int, mode abi.Mode) {
			heads := add(abi.OpReshape, abi.Attrs{Shape: []int{1, 1}}, x)
			rows := add(abi.OpStore, abi.Attrs{Mode: abi.Keys, Window: window}, heads)
			y := add(abi.OpAttention, abi.Attrs{Mode: mode, Count: 1, Scale: 1}, heads, rows, rows)
			x = add(abi.OpReshape, abi.Attrs{Shape: []int{1}}, y)
		}
		input := func(name string) {
			x = add(abi.OpAdd, abi.Attrs{}, x, add(abi.OpInput, abi.Attrs{Name: name, Shape: []int{1}}))
		}
		switch {
		case name == abi.EntryDraft:
			input(abi.OutputHidden)
			attend(0, abi.Causal)
		case sh.Encoder:
			input(abi.InputSegment)
			attend(0, abi.Bidirectional)
			e.Outputs[abi.OutputEmbedding] = add(abi.OpPool, abi.Attrs{Mode: abi.Mean}, x)
			e.Outputs[abi.OutputScore] = e.Outputs[abi.OutputEmbedding]
			return e
		default:
			if sh.Full {
				attend(0, abi.Causal)
			}
			if sh.Window > 0 {
				attend(sh.Window, abi.Causal)
			}
			if sh.Recurrent {
				x = add(abi.OpConv, abi.Attrs{}, x, zeros(1, 2))
			}
		}
		e.Outputs[abi.OutputHidden] = x
		e.Outputs[abi.OutputLogits] = add(abi.OpMatMul, abi.Attrs{}, add(abi.OpPick, abi.Attrs{}, x), table)
		return e
	}
	g := &abi.Graph{ABI: abi.Version, Context: 1 << 16, Entries: []abi.Entry{entry(abi.EntryMain)}}
	if sh.MTP {
		g.Entries = append(g.Entries, entry(abi.EntryDraft))
	}
	return g
}

// prefixHash stands for the cache that a model has computed from a prefix. It is exact as a float32.
type prefixHash uint32

func (d prefixHash) extend(token int32) prefixHash {
	x := (uint64(d)<<8 | uint64(token) + 1) * 0x9E3779B97F4A7C15
	return prefixHash((x^x>>29)*0xBF58476D1CE4E5B9>>41) | 1
}

func hashTokens(tokens []int32) (d prefixHash) {
	for _, token := range tokens {
		d = d.extend(token)
	}
	return d
}

// logitsFunc gives a fake model's logits after a prefix.
type logitsFunc func(d prefixHash, last int32, logits []float32)

// computeRepetitiveLogits favors a fixed successor of the last token for 7 of 8 prefixes, so that the output
// repeats itself. Otherwise it depends on the whole prefix.
func computeRepetitiveLogits(d prefixHash, last int32, logits []float32) {
	computeRandomLogits(d, last, logits)
	if d>>1%8 != 0 {
		logits[(last*5+3)%(vocabularySize-1)] = 8
	}
}

func computeRandomLogits(d prefixHash, _ int32, logits []float32) {
	for token := range logits {
		logits[token] = float32(d.extend(int32(token+vocabularySize))>>4%4096) / 1024
	}
}

func computeMismatchedLogits(d prefixHash, last int32, logits []float32) {
	computeRandomLogits(d+2, last, logits)
}

// computeCyclicLogits always favors the fixed successor of the last token.
func computeCyclicLogits(_ prefixHash, last int32, logits []float32) {
	clear(logits)
	logits[(last*5+3)%(vocabularySize-1)] = 8
}

// fakeProgram is a program that stores a prefixHash where a device stores tensors. It panics when a step
// reads another sequence's cache or breaks the contract of devices.Batch.
type fakeProgram struct {
	modelShape
	planned       *plan.Model
	computeLogits logitsFunc
	sampler       sampling.Sampler

	pages map[fakeBlock]*fakePage
	slots map[int32]cacheRow

	// beforeStep, unless nil, is called with each batch, and can fail the step.
	beforeStep func(*devices.Batch) error
	// Each step advances now by stepLatency.
	stepLatency func(b *devices.Batch) time.Duration
	now         *time.Time
}

type fakeBlock struct {
	group int
	index int32
}

type fakePage [devices.PageTokens]cacheRow

type cacheRow struct {
	hash     prefixHash
	token    int32
	position int
}

// newFakeProgram returns a model whose pools have extra blocks more than the minimum.
func newFakeProgram(t interface{ Fatal(...any) }, sh modelShape, c devices.Config, extra int) (*fakeProgram, Model) {
	g := sh.buildGraph()
	c.Outputs, c.KeyType, c.ValueType = SelectOutputs(g, true), quant.F32, quant.F32
	c.MaxOutputs = c.MaxTokens
	c.SetCacheGroups(g, 0, 0)
	for i, group := range c.CacheGroups {
		c.CacheGroups[i].BlockCount = CountMinBlocks(&c, group) + extra
	}
	limits, err := plan.Lower(devices.Model{Graph: g}, c)
	if err != nil {
		t.Fatal(err)
	}
	f := &fakeProgram{
		modelShape: sh, planned: limits, computeLogits: computeRepetitiveLogits, now: new(time.Unix(1, 0)),
		pages: map[fakeBlock]*fakePage{}, slots: map[int32]cacheRow{},
		stepLatency: func(*devices.Batch) time.Duration { return time.Millisecond },
	}
	return f, Model{Program: f, Graph: g, Config: c, Footprint: devices.Footprint{BlockBytes: make([]int64, len(c.CacheGroups))}, Cache: CacheBudget{Pages: countPages(c.Context) + extra, Checkpoints: 1000}}
}

func assertf(ok bool, format string, args ...any) {
	if !ok {
		panic(fmt.Sprintf(format, args...))
	}
}

func (f *fakeProgram) Step(b *devices.Batch) (*devices.Result, error) {
	entry, err := f.planned.CheckBatch(b)
	assertf(err == nil, "%v", err)
	if f.beforeStep != nil {
		if err := f.beforeStep(b); err != nil {
			return nil, err
		}
	}
	f.checkSharing(entry, b)
	*f.now = f.now.Add(f.stepLatency(b))
	result := &devices.Result{Outputs: map[string][]float32{}}
	emit := func(name string, x float32) {
		if slices.Contains(b.Read, name) {
			result.Outputs[name] = append(result.Outputs[name], x)
		}
	}
	tokenRow, logits := 0, make([]float32, vocabularySize)
	for _, s := range b.Sequences {
		d, segments := f.readPrefixHash(entry, &s), float32(0)
		for i, token := range s.Tokens {
			if b.Entry == abi.EntryDraft {
				hidden := prefixHash(b.Inputs[abi.OutputHidden][tokenRow])
				assertf(hidden == d || hidden == 0 && i == 0, "the MTP head got the wrong hidden state at %d", s.Position+i)
			} else if f.Encoder {
				segments += b.Inputs[abi.InputSegment][tokenRow]
			}
			d = d.extend(token)
			tokenRow++
			f.writeRow(entry, &s, i, cacheRow{d, token, s.Position + i})
			emit(abi.OutputHidden, float32(d))
			if i < len(s.Tokens)-s.Outputs {
				continue
			}
			emit(abi.OutputEmbedding, float32(d))
			emit(abi.OutputScore, segments)
			if len(b.Sampling) > 0 {
				f.computeLogits(d, token, logits)
				if b.Entry == abi.EntryDraft && (f.InaccurateMTP || d>>5%4 == 0) {
					computeMismatchedLogits(d, token, logits)
				}
				choice := f.sampler.Sample(logits, &b.Sampling[len(result.Choices)])
				choice.Top = slices.Clone(choice.Top)
				result.Choices = append(result.Choices, choice)
			}
		}
	}
	return result, nil
}

func (f *fakeProgram) getPage(group int, index int32) *fakePage {
	key := fakeBlock{group, index}
	if f.pages[key] == nil {
		f.pages[key] = &fakePage{}
	}
	return f.pages[key]
}

// readPrefixHash returns the hash before a run of tokens, after checking that every row which the run
// reads follows from the one before.
func (f *fakeProgram) readPrefixHash(entry *plan.Entry, s *devices.Sequence) prefixHash {
	if s.Position == 0 {
		return 0
	}
	var hashes []prefixHash
	for _, group := range entry.PagedGroups {
		first, hash := 0, prefixHash(0)
		if window := f.planned.Config.CacheGroups[group].Window; window > 0 {
			first = max(0, s.Position-window+1)
		}
		for position := first; position < s.Position; position++ {
			row := f.getPage(group, s.PageTables[group][position/devices.PageTokens])[position%devices.PageTokens]
			if row.position != position || row.hash == 0 || row.hash != hash.extend(row.token) && (position > first || position == 0) {
				panic(fmt.Sprintf("%s: row %d of group %d belongs to another sequence", entry.Name, position, group))
			}
			hash = row.hash
		}
		hashes = append(hashes, hash)
	}
	if entry.RecurrentGroup >= 0 {
		state := f.slots[s.StateSlot]
		assertf(state.position == s.Position-1, "the slot is after %d, and the run starts at %d", state.position, s.Position)
		hashes = append(hashes, state.hash)
	}
	assertf(slices.Min(hashes) == slices.Max(hashes), "the cache groups disagree at %d", s.Position)
	return hashes[0]
}

func (f *fakeProgram) writeRow(entry *plan.Entry, s *devices.Sequence, i int, row cacheRow) {
	for _, group := range entry.PagedGroups {
		f.getPage(group, s.PageTables[group][row.position/devices.PageTokens])[row.position%devices.PageTokens] = row
	}
	if entry.RecurrentGroup >= 0 {
		f.slots[s.StateSlot] = row
		if i < len(s.Checkpoints) && s.Checkpoints[i] != devices.NoSlot {
			f.slots[s.Checkpoints[i]] = row
		}
	}
}

// checkSharing panics if a block that one sequence writes is used twice.
func (f *fakeProgram) checkSharing(entry *plan.Entry, b *devices.Batch) {
	isWritten := map[fakeBlock]bool{}
	markUsed := func(block fakeBlock, writes bool) {
		wasWritten, wasUsed := isWritten[block]
		assertf(!wasUsed || !wasWritten && !writes, "%v is written and shared", block)
		isWritten[block] = writes
	}
	for _, s := range b.Sequences {
		for _, group := range entry.PagedGroups {
			first, end := f.planned.PageRange(&s, group)
			for i := first; i < end; i++ {
				markUsed(fakeBlock{group, s.PageTables[group][i]}, i >= s.Position/devices.PageTokens)
			}
		}
		for _, slot := range append([]int32{s.StateSlot}, s.Checkpoints...) {
			if slot != devices.NoSlot {
				markUsed(fakeBlock{entry.RecurrentGroup, slot}, true)
			}
		}
	}
}

func (f *fakeProgram) Copy(group int, to, from int32) error {
	assertf(to != from && f.planned.CheckIndices(group, to, from) == nil, "copy from %d to %d", from, to)
	if f.planned.Config.CacheGroups[group].Kind == devices.Recurrent {
		f.slots[to] = f.slots[from]
	} else {
		*f.getPage(group, to) = *f.getPage(group, from)
	}
	return nil
}

func (f *fakeProgram) Close() error { return nil }

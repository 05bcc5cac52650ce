package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

// Model is a loaded model with a running engine.
type Model struct {
	Name      string
	File      *modelfile.File
	Plugin    *plugin.Plugin
	Graph     *abi.Graph
	Tokenizer *tokenizer.Tokenizer
	Template  *chat.Template // nil if the file has none
	Engine    *engine.Engine
	// Sampling holds the default sampling parameters: the file's, and llama-server's for the rest.
	Sampling  engine.Sampling
	Placement []Part

	main, draft   Program
	releaseBudget func() // nil without Options.Budget
}

// Open loads a model and starts its engine.
func Open(ctx context.Context, o Options) (*Model, error) {
	startTime := time.Now()
	if o.Budget != nil {
		o.Budget.openMu.Lock()
		defer o.Budget.openMu.Unlock()
		o.pending = o.Budget.listPendingModels(ctx, &o)
	}
	m := &Model{Name: GetModelName(o.Ref)}
	var textLoader errgroup.Group
	err := m.compile(ctx, &o, func() {
		metadata := maps.Clone(m.main.File.Metadata) // planning may delete the image encoder's keys
		textLoader.Go(func() error { return m.loadTokenizerAndTemplate(metadata) })
	})
	if textErr := textLoader.Wait(); err == nil {
		err = textErr
	}
	if err == nil {
		err = m.checkVocabulary()
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	m.File = m.main.File
	m.Plugin = m.main.Plugin
	m.Graph = m.main.Graph
	m.Placement = slices.Concat(m.main.Placement, m.draft.Placement)
	if o.Budget != nil {
		m.releaseBudget = o.Budget.reserve(o.Ref, m.Placement)
	}
	m.Sampling = m.readDefaultSampling()
	options := engine.Options{
		Model: m.main.Model, MaxDraft: o.MaxDraft, StopTokens: m.Tokenizer.Stops(),
		MaxQueue: o.MaxQueue, StepTimeout: o.StepTimeout, OnFailure: o.OnFailure,
		Log: o.Log.With().Str("model", m.Name).Logger(),
	}
	if m.draft.Program != nil {
		options.Draft = &m.draft.Model
	}
	m.Engine = engine.New(options)
	o.Log.Info().Str("model", m.Name).Str("took", time.Since(startTime).Round(time.Millisecond).String()).Msg("loaded")
	return m, nil
}

func (m *Model) compile(ctx context.Context, o *Options, onFileOpened func()) error {
	var draftBytes int64
	if o.DraftRef != "" && o.MaxDraft > 0 {
		if err := m.planDraft(ctx, *o); err != nil {
			return fmt.Errorf("draft model: %w", err)
		}
		part := &m.draft.Placement[0]
		part.marginBytes = 0 // the main model's margin covers both
		part.Runs = "the draft model"
		draftBytes = part.Weights + part.Scratch + part.State
	}
	if err := m.main.plan(ctx, o, draftBytes, onFileOpened); err != nil {
		return err
	}
	if m.draft.File != nil {
		if err := checkSameVocabulary(m.main.File.Metadata, m.draft.File.Metadata); err != nil {
			return err
		}
		if err := m.draft.compile(ctx, o); err != nil {
			return fmt.Errorf("draft model: %w", err)
		}
	}
	return m.main.compile(ctx, o)
}

// planDraft places the whole draft model on the primary device, with a KV cache of one context that all
// sequences share. A sequence that gets no pages of it is decoded without draft tokens.
func (m *Model) planDraft(ctx context.Context, o Options) error {
	const draftContext = 32768
	o.Ref = o.DraftRef
	o.Arch = ""
	o.DraftRef = ""
	o.NoMMProj = true
	o.GPULayers = new(-1)
	o.CPUExperts = 0
	o.MaxDraft = 0
	o.Outputs = map[string][]string{abi.EntryMain: {abi.OutputLogits}}
	contextLimit := cmp.Or(o.Context, draftContext)
	o.Context = 0
	o.pending = pendingModels{}
	if err := m.draft.plan(ctx, &o, 0, func() {}); err != nil {
		return err
	}
	if m.draft.Graph.Entry(abi.EntryMain).WholeSequence() {
		return errors.New("it does not generate text")
	}
	m.draft.shrinkPools(contextLimit)
	return engine.ValidateGraph(m.draft.Graph)
}

// shrinkPools reduces a planned program to the KV cache pages of one context, and the sliding-window
// pages and recurrent state slots of maxSequences sequences.
func (p *Program) shrinkPools(context int) {
	const maxSequences = 8
	c := &p.Config
	c.Context = min(c.Context, context)
	for i := range c.CacheGroups {
		group := &c.CacheGroups[i]
		limit := engine.CountMinBlocks(c, *group)
		if group.Kind != devices.FullAttention {
			limit *= maxSequences
		}
		group.BlockCount = min(group.BlockCount, limit)
	}
	budget := deviceBudget{Footprint: p.Footprint}
	p.Placement[0].State = budget.sumBlockBytes(c, getBlockCount)
	p.Placement[0].Sequence = min(p.Placement[0].Sequence, p.Placement[0].State)
}

// checkSameVocabulary rejects a draft model whose token ids differ from the main model's. It ignores the
// last tokens, which are special tokens and padding, and differ within a model family.
func checkSameVocabulary(main, draft abi.Metadata) error {
	const key = "tokenizer.ggml.tokens"
	const maxIgnoredTokens = 1024
	mainTokens, _ := main[key].([]string)
	draftTokens, _ := draft[key].([]string)
	for id := range max(len(mainTokens), len(draftTokens)) - min(maxIgnoredTokens, len(mainTokens)/8) {
		if id >= min(len(mainTokens), len(draftTokens)) || mainTokens[id] != draftTokens[id] {
			return fmt.Errorf("the draft model's vocabulary differs from the main model's at token id %d", id)
		}
	}
	return nil
}

func (m *Model) loadTokenizerAndTemplate(meta abi.Metadata) (err error) {
	m.Tokenizer, err = tokenizer.New(meta, m.main.Plugin.Architecture.PreTokenizers)
	if err != nil {
		return err
	}
	m.Template, err = chat.New(meta)
	if errors.Is(err, chat.ErrNoTemplate) {
		return nil
	}
	return err
}

func (m *Model) checkVocabulary() error {
	if size := m.main.Graph.Entry(abi.EntryMain).Vocabulary(); size > m.Tokenizer.Size() {
		return fmt.Errorf("the graph's vocabulary size is %d, must be at most the tokenizer's %d", size, m.Tokenizer.Size())
	}
	return nil
}

// Close fails the running requests and frees the model. If a step has hung, the model stays in memory
// and keeps its reservation.
func (m *Model) Close() error {
	if m.Engine != nil {
		if err := m.Engine.Close(); err != nil {
			return err
		}
	}
	if m.Template != nil {
		m.Template.Close()
	}
	if m.releaseBudget != nil {
		defer m.releaseBudget()
	}
	return errors.Join(m.main.Close(), m.draft.Close())
}

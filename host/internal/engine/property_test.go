package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
)

// loadSimulation is a random model under random load.
type loadSimulation struct {
	schedulerFixture
	random     *rand.Rand
	sequences  []*sequence
	injectsOOM bool // some steps fail with ErrOutOfMemory
}

func makeRandomShape(r *rand.Rand) modelShape {
	sh := modelShape{Full: r.IntN(4) > 0, Recurrent: r.IntN(2) == 0, MTP: r.IntN(3) == 0}
	if r.IntN(3) == 0 || !sh.Full && !sh.Recurrent {
		sh.Window = 2 + r.IntN(150)
	}
	return sh
}

func newLoadSimulation(t *testing.T, seed uint64) *loadSimulation {
	r := rand.New(rand.NewPCG(seed, 0))
	pick := func(from ...int) int { return from[r.IntN(len(from))] }
	c := devices.Config{Context: pick(70, 256, 500), MaxSequences: pick(1, 3, 8), MaxTokens: pick(8, 33, 200)}
	f, model := newFakeProgram(t, makeRandomShape(r), c, pick(0, 1, 5, 60))
	model.Cache = CacheBudget{Pages: pick(0, 3, 1000, 1000), Checkpoints: pick(0, 1, 4, 1000)}
	o := Options{Model: model, MaxDraft: pick(0, 1, 7, 7)}
	if r.IntN(3) == 0 {
		sh := makeRandomShape(r)
		sh.MTP, c.Context = false, pick(c.Context, c.Context, 100)
		small, draft := newFakeProgram(t, sh, c, pick(0, 3, 60))
		small.computeLogits, small.stepLatency, o.Draft = computeCyclicLogits, func(*devices.Batch) time.Duration { return 0 }, &draft
		o.Model.Config.Outputs = SelectOutputs(model.Graph, false)
		// The MTP head is not compiled. Its cache group is the last.
		o.Model.Config.CacheGroups = slices.DeleteFunc(slices.Clone(model.Config.CacheGroups), func(g devices.CacheGroup) bool {
			return g.Entry == abi.EntryDraft
		})
	}
	w := &loadSimulation{schedulerFixture: newSchedulerFixture(f, o), random: r, injectsOOM: r.IntN(4) == 0}
	f.stepLatency = func(b *devices.Batch) time.Duration {
		if b.Entry == abi.EntryDraft {
			return 0
		}
		return time.Millisecond
	}
	f.beforeStep = func(*devices.Batch) error {
		if w.injectsOOM && r.IntN(60) == 0 {
			return devices.ErrOutOfMemory
		}
		return nil
	}
	return w
}

// makeRequest continues, edits or repeats an earlier conversation, or starts one.
func (w *loadSimulation) makeRequest() Request {
	r, context := w.random, w.validator.info.Context
	var prompt []int32
	var boundaries []Boundary
	if len(w.sequences) > 0 && r.IntN(4) > 0 {
		earlier := w.sequences[r.IntN(len(w.sequences))]
		prompt, boundaries = slices.Concat(earlier.Prompt, earlier.output.unread.Tokens), slices.Clone(earlier.Boundaries)
		prompt = prompt[:[]int{len(prompt), len(earlier.Prompt), r.IntN(len(prompt))}[r.IntN(3)]]
	}
	for range r.IntN(3) + max(0, 1-len(prompt)) {
		prompt = append(prompt, makeTokens(r.IntN(1000), 1+r.IntN(context/3))...)
		boundaries = append(boundaries, Boundary{Tokens: len(prompt) - r.IntN(2), IsHighPriority: r.IntN(2) == 0})
	}
	request := Request{
		Prompt: prompt[:min(len(prompt), context-1)], Boundaries: boundaries, MaxTokens: r.IntN(120),
		IgnoreEOS: r.IntN(2) == 0, NoCache: r.IntN(8) == 0, Sampling: Sampling{Seed: new(r.Uint64())},
	}
	request.ID = []string{"", "", "a", "b"}[r.IntN(4)]
	switch r.IntN(10) {
	case 0:
		request.CacheScope = "other"
	case 1:
		request.ExtraKeys = []ExtraKey{{Position: 10 * r.IntN(8), Hash: "image"}}
	}
	switch r.IntN(6) {
	case 0:
		request.Sampling.Temperature = 1
	case 1:
		request.Sampling.RepeatPenalty, request.Sampling.FrequencyPenalty, request.Sampling.PenaltyWindow = 1.2, 1, 30
	}
	if r.IntN(5) == 0 {
		request.Constraint = &evenTokenConstraint{}
	}
	return request
}

// verifyRefCounts recounts every reference to a block, and checks the prefix cache's invariants.
func verifyRefCounts(t *testing.T, m *kvCacheManager, allocations []*allocation, scratchSlots []int32) {
	t.Helper()
	expected := map[*blockPool]*blockPool{nil: nil}
	pools := []*blockPool{m.slots}
	for _, group := range m.groups {
		pools = append(pools, &group.blockPool)
	}
	pools = slices.DeleteFunc(pools, func(p *blockPool) bool { return p == nil })
	for _, pool := range pools {
		expected[pool] = new(newBlockPool(pool.groupIndex, devices.CacheGroup{BlockCount: pool.usage.Total}, pool.usage.Bytes))
	}
	expected[m.slots].incRef(scratchSlots...)
	for _, a := range allocations {
		expected[m.slots].incRef(a.slot)
		for i, group := range m.groups {
			expected[&group.blockPool].incRef(a.tables[i].pages...)
		}
	}
	seen := map[*cacheNode]bool{&m.root: true}
	for element := m.lru.Front(); element != nil; element = element.Next() {
		n := element.Value.(*cacheNode)
		seen[n] = true
		if !seen[n.parent] || n.isLeaf() && n.checkpoint == nil && !m.supportsTruncation() {
			t.Fatalf("the node that ends at %d is more recent than its parent, or a leaf with no checkpoint", n.end)
		}
		if n.checkpoint != nil {
			expected[m.slots].incCacheRef(n.checkpoint.slot)
		}
		for i, group := range m.groups {
			expected[&group.blockPool].incCacheRef(n.pages[i])
			if n.checkpoint != nil {
				expected[&group.blockPool].incCacheRef(n.checkpoint.windowPages[i]...)
			}
		}
	}
	for _, pool := range pools {
		recount := expected[pool]
		if !slices.Equal(pool.activeRefCount, recount.activeRefCount) || !slices.Equal(pool.cacheRefCount, recount.cacheRefCount) {
			t.Fatalf("a pool is %+v, expected %+v", pool, recount)
		}
		usage := BlockUsage{Kind: pool.usage.Kind, Total: pool.usage.Total}
		for block := range usage.Total {
			if recount.activeRefCount[block] > 0 {
				usage.Active++
			} else if recount.cacheRefCount[block] > 0 {
				usage.Cached++
			}
		}
		if pool.usage != usage {
			t.Fatalf("a pool's usage is %+v, expected %+v", pool.usage, usage)
		}
	}
	for _, group := range m.groups {
		if len(allocations) == 0 && group.Window == 0 && group.usage.Cached > m.budget.Pages {
			t.Fatalf("%d cached pages exceed the budget %+v", group.usage.Cached, m.budget)
		}
	}
	if len(m.checkpointNodes) > m.budget.Checkpoints {
		t.Fatalf("%d checkpoints exceed the budget %+v", len(m.checkpointNodes), m.budget)
	}
}

func (w *loadSimulation) verifyRefCounts(t *testing.T) {
	var allocations, draftAllocations []*allocation
	var scratchSlots []int32
	for _, s := range w.running {
		allocations = append(allocations, s.allocation)
		if state := s.drafts.drafter; state.allocation != nil {
			draftAllocations = append(draftAllocations, state.allocation)
			scratchSlots = append(scratchSlots, state.scratchSlot)
		}
	}
	verifyRefCounts(t, w.kvCache, allocations, nil)
	if d := w.speculator.drafter; d.isDraftModel() {
		verifyRefCounts(t, d.kvCache, draftAllocations, scratchSlots)
	}
}

// verifyHit checks that the prefix cache hit of s lies within a prefix that it shares with another
// sequence, and ends at a page boundary or at the end of one of that sequence's messages, its prompt
// or its completion.
func (w *loadSimulation) verifyHit(t *testing.T, s *sequence) {
	length := s.usage.Cached
	explainsHit := func(other *sequence) bool {
		commonLength := s.getCacheKey().countCommonPrefix(other.getCacheKey())
		if other == s || other.NoCache || s.NoCache || commonLength < length {
			return false
		}
		isWholePrompt := commonLength >= len(other.Prompt)
		return length%devices.PageTokens == 0 ||
			slices.ContainsFunc(other.Boundaries, func(b Boundary) bool { return b.Tokens == length }) ||
			isWholePrompt && (length == len(other.Prompt)-1 || length == len(other.tokens)-1 || other.canceled.Load())
	}
	if length > 0 && !slices.ContainsFunc(w.sequences, explainsHit) {
		t.Fatalf("a hit of %d tokens ends at no allowed position", length)
	}
}

// For any cache groups, pool sizes and load, each request gets the completion that it would get alone
// without caching or drafts, no block leaks, and no hit reveals more than it may.
func TestRandomLoad(t *testing.T) {
	var total Stats
	for seed := range uint64(400) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newLoadSimulation(t, seed)
			for stepCount := 0; len(w.sequences) < 14 || !w.isIdle(); stepCount++ {
				if len(w.sequences) < 14 && (w.isIdle() || w.random.IntN(10) == 0) {
					w.sequences = append(w.sequences, w.addRequest(w.makeRequest()))
					continue
				}
				if s := w.sequences[w.random.IntN(len(w.sequences))]; w.random.IntN(60) == 0 && s.status != statusFinished {
					s.canceled.Store(true)
					w.removeCanceled()
					if slices.Contains(w.running, s) || slices.Contains(s.group.waiting, s) {
						t.Fatal("a canceled sequence is still scheduled")
					}
				}
				if stepCount > 50_000 {
					t.Fatal("the requests never finish")
				}
				w.runStep()
				w.verifyRefCounts(t)
			}
			for i, s := range w.sequences {
				actual, expected := s.output.unread, generateReference(computeRepetitiveLogits, s)
				if s.canceled.Load() || w.injectsOOM && errors.Is(actual.err, devices.ErrOutOfMemory) {
					expected = expected[:min(len(expected), len(actual.Tokens))]
				} else if actual.err != nil || actual.Finish == "" {
					t.Fatalf("request %d ended with %q and %v", i, actual.Finish, actual.err)
				}
				if !slices.Equal(actual.Tokens, expected) {
					t.Fatalf("request %d got %v, expected %v", i, actual.Tokens, expected)
				}
				w.verifyHit(t, s)
			}
			total.Preemptions += w.stats.Preemptions
			total.CacheHits += w.stats.CacheHits
			total.DraftedTokens += w.stats.DraftedTokens
			total.AcceptedTokens += w.stats.AcceptedTokens
		})
	}
	if min(total.Preemptions, total.CacheHits, total.AcceptedTokens, total.DraftedTokens-total.AcceptedTokens) < 300 {
		t.Errorf("the load exercised too little: %+v", total)
	}
}

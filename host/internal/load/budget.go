package load

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/archhost/archhost/host/internal/model/hub"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

// MemoryBudget is the one budget of each device, shared by all models of a server. A KV cache commits
// memory only as it fills, so a device's free memory says nothing of what the loaded models will take.
// Each model therefore reserves its whole plan, and later plans get only what is not reserved.
// Calls to Open that share a budget run one at a time.
type MemoryBudget struct {
	refs      []string // every model that may be loaded
	maxLoaded int

	openMu      sync.Mutex       // held throughout Open; guards weightBytes
	weightBytes map[string]int64 // estimates by ref; 0 if unknown

	mu            sync.Mutex
	loadedRefs    []string
	capacityBytes map[string]int64 // by memory domain: the free bytes when nothing was reserved
	reservedBytes map[string]int64 // by memory domain
}

// hostDomain is the memory domain of system RAM. That of a GPU's memory is the device's name.
const hostDomain = "host"

// maxPlannedModels is the maximum number of further models for which one plan leaves headroom, so that
// a long list of stored models does not reduce each KV cache to its minimum.
const maxPlannedModels = 3

// NewMemoryBudget returns the budget for the models that refs name, of which at most maxLoaded are
// loaded at once; 0 is no limit.
func NewMemoryBudget(refs []string, maxLoaded int) *MemoryBudget {
	return &MemoryBudget{
		refs: refs, maxLoaded: maxLoaded,
		weightBytes: map[string]int64{}, capacityBytes: map[string]int64{}, reservedBytes: map[string]int64{},
	}
}

// getAvailableBytes returns the bytes that a new plan may use in a memory domain. freeBytes is the
// domain's measured free memory. limit, unless 0, bounds the total of all models.
func (b *MemoryBudget) getAvailableBytes(domain string, freeBytes, limit int64) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	reserved := b.reservedBytes[domain]
	if reserved == 0 {
		b.capacityBytes[domain] = freeBytes
	}
	capacity := b.capacityBytes[domain]
	if limit > 0 {
		capacity = min(capacity, limit)
	}
	return max(0, min(freeBytes, capacity-reserved))
}

// reserve charges a loaded model's plan to the budget, and returns the function that releases it.
func (b *MemoryBudget) reserve(ref string, placement []Part) (release func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.loadedRefs = append(b.loadedRefs, ref)
	b.addReservations(placement, 1)
	return sync.OnceFunc(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.loadedRefs = removeFirst(b.loadedRefs, ref)
		b.addReservations(placement, -1)
	})
}

func (b *MemoryBudget) addReservations(placement []Part, sign int64) {
	for _, part := range placement {
		for _, domain := range part.memoryDomains {
			b.reservedBytes[domain] += sign * (part.Weights + part.Scratch + part.State + part.marginBytes)
		}
	}
}

// removeFirst removes one occurrence of ref, since a server may offer one file under several names.
func removeFirst(refs []string, ref string) []string {
	if i := slices.Index(refs, ref); i >= 0 {
		return slices.Delete(refs, i, i+1)
	}
	return refs
}

// pendingModels describes the models that may later be loaded beside the one being planned.
type pendingModels struct {
	weightBytes []int64 // of each; 0 if unknown
	maxCount    int     // of them that may be loaded at once
}

// listPendingModels estimates the models other than o.Ref that are not loaded. The caller holds b.openMu.
func (b *MemoryBudget) listPendingModels(ctx context.Context, o *Options) pendingModels {
	b.mu.Lock()
	refs := removeFirst(slices.Clone(b.refs), o.Ref)
	for _, ref := range b.loadedRefs {
		refs = removeFirst(refs, ref)
	}
	pending := pendingModels{maxCount: maxPlannedModels}
	if b.maxLoaded > 0 {
		pending.maxCount = min(maxPlannedModels, b.maxLoaded-len(b.loadedRefs)-1)
	}
	b.mu.Unlock()
	if pending.maxCount <= 0 {
		return pendingModels{}
	}
	listStored := sync.OnceValues(hub.ListStored)
	for _, ref := range refs {
		if b.weightBytes[ref] == 0 {
			size, err := estimateWeightBytes(ctx, ref, o, listStored)
			if err != nil { // the model's own load reports it to the client
				o.Log.Debug().Err(err).Str("model", GetModelName(ref)).Msg("cannot estimate the size of the weights")
			}
			b.weightBytes[ref] = size
		}
		pending.weightBytes = append(pending.weightBytes, b.weightBytes[ref])
	}
	return pending
}

// estimateWeightBytes returns the size of a model's tensors without downloading or reading them, or 0
// for an hf: reference that is not stored. Without a quantization, that is the largest stored variant.
func estimateWeightBytes(ctx context.Context, ref string, o *Options, listStored func() ([]hub.Model, error)) (size int64, err error) {
	if strings.HasPrefix(ref, hub.Prefix) {
		stored, err := listStored()
		for _, model := range stored {
			if strings.HasPrefix(strings.ToLower(model.Ref)+":", strings.ToLower(ref)+":") {
				size = max(size, model.Bytes)
			}
		}
		return size, err
	}
	file, err := modelfile.Open(ctx, ref, o.Plugins.Importer(modelfile.Dir(ref), o.Arch))
	if err != nil {
		return 0, err
	}
	for _, tensor := range file.Tensors {
		size += int64(tensor.Bytes())
	}
	return size, file.Close()
}

// computeHeadroom returns how many of cacheBytes, the memory left for this model's KV cache, go to the
// pending models instead. It sets aside the weights of the largest ones that fit, each with overheadBytes
// for scratch and margin, and divides the remainder equally. At least minCacheBytes stay with this model.
// A model of unknown size counts as ownWeightBytes.
func (m pendingModels) computeHeadroom(cacheBytes, minCacheBytes, ownWeightBytes, overheadBytes int64) int64 {
	var sizes []int64
	for _, size := range m.weightBytes {
		sizes = append(sizes, cmp.Or(size, ownWeightBytes))
	}
	slices.Sort(sizes)
	remainingBytes := cacheBytes
	count := 0
	for _, size := range slices.Backward(sizes) {
		if count < m.maxCount && remainingBytes-size >= minCacheBytes {
			remainingBytes -= size + overheadBytes
			count++
		}
	}
	return max(0, cacheBytes-max(minCacheBytes, remainingBytes/int64(count+1)))
}

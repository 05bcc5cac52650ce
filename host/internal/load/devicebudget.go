package load

import (
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/engine"
)

// deviceBudget is the footprint of one device's part of a model, with the memory available to it.
// "Cache memory" is the KV cache and the recurrent state together.
type deviceBudget struct {
	devices.Footprint
	device         devices.Info
	runs           string // see Part.Runs
	availableBytes int64
	// headroomBytes is the part of availableBytes that is left for models that are not loaded yet.
	headroomBytes int64
	// pageableBytes is the size of the memory-mapped expert weights, which need not stay resident.
	pageableBytes int64
	// paged is true if those weights do not fit, so that the OS pages them in on demand.
	paged bool
}

const (
	// The maximum margins, for what the process or the GPU driver allocates outside a program's footprint.
	hostMarginBytes   = 128 << 20
	deviceMarginBytes = 512 << 20

	// The limits of the prefix cache. Its default size in host memory is llama-server's.
	hostPrefixCacheBytes = 8 << 30
	maxCheckpoints       = 256
	maxCachedPages       = 1 << 16
)

func (b *deviceBudget) usesHostMemory() bool { return b.device.Memory == devices.HostMemory }

// listMemoryDomains returns the memories that the device allocates from, its own first. An integrated
// GPU is bounded both by its own limit and by system RAM.
func (b *deviceBudget) listMemoryDomains() []string {
	switch {
	case b.usesHostMemory():
		return []string{hostDomain}
	case b.device.Memory == devices.UnifiedMemory:
		return []string{b.device.Name, hostDomain}
	}
	return []string{b.device.Name}
}

// estimateProcessBytes returns the resident size of the server's code, heap and tokenizer, which the margin covers.
func (b *deviceBudget) estimateProcessBytes(g *abi.Graph) int64 {
	// Measured values, checked by TestPlanMatchesResidentMemory.
	const (
		baseBytes               = 50 << 20
		bytesPerVocabularyToken = 165
	)
	if !b.usesHostMemory() {
		return 0
	}
	return baseBytes + bytesPerVocabularyToken*int64(g.Entry(abi.EntryMain).Vocabulary())
}

func (b *deviceBudget) getMarginBytes() int64 {
	if b.usesHostMemory() {
		return min(hostMarginBytes, b.availableBytes/16)
	}
	return min(deviceMarginBytes, b.availableBytes/16)
}

// getCacheBytes returns the bytes left for cache memory, which is negative if the weights do not fit.
// With paged weights, three quarters of the memory stay with the OS page cache, to reduce disk reads.
func (b *deviceBudget) getCacheBytes() int64 {
	cacheBytes := b.availableBytes - b.headroomBytes - b.getMarginBytes() - b.Weights - b.Scratch
	if b.paged {
		return (cacheBytes + b.pageableBytes) / 4
	}
	return cacheBytes
}

// sumBlockBytes returns the size on this device of countBlocks blocks of each cache group.
func (b *deviceBudget) sumBlockBytes(config *devices.Config, countBlocks func(*devices.Config, devices.CacheGroup) int) (bytes int64) {
	for i, blockBytes := range b.BlockBytes {
		bytes += blockBytes * int64(countBlocks(config, config.CacheGroups[i]))
	}
	return bytes
}

// getBlockCount makes sumBlockBytes return the size of the configured pools.
func getBlockCount(_ *devices.Config, group devices.CacheGroup) int { return group.BlockCount }

// getSequenceBytes returns the cache memory of one sequence of config.Context tokens.
func (b *deviceBudget) getSequenceBytes(config devices.Config) int64 {
	return b.sumBlockBytes(&config, engine.CountMinBlocks)
}

// getReservedBytes returns the cache memory that a default context length leaves unused, for the
// recurrent state and sliding windows of up to 8 further sequences, draft tokens or checkpoints.
func (b *deviceBudget) getReservedBytes(config devices.Config) int64 {
	return min(max(0, b.getCacheBytes()/4), 8*b.sumBlockBytes(&config, engine.CountCheckpointBlocks))
}

// findMaxContext returns the largest context length, up to config.Context, at which one sequence fits
// in the cache memory minus reservedBytes.
func (b *deviceBudget) findMaxContext(config devices.Config, reservedBytes int64) int {
	missingBytes := b.getSequenceBytes(config) + reservedBytes - b.getCacheBytes()
	if missingBytes <= 0 {
		return config.Context
	}
	pageBytes := b.SumBlockBytes(&config, devices.FullAttention)
	if pageBytes == 0 {
		return 0
	}
	missingPages := int((missingBytes + pageBytes - 1) / pageBytes)
	return max(0, countContextPages(&config)-missingPages) * devices.PageTokens
}

func countContextPages(config *devices.Config) int {
	return engine.CountMinBlocks(config, devices.CacheGroup{Kind: devices.FullAttention})
}

// computePrefixCacheBudget divides the prefix cache's memory between KV cache pages and state
// checkpoints, which get at most half. limitBytes is Options.CacheBytes.
func computePrefixCacheBudget(config *devices.Config, budgets []deviceBudget, limitBytes *int64) engine.CacheBudget {
	prefixCache := engine.CacheBudget{Pages: maxCachedPages, Checkpoints: maxCheckpoints}
	for i := range budgets {
		b := &budgets[i]
		bytes := b.getCacheBytes() // by default all of a discrete GPU's, which has no other use
		if limitBytes != nil {
			bytes = *limitBytes
		} else if b.device.Memory != devices.DiscreteMemory {
			bytes = min(hostPrefixCacheBytes, bytes/2)
		}
		if checkpointBytes := b.sumBlockBytes(config, engine.CountCheckpointBlocks); checkpointBytes > 0 {
			checkpointCount := min(maxCheckpoints, bytes/2/checkpointBytes)
			prefixCache.Checkpoints = min(prefixCache.Checkpoints, int(checkpointCount))
			bytes -= checkpointCount * checkpointBytes
		}
		if pageBytes := b.SumBlockBytes(config, devices.FullAttention); pageBytes > 0 {
			prefixCache.Pages = min(prefixCache.Pages, int(bytes/pageBytes))
		}
	}
	return prefixCache
}

// sizeCacheGroups returns config.CacheGroups with the blocks for config.MaxSequences full contexts,
// maxDraftTokens and the prefix cache, or as much of that as fits on every device. One sequence must
// fit. A group that no device uses gets no blocks.
func sizeCacheGroups(config *devices.Config, budgets []deviceBudget, prefixCache engine.CacheBudget, maxDraftTokens int) []devices.CacheGroup {
	// The blocks requested beyond one sequence's: extraPages of each full-attention group, and
	// countExtraBlocks of each other group.
	extraSequences := config.MaxSequences - 1
	extraPages := extraSequences*countContextPages(config) + prefixCache.Pages
	countExtraBlocks := func(config *devices.Config, group devices.CacheGroup) int {
		if group.Kind == devices.FullAttention {
			return 0
		}
		count := extraSequences*engine.CountMinBlocks(config, group) + prefixCache.Checkpoints*engine.CountCheckpointBlocks(config, group)
		if group.Kind == devices.Recurrent {
			count += maxDraftTokens
		}
		return count
	}
	groups := slices.Clone(config.CacheGroups)
	for i := range budgets {
		b := &budgets[i]
		pageBytes := b.SumBlockBytes(config, devices.FullAttention)
		if b.device.Memory == devices.UnifiedMemory && pageBytes > 0 { // an integrated GPU commits its whole pool at load
			extraPages = min(extraPages, max(prefixCache.Pages, int(hostPrefixCacheBytes/pageBytes)))
		}
		// Sliding-window pages and recurrent state slots are granted first, and full-attention pages get the rest.
		remainingBytes := b.getCacheBytes() - b.getSequenceBytes(*config)
		requestedBytes := b.sumBlockBytes(config, countExtraBlocks)
		guaranteedBytes := max(remainingBytes-int64(extraPages)*pageBytes, remainingBytes/2, b.getReservedBytes(*config))
		grantedBytes := min(requestedBytes, remainingBytes, guaranteedBytes)
		grantedFraction := float64(grantedBytes) / float64(max(requestedBytes, 1))
		for index, blockBytes := range b.BlockBytes {
			group := &groups[index]
			extraCount := int(grantedFraction * float64(countExtraBlocks(config, *group)))
			if group.Kind == devices.FullAttention {
				extraCount = min(extraPages, int((remainingBytes-grantedBytes)/max(pageBytes, 1)))
			}
			count := engine.CountMinBlocks(config, *group) + extraCount
			if blockBytes > 0 && (group.BlockCount == 0 || count < group.BlockCount) {
				group.BlockCount = count
			}
		}
	}
	return groups
}

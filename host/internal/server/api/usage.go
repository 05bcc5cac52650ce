package api

import (
	"time"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/generate"
)

// Usage sums the finished choices of a request. A prompt that several choices share counts once.
type Usage struct {
	engine.Usage
	ReasoningTokens  int
	ChoicesPerPrompt int
	FinishedChoices  int
}

func (u *Usage) addEvent(choice int, event generate.Event) {
	if event.Done == nil {
		return
	}
	if choice%u.ChoicesPerPrompt == 0 {
		u.Prompt += event.Usage.Prompt
		u.Cached += event.Usage.Cached
	}
	u.FinishedChoices++
	u.ReasoningTokens += event.Done.ReasoningTokens
	u.Generated += event.Usage.Generated
	u.Drafted += event.Usage.Drafted
	u.Accepted += event.Usage.Accepted
	u.PromptTime = max(u.PromptTime, event.Usage.PromptTime)
	u.DecodeTime = max(u.DecodeTime, event.Usage.DecodeTime)
}

// Timings is llama-server's timings object.
type Timings struct {
	Cached             int     `json:"cache_n"`
	Prompt             int     `json:"prompt_n"`
	PromptMS           float64 `json:"prompt_ms"`
	PromptTokenMS      float64 `json:"prompt_per_token_ms"`
	PromptPerSecond    float64 `json:"prompt_per_second"`
	Predicted          int     `json:"predicted_n"`
	PredictedMS        float64 `json:"predicted_ms"`
	PredictedTokenMS   float64 `json:"predicted_per_token_ms"`
	PredictedPerSecond float64 `json:"predicted_per_second"`
	Drafted            int     `json:"draft_n,omitempty"`
	Accepted           int     `json:"draft_n_accepted,omitempty"`
}

// ToTimings returns the prefill and decode timings.
func (u *Usage) ToTimings() *Timings {
	t := &Timings{Cached: u.Cached, Prompt: u.Prompt - u.Cached, Predicted: u.Generated, Drafted: u.Drafted, Accepted: u.Accepted}
	t.PromptMS, t.PromptTokenMS, t.PromptPerSecond = ComputeRates(t.Prompt, u.PromptTime)
	// Each choice's first token is sampled during prefill.
	t.PredictedMS, t.PredictedTokenMS, t.PredictedPerSecond = ComputeRates(u.Generated-u.FinishedChoices, u.DecodeTime)
	return t
}

// ComputeRates returns the latency and throughput of tokenCount tokens. The rates are 0 if either input is.
func ComputeRates(tokenCount int, elapsed time.Duration) (totalMS, msPerToken, tokensPerSecond float64) {
	totalMS = elapsed.Seconds() * 1000
	if tokenCount <= 0 || elapsed <= 0 {
		return totalMS, 0, 0
	}
	return totalMS, totalMS / float64(tokenCount), float64(tokenCount) / elapsed.Seconds()
}

// CachePool is the memory use of the cache groups of one kind.
type CachePool struct {
	Name   string `json:"name"`
	Active int64  `json:"active_bytes"`
	Cached int64  `json:"cached_bytes"`
	Free   int64  `json:"free_bytes"`
}

// ListCachePools returns the pools that a model has.
func ListCachePools(stats engine.Stats) []CachePool {
	pools := []CachePool{}
	for kind, name := range [...]string{devices.FullAttention: "attention", devices.SlidingWindow: "window", devices.Recurrent: "recurrent"} {
		pool := CachePool{Name: name}
		for _, usage := range stats.CacheGroups {
			if usage.Kind == devices.CacheKind(kind) {
				pool.Active += int64(usage.Active) * usage.Bytes
				pool.Cached += int64(usage.Cached) * usage.Bytes
				pool.Free += int64(usage.Total-usage.Active-usage.Cached) * usage.Bytes
			}
		}
		if pool.Active+pool.Cached+pool.Free > 0 {
			pools = append(pools, pool)
		}
	}
	return pools
}

// Package settings validates the user's settings for a model, fills in their defaults and converts them to
// load.Options. The Go API and every command use it, so they have the same defaults.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/plugin"
)

// The defaults that package load does not have.
const (
	DefaultDraftTokens  = 15
	DefaultQueueLength  = 256
	DefaultStepTimeout  = 5 * time.Minute
	DefaultDrainTimeout = 2 * time.Minute
)

// MaxParallel is the largest Model.Parallel.
const MaxParallel = 1024

// Model is inference.Options, which documents the fields and converts to this type. It exists because the
// commands that run no engine need BuildLoadOptions too, which the public API cannot export.
type Model struct {
	Device, NPUProvider                  string
	Threads                              int
	GPULayers                            *int
	CPUExpertLayers                      int
	MemoryBytes                          int64
	ContextLength, Parallel, BatchTokens int
	KeyCacheType, ValueCacheType         string
	PrefixCacheBytes                     *int64
	DraftModel                           string
	DraftTokens, QueueLength             *int
	StepTimeout                          *time.Duration
	MMProj                               string
	NoMMProj                             bool
	Architecture                         string
	PluginDirectories                    []string
	Log                                  zerolog.Logger
	Progress                             io.Writer
}

// RangeError reports a numeric field of Model outside [0, Max].
type RangeError struct {
	Field      string
	Value, Max int64
}

func (e *RangeError) Error() string {
	return fmt.Sprintf("%s is %d, must be in [0, %d]", e.Field, e.Value, e.Max)
}

// CheckRanges returns a *RangeError for the first numeric field that is out of range.
func (m Model) CheckRanges() error {
	for _, field := range []RangeError{
		{"Threads", int64(m.Threads), 1024},
		{"CPUExpertLayers", int64(m.CPUExpertLayers), math.MaxInt64},
		{"MemoryBytes", m.MemoryBytes, math.MaxInt64},
		{"ContextLength", int64(m.ContextLength), abi.MaxContext},
		{"Parallel", int64(m.Parallel), MaxParallel},
		{"BatchTokens", int64(m.BatchTokens), 16384},
		{"PrefixCacheBytes", *cmp.Or(m.PrefixCacheBytes, new(int64)), math.MaxInt32 << 20},
		{"DraftTokens", int64(*cmp.Or(m.DraftTokens, new(0))), 64},
		{"QueueLength", int64(*cmp.Or(m.QueueLength, new(0))), abi.MaxContext},
	} {
		if field.Value < 0 || field.Value > field.Max {
			return &field
		}
	}
	return nil
}

// BuildLoadOptions validates m, and returns its options for the model that ref names.
func (m Model) BuildLoadOptions(ref string) (load.Options, error) {
	o := load.Options{
		Ref: ref, Arch: m.Architecture, Log: m.Log, Progress: m.Progress,
		DeviceOptions: load.DeviceOptions{Device: m.Device, NPUProvider: m.NPUProvider, Threads: m.Threads},
		GPULayers:     m.GPULayers, CPUExperts: m.CPUExpertLayers, Memory: m.MemoryBytes,
		Context: m.ContextLength, Parallel: m.Parallel, BatchTokens: m.BatchTokens,
		CacheBytes: m.PrefixCacheBytes, DraftRef: m.DraftModel, MMProj: m.MMProj, NoMMProj: m.NoMMProj,
		MaxDraft:    *cmp.Or(m.DraftTokens, new(DefaultDraftTokens)),
		MaxQueue:    *cmp.Or(m.QueueLength, new(DefaultQueueLength)),
		StepTimeout: *cmp.Or(m.StepTimeout, new(DefaultStepTimeout)),
	}
	if err := m.CheckRanges(); err != nil {
		return o, err
	}
	if m.NPUProvider != "" && m.Device != "npu" {
		return o, fmt.Errorf("NPUProvider is %q, which needs the Device npu", m.NPUProvider)
	}
	keyType, keyErr := ParseCacheType(cmp.Or(m.KeyCacheType, "f16"))
	valueType, valueErr := ParseCacheType(cmp.Or(m.ValueCacheType, "f16"))
	err := errors.Join(keyErr, valueErr)
	if err != nil {
		return o, fmt.Errorf("KV cache type: %w", err)
	}
	o.KeyType = &keyType
	o.ValueType = &valueType
	o.Plugins, err = plugin.Open(plugin.Options{Dirs: m.PluginDirectories, Log: m.Log})
	return o, err
}

// ParseCacheType returns the KV cache format with the given name, in either case.
func ParseCacheType(name string) (quant.Type, error) {
	for _, known := range []quant.Type{quant.F32, quant.F16, quant.Q80} {
		if strings.EqualFold(name, known.String()) {
			return known, nil
		}
	}
	return 0, fmt.Errorf("%q is not f32, f16 or q8_0", name)
}

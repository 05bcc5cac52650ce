package load

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/archhost/archhost/devices"
)

// FitError reports that a model does not fit in memory, and suggests settings with which it would.
// It wraps devices.ErrOutOfMemory.
type FitError struct{ message string }

func (e *FitError) Error() string { return e.message }
func (e *FitError) Unwrap() error { return devices.ErrOutOfMemory }

// newFitError describes why pl does not fit. alternative, unless nil, is a placement that fits.
func (p *placer) newFitError(pl, alternative *placement) error {
	limiting := &pl.budgets[0]
	maxContext := pl.config.Context
	for i := range pl.budgets {
		b := &pl.budgets[i]
		if context := b.findMaxContext(pl.config, 0); context < maxContext {
			limiting = b
			maxContext = context
		}
	}
	cacheBytes := limiting.getSequenceBytes(pl.config)
	nonWeightBytes := limiting.Scratch + cacheBytes + limiting.getMarginBytes()
	var suggestions []string
	if maxContext > 0 {
		suggestions = append(suggestions, fmt.Sprintf("-c %d", maxContext))
	}
	switch {
	case alternative == nil:
	case alternative.layerCount == 0:
		suggestions = append(suggestions, fmt.Sprintf("--n-cpu-moe %d", alternative.expertLayerCount))
	case alternative.expertLayerCount == 0:
		suggestions = append(suggestions, fmt.Sprintf("-ngl %d", p.layerCount-alternative.layerCount))
	default:
		suggestions = append(suggestions, fmt.Sprintf("--cpu-moe -ngl %d", p.layerCount-alternative.layerCount))
	}
	if maxWeightBytes := limiting.availableBytes - nonWeightBytes; maxWeightBytes > 0 {
		suggestions = append(suggestions, "a file with at most "+FormatBytes(maxWeightBytes)+" of weights")
	}
	message := fmt.Sprintf("the model does not fit on %s: it needs %s (weights %s, scratch %s, cache memory %s for a context of %d, a margin of %s) and %s is free",
		limiting.device.Name, FormatBytes(limiting.Weights+nonWeightBytes), FormatBytes(limiting.Weights), FormatBytes(limiting.Scratch), FormatBytes(cacheBytes), pl.config.Context,
		FormatBytes(limiting.getMarginBytes()), FormatBytes(limiting.availableBytes))
	if len(suggestions) > 0 {
		message += "; it would fit with " + strings.Join(suggestions, ", or ")
	}
	if pl.encoder.device != nil {
		message += "; --no-mmproj would save the memory of the image encoder"
	}
	return &FitError{message}
}

// FormatBytes formats a byte count with a binary unit, such as "1.50 GiB".
func FormatBytes(byteCount int64) string { return humanize.IBytesN(uint64(max(byteCount, 0)), 3) }

package engine

import "time"

// latencyEstimate is a moving estimate of the latency of steps of one size.
type latencyEstimate struct {
	seconds     float64
	sampleCount int
	lastStep    int // the stepCosts.stepCount of the latest sample
}

// addSample is biased to low values, since warm-up or a busy machine only ever adds latency.
func (e *latencyEstimate) addSample(latency time.Duration) {
	seconds := max(latency.Seconds(), 1e-9)
	e.sampleCount++
	switch {
	case e.sampleCount == 1, e.sampleCount == 2 && seconds < e.seconds:
		e.seconds = seconds
	case seconds < e.seconds:
		e.seconds += (seconds - e.seconds) / 2
	default:
		e.seconds += (min(seconds, 2*e.seconds) - e.seconds) / 4
	}
}

// stepCosts is the measured latency of decode steps on this device, by their number of rows.
type stepCosts struct {
	stepCount int // decode steps so far
	byRows    []latencyEstimate
}

// estimateLifetime is the number of decode steps after which an estimate is stale.
const estimateLifetime = 512

// isMeasured reports whether steps of rowCount rows have a fresh estimate.
func (c *stepCosts) isMeasured(rowCount int) bool {
	estimate := &c.byRows[rowCount]
	return estimate.sampleCount > 1 && c.stepCount-estimate.lastStep < estimateLifetime
}

func (c *stepCosts) record(rowCount int, latency time.Duration) {
	estimate := &c.byRows[rowCount]
	if c.stepCount-estimate.lastStep >= estimateLifetime {
		estimate.sampleCount = 0
	}
	estimate.addSample(latency)
	estimate.lastStep = c.stepCount
}

// estimateSeconds interpolates the latency of a step of rowCount rows. baseRows, the size without
// draft tokens, must be measured. Beyond the largest measured size the estimate is optimistic, so
// that larger steps get measured.
func (c *stepCosts) estimateSeconds(baseRows, rowCount int) float64 {
	below, above := rowCount, rowCount
	for !c.isMeasured(below) {
		below--
	}
	for above < len(c.byRows) && !c.isMeasured(above) {
		above++
	}
	computeSlope := func(from, to int) float64 {
		return (c.byRows[to].seconds - c.byRows[from].seconds) / float64(max(1, to-from))
	}
	const weightReadRows = 12 // reading the weights is assumed to cost as much as computing this many rows
	baseSeconds := c.byRows[baseRows].seconds
	secondsPerRow := max(computeSlope(baseRows, below), baseSeconds/float64(baseRows+weightReadRows))
	if above < len(c.byRows) {
		secondsPerRow = computeSlope(below, above)
	}
	return max(baseSeconds, c.byRows[below].seconds+secondsPerRow*float64(rowCount-below))
}

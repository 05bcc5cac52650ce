package codegen

// declareRadixSelector returns the name of a pointer to a RadixSelector in shared memory.
func (w *kernelWriter) declareRadixSelector() string {
	const histogramBins = 4096 // RadixSelector::BINS
	w.includeHeader("radix_select")
	bytes := 2*4*histogramBins + 8*w.warpCount() + 2*4
	selector := w.declareVariable("%s", w.allocateShared("RadixSelector", bytes))
	w.assertSize("*"+selector, bytes)
	return selector
}

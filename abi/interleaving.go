package abi

// Interleaving describes an axis of a layer's tensor that the Q4NX format stores in a different order than
// GGUF does: as [Blocks, Ways, n, Unit] where GGUF has [Blocks, n, Ways, Unit]. The host reorders
// the axis when it writes such a file, and undoes that when it reads one.
//
// A size is a number or a metadata key, as in BuildRequest.Keys; of "a|b" the first key that the model has applies.
// An empty size is 1.
type Interleaving struct {
	// Tensors holds names without the prefix blk.N. and the suffix .weight or .bias.
	Tensors []string `json:"tensors"`
	// Columns selects the last axis instead of the first.
	Columns bool `json:"columns,omitempty"`
	// Tail, unless empty, is the number of trailing elements of the axis that are permuted.
	Tail   string `json:"tail,omitempty"`
	Blocks string `json:"blocks,omitempty"`
	Ways   string `json:"ways,omitempty"`
	Unit   string `json:"unit,omitempty"`
}

package devices

// Batch is the input of one step. Token rows are the sequences' tokens, concatenated without padding.
// Output rows are the subset whose outputs are requested.
type Batch struct {
	Entry     string
	Sequences []Sequence
	// Inputs holds the token rows of each input node, by name. An absent abi.IsMediaInput is all zeros.
	Inputs map[string][]float32
	// Read names the outputs to copy to the host.
	Read []string
	// Sampling is empty, or has the sampling parameters of each output row.
	Sampling []Sampling
	// CheckCanceled, unless nil, marks a long step. Between its stages, a device may run steps of other programs, and
	// may abandon it with this function's error.
	CheckCanceled func() error
}

// Sequence is a chunk of consecutive tokens of one request. No two sequences of a step write to
// the same page or slot, and none reads what another writes.
type Sequence struct {
	Tokens []int32
	// Position is that of Tokens[0]. KV cache rows from there on are overwritten, which is how
	// they roll back. At position 0 the recurrent state starts from zero.
	Position int
	// Outputs is the number of tokens, counted from the end, whose outputs are requested.
	Outputs int
	// Adapter selects one of the program's LoRA adapters, counted from 1. 0 selects the base model.
	Adapter int
	Media   MediaLayout

	// PageTables has a page table (vLLM's block table) at the index of each paged cache group of the
	// entry point. Position p is in page table[p/PageTokens]; rows after the last token are undefined
	// and may be NaN. Elements before CacheGroup.FindFirstLivePage(Position) are not read, and may be NoPage.
	PageTables [][]int32

	// StateSlot is the block of the entry point's Recurrent group. It holds the recurrent state,
	// which the step updates in place.
	StateSlot int32
	// Checkpoints[i] is a slot that receives the recurrent state after Tokens[i]. It may be shorter
	// than Tokens, and has NoSlot where none is requested. Speculative decoding rolls back to these.
	Checkpoints []int32
}

// NoPage and NoSlot mark absent entries.
const (
	NoPage = -1
	NoSlot = -1
)

// Result is the output of a step.
type Result struct {
	// Outputs holds the rows of each output named in Batch.Read.
	Outputs map[string][]float32
	// Choices matches Batch.Sampling.
	Choices []Choice
}

// CountRows returns the number of token rows and of output rows.
func (b *Batch) CountRows() (tokenCount, outputCount int) {
	for i := range b.Sequences {
		tokenCount += len(b.Sequences[i].Tokens)
		outputCount += b.Sequences[i].Outputs
	}
	return tokenCount, outputCount
}

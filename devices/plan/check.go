package plan

import (
	"errors"
	"fmt"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
)

// CheckBatch returns the entry point that a batch runs. It rejects any batch that would make a kernel
// access memory out of bounds.
func (m *Model) CheckBatch(b *devices.Batch) (*Entry, error) {
	e := m.Entry(b.Entry)
	if e == nil {
		return nil, fmt.Errorf("the program has no entry %q", b.Entry)
	}
	for i := range b.Sequences {
		if err := m.checkSequence(e, &b.Sequences[i]); err != nil {
			return nil, fmt.Errorf("sequence %d: %w", i, err)
		}
	}
	c := &m.Config
	tokenCount, outputCount := b.CountRows()
	switch {
	case tokenCount == 0 || tokenCount > e.MaxTokens:
		return nil, fmt.Errorf("invalid Batch: the token count is %d, must be in [1, %d]", tokenCount, e.MaxTokens)
	case outputCount > c.MaxOutputs:
		return nil, fmt.Errorf("invalid Batch: the output count is %d, must be at most %d", outputCount, c.MaxOutputs)
	case len(b.Sequences) > c.MaxSequences:
		return nil, fmt.Errorf("invalid Batch: the sequence count is %d, must be at most %d", len(b.Sequences), c.MaxSequences)
	}
	for _, n := range e.inputs {
		length := len(b.Inputs[n.Attrs.Name])
		if isAbsent := length == 0 && abi.IsMediaInput(n.Attrs.Name); !isAbsent && length != tokenCount*n.Size() {
			return nil, fmt.Errorf("input %q has %d elements, expected %d", n.Attrs.Name, length, tokenCount*n.Size())
		}
	}
	for _, name := range b.Read {
		if e.Outputs[name] == nil {
			return nil, fmt.Errorf("output %q was not compiled", name)
		}
	}
	if len(b.Sampling) == 0 {
		return e, nil
	}
	logits := e.Outputs[abi.OutputLogits]
	if logits == nil {
		return nil, fmt.Errorf("invalid Batch: Sampling is set, but output %q was not compiled", abi.OutputLogits)
	}
	if len(b.Sampling) != outputCount {
		return nil, fmt.Errorf("invalid Batch: Sampling has %d elements, expected one for each of %d output rows", len(b.Sampling), outputCount)
	}
	for i := range b.Sampling {
		if err := checkSampling(&b.Sampling[i], logits.Size()); err != nil {
			return nil, fmt.Errorf("output row %d: %w", i, err)
		}
	}
	return e, nil
}

func (m *Model) checkSequence(e *Entry, s *devices.Sequence) error {
	maxLength := m.Config.Context
	if e.maxPositions > 0 {
		maxLength = min(maxLength, e.maxPositions)
	}
	switch {
	case len(s.Tokens) == 0:
		return errors.New("invalid Sequence: Tokens is empty")
	case s.Outputs < 0 || s.Outputs > len(s.Tokens):
		return fmt.Errorf("invalid Sequence: Outputs is %d, must be in [0, %d]", s.Outputs, len(s.Tokens))
	case s.Position < 0 || s.Position > maxLength-len(s.Tokens):
		return fmt.Errorf("%d tokens at position %d exceed the context of %d", len(s.Tokens), s.Position, maxLength)
	case s.Adapter < 0 || s.Adapter > m.AdapterCount:
		return fmt.Errorf("invalid Sequence: Adapter is %d, must be in [0, %d]", s.Adapter, m.AdapterCount)
	case e.needsWholeSequence && s.Position > 0:
		return fmt.Errorf("invalid Sequence: Position is %d, must be 0 because the model takes a whole sequence in one step", s.Position)
	}
	for _, token := range s.Tokens {
		if e.vocabularySize > 0 && (token < 0 || int(token) >= e.vocabularySize) {
			return fmt.Errorf("token %d is outside the vocabulary of %d", token, e.vocabularySize)
		}
	}
	for _, group := range e.PagedGroups {
		first, end := m.PageRange(s, group)
		if group >= len(s.PageTables) || len(s.PageTables[group]) < end {
			return fmt.Errorf("invalid Sequence: PageTables[%d] must have at least %d pages", group, end)
		}
		if err := m.CheckIndices(group, s.PageTables[group][first:end]...); err != nil {
			return err
		}
	}
	if e.RecurrentGroup < 0 {
		return nil
	}
	if len(s.Checkpoints) > len(s.Tokens) {
		return fmt.Errorf("invalid Sequence: %d checkpoints for %d tokens", len(s.Checkpoints), len(s.Tokens))
	}
	for _, slot := range s.Checkpoints {
		if slot != devices.NoSlot {
			if err := m.CheckIndices(e.RecurrentGroup, slot); err != nil {
				return err
			}
		}
	}
	return m.CheckIndices(e.RecurrentGroup, s.StateSlot)
}

// CheckIndices rejects a page or slot index that is outside the pool of a cache group.
func (m *Model) CheckIndices(group int, indices ...int32) error {
	if group < 0 || group >= len(m.Config.CacheGroups) {
		return fmt.Errorf("the cache group is %d, must be in [0, %d)", group, len(m.Config.CacheGroups))
	}
	blockCount := m.Config.CacheGroups[group].BlockCount
	for _, i := range indices {
		if i < 0 || int(i) >= blockCount {
			return fmt.Errorf("the block index in cache group %d is %d, must be in [0, %d)", group, i, blockCount)
		}
	}
	return nil
}

func checkSampling(s *devices.Sampling, vocabularySize int) error {
	if s.Mask != nil && len(s.Mask)*32 < vocabularySize {
		return fmt.Errorf("the mask covers %d of %d tokens", len(s.Mask)*32, vocabularySize)
	}
	switch {
	case s.TopK < 0:
		return fmt.Errorf("invalid Sampling: TopK is %d, must not be negative", s.TopK)
	case s.TopLogprobs < 0:
		return fmt.Errorf("invalid Sampling: TopLogprobs is %d, must not be negative", s.TopLogprobs)
	case !(s.Temperature >= 0):
		return fmt.Errorf("invalid Sampling: Temperature is %g, must be at least 0", s.Temperature)
	case !(s.Draw >= 0 && s.Draw < 1):
		return fmt.Errorf("invalid Sampling: Draw is %g, must be in [0, 1)", s.Draw)
	case len(s.Adjust) > vocabularySize:
		return fmt.Errorf("invalid Sampling: Adjust has %d elements, must have at most %d", len(s.Adjust), vocabularySize)
	}
	for _, a := range s.Adjust {
		if a.Token < 0 || int(a.Token) >= vocabularySize {
			return fmt.Errorf("token %d is outside the vocabulary of %d", a.Token, vocabularySize)
		}
	}
	return nil
}

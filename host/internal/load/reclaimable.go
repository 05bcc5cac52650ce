package load

import "context"

// ReclaimableMemory estimates each device's free memory after all loaded models are evicted.
// The zero value has no models.
type ReclaimableMemory struct {
	heldBytes    map[string]int64 // by device: the weights and scratch of the loaded models
	maxFreeBytes map[string]int64 // by device: the most that any plan saw free, since committed cache memory is not tracked
}

// Add records a loaded model.
func (r *ReclaimableMemory) Add(m *Model) {
	if r.heldBytes == nil {
		r.heldBytes = map[string]int64{}
		r.maxFreeBytes = map[string]int64{}
	}
	for _, part := range m.Placement {
		r.heldBytes[part.Device] += part.Weights + part.Scratch
		r.maxFreeBytes[part.Device] = max(r.maxFreeBytes[part.Device], part.Free)
	}
}

// Remove records that a model was unloaded.
func (r *ReclaimableMemory) Remove(m *Model) {
	for _, part := range m.Placement {
		r.heldBytes[part.Device] -= part.Weights + part.Scratch
	}
}

func (r *ReclaimableMemory) estimateFreeBytes(device string, freeBytes int64) int64 {
	return max(freeBytes+r.heldBytes[device], r.maxFreeBytes[device])
}

// CheckFitsAfterEviction returns the error that planning the model would give with all others evicted,
// so that none is evicted for a model that cannot load.
func (r *ReclaimableMemory) CheckFitsAfterEviction(ctx context.Context, o Options) error {
	o.reclaimable = *r
	o.Budget = nil
	p, err := Plan(ctx, o)
	if closeErr := p.Close(); err == nil {
		return closeErr
	}
	return err
}

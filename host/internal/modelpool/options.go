package modelpool

import (
	"context"

	"github.com/archhost/archhost/host/internal/load"
)

// NewOptions returns the options of a pool that loads each of sources with shared, whose Ref is
// ignored, under one memory budget.
func NewOptions(shared load.Options, sources []Source, maxLoaded int) Options {
	var refs []string
	for _, source := range sources {
		refs = append(refs, source.Ref)
	}
	shared.Budget = load.NewMemoryBudget(refs, maxLoaded)
	return Options{
		Models: sources, MaxLoaded: maxLoaded, Log: shared.Log,
		Open: func(ctx context.Context, ref string, requireFullFit bool) (*load.Model, error) {
			o := shared
			o.Ref = ref
			o.RequireFullFit = requireFullFit
			return load.Open(ctx, o)
		},
		CheckFitsAfterEviction: func(ctx context.Context, ref string, reclaimable *load.ReclaimableMemory) error {
			o := shared
			o.Ref = ref
			return reclaimable.CheckFitsAfterEviction(ctx, o)
		},
	}
}

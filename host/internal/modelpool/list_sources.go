package modelpool

// ListSources returns the models that the pool offers, in order, as arguments for Peek and CountWaiting.
func (p *Pool) ListSources() []*Source {
	sources := make([]*Source, len(p.options.Models))
	for i := range sources {
		sources[i] = &p.options.Models[i]
	}
	return sources
}

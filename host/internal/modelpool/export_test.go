package modelpool

// IsDraining reports whether source's model is the eviction candidate of a pending swap.
func (p *Pool) IsDraining(source *Source) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.findEntry(source)
	return e != nil && e.draining
}

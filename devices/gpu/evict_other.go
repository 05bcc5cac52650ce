//go:build !linux

package gpu

// evict does nothing: the operating system reclaims mapped pages under memory pressure.
func evict([]byte) error { return nil }

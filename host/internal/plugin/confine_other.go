//go:build !linux

package plugin

// confineSandbox adds nothing to wazero's own isolation outside Linux.
func confineSandbox() error { return nil }

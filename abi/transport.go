package abi

// The exports of a WebAssembly plugin, beside its memory.
const (
	// ExportInput is func(size u32) (address u32): where the host is to write a request.
	ExportInput = "archhost_input"
	// ExportCall is func() u64: the response's address in the high half and its length in the low.
	ExportCall = "archhost_call"
)

// The hashicorp/go-plugin handshake and the one gRPC method of an executable plugin. The method
// takes and returns a google.protobuf.BytesValue.
const (
	HandshakeVersion = 1
	HandshakeKey     = "ARCHHOST_PLUGIN"
	HandshakeValue   = "architecture"
	GRPCService      = "archhost.Plugin"
	GRPCMethod       = "Call"
)

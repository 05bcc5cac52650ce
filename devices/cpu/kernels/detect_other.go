//go:build !amd64 && !arm64

package kernels

func detectVectorSets() []*Set { return nil }

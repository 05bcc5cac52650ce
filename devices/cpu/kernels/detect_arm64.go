package kernels

import "golang.org/x/sys/cpu"

func detectVectorSets() []*Set {
	if cpu.ARM64.HasASIMDDP {
		return []*Set{neonSet()}
	}
	return nil
}

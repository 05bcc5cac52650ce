package kernels

import "github.com/klauspost/cpuid/v2"

func detectVectorSets() (sets []*Set) {
	if cpuid.CPU.Supports(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL, cpuid.AVX512VNNI) {
		sets = append(sets, avx512Set())
	}
	if cpuid.CPU.Supports(cpuid.AVX2, cpuid.FMA3, cpuid.F16C) {
		sets = append(sets, avx2Set())
	}
	return sets
}

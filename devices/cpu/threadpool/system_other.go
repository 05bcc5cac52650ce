//go:build !linux

package threadpool

import (
	"cmp"
	"runtime"

	"github.com/klauspost/cpuid/v2"
)

func yieldThread() { runtime.Gosched() }

func countPhysicalCores() int { return cmp.Or(cpuid.CPU.PhysicalCores, runtime.NumCPU()) }

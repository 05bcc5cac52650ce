package threadpool

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestReadCPUQuota(t *testing.T) {
	version2 := func(limit string) fstest.MapFS { return fstest.MapFS{"cpu.max": {Data: []byte(limit + " 100000\n")}} }
	version1 := func(limit string) fstest.MapFS {
		return fstest.MapFS{"cpu/cpu.cfs_quota_us": {Data: []byte(limit + "\n")}, "cpu/cpu.cfs_period_us": {Data: []byte("100000\n")}}
	}
	for name, c := range map[string]struct {
		cgroup   fstest.MapFS
		expected int
	}{
		"no cgroup":            {nil, math.MaxInt},
		"version 2, unlimited": {version2("max"), math.MaxInt},
		"version 2, half":      {version2("50000"), 1},
		"version 2, fraction":  {version2("350000"), 3},
		"version 1, unlimited": {version1("-1"), math.MaxInt},
		"version 1, one":       {version1("100000"), 1},
	} {
		if actual := readCPUQuota(c.cgroup); actual != c.expected {
			t.Errorf("%s: %d cores, expected %d", name, actual, c.expected)
		}
	}
}

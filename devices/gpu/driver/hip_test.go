package driver

import (
	"os"
	"path/filepath"
	"testing"
)

func TestDescribeAMD(t *testing.T) {
	for name, expected := range map[string]Description{
		"gfx1151":                {Architecture: "gfx1151", ArchVersion: 1100, WarpSize: 32, SMCount: 40},
		"gfx1200":                {Architecture: "gfx1200", ArchVersion: 1200, WarpSize: 32, SMCount: 40},
		"gfx942:sramecc+:xnack-": {Architecture: "gfx942", ArchVersion: 940, WarpSize: 64, SMCount: 20},
	} {
		if got, err := DescribeAMD(Description{Architecture: name, SMCount: 20}); got != expected || err != nil {
			t.Errorf("%s: got %+v and %v, expected %+v", name, got, err, expected)
		}
	}
	for _, name := range []string{"gfx1030", "gfx90a:xnack-", "gfx1250", ""} {
		if _, err := DescribeAMD(Description{Architecture: name}); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}

func TestAllocatesFromGTT(t *testing.T) {
	for _, c := range []struct {
		vram, gtt               string // "" for a missing file
		expected, expectedError bool
	}{
		{vram: "536870912\n", gtt: "137438953472\n", expected: true},
		{vram: "103079215104\n", gtt: "16636528640\n"},
		{},
		{vram: "536870912\n", gtt: "unknown\n", expectedError: true},
	} {
		directory := t.TempDir()
		for name, content := range map[string]string{"mem_info_vram_total": c.vram, "mem_info_gtt_total": c.gtt} {
			if content == "" {
				continue
			}
			if err := os.WriteFile(filepath.Join(directory, name), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := allocatesFromGTT(directory); got != c.expected || (err != nil) != c.expectedError {
			t.Errorf("%+v: got %t and error %v", c, got, err)
		}
	}
}

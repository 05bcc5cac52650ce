//go:build !linux

package plugin

import (
	"errors"
	"time"
)

func adviseHugePages([]byte) {}

func readCPUTime(int) (time.Duration, error) { return 0, errors.ErrUnsupported }

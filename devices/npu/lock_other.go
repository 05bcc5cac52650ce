//go:build !linux

package npu

import (
	"errors"
	"time"
)

func lockNPU(string, time.Duration) (unlock func(), err error) {
	return nil, errors.New("the npu device needs Linux")
}

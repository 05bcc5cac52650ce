//go:build !linux

package ort

import (
	"errors"

	"github.com/archhost/archhost/internal/worker"
)

var errNeedsLinux = errors.New("the npu device needs Linux")

func init() {
	worker.Register(serviceName, func([]byte) ([]byte, error) { return nil, errNeedsLinux })
}

// NewArena fails.
func NewArena(int) (*Arena, error) { return nil, errNeedsLinux }

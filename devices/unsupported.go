package devices

import (
	"fmt"

	"github.com/archhost/archhost/abi"
)

// UnsupportedOpError is the error of Estimate and Compile for an op that the device has no kernel for.
type UnsupportedOpError struct {
	Op   abi.Op
	Node string // the node's op, type and source position
}

func (e *UnsupportedOpError) Error() string {
	return fmt.Sprintf("the device has no kernel for op %q (%s)", e.Op, e.Node)
}

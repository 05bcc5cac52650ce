package sdk

import "github.com/archhost/archhost/abi"

// The values of CallSyntax.Notation.
const (
	NotationJSON     = abi.NotationJSON
	NotationPython   = abi.NotationPython
	NotationBareKeys = abi.NotationBareKeys
)

package sdk

import "github.com/archhost/archhost/abi"

// The limits of the ABI that a plugin may need to check before it loops over a size from the metadata.
const (
	MaxHeads     = abi.MaxHeads
	MaxTaps      = abi.MaxTaps // convolution kernel size
	MaxNGram     = abi.MaxNGram
	MaxTableRows = abi.MaxTableRows // of an n-gram table
)

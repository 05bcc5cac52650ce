package jinja

import "fmt"

// Size limits of values. A template that grows a value without bound fails with the same error on
// every run, long before its process reaches a memory limit.
const (
	maxStringBytes = 128 << 20
	maxListItems   = 1 << 22
)

func checkStringSize(byteCount int) {
	if byteCount > maxStringBytes {
		panic(&Error{Message: fmt.Sprintf("a string exceeds the limit of %d MiB", maxStringBytes>>20), LimitExceeded: true})
	}
}

func checkListSize(itemCount int) {
	if itemCount > maxListItems {
		panic(&Error{Message: fmt.Sprintf("a list exceeds the limit of %d items", maxListItems), LimitExceeded: true})
	}
}

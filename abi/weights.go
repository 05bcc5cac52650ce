package abi

import (
	"errors"
	"fmt"
	"slices"
)

// CheckWeights reports every weight that the entries read and the file lacks or holds in another
// shape, and every tensor of the file that is neither used nor skipped.
func CheckWeights(entries []Entry, skipped []string, file []TensorInfo) error {
	shapes := make(map[string][]int, len(file))
	for _, t := range file {
		shapes[t.Name] = t.Shape
	}
	isUsedOrSkipped := make(map[string]bool, len(file))
	for _, name := range skipped {
		isUsedOrSkipped[name] = true
	}
	var errs []error
	for _, e := range entries {
		for i, n := range e.Nodes {
			if n.Op != OpWeight {
				continue
			}
			isUsedOrSkipped[n.Name] = true
			if found, ok := shapes[n.Name]; !ok {
				errs = append(errs, fmt.Errorf("%s: weight %q: expected %v, file has none", n.describeLocation(i), n.Name, n.Shape))
			} else if !SameShape(found, n.Shape) {
				errs = append(errs, fmt.Errorf("%s: weight %q: expected %v, file has %v", n.describeLocation(i), n.Name, n.Shape, found))
			}
		}
	}
	for _, t := range file {
		if !isUsedOrSkipped[t.Name] {
			errs = append(errs, fmt.Errorf("the plugin does not use the file's tensor %q %v", t.Name, t.Shape))
		}
	}
	if len(errs) > 1 {
		return fmt.Errorf("%w (and %d more)", errs[0], len(errs)-1)
	}
	return errors.Join(errs...)
}

// SameShape compares shapes, ignoring axes of length 1, which file formats may squeeze.
func SameShape(a, b []int) bool {
	squeeze := func(shape []int) []int {
		return slices.DeleteFunc(slices.Clone(shape), func(n int) bool { return n == 1 })
	}
	return slices.Equal(squeeze(a), squeeze(b))
}

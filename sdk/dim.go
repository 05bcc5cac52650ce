package sdk

import (
	"fmt"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
)

// Dim is a named axis. Two axes match only if both their names and their sizes are equal.
type Dim struct {
	Name string
	Size int
	// origin lists the metadata keys that determine the size, for error messages.
	origin string
}

// NewDim returns an axis.
func NewDim(name string, size int) Dim { return Dim{Name: name, Size: size} }

// Times returns the flattened axis of [d, e].
func (d Dim) Times(e Dim) Dim {
	// Clamping prevents overflow in a product of any number of sizes; validation rejects the result.
	size := min(d.Size, abi.MaxAxis+1) * min(e.Size, abi.MaxAxis+1)
	return Dim{formatFactor(d) + "*" + formatFactor(e), size, joinOrigins(d, e)}
}

// Plus returns the concatenation of d and e.
func (d Dim) Plus(e Dim) Dim { return Dim{d.Name + "+" + e.Name, d.Size + e.Size, joinOrigins(d, e)} }

// Minus returns a new axis of size d − e.
func (d Dim) Minus(e Dim, name string) Dim { return Dim{name, d.Size - e.Size, joinOrigins(d, e)} }

// Over returns a new axis of size d / e.
func (d Dim) Over(e Dim, name string) Dim {
	return Dim{name, d.Size / max(e.Size, 1), joinOrigins(d, e)}
}

func (d Dim) String() string { return fmt.Sprintf("%s=%d", d.Name, d.Size) }

func (d Dim) equals(e Dim) bool { return d.Name == e.Name && d.Size == e.Size }

func formatFactor(d Dim) string {
	if strings.Contains(d.Name, "+") {
		return "(" + d.Name + ")"
	}
	return d.Name
}

func joinOrigins(axes ...Dim) string {
	var all []string
	for _, d := range axes {
		for origin := range strings.SplitSeq(d.origin, ", ") {
			if origin != "" && !slices.Contains(all, origin) {
				all = append(all, origin)
			}
		}
	}
	return strings.Join(all, ", ")
}

// mergeAxes returns the flattened axis of all the given ones.
func mergeAxes(axes []Dim) Dim {
	if len(axes) == 0 {
		return unitAxis
	}
	merged := axes[0]
	for _, d := range axes[1:] {
		merged = merged.Times(d)
	}
	return merged
}

var unitAxis = NewDim("1", 1)

func shapeOf(axes []Dim) []int {
	var shape []int
	for _, d := range axes {
		shape = append(shape, d.Size)
	}
	return shape
}

func formatAxes(axes []Dim) string {
	names := make([]string, len(axes))
	for i, d := range axes {
		names[i] = d.String()
	}
	return "[" + strings.Join(names, ", ") + "]"
}

// replaceAxis returns a copy of axes in which axis i is replaced by any number of others.
func replaceAxis(axes []Dim, i int, with ...Dim) []Dim {
	return slices.Concat(axes[:i], with, axes[i+1:])
}

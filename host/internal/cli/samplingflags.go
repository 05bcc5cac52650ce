package cli

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/archhost/archhost/host/internal/sampling"
)

// bindSamplingFlags returns a kong grammar with the flags of sampling.Table, which kong parses into target. It
// is a pointer to the same struct with other tags, since a conversion ignores tags.
func bindSamplingFlags(target *sampling.Overrides) kong.Plugins {
	fields := slices.Collect(reflect.TypeOf(*target).Fields())
	for i := range fields {
		fields[i].Tag = `kong:"-"`
	}
	for _, p := range sampling.Table {
		if p.Flag == "" {
			continue
		}
		placeholder := "X"
		if p.IsInteger() {
			placeholder = "N"
		}
		tag := fmt.Sprintf(`group:"Sampling" name:%q aliases:%q env:%q placeholder:%q help:%q`, p.Flag, p.FlagAlias, p.Variable, placeholder, p.Help)
		fields[p.FieldIndex()].Tag = reflect.StructTag(tag)
	}
	return kong.Plugins{reflect.ValueOf(target).Convert(reflect.PointerTo(reflect.StructOf(fields))).Interface()}
}

package jinja

import (
	"time"

	"github.com/ncruces/go-strftime"
)

// maxRange is MAX_RANGE of Jinja2's sandbox.
const maxRange = 100_000

var globals = map[string]any{
	"raise_exception": function(func(a arguments) any { panic(&Error{Message: toText(a.getRequired(0, "message")).Value, Raised: true}) }),
	"strftime_now": function(func(a arguments) any {
		format := asText(a.getRequired(0, "format"))
		return format.Derive(strftime.Format(format.Value, time.Now()))
	}),
	"dict":      function(func(a arguments) any { return new(Dict).update(a) }),
	"namespace": function(func(a arguments) any { return &namespace{*new(Dict).update(a)} }),
	"range": function(func(a arguments) any {
		start := 0
		stop := asInt(a.getRequired(0, "stop"))
		step := asInt(a.get(2, "step", int64(1)))
		if len(a.positional) > 1 {
			start = stop
			stop = asInt(a.positional[1])
		}
		numbers := new(List)
		for i := start; step >= 0 && i < stop || step < 0 && i > stop; i += step {
			if len(numbers.Items) == maxRange {
				fail("a range has more than %d items", maxRange)
			}
			numbers.Items = append(numbers.Items, int64(i))
		}
		return numbers
	}),
}

package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/settings"
)

// count is a non-negative number of tokens, layers or requests.
type count int

func (c count) Validate() error {
	if c < 0 || c > abi.MaxContext {
		return fmt.Errorf("the value is %d, must be in [0, %d]", c, abi.MaxContext)
	}
	return nil
}

// mebibytes is a size in MiB. A negative value means no limit, as in llama-server.
type mebibytes int32

func (m mebibytes) toBytes() int64 {
	if m < 0 {
		m = math.MaxInt32
	}
	return int64(m) << 20
}

// gpuLayers is the value of --gpu-layers: a number, all (-1) or auto (nil).
type gpuLayers struct{ count *int }

func (l *gpuLayers) UnmarshalText(text []byte) error {
	switch string(text) {
	case "auto":
		l.count = nil
	case "all":
		l.count = new(-1)
	default:
		count, err := strconv.Atoi(string(text))
		if err != nil {
			return fmt.Errorf("%q is not a number, all or auto", text)
		}
		l.count = &count
	}
	return nil
}

// toggle is a Boolean flag that also accepts llama-server's spellings, such as on and off.
type toggle bool

func (*toggle) IsBool() bool { return true }

func (t *toggle) Decode(ctx *kong.DecodeContext) error {
	value := "true"
	if ctx.Scan.Peek().Type == kong.FlagValueToken {
		value = strings.ToLower(ctx.Scan.Pop().String())
	}
	*t = toggle(value == "yes" || slices.Contains(llamaTrue, value))
	if !bool(*t) && value != "no" && !slices.Contains(llamaFalse, value) {
		return fmt.Errorf("%q is not true or false", value)
	}
	return nil
}

// repeatedString is a repeatable flag that keeps each value whole. Unlike []string, it keeps an empty one.
type repeatedString []string

func (r *repeatedString) Decode(ctx *kong.DecodeContext) error {
	var value string
	if err := ctx.Scan.PopValueInto("value", &value); err != nil {
		return err
	}
	*r = append(*r, value)
	return nil
}

type byteSize int64

func (s *byteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil {
		return fmt.Errorf("%q is not a size such as 12GiB", text)
	}
	*s = byteSize(min(n, math.MaxInt64))
	return nil
}

type kvCacheType string

func (t *kvCacheType) UnmarshalText(text []byte) error {
	*t = kvCacheType(text)
	_, err := settings.ParseCacheType(string(text))
	return err
}

type deviceName string

// llamaDevices maps llama-server's device names to ours.
var llamaDevices = map[string]string{"CUDA0": "cuda", "ROCm0": "hip", "none": "cpu"}

func (d *deviceName) UnmarshalText(text []byte) error {
	name := cmp.Or(llamaDevices[string(text)], strings.ToLower(string(text)))
	id, err := load.ParseDeviceName(name)
	*d = deviceName(id.String())
	return err
}

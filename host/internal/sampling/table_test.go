package sampling

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestEachNumericFieldHasOneRow(t *testing.T) {
	var fields, rows []string
	for field := range reflect.TypeFor[Values]().Fields() {
		if name := field.Tag.Get("json"); name != "-" {
			fields = append(fields, name)
		}
	}
	for _, p := range Table {
		rows = append(rows, p.Name)
		if !p.IsInRange(p.Default) || !p.IsInRange(p.Neutral) {
			t.Errorf("%s: Default or Neutral is out of range", p.Name)
		}
		if slices.ContainsFunc(Unsupported, func(u Parameter) bool { return u.Name == p.Name }) {
			t.Errorf("%s is also in Unsupported", p.Name)
		}
	}
	slices.Sort(fields)
	slices.Sort(rows)
	if !slices.Equal(fields, rows) {
		t.Errorf("the fields are %v and the rows %v", fields, rows)
	}
}

// A parameter that NewDeviceSampling omits would be accepted and ignored.
func TestEachParameterReachesTheDevice(t *testing.T) {
	for _, p := range Table {
		var v Values
		p.setValue(&v, 1)
		if p.Sampler != "penalties" && reflect.ValueOf(NewDeviceSampling(&v, 100)).IsZero() {
			t.Errorf("NewDeviceSampling omits %s", p.Name)
		}
	}
}

func TestPrecedenceOfDefaultsAndOverrides(t *testing.T) {
	metadata := map[string]any{"general.sampling.temp": 0.5, "general.sampling.top_k": int64(7), "general.sampling.penalty_repeat": int64(2)}
	withoutPenalties := ReadDefaults(metadata, true)
	if err := SelectSamplers(&withoutPenalties, []string{"dry", "top_k", "typical_p", "min_p"}); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct{ actual, expected Values }{
		"llama-server":          {ReadDefaults(nil, true), Values{Temperature: 0.8, TopK: 40, TopP: 0.95, MinP: 0.05, RepeatPenalty: 1, PenaltyWindow: 64}},
		"no default truncation": {ReadDefaults(metadata, false), Values{Temperature: 0.5, TopK: 7, TopP: 1, RepeatPenalty: 2, PenaltyWindow: 64}},
		"overrides": {
			ApplyOverrides(Values{Temperature: 1, MinP: 0.5}, &Overrides{Temperature: new(float32(0)), PenaltyWindow: new(-1), Seed: new(uint64(3))}),
			Values{MinP: 0.5, PenaltyWindow: -1, Seed: new(uint64(3))},
		},
		"top_p 0":  {ApplyOverrides(Values{TopK: 40, TopP: 1}, &Overrides{TopP: new(float32(0))}), Values{TopK: 1}},
		"samplers": {withoutPenalties, Values{Temperature: 1, TopK: 7, TopP: 1, MinP: 0.05, RepeatPenalty: 1}},
	} {
		if !reflect.DeepEqual(test.actual, test.expected) {
			t.Errorf("%s: got %+v, expected %+v", name, test.actual, test.expected)
		}
	}
}

func TestInfillSamplerIsGreedy(t *testing.T) {
	v := ReadDefaults(nil, true)
	if err := SelectSamplers(&v, []string{"top_k", "tfs_z", "top_p", "infill", "adaptive_p"}); err != nil || v.Temperature != 0 {
		t.Errorf("got the temperature %v and the error %v, expected greedy decoding", v.Temperature, err)
	}
}

func TestValidateNamesTheParameter(t *testing.T) {
	for _, p := range Table {
		if p.IsInteger() {
			continue
		}
		for _, value := range []float64{math.NaN(), 2*p.Min - 1, 2*p.Max + 1} {
			var v Values
			p.setValue(&v, value)
			if err := Validate(&v, 100); err == nil || !strings.HasPrefix(err.Error(), p.Name+" is ") {
				t.Errorf("%s = %v: got the error %v", p.Name, value, err)
			}
		}
	}
}

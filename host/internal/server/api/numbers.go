package api

import (
	"errors"
	"math"
	"strconv"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// expectedTypeError describes the expected value where its JSON kind alone would not.
type expectedTypeError string

func (e expectedTypeError) Error() string { return "must be " + string(e) }

// newTypeError returns an error for the value that decoder read last.
func newTypeError(decoder *jsontext.Decoder, expected expectedTypeError) error {
	return &jsonv2.SemanticError{JSONPointer: decoder.StackPointer(), Err: expected}
}

// readInteger accepts any notation of an integer, since clients with only floats send 1000.0 or 1e3. Null is 0.
func readInteger(decoder *jsontext.Decoder) (raw jsontext.Value, value float64, err error) {
	raw, err = decoder.ReadValue()
	if err != nil || raw.Kind() == 'n' {
		return raw, 0, err
	}
	if integer, err := strconv.Atoi(string(raw)); err == nil { // the fast path for long lists of token ids
		return raw, float64(integer), nil
	}
	value, err = strconv.ParseFloat(string(raw), 64)
	if err != nil || value != math.Trunc(value) {
		return nil, 0, newTypeError(decoder, "an integer")
	}
	return raw, value, nil
}

// decodeInt decodes every int of a request. It clamps to int32, since clients send huge values for "no limit".
func decodeInt(decoder *jsontext.Decoder, target *int) error {
	_, value, err := readInteger(decoder)
	*target = int(min(max(value, math.MinInt32), math.MaxInt32))
	return err
}

// decodeTokens decodes every list of token ids, without reflection for each element.
func decodeTokens(decoder *jsontext.Decoder, tokens *[]int32) (err error) {
	if decoder.PeekKind() != '[' {
		return errors.ErrUnsupported // the default decoder handles null and reports type errors
	}
	if _, err := decoder.ReadToken(); err != nil {
		return err
	}
	*tokens, err = readRemainingTokens(decoder)
	return err
}

// readRemainingTokens reads a list of token ids whose opening bracket has been read.
func readRemainingTokens(decoder *jsontext.Decoder) ([]int32, error) {
	tokens := []int32{}
	for decoder.PeekKind() != ']' {
		raw, value, err := readInteger(decoder)
		if err != nil {
			return nil, err
		}
		if raw.Kind() == 'n' || math.Abs(value) > math.MaxInt32 {
			return nil, newTypeError(decoder, "a token id")
		}
		tokens = append(tokens, int32(value))
	}
	_, err := decoder.ReadToken()
	return tokens, err
}

// Seed is an integer modulo 2⁶⁴, since clients send both signed and unsigned seeds.
type Seed uint64

// RandomSeed is the seed -1, which requests a random one.
const RandomSeed Seed = math.MaxUint64

// UnmarshalJSONFrom keeps all 64 bits of an integer, which a float64 would not.
func (s *Seed) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	raw, value, err := readInteger(decoder)
	magnitude, parseErr := strconv.ParseUint(strings.TrimPrefix(string(raw), "-"), 10, 64)
	if parseErr != nil {
		magnitude = uint64(math.Mod(math.Abs(value), 1<<64))
	}
	*s = Seed(magnitude)
	if value < 0 {
		*s = -*s
	}
	return err
}

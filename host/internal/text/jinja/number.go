package jinja

import (
	"errors"
	"math"
	"math/big"
	"strconv"
	"strings"
)

// getInteger and getNumber convert a bool to 0 or 1, as Python does.
func getInteger(v any) (int64, bool) {
	if v == true {
		return 1, true
	}
	n, ok := v.(int64)
	return n, ok || v == false
}

func getNumber(v any) (float64, bool) {
	if n, ok := getInteger(v); ok {
		return float64(n), true
	}
	f, ok := v.(float64)
	return f, ok
}

// parseNumber returns an int64, a bigInt or a float64, or nil if text is not a number.
func parseNumber(text string) any {
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err == nil:
		return n
	case errors.Is(err, strconv.ErrRange) && strings.Trim(text, "-0123456789") == "":
		return bigInt(text)
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil || errors.Is(err, strconv.ErrRange) {
		return f
	}
	return nil
}

// toNumber parses a string as a number, and returns any other defined value unchanged.
func toNumber(v any) any {
	switch v := v.(type) {
	case undefined:
		v.fail()
	case Text:
		return parseNumber(strings.TrimSpace(v.Value))
	}
	return v
}

func toFloat(v, fallback any) any {
	v = toNumber(v)
	if huge, ok := v.(bigInt); ok {
		v = parseNumber(string(huge) + ".0")
	}
	if f, ok := getNumber(v); ok {
		return f
	}
	return fallback
}

func toInt(v, fallback any) any {
	v = toNumber(v)
	if is[int64](v) || is[bigInt](v) {
		return v
	}
	if f, ok := getNumber(v); ok && !math.IsInf(f, 0) && !math.IsNaN(f) {
		return parseNumber(strconv.FormatFloat(math.Trunc(f), 'f', 0, 64))
	}
	return fallback
}

func intFilter(v any, a arguments) any {
	if text, ok := v.(Text); ok {
		if n, err := strconv.ParseInt(strings.TrimSpace(text.Value), asInt(a.get(1, "base", int64(10))), 64); err == nil {
			return n
		}
	}
	return toInt(v, a.get(0, "default", int64(0)))
}

// applySign is the unary + or -.
func applySign(sign string, v any) any {
	if is[float64](v) {
		return applyOperator("*", v, applyOperator(sign, 0.0, 1.0)) // preserves the sign of zero
	}
	return applyOperator(sign, int64(0), v)
}

func absFilter(v any, _ arguments) any {
	if compareValues(v, int64(0)) < 0 {
		return applySign("-", v)
	}
	return applySign("+", v)
}

// maxInteger is far enough below math.MaxInt64 that a float64 estimate can detect overflow.
const maxInteger = 9e18

// applyIntegerOperator applies any operator except /. It fails if the result overflows int64.
func applyIntegerOperator(operator string, x, y int64) any {
	estimate := applyFloatOperator(operator, float64(x), float64(y))
	switch {
	case operator == "**" && y < 0:
		return estimate
	case math.Abs(estimate) > maxInteger:
		fail("the result of %s overflows int64", operator)
	}
	switch operator {
	case "+":
		return x + y
	case "-":
		return x - y
	case "*":
		return x * y
	case "**":
		return new(big.Int).Exp(big.NewInt(x), big.NewInt(y), nil).Int64()
	}
	quotient, remainder := adjustToFloor(x/y, x%y, y)
	if operator == "%" {
		return remainder
	}
	return quotient
}

func applyFloatOperator(operator string, x, y float64) float64 {
	switch {
	case operator == "+":
		return x + y
	case operator == "-":
		return x - y
	case operator == "*":
		return x * y
	case operator == "**":
		return math.Pow(x, y)
	case y == 0:
		fail("division by zero")
	case operator == "/":
		return x / y
	}
	rest := math.Mod(x, y)
	quotient, remainder := adjustToFloor(math.Round((x-rest)/y), rest, y)
	if operator == "%" {
		return math.Copysign(remainder, y)
	}
	return quotient
}

// adjustToFloor converts the result of Go's truncated division to Python's floor division.
func adjustToFloor[T int64 | float64](quotient, remainder, divisor T) (T, T) {
	if remainder != 0 && (remainder < 0) != (divisor < 0) {
		return quotient - 1, remainder + divisor
	}
	return quotient, remainder
}

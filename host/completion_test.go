package main

import (
	"strings"
	"testing"
)

func TestCompletion(t *testing.T) {
	for line, expected := range map[string]string{
		"comp":                   "compare completion",
		"plugin b":               "build",
		"--plugins run pl":       "plugin",
		"serve --no-auth --drai": "--drain-timeout",
		"--api":                  "--api-key --api-key-file",
		"run --log-format ":      "auto text json",
		"serve --jin":            "",
		"run -m ":                "",
	} {
		got := getOutput(t, append([]string{"complete", "--"}, strings.Split(line, " ")...)...)
		if strings.Join(strings.Fields(got), " ") != expected {
			t.Errorf("%q gives %q, expected %q", line, got, expected)
		}
	}
}

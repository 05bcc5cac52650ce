// Command faulty is a plugin that performs the action in the key "do" on the test's own "target". It also registers
// the built-in architectures, so that one build serves every test.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

func init() {
	sdk.Register(plugins.All()...)
	sdk.Register(sdk.Arch{Name: "faulty", Build: func(g sdk.Scope) {
		if err := actions[g.Text("do")](g.Text("target")); err != nil {
			g.Fail("denied: %v", err)
		} else {
			g.Fail("allowed")
		}
	}})
}

var allocations [][]byte

func recurse(depth int) int {
	var frame [4096]int // large, so that the stack overflows quickly
	frame[depth%len(frame)] = depth
	return recurse(depth+1) + frame[0]
}

var actions = map[string]func(target string) error{
	"loop": func(string) error {
		for {
		}
	},
	"recurse": func(string) error { return fmt.Errorf("%d", recurse(0)) },
	"allocate": func(string) error {
		for {
			allocations = append(allocations, make([]byte, 32<<20))
		}
	},
	"exit": func(string) error { os.Exit(3); return nil },
	"flood": func(string) error {
		for {
			fmt.Printf("%1000d\n", 0)
		}
	},
	"escape": func(string) error { return errors.New("\x1b[2J") },
	"read":   func(file string) error { _, err := os.ReadFile(file); return err },
	"list":   func(dir string) error { _, err := os.ReadDir(dir); return err },
	"write":  func(file string) error { return os.WriteFile(file, []byte("changed"), 0o600) },
	"remove": os.Remove,
	"environment": func(name string) error {
		if os.Getenv(name) == "" {
			return errors.New("unset")
		}
		return nil
	},
}

package cli

import (
	"embed"
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// The scripts get their candidates from `host complete`, and fall back to file names.
//
//go:embed completions
var completionScripts embed.FS

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"One of ${enum}."`
}

func (c *completionCommand) Run(env *Env) error {
	script, err := completionScripts.ReadFile("completions/host." + c.Shell)
	if err == nil {
		_, err = env.Stdout.Write(script)
	}
	return err
}

type completeCommand struct {
	Words []string `arg:"" help:"The words after host. The last is being typed."`
}

func (c *completeCommand) Run(parsed *kong.Context, env *Env) error {
	last := len(c.Words) - 1
	for _, candidate := range listCompletions(parsed.Model.Node, expandShortFlags(c.Words[:last]), c.Words[last]) {
		if strings.HasPrefix(candidate, c.Words[last]) {
			fmt.Fprintln(env.Stdout, candidate)
		}
	}
	return nil
}

// listCompletions returns the flag values, flags or commands that may follow words.
func listCompletions(command *kong.Node, words []string, prefix string) (names []string) {
	var pendingFlag *kong.Flag
	for _, word := range words {
		if pendingFlag != nil {
			pendingFlag = nil
		} else if i := slices.IndexFunc(command.Children, func(n *kong.Node) bool { return n.Name == word }); i >= 0 {
			command = command.Children[i]
		} else {
			for _, flag := range listVisibleFlags(command) {
				if !flag.IsBool() && (word == "--"+flag.Name || word == "-"+string(flag.Short)) {
					pendingFlag = flag
				}
			}
		}
	}
	switch {
	case pendingFlag != nil:
		if pendingFlag.Enum != "" {
			names = pendingFlag.EnumSlice()
		}
	case strings.HasPrefix(prefix, "-"):
		for _, flag := range listVisibleFlags(command) {
			names = append(names, "--"+flag.Name)
		}
	default:
		for _, child := range command.Children {
			if !child.Hidden {
				names = append(names, child.Name)
			}
		}
	}
	return names
}

func listVisibleFlags(command *kong.Node) []*kong.Flag {
	if command.DefaultCmd != nil {
		command = command.DefaultCmd
	}
	return slices.Concat(command.AllFlags(true)...)
}

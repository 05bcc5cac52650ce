// Command host serves language models whose architectures are sandboxed plugins.
package main

import (
	"context"
	"os"

	"github.com/archhost/archhost/host/internal/cli"
)

func main() {
	os.Exit(cli.Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

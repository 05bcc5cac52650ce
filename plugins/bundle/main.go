// Command bundle is the one wasm plugin that holds every built-in architecture. The tool syntaxes are only in
// the describe response, which the generator stores beside it.
package main

import (
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

func init() { sdk.Register(plugins.All()...) }

func main() {}

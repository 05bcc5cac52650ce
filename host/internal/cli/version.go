package cli

import (
	"fmt"
	"runtime"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/inference"
)

type versionCommand struct{}

func (versionCommand) Run(env *Env) error {
	_, err := fmt.Fprintf(env.Stdout, "archhost %s, ABI %d, %s %s/%s\n",
		inference.Version(), abi.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}

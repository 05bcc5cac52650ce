//go:build !wasip1

package main

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/archhost/archhost/sdk/grpcplugin"
)

func main() {
	for _, network := range []string{"tcp", "udp", "unix", "unixgram"} {
		actions[network] = func(address string) error { _, err := net.Dial(network, address); return err }
	}
	actions["spawn"] = func(string) error {
		self := exec.Command(os.Args[0])
		self.Stdin, self.Stdout, self.Stderr = os.Stdin, os.Stdout, os.Stderr
		return self.Start()
	}
	actions["signal"] = func(pid string) error {
		number, _ := strconv.Atoi(pid)
		process, err := os.FindProcess(number)
		return errors.Join(err, process.Signal(syscall.Signal(0)))
	}
	actions["truncate"] = func(file string) error { return os.Truncate(file, 0) }
	actions["chmod"] = func(file string) error { return os.Chmod(file, 0o644) }
	grpcplugin.Serve()
}

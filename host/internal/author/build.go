package author

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/archhost/archhost"
	"github.com/archhost/archhost/internal/atomicfile"
)

// Build compiles the module in dir to a wasm plugin or, if process is set, to an executable one. The file is written
// atomically, so a running server never reads a partial one. The compiler's stderr goes to log.
func Build(ctx context.Context, dir, out string, process bool, log io.Writer) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, "go.mod")); err != nil {
		return fmt.Errorf("%s is not a Go module; start one with `host plugin new`", dir)
	}
	tempDirectory, err := os.MkdirTemp("", "archhost")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tempDirectory)

	built := filepath.Join(tempDirectory, "plugin")
	flags := []string{"-buildmode=c-shared", "-trimpath", "-ldflags=-s -w -buildid="}
	environment := []string{"GOOS=wasip1", "GOARCH=wasm"}
	mode := fs.FileMode(0o644)
	if process {
		flags, err = prepareProcessBuild(dir, tempDirectory)
		if err != nil {
			return err
		}
		environment = nil
		mode = 0o755
	}
	build := exec.CommandContext(ctx, "go", slices.Concat([]string{"build", "-buildvcs=false", "-o", built}, flags)...)
	build.Dir = dir
	build.Stderr = log
	build.Env = slices.Concat(os.Environ(), environment, []string{"CGO_ENABLED=0", "GOWORK=off"})
	if err := build.Run(); errors.Is(err, exec.ErrNotFound) {
		return errors.New("building a plugin needs Go on the PATH")
	} else if err != nil {
		return fmt.Errorf("go build in %s: %w", dir, err)
	}
	code, err := os.ReadFile(built)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(out, code); err != nil {
		return err
	}
	return os.Chmod(out, mode)
}

// serveFile is named to sort last among the module's files, so that its init runs after those that call Register.
const serveFile = `package main

import "` + hostModule + `/sdk/grpcplugin"

func init() { grpcplugin.Serve() }
`

// prepareProcessBuild returns go build flags that overlay the module, without modifying it, with a file that serves
// gRPC and this host's dependency versions. Debug information is kept.
func prepareProcessBuild(dir, tempDirectory string) ([]string, error) {
	files := map[string][]byte{"serve.go": []byte(serveFile)}
	for _, name := range []string{"go.mod", "go.sum"} {
		moduleFile, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		hostFile, err := archhost.Sources.ReadFile(name)
		if err != nil {
			return nil, err
		}
		if name == "go.mod" {
			hostFile = hostFile[bytes.Index(hostFile, []byte("\nrequire")):]
		}
		files[name] = slices.Concat(moduleFile, []byte("\n"), hostFile)
	}
	var err error
	replace := map[string]string{filepath.Join(dir, "zzz_serve.go"): filepath.Join(tempDirectory, "serve.go")}
	files["overlay.json"], err = json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return nil, err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(tempDirectory, name), content, 0o600); err != nil {
			return nil, err
		}
	}
	return []string{"-mod=mod", "-modfile", filepath.Join(tempDirectory, "go.mod"), "-overlay", filepath.Join(tempDirectory, "overlay.json")}, nil
}

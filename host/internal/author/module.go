// Package author implements the `host plugin` development commands: create a module, build it, check it, inspect its
// graph, and compare it with transformers.
package author

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/archhost/archhost"
	"github.com/archhost/archhost/abi"
)

//go:embed starter.go.txt
var starter []byte

const (
	hostModule = "github.com/archhost/archhost"
	goVersion  = "go 1.26.0"
)

const starterModule = `module example.com/plugin

` + goVersion + `

require ` + hostModule + ` v0.0.0

replace ` + hostModule + ` => ./archhost
`

// New writes a module that builds offline, with a copy of this host's SDK, into a new or empty directory.
func New(dir, architecture string) error {
	if err := (abi.Architecture{Name: architecture}).Validate(); err != nil {
		return err
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty", dir)
	}
	files := map[string][]byte{
		"go.mod":          []byte(starterModule),
		"model.go":        bytes.ReplaceAll(starter, []byte("NAME"), []byte(architecture)),
		"archhost/go.mod": []byte("module " + hostModule + "\n\n" + goVersion + "\n"),
	}
	err := fs.WalkDir(archhost.Sources, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.Name() == "testdata":
			err = fs.SkipDir
		case path.Ext(name) == ".py":
			files[entry.Name()], err = archhost.Sources.ReadFile(name)
		case path.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go"):
			files["archhost/"+name], err = archhost.Sources.ReadFile(name)
		}
		return err
	})
	if err != nil {
		return err
	}
	for name, content := range files {
		target := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, content, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

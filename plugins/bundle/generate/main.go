// Command generate compiles the built-in plugins to the archive that the host embeds. One toolchain always gives the
// same bytes.
package main

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"

	"github.com/archhost/archhost"
	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/plugins/syntax"
	"github.com/archhost/archhost/sdk"
)

const pluginsPath = "github.com/archhost/archhost/plugins"

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: generate OUT.zip")
	}
	if err := generateBundle(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func generateBundle(outputPath string) error {
	code, err := compileBundle()
	if err != nil {
		return err
	}
	whole, err := parseModule(code)
	if err != nil {
		return err
	}
	partNames := map[string]string{}
	packagePaths := map[string]bool{}
	for _, arch := range plugins.All() {
		name := findPackageName(arch)
		partNames[arch.Name] = name
		packagePaths[path.Join(pluginsPath, name)] = true
	}
	core, parts := splitModule(whole, slices.Sorted(maps.Keys(packagePaths)))

	sdk.RegisterSyntaxes(syntax.All()...)
	files := map[string][]byte{
		archhost.BundleCore + ".wasm": core,
		archhost.BundleDescription:    sdk.Handle(plugins.All(), fmt.Appendf(nil, `{"abi": %d, "describe": {}}`, abi.Version)),
	}
	files[archhost.BundleIndex], err = json.Marshal(partNames)
	if err != nil {
		return err
	}
	for packagePath, part := range parts {
		files[path.Base(packagePath)+".wasm"] = part
	}
	return writeArchive(outputPath, files)
}

// findPackageName returns the directory of the source file with the architecture's Build function.
func findPackageName(arch sdk.Arch) string {
	build := runtime.FuncForPC(reflect.ValueOf(arch.Build).Pointer())
	file, _ := build.FileLine(build.Entry())
	return path.Base(path.Dir(file))
}

// sizeFlags reduce the code that the host compiles at its first load. The SDK and the plugins keep their bounds and
// nil checks, and the runtime its inlining. The last match applies.
var sizeFlags = []string{
	"-gcflags=all=-B -d=disablenil -dwarf=false",
	"-gcflags=encoding/...=-l -B -d=disablenil",
	"-gcflags=fmt=-l -B -d=disablenil",
	"-gcflags=github.com/archhost/archhost/...=-l",
	"-gcflags=github.com/archhost/archhost/abi=-l -B -d=disablenil", // the host repeats its checks
}

func compileBundle() ([]byte, error) {
	directory, err := os.MkdirTemp("", "bundle")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(directory)
	outputPath := filepath.Join(directory, "bundle.wasm")
	arguments := []string{"build", "-buildmode=c-shared", "-buildvcs=false", "-ldflags=-w -buildid=", "-o", outputPath}
	build := exec.Command("go", slices.Concat(arguments, sizeFlags, []string{pluginsPath + "/bundle"})...)
	// The caller's flags would change the bytes. The classic garbage collector is 24 KB smaller.
	build.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "GOFLAGS=-trimpath", "GOEXPERIMENT=nogreenteagc")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return nil, err
	}
	return os.ReadFile(outputPath)
}

func writeArchive(outputPath string, files map[string][]byte) error {
	var encoded bytes.Buffer
	archive := zip.NewWriter(&encoded)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file, err := archive.Create(name)
		if err != nil {
			return err
		}
		if _, err := file.Write(files[name]); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return os.WriteFile(outputPath, encoded.Bytes(), 0o644)
}

package inference_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/archhost/archhost/host/inference"
	"github.com/archhost/archhost/internal/testenv"
)

// mainPackageProbe appends a line to a file in each process in which package main is initialized.
const mainPackageProbe = `package main

import (
	"os"

	_ "example.com/goapi/noisy"
)

func init() {
	file, err := os.OpenFile("initialized", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		panic(err)
	}
	file.WriteString("main\n")
}
`

// noisyPackage is initialized before package inference, and so in the workers too, where it writes to the response pipe.
const noisyPackage = `package noisy

import "os"

func init() { os.Stdout.WriteString("a banner from another package\n") }
`

func TestExampleProgramRunsOutsideTheCheckout(t *testing.T) {
	root := testenv.FindRoot(t)
	directory := t.TempDir()
	if err := os.CopyFS(directory, os.DirFS(filepath.Join(root, "examples", "goapi"))); err != nil {
		t.Fatal(err)
	}
	if err := os.CopyFS(directory, fstest.MapFS{"probe.go": {Data: []byte(mainPackageProbe)}, "noisy/noisy.go": {Data: []byte(noisyPackage)}}); err != nil {
		t.Fatal(err)
	}
	runGo := func(args ...string) string {
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir = directory
		cmd.Stderr = &stderr
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("go %v: %v\n%s", args, err, &stderr)
		}
		return string(output)
	}
	runGo("mod", "edit", "-replace", "github.com/archhost/archhost="+root)
	actual := runGo("run", "-mod=mod", ".", chatModelPath, "hello")

	model := must(inference.Open(t.Context(), chatModelPath, inference.Options{}))
	defer model.Close()
	options := inference.GenerateOptions{MaxTokens: 100, Sampling: inference.Sampling{Temperature: new(float32(0))}}
	expected := must(collectEvents(model.Chat(t.Context(), userMessage, inference.ChatOptions{GenerateOptions: options}))).Text
	if expected == "" || actual != "a banner from another package\n"+expected+"\n" {
		t.Errorf("the program printed %q, expected %q", actual, expected)
	}
	if log := string(must(os.ReadFile(filepath.Join(directory, "initialized")))); log != "main\n" {
		t.Errorf("package main was initialized in a worker too: %q", log)
	}
}

// An outside module can name an internal type only through an alias.
func TestExportedDeclarationsNameNoInternalType(t *testing.T) {
	for _, name := range must(filepath.Glob("*.go")) {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file := must(parser.ParseFile(token.NewFileSet(), name, nil, 0))
		var internalPackages []string
		for _, spec := range file.Imports {
			if path := strings.Trim(spec.Path.Value, `"`); strings.Contains(path, "/internal/") {
				internalPackages = append(internalPackages, filepath.Base(path))
			}
		}
		ast.FileExports(file)
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.BlockStmt, *ast.ValueSpec: // function bodies, and sentinel errors
				return false
			case *ast.TypeSpec:
				return !node.Assign.IsValid()
			case *ast.SelectorExpr:
				if qualifier, ok := node.X.(*ast.Ident); ok && slices.Contains(internalPackages, qualifier.Name) {
					t.Errorf("%s exposes %s.%s", name, qualifier.Name, node.Sel.Name)
				}
			}
			return true
		})
	}
}

package archhost

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/archhost/archhost/plugins"
)

const module = "github.com/archhost/archhost"

// layers lists what the code in each directory may import besides the standard library. The first
// match applies. A pattern that ends in / also matches every subdirectory.
var layers = []struct {
	directory       string
	packages        []string
	allowsLibraries bool
}{
	{"abi/", nil, false},
	{"sdk/grpcplugin/", []string{"abi", "sdk"}, true},
	{"sdk/vision/", []string{"sdk"}, false},
	{"sdk/", []string{"abi"}, false},
	{"plugins/bundle/", []string{"plugins", "plugins/syntax", "sdk", "abi", "."}, false},
	{"plugins", []string{"plugins/", "sdk"}, false},
	{"plugins/", []string{"sdk", "sdk/vision"}, false},
	{"examples/goapi", []string{"host/inference"}, false},
	{"examples/", []string{"sdk"}, false},
	{"internal/", []string{"internal/"}, true},
	{"devices/", []string{"abi", "devices/", "internal/"}, true},
	{"host/", []string{"abi", "devices/", "host/", "internal/", "."}, true},
	{".", nil, false},
}

func newDirectoryMatcher(directory string) func(pattern string) bool {
	return func(pattern string) bool {
		return directory == pattern || strings.HasSuffix(pattern, "/") && strings.HasPrefix(directory+"/", pattern)
	}
}

// parseSourceFiles parses the product's Go files, for every platform, by their slash-separated paths.
func parseSourceFiles(t *testing.T) map[string]*ast.File {
	files := map[string]*ast.File{}
	err := filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && (entry.Name() == "testdata" || name == "tools" || name != "." && entry.Name()[0] == '.'):
			err = fs.SkipDir
		case filepath.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go"):
			files[filepath.ToSlash(name)], err = parser.ParseFile(token.NewFileSet(), name, nil, 0)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func mayImport(directory, imported string) bool {
	for _, layer := range layers {
		if !newDirectoryMatcher(directory)(layer.directory) {
			continue
		}
		if rest, isInModule := strings.CutPrefix(imported, module); isInModule {
			return slices.ContainsFunc(layer.packages, newDirectoryMatcher(path.Join(".", rest)))
		}
		domain, _, _ := strings.Cut(imported, "/")
		return imported != "C" && (layer.allowsLibraries || !strings.Contains(domain, "."))
	}
	return false
}

func TestImportsPointOneWay(t *testing.T) {
	for name, file := range parseSourceFiles(t) {
		for _, spec := range file.Imports {
			if imported, _ := strconv.Unquote(spec.Path.Value); !mayImport(path.Dir(name), imported) {
				t.Errorf("%s may not import %s", name, imported)
			}
		}
	}
	for _, forbidden := range [][2]string{
		{"abi", "golang.org/x/sys/unix"}, {"sdk", module + "/sdk/grpcplugin"}, {"plugins/qwen2", module + "/plugins/llama"},
		{"plugins/llama", module + "/abi"}, {"devices/cpu", module + "/host/internal/model/gguf"}, {"devices/cpu", "C"},
		{"host/internal/load", module + "/plugins"}, {"host", module + "/sdk"}, {"elsewhere", "fmt"},
		{"examples/goapi", module + "/host/internal/load"}, {"examples/gpt2", module + "/host/inference"},
	} {
		if mayImport(forbidden[0], forbidden[1]) {
			t.Errorf("the rules let %s import %s", forbidden[0], forbidden[1])
		}
	}
}

// To branch on an architecture, code needs its name in a string. The tokenizer is exempt because
// GGUF names kinds of tokenizer after the models that introduced them.
func TestHostAndDevicesNameNoArchitecture(t *testing.T) {
	names := []string{"gpt2", `gemma\w*`, "lfm2", `qwen\w*`, `deepseek\w*`}
	for _, a := range plugins.All() {
		for _, name := range append(a.Describe().ModelTypes, a.Name) {
			names = append(names, regexp.QuoteMeta(name))
		}
	}
	named := regexp.MustCompile(`(?i)^(` + strings.Join(names, "|") + `)(\.[a-z_.]*)?$`) // alone, or before a key
	// This is also the name of one of llama-server's reasoning formats.
	exemptStrings := map[string]string{"host/internal/server/api/unsupported.go": "deepseek", "host/internal/cli/llamaenv.go": "deepseek"}
	for name, file := range parseSourceFiles(t) {
		if isIn := newDirectoryMatcher(path.Dir(name)); isIn("host/internal/text/tokenizer") || !isIn("host/") && !isIn("devices/") {
			continue
		}
		ast.Inspect(file, func(node ast.Node) bool {
			if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
				if text, _ := strconv.Unquote(literal.Value); named.MatchString(text) && exemptStrings[name] != text {
					t.Errorf("%s names the architecture %q", name, text)
				}
			}
			return true
		})
	}
}

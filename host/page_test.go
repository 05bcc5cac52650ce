package main

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/archhost/archhost/internal/testenv"
)

// page is the parsed content of a Markdown file.
type page struct {
	blocks         []codeBlock
	links, anchors []string
}

// codeBlock is a Markdown code block. Its directive is the HTML comment above it.
type codeBlock struct{ language, directive, text string }

// listManualPages returns the paths of the manual's pages, relative to the repository root.
func listManualPages(t *testing.T) (names []string) {
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*/*.md"} {
		found, _ := fs.Glob(os.DirFS(testenv.FindRoot(t)), pattern)
		if len(found) == 0 {
			t.Fatalf("there is no %s", pattern)
		}
		names = append(names, found...)
	}
	return names
}

var nonAnchorCharacters = regexp.MustCompile(`[^\pL\pN _-]`)

func readPage(t *testing.T, name string) (p page) {
	source := readFile(t, filepath.Join(testenv.FindRoot(t), name))
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	lines := func(node ast.Node) string { return string(node.Lines().Value(source)) }
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.CodeBlock:
			p.blocks = append(p.blocks, codeBlock{text: lines(node)})
		case *ast.FencedCodeBlock:
			b := codeBlock{language: string(node.Language(source)), text: lines(node)}
			if comment, ok := node.PreviousSibling().(*ast.HTMLBlock); ok {
				b.directive = strings.Trim(lines(comment), "<!-> \n")
			}
			p.blocks = append(p.blocks, b)
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading: // as GitHub names it
			p.anchors = append(p.anchors, strings.ReplaceAll(nonAnchorCharacters.ReplaceAllString(strings.ToLower(lines(node)), ""), " ", "-"))
		}
		return ast.WalkContinue, nil
	})
	return p
}

func TestManualLinksResolve(t *testing.T) {
	for _, name := range listManualPages(t) {
		for _, link := range readPage(t, name).links {
			if strings.Contains(link, "://") {
				continue
			}
			file, anchor, _ := strings.Cut(link, "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := os.Stat(filepath.Join(testenv.FindRoot(t), target)); err != nil {
				t.Errorf("%s: %s has no target file", name, link)
			} else if anchor != "" && !slices.Contains(readPage(t, target).anchors, anchor) {
				t.Errorf("%s: %s has no target heading", name, link)
			}
		}
	}
}

func TestManualHasNoUnlistedPage(t *testing.T) {
	listed := readPage(t, "README.md").links
	for _, name := range listManualPages(t) {
		if path.Dir(name) == "docs" && !slices.Contains(listed, name) {
			t.Errorf("README.md does not link to %s", name)
		}
	}
}

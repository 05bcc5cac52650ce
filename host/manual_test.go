package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/archhost/archhost/internal/testenv"
)

// TestManual runs the commands of every page, as docs/internals.md describes.
func TestManual(t *testing.T) {
	followUps := map[string]func(*testing.T, shell){
		"docs/plugins.md": checkPluginTutorial, "examples/olmo/README.md": checkCExample,
	}
	model := readFile(t, writeTinyModel(t, "llama"))
	for _, name := range listManualPages(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := manualRunner{shell: newShell(t)}
			from := "deploy"
			to := "deploy"
			if strings.HasPrefix(name, "examples/") {
				from = filepath.Dir(name)
				to = "."
			}
			if err := os.CopyFS(filepath.Join(r.dir, to), os.DirFS(filepath.Join(testenv.FindRoot(t), from))); err != nil {
				t.Fatal(err)
			}
			writeFile(t, filepath.Join(r.dir, "model.gguf"), model)
			r.runBlocks(t, readPage(t, name).blocks)
			if followUp := followUps[name]; followUp != nil {
				followUp(t, r.shell)
			}
		})
	}
}

// manualRunner runs a page's commands, and keeps the page's latest server running.
type manualRunner struct {
	shell
	server *server
}

// nonShellLanguages are the other permitted code block languages. An unlisted one could hide an untested command.
var nonShellLanguages = []string{"text", "go", "json", "yaml", "toml", "proto", "gbnf"}

func (r *manualRunner) runBlocks(t *testing.T, blocks []codeBlock) {
	for i, b := range blocks {
		if b.language != "sh" {
			if !slices.Contains(nonShellLanguages, b.language) {
				t.Errorf("this block must be fenced as sh or as one of %v:\n%s", nonShellLanguages, b.text)
			}
			continue
		}
		script := strings.ReplaceAll(b.text, "\\\n", "")
		expected := ""
		if i+1 < len(blocks) && blocks[i+1].language == "text" {
			expected = blocks[i+1].text
		}
		switch runner, elsewhere := strings.CutPrefix(b.directive, "run by "); {
		case b.directive == "":
			r.runScript(t, r.shell, script, expected)
		case b.directive == "run in the checkout":
			r.runScript(t, shell{testenv.FindRoot(t), r.environment}, script, expected)
		case elsewhere:
			checkFileContainsScript(t, runner, script)
		case strings.HasPrefix(b.directive, "not run: "):
			r.checkFlags(t, script)
		default:
			t.Errorf("unknown directive %q", b.directive)
		}
	}
}

var (
	serveLine = regexp.MustCompile(`(?m)^host (serve|-m)\b.*$`)
	portFlag  = regexp.MustCompile(`--port \d+`)
	hostLine  = regexp.MustCompile(`(?m)^host [^<>|&\n]*`)
	comment   = regexp.MustCompile(`\s+# .*`)
)

// runScript runs a script. Each server that it starts listens on a free port, which is substituted for 8080.
func (r *manualRunner) runScript(t *testing.T, s shell, script, expected string) {
	if strings.Contains(script, "hf:") {
		testenv.RequireDownloads(t)
	}
	if strings.Contains(script, "python ") {
		testenv.FindPython(t)
	}
	if strings.Contains(script, "llama-bench") {
		script = fmt.Sprintf("PATH=$PATH:%q\n%s", filepath.Dir(testenv.FindLlamaCpp(t, "llama-bench")), script)
	}
	servers := serveLine.FindAllString(script, -1)
	for i, commands := range serveLine.Split(script, -1) {
		if strings.Contains(commands, ":8080") {
			if r.server == nil {
				t.Fatalf("no server has been started for:\n%s", commands)
			}
			commands = strings.ReplaceAll(commands, ":8080", r.server.url[strings.LastIndexByte(r.server.url, ':'):])
		}
		if i == len(servers) {
			s.run(t, commands, expected)
			return
		}
		s.run(t, commands, "")
		if r.server != nil {
			_ = r.server.cmd.Process.Signal(syscall.SIGTERM)
		}
		r.server = startServerCommand(t, s.command(t, "exec "+portFlag.ReplaceAllString(servers[i], "--port 0")))
	}
}

// checkFlags parses the host commands of a script without running them. The files that they name may be absent.
func (r *manualRunner) checkFlags(t *testing.T, script string) {
	for _, line := range hostLine.FindAllString(script, -1) {
		o := runCommand(t, r.command(t, comment.ReplaceAllString(line, "")+" --help"))
		if o.code != 0 && !strings.Contains(o.stderr, "no such file") {
			t.Errorf("%s\n%s", line, o.stderr)
		}
	}
}

// checkFileContainsScript checks that a file of CI has each line of a script.
func checkFileContainsScript(t *testing.T, file, script string) {
	text := string(readFile(t, filepath.Join(testenv.FindRoot(t), file)))
	for line := range strings.Lines(script) {
		line = strings.TrimSpace(comment.ReplaceAllString(line, ""))
		if !strings.Contains(text, line) {
			t.Errorf("%s does not run %s", file, line)
		}
	}
}

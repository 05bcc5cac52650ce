//go:build agents

package server

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/archhost/archhost/internal/testenv"
)

// agent is a real client from npm, with an empty home and a project of one file.
type agent struct {
	*fixture
	home, project string
}

func newAgent(t *testing.T) agent {
	a := agent{startServer(t, &scriptedProgram{template: readPublishedTemplate(t, "Qwen3.5-4B"), context: 1 << 18}), t.TempDir(), t.TempDir()}
	a.writeFile(filepath.Join(a.project, "note.txt"), "the word is heron\n")
	return a
}

func (a agent) writeFile(path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		a.Fatal(err)
	}
}

// runTurn has the model call a tool that reads the note, then answer. A local proxy blocks
// all other traffic.
func (a agent) runTurn(tool, key, value string, env []string, program string, args ...string) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.Errorf("%s tried to reach %s", program, r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	defer proxy.Close()
	a.setOutputs(fmt.Sprintf("I should look.\n</think>\n\n<tool_call>\n<function=%s>\n<parameter=%s>\n%s\n</parameter>\n</function>\n</tool_call>", tool, key, value),
		"Now I know.\n</think>\n\nIt names a bird.")
	bin := testenv.RequireEnv(a, "ARCHHOST_TEST_AGENTS", "a directory with the programs codex and claude")
	cmd := exec.CommandContext(a.Context(), filepath.Join(bin, program), append(args, "What does note.txt say?")...)
	cmd.Dir = a.project
	cmd.Env = append(env, "HOME="+a.home, "PATH="+os.Getenv("PATH"), "HTTP_PROXY="+proxy.URL, "HTTPS_PROXY="+proxy.URL, "NO_PROXY=127.0.0.1")
	out, err := cmd.CombinedOutput()
	if err != nil {
		a.Fatalf("%v\n%s", err, out)
	}
	assertContains(a, string(out), "It names a bird.")
	assertContains(a, a.getLastPrompt(), "I should look.", "the word is heron")
	stats := a.getStats()
	a.Logf("%s\n%d requests, %d tokens computed, %d reused", out, stats.Requests, stats.PromptTokens, stats.CachedTokens)
	if first := len(a.prompts[0]); stats.CachedTokens < int64(first) {
		a.Errorf("the second request reused %d tokens of the first's %d", stats.CachedTokens, first)
	}
}

func TestCodexCompletesATurn(t *testing.T) {
	a := newAgent(t)
	a.writeFile(filepath.Join(a.home, "config.toml"), `
model = "local"
model_provider = "archhost"
model_context_window = 262144
check_for_update_on_startup = false
model_providers.archhost = { name = "Archhost", base_url = "`+a.url+`/v1", stream_max_retries = 0, request_max_retries = 0 }
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", metrics_exporter = "none", trace_exporter = "none" }
features = { apps = false, plugins = false, remote_plugin = false, daemon_auto_start = false, daemon_updates = false, in_app_updates = false, unbounded_connection_retries = false }
`)
	a.runTurn("exec_command", "cmd", "cat note.txt", []string{"CODEX_HOME=" + a.home}, "codex", "exec", "--strict-config", "--skip-git-repo-check", "--ephemeral")
}

func TestClaudeCodeCompletesATurn(t *testing.T) {
	a := newAgent(t)
	a.runTurn("Read", "file_path", filepath.Join(a.project, "note.txt"), []string{
		"ANTHROPIC_BASE_URL=" + a.url, "ANTHROPIC_API_KEY=none", "ANTHROPIC_MODEL=local", "CLAUDE_CODE_MAX_CONTEXT_TOKENS=262144",
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_TELEMETRY=1", "DISABLE_ERROR_REPORTING=1", "DISABLE_AUTOUPDATER=1",
	}, "claude", "--print")
}

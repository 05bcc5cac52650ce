package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/modelpool"
)

func parseArgs(args ...string) (*commands, error) {
	root := &commands{}
	_, err := parseCommandLine(root, args, &Env{Stdout: io.Discard, Stderr: io.Discard})
	return root, err
}

func mustParseArgs(t *testing.T, args ...string) *commands {
	t.Helper()
	root, err := parseArgs(args...)
	if err != nil {
		t.Fatal(err)
	}
	return root
}

// setVariables sets the environment from space-separated NAME=VALUE pairs.
func setVariables(t *testing.T, assignments string) {
	for assignment := range strings.FieldsSeq(assignments) {
		name, value, _ := strings.Cut(assignment, "=")
		t.Setenv(name, value)
	}
}

func TestAPIKeySources(t *testing.T) {
	fileFlag := func(content string) string {
		path := filepath.Join(t.TempDir(), "keys")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return "--api-key-file=" + path
	}
	for name, test := range map[string]struct {
		args          []string
		variables     string
		expectedKeys  []string
		expectedError string
	}{
		"none":               {},
		"empty value":        {args: []string{"--api-key", ""}},
		"list":               {args: []string{"--api-key", "a, b,,", "--api-key", `c\"d`}, expectedKeys: []string{"a", "b", `c\"d`}},
		"quoted comma":       {args: []string{"--api-key", `"a,b",c`}, expectedKeys: []string{"a,b", "c"}},
		"only commas":        {args: []string{"--api-key", ", ,"}, expectedError: "no key"},
		"variable":           {variables: "LLAMA_API_KEY=a,b", expectedKeys: []string{"a", "b"}},
		"empty variable":     {variables: "ARCHHOST_API_KEY= LLAMA_API_KEY=a", expectedKeys: []string{"a"}},
		"flag and file":      {args: []string{"--api-key", "a", fileFlag("b"), fileFlag("c\n")}, expectedKeys: []string{"a", "b", "c"}},
		"BOM and CRLF":       {args: []string{fileFlag("\ufeffa,b\r\n\r\n # team\r\n c#d \r\n")}, expectedKeys: []string{"a,b", "c#d"}},
		"UTF-16":             {args: []string{fileFlag("\xff\xfea\x00\r\x00\n\x00b\x00")}, expectedKeys: []string{"a", "b"}},
		"UTF-16 without BOM": {args: []string{fileFlag("a\x00b\x00")}, expectedError: "control character"},
		"empty file":         {args: []string{fileFlag("")}, expectedError: "no key"},
		"only comments":      {args: []string{fileFlag("\ufeff# a\n \n")}, expectedError: "no key"},
		"missing file":       {args: []string{fileFlag("a") + ".absent"}, expectedError: "keys.absent"},
		"empty path":         {args: []string{"--api-key-file", ""}, expectedError: "--api-key-file"},
		"empty path in env":  {variables: "LLAMA_ARG_API_KEY_FILE=", expectedError: "--api-key-file"},
	} {
		t.Run(name, func(t *testing.T) {
			setVariables(t, test.variables)
			serve := mustParseArgs(t, append([]string{"serve"}, test.args...)...).Serve
			keys, err := collectAPIKeys(serve.APIKey, serve.APIKeyFile)
			if !slices.Equal(keys, test.expectedKeys) || (err != nil) != (test.expectedError != "") ||
				err != nil && !strings.Contains(err.Error(), test.expectedError) {
				t.Errorf("got %q and error %v, expected %q and error %q", keys, err, test.expectedKeys, test.expectedError)
			}
		})
	}
}

func TestLlamaVariablesEqualTheirFlags(t *testing.T) {
	expected := mustParseArgs(t, strings.Fields(`-m a,b.gguf -a x,y --models-max 2 --host localhost --port 1 --api-key-file k -np 3 -dev none -t 4
		-ngl 5 --cpu-moe --n-cpu-moe 6 -ub 7 -ctk q8_0 -ctv f32 -c 8 -cram -1 --draft-max 9 -md d.gguf -mm p.gguf --no-mmproj`)...).Serve
	setVariables(t, strings.ReplaceAll(` MODEL=a,b.gguf ALIAS=x,y MODELS_MAX=2 HOST=localhost PORT=1 API_KEY_FILE=k N_PARALLEL=3 DEVICE=none THREADS=4`+
		` N_GPU_LAYERS=5 CPU_MOE=on N_CPU_MOE=6 UBATCH=7 CACHE_TYPE_K=q8_0 CACHE_TYPE_V=f32 CTX_SIZE=8 CACHE_RAM=-1`+
		` SPEC_DRAFT_N_MAX=9 SPEC_DRAFT_MODEL=d.gguf MMPROJ=p.gguf NO_MMPROJ=1`, " ", " "+llamaEnvPrefix))
	actual := mustParseArgs(t, "serve").Serve
	if !reflect.DeepEqual(actual, expected) || actual.CacheTypeK != "q8_0" || !bool(actual.CPUMoE) {
		t.Errorf("got %+v, expected %+v", actual, expected)
	}
	overridden := mustParseArgs(t, "serve", "-m", "c.gguf", "-ngl", "auto", "--api-key-file", "j").Serve
	if !slices.Equal(overridden.Model, []string{"c.gguf"}) || overridden.GPULayers.count != nil || len(overridden.APIKeyFile) != 1 {
		t.Errorf("flags do not override the variables: %+v", overridden)
	}
}

func TestMMProjAutoIsTheInverseOfNoMMProj(t *testing.T) {
	for value, expected := range map[string]bool{"1": false, "off": true} {
		t.Setenv("LLAMA_ARG_MMPROJ_AUTO", value)
		if actual := mustParseArgs(t, "serve").Serve.convertFlags(&Env{}, 1).NoMMProj; actual != expected {
			t.Errorf("with LLAMA_ARG_MMPROJ_AUTO=%s, NoMMProj is %t, expected %t", value, actual, expected)
		}
	}
}

func TestUnsupportedLlamaVariablesAreRejected(t *testing.T) {
	for _, test := range []struct {
		command, assignment string
		expectRejection     bool
	}{
		{"serve", "HF_REPO=owner/repo", true},
		{"serve", "CHAT_TEMPLATE=chatml", true},
		{"serve", "TEMPERATURE=0", true},
		{"serve", "SSL_KEY_FILE=key.pem", true},
		{"serve", "ADDED_IN_A_LATER_VERSION=1", true},
		{"serve", "JINJA=0", true},
		{"serve", "NO_JINJA=1", true},
		{"serve", "JINJA=1", false},
		{"serve", "NO_CONTEXT_SHIFT=1", false},
		{"serve", "FLASH_ATTN=on", false},
		{"serve", "CHAT_TEMPLATE=", false},
		{"--port 0", "POOLING=cls", true},
		{"run -m a", "ROPE_SCALE=2", true},
		{"run -m a", "TEMPERATURE=0", false},
		{"run -m a", "HOST=localhost", false},
		{"version", "ROPE_SCALE=2", false},
	} {
		t.Run(test.command+" "+test.assignment, func(t *testing.T) {
			setVariables(t, llamaEnvPrefix+test.assignment)
			name, _, _ := strings.Cut(llamaEnvPrefix+test.assignment, "=")
			_, err := parseArgs(strings.Fields(test.command)...)
			if (err != nil) != test.expectRejection || err != nil && (!errors.As(err, new(usageError)) || !strings.Contains(err.Error(), name)) {
				t.Errorf("got error %v, expected rejection by name: %t", err, test.expectRejection)
			}
		})
	}
}

func TestAliasReplacesFileName(t *testing.T) {
	serve := mustParseArgs(t, "-m", "hf:owner/one", "-a", "main", "-m", "hf:owner/one", "-a", "fast, fast,claude-*").Serve
	sources, err := serve.listSources(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	for i, expected := range [][]string{{"main"}, {"fast", "claude-*"}} {
		if actual := new(modelpool.Source(sources[i])).Names(); !slices.Equal(actual, expected) {
			t.Errorf("model %d has the names %q, expected %q", i, actual, expected)
		}
	}
}

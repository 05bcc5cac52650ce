package plugin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/testwasm"
)

func TestInvalidModulesAreRejected(t *testing.T) {
	t.Parallel()
	source := func(op abi.Op, attrs abi.Attrs) abi.Node { return abi.Node{Op: op, Attrs: attrs} }
	table := source(abi.OpConstant, abi.Attrs{Shape: []int{2, 1}, Values: []float64{1, 2}})
	version := fmt.Sprintf(`{"abi":%d,`, abi.Version)
	for _, test := range []struct {
		name     string
		module   []byte
		expected string
	}{
		{"empty", nil, "not a WebAssembly module"},
		{"a web page", []byte("<!doctype html>"), "not a WebAssembly module"},
		{"truncated", newModule("a", 1)[:100], "not a WebAssembly module"},
		{"no exports", []byte("\x00asm\x01\x00\x00\x00"), "must export memory, archhost_input"},
		{"foreign import", testwasm.Guest{Call: testwasm.EncodeReturn(0, 0), Imports: true}.Assemble(), "module[env] not instantiated"},
		{"4 GiB of memory", testwasm.Guest{Call: testwasm.EncodeReturn(0, 0), Pages: 65536}.Assemble(), "over limit"},
		{"trap", testwasm.Guest{Call: []byte{0x00}}.Assemble(), "it crashed: wasm error: unreachable"},
		{"recursion", testwasm.Guest{Call: []byte{0x10, 1}}.Assemble(), "stack overflow"},
		{"response outside memory", testwasm.Guest{Call: testwasm.EncodeReturn(1<<22-4, 8)}.Assemble(), "response lies outside its memory"},
		{"huge response", testwasm.Guest{Call: testwasm.EncodeReturn(0, 40<<20), Pages: 1000}.Assemble(), "exceeds the limit of 32 MiB"},
		{"garbage", testwasm.NewConstantModule("\x1b[2J\xff"), "malformed"},
		{"millions of nodes", testwasm.NewConstantModule(`{"graph":{"entries":[{"nodes":[` + strings.Repeat("0,", 1<<20+1) + `0]}]}}`), "exceeds the limit"},
		{"nothing offered", testwasm.NewConstantModule(version + `"architectures":[]}`), "describes no architecture"},
		{"a command as a name", newModule("a; rm b", 1), "is not 1 to 64 letters"},
		{"a later version", testwasm.NewConstantModule(`{"abi":99,"novelty":1}`), "speaks ABI version 99"},
		{"a later op", newModule("a", 1, abi.Node{Op: "selective_scan"}), `this host has no op "selective_scan"`},
		{"cycle", newModule("a", 1, abi.Node{Op: abi.OpExp, Inputs: []int{2}}, abi.Node{Op: abi.OpExp, Inputs: []int{1}}), "not an earlier one"},
		{"huge value", newModule("a", 1, source(abi.OpInput, abi.Attrs{Name: "z", Shape: []int{1 << 24, 1 << 24, 1 << 24}})), "more than"},
		{"huge graph", newModule("a", 1, slices.Repeat([]abi.Node{{Op: abi.OpExp, Inputs: []int{0}}}, abi.MaxNodes)...), "65537 nodes"},
		{"index out of bounds", newModule("a", 1, table, source(abi.OpTokens, abi.Attrs{Count: 3}), abi.Node{Op: abi.OpGather, Inputs: []int{1, 2}}),
			"indices reach 2 in an axis of length 2"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			_, err := openRegistry().Load(t.Context(), writeFile(t, filepath.Join(t.TempDir(), "bad.wasm"), test.module))
			expectError(t, err, test.expected)
			expectError(t, err, "bad.wasm: ")
		})
	}
}

func TestTableGrowthHitsMemoryLimit(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the worker's memory limit is for Linux")
	}
	grow := slices.Concat([]byte{0xd0, 0x70, 0x41}, testwasm.EncodeSigned(1<<29), []byte{0xfc, 15, 0, 0xad}) // by 4 GiB of null references
	_, err := openRegistry().Load(t.Context(), writeFile(t, filepath.Join(t.TempDir(), "table.wasm"), testwasm.Guest{Call: grow}.Assemble()))
	expectError(t, err, "memory")
}

func TestCancellationEndsCall(t *testing.T) {
	dir := filepath.Dir(writeFile(t, filepath.Join(t.TempDir(), "spin.wasm"), testwasm.NewInfiniteLoopModule()))
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := openRegistry(dir).Find(ctx, "llama", ""); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, expected the context's error", err)
	}
}

func buildFaultyPlugin(t *testing.T, name string, environment []string, flags ...string) string {
	path := filepath.Join(t.TempDir(), name)
	build := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"build", "-trimpath", "-o", path}, flags, []string{"./testdata/faulty"})...)
	build.Env = slices.Concat(toolEnvironment, environment)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return path
}

func TestGoPlugins(t *testing.T) {
	t.Parallel()
	wasm := must(openRegistry().Load(t.Context(), buildFaultyPlugin(t, "faulty.wasm", []string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared")))
	executable := buildFaultyPlugin(t, "faulty.exe", []string{"CGO_ENABLED=0"}, "-ldflags=-s -w")
	must(Trust(executable, true))
	process := must(openRegistry().Load(t.Context(), executable))

	t.Run("wasm", func(t *testing.T) { testFaultyPlugin(t, wasm) })
	t.Run("process", func(t *testing.T) { testFaultyPlugin(t, process) })
	t.Run("every transport gives the same bytes", func(t *testing.T) {
		others := []*Module{process}
		if runtime.GOOS != "windows" {
			others = append(others, startListening(t, executable))
		}
		for _, a := range wasm.Architectures {
			if a.Name == "faulty" {
				continue
			}
			request := abi.Request{Build: &abi.BuildRequest{Architecture: a.Name, Keys: a.Example, Vocabulary: 50, NoFile: true}}
			_, expected, err := wasm.call(t.Context(), request)
			if err != nil {
				t.Fatal(err)
			}
			for _, m := range others {
				if _, actual, err := m.call(t.Context(), request); err != nil || !bytes.Equal(actual, expected) {
					t.Errorf("%s over %s: %d bytes and %v, expected the same %d bytes as from wasm", a.Name, m.Transport, len(actual), err, len(expected))
				}
			}
		}
	})
	t.Run("trust", func(t *testing.T) { testTrust(t, executable) })
}

// startListening starts the executable in socket mode, as under a debugger.
func startListening(t *testing.T, executable string) *Module {
	dir := must(os.MkdirTemp("", "")) // short, because socket paths have a length limit
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket := filepath.Join(dir, "debug.sock")
	cmd := exec.CommandContext(t.Context(), executable, "listen", socket)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if m, err := openRegistry().Load(t.Context(), socket); err == nil {
			return m
		} else if time.Since(start) > time.Minute {
			t.Fatal(err)
		}
	}
}

func testFaultyPlugin(t *testing.T, m *Module) {
	confined := m.Transport == Wasm || runtime.GOOS == "linux"
	secret := writeFile(t, filepath.Join(t.TempDir(), "secret"), []byte("secret"))
	type action struct{ do, target, expected string }
	actions := []action{
		{"loop", "", "ran past the time limit of 500ms"},
		{"flood", "", "ran past the time limit of 500ms"},
		{"exit", "", "it crashed"},
		{"escape", "", "denied:  [2J"},
		{"environment", "HOME", "denied"},
	}
	if confined {
		actions = append(actions,
			action{"recurse", "", "ran past the memory limit"}, action{"allocate", "", "ran past the memory limit of 512 MiB"},
			action{"read", secret, "denied"}, action{"write", secret, "denied"}, action{"remove", secret, "denied"},
			action{"list", filepath.Dir(secret), "denied"})
	}
	if confined && m.Transport == Process {
		dir := must(os.MkdirTemp("", ""))
		t.Cleanup(func() { os.RemoveAll(dir) })
		for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": filepath.Join(dir, "stream")} {
			listener := must(net.Listen(network, address))
			t.Cleanup(func() { listener.Close() })
			actions = append(actions, action{network, listener.Addr().String(), "not permitted"})
		}
		for network, address := range map[string]string{"udp": "127.0.0.1:0", "unixgram": filepath.Join(dir, "packets")} {
			listener := must(net.ListenPacket(network, address))
			t.Cleanup(func() { listener.Close() })
			actions = append(actions, action{network, listener.LocalAddr().String(), "not permitted"})
		}
		actions = append(actions, action{"spawn", "", "not permitted"}, action{"signal", strconv.Itoa(os.Getpid()), "not permitted"},
			action{"truncate", secret, "not permitted"}, action{"chmod", secret, "not permitted"})
	}
	t.Cleanup(func() {
		if content, err := os.ReadFile(secret); string(content) != "secret" {
			t.Errorf("the file now holds %q, %v", content, err)
		}
	})
	for _, d := range actions {
		t.Run(d.do, func(t *testing.T) {
			t.Parallel()
			m := *m
			m.timeout = time.Minute
			if strings.Contains(d.expected, "time limit") {
				m.timeout = 500 * time.Millisecond
			}
			_, err := m.Plugin("faulty").Build(t.Context(), abi.BuildRequest{Keys: abi.Metadata{"do": d.do, "target": d.target}})
			expectError(t, err, d.expected)
		})
	}
}

func testTrust(t *testing.T, executable string) {
	dir := filepath.Dir(executable)
	if p, err := openRegistry(dir).Find(t.Context(), "faulty", ""); err != nil || p.Transport != Process {
		t.Fatalf("a trusted executable in a plugin directory: %v", err)
	}
	for _, r := range []*Registry{openRegistry(), openRegistry(dir)} {
		if _, err := r.Find(t.Context(), "faulty", dir); !errors.Is(err, ErrNotFound) {
			t.Errorf("a trusted executable in the model's directory: got %v, expected it skipped", err)
		}
	}
	changed := writeFile(t, filepath.Join(t.TempDir(), "changed.exe"), append(must(os.ReadFile(executable)), 0))
	if _, err := openRegistry().Load(t.Context(), changed); !errors.Is(err, ErrUntrusted) {
		t.Errorf("a changed executable: got %v, expected ErrUntrusted", err)
	}
	must(Trust(executable, false))
	_, err := openRegistry(dir).Find(t.Context(), "faulty", "")
	expectError(t, err, "host plugin trust")

	notAPlugin := writeFile(t, filepath.Join(t.TempDir(), "notes"), []byte("no program"))
	must(Trust(notAPlugin, true))
	_, err = openRegistry().Load(t.Context(), notAPlugin)
	expectError(t, err, "it crashed")
}

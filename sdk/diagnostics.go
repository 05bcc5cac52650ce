package sdk

import (
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/archhost/archhost/abi"
)

type diagnostic struct{ position, message string }

// nodeLimitExceeded is the panic value that stops a plugin whose graph exceeds abi.MaxNodes, since its loop may be
// very long.
type nodeLimitExceeded struct{}

// run calls the plugin's code and returns its diagnostics as a one-line error.
func (b *builder) run(pluginFunc func()) (err error) {
	defer func() {
		// A panic after a diagnostic is most likely its consequence, such as a division by a missing size.
		if r := recover(); r == (nodeLimitExceeded{}) {
			b.fail("the graph has more than %d nodes", abi.MaxNodes)
		} else if r != nil && len(b.diagnostics) == 0 {
			b.fail("panic: %v", r)
		}
		err = b.joinDiagnostics()
	}()
	pluginFunc()
	return nil
}

func (b *builder) joinDiagnostics() error {
	const maxShown = 4
	if len(b.diagnostics) == 0 {
		return nil
	}
	var parts []string
	for _, f := range b.diagnostics[:min(maxShown, len(b.diagnostics))] {
		parts = append(parts, strings.TrimPrefix(f.position+": "+f.message, ": "))
	}
	if more := len(b.diagnostics) - maxShown; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return errors.New(strings.Join(parts, "; "))
}

// fail records a diagnostic, unless one has the same source position or message, and returns a poisoned tensor.
func (b *builder) fail(format string, args ...any) Tensor {
	position := findCallerPosition()
	message := fmt.Sprintf(format, args...)
	if !slices.ContainsFunc(b.diagnostics, func(f diagnostic) bool { return f.position == position || f.message == message }) {
		b.diagnostics = append(b.diagnostics, diagnostic{position, message})
	}
	return b.poison()
}

func (b *builder) poison() Tensor { return Tensor{b: b, node: poisoned} }

// findCallerPosition returns the file:line of the innermost stack frame in the plugin's code.
func findCallerPosition() string {
	var stack [16]uintptr
	// Stack unwinding is slow in wasm, and the first few frames nearly always suffice.
	for _, callers := range [][]uintptr{stack[:5], stack[:]} {
		for _, pc := range callers[:runtime.Callers(3, callers)] {
			if position := lookUpPosition(pc); position == entryFrame {
				return ""
			} else if position != "" {
				return position
			}
		}
	}
	return ""
}

// sourcePositions memoizes formatPosition. Tests build graphs concurrently.
var sourcePositions = struct {
	sync.Mutex
	byPC map[uintptr]string
}{byPC: map[uintptr]string{}}

func lookUpPosition(pc uintptr) string {
	sourcePositions.Lock()
	defer sourcePositions.Unlock()
	position, isKnown := sourcePositions.byPC[pc]
	if !isKnown {
		position = formatPosition(pc)
		sourcePositions.byPC[pc] = position
	}
	return position
}

// entryFrame is the position of the frame that calls the plugin's code.
const entryFrame = "-"

// formatPosition returns file:line, or "" for SDK and runtime code. It identifies the SDK by file path, since an
// inlined closure takes its caller's function name.
func formatPosition(pc uintptr) string {
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	_, sdkFile, _, _ := runtime.Caller(0)
	switch {
	case strings.HasSuffix(frame.Function, "sdk.(*builder).run"):
		return entryFrame
	case strings.HasPrefix(frame.Function, "runtime."),
		path.Dir(frame.File) == path.Dir(sdkFile) && !strings.HasSuffix(frame.File, "_test.go"):
		return ""
	}
	return fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
}

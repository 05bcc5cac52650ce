package driver

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"github.com/archhost/archhost/devices/native"
)

// Compiler is a vendor's run-time compiler. The APIs of NVRTC and hiprtc differ only in their names.
type Compiler struct {
	Variable  string // the environment variable that overrides Libraries
	Libraries []string

	prefix     string // of the library's symbols
	binaryName string // the compiled module, in the names of its getters
	options    func(architecture string) []string
}

// ListLibraries returns the libraries to try, in order.
func (c *Compiler) ListLibraries() []string {
	if path := os.Getenv(c.Variable); path != "" {
		return []string{path}
	}
	return c.Libraries
}

// Options returns the compiler's command line for an architecture.
func (c *Compiler) Options(architecture string) []string { return c.options(architecture) }

// compilerLibrary is a loaded Compiler.
type compilerLibrary struct {
	lookUp func(name string) (native.Function, error)
	prefix string
}

func (c *Compiler) open(libraries []string) (compilerLibrary, error) {
	library, err := native.Open(libraries...)
	if err != nil {
		return compilerLibrary{}, fmt.Errorf("the GPU needs its run-time compiler; install %s or set %s to the library: %w", c.prefix, c.Variable, err)
	}
	return compilerLibrary{library.Function, c.prefix}, nil
}

//go:uintptrescapes
func (l compilerLibrary) call(name string, args ...uintptr) error {
	function, err := l.lookUp(l.prefix + name)
	if err != nil {
		return err
	}
	if status := int32(function.Call(args...)); status != 0 {
		return fmt.Errorf("%s%s failed with status %d", l.prefix, name, status)
	}
	return nil
}

// getOutput returns the program's log or binary, from the functions Get<name>Size and Get<name>.
func (l compilerLibrary) getOutput(program uintptr, name string) ([]byte, error) {
	var size uint64
	if err := l.call("Get"+name+"Size", program, uintptr(unsafe.Pointer(&size))); err != nil {
		return nil, err
	}
	data := make([]byte, size+1)
	err := l.call("Get"+name, program, uintptr(unsafe.Pointer(&data[0])))
	return data[:size], err
}

// QueryVersion returns the compiler's version as "major.minor".
func (c *Compiler) QueryVersion(libraries []string) (string, error) {
	library, err := c.open(libraries)
	if err != nil {
		return "", err
	}
	var major, minor int32
	err = library.call("Version", uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)))
	return fmt.Sprintf("%d.%d", major, minor), err
}

// Compile returns the module for source. It needs no GPU, and can abort the process.
func (c *Compiler) Compile(libraries []string, source string, options []string) (module []byte, err error) {
	library, err := c.open(libraries)
	if err != nil {
		return nil, err
	}
	var program uintptr
	err = library.call("CreateProgram", uintptr(unsafe.Pointer(&program)), uintptr(unsafe.Pointer(native.CString(source))),
		uintptr(unsafe.Pointer(native.CString("kernel.cu"))), 0, 0, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, library.call("DestroyProgram", uintptr(unsafe.Pointer(&program)))) }()
	arguments := make([]*byte, len(options))
	for i, option := range options {
		arguments[i] = native.CString(option)
	}
	if err := library.call("CompileProgram", program, uintptr(len(arguments)), uintptr(unsafe.Pointer(unsafe.SliceData(arguments)))); err != nil {
		log, logErr := library.getOutput(program, "ProgramLog")
		firstDiagnostic, _, _ := strings.Cut(strings.TrimRight(string(log), "\x00"), "\n\n")
		return nil, errors.Join(fmt.Errorf("%w: %s", err, firstDiagnostic), logErr)
	}
	return library.getOutput(program, c.binaryName)
}

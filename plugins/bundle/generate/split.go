package main

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/archhost/archhost"
)

// splitModule divides a module into a core, with Go's runtime and the SDK, and a part for each of packagePaths.
// A part imports the core's memory, globals, table and functions, and adds its own functions to the table, through
// which Go calls every function value. The host then compiles only the core and the parts that it uses.
func splitModule(m *module, packagePaths []string) (core []byte, parts map[string][]byte) {
	owners := m.assignOwners(packagePaths)
	functionsByOwner := map[string][]*function{}
	for _, f := range m.functions {
		functionsByOwner[owners[f]] = append(functionsByOwner[owners[f]], f)
	}
	parts = map[string][]byte{}
	exported := map[int]bool{}
	for _, path := range packagePaths {
		imported := listCallees(functionsByOwner[path])
		parts[path] = m.encodePart(functionsByOwner[path], imported)
		for _, index := range imported {
			exported[index] = true
		}
	}
	coreFunctions := functionsByOwner[""]
	for _, f := range m.functions {
		if owners[f] != "" && initializerName.MatchString(f.name) {
			coreFunctions = append(coreFunctions, &function{index: f.index, typeIndex: f.typeIndex, slot: f.slot, body: emptyBody})
		}
	}
	return m.encodeCore(coreFunctions, slices.Sorted(maps.Keys(exported))), parts
}

// The runtime calls each package's initializers. The core has empty ones, which the package's part replaces.
var (
	initializerName = regexp.MustCompile(`\.init(\.\d+)?$`)
	// emptyBody pops its return address from Go's stack, whose pointer is global 0, and returns 0.
	emptyBody = []byte{0, opGlobalGet, 0, opI32Const, 8, opI32Add, opGlobalSet, 0, opI32Const, 0, opEnd}
)

// assignOwners returns the package path of each function of a part. One that is called directly from outside its
// package stays in the core.
func (m *module) assignOwners(packagePaths []string) map[*function]string {
	owners := map[*function]string{}
	for _, path := range packagePaths {
		prefix := strings.ReplaceAll(path, "/", "_") + "." // as the name section spells it
		for _, f := range m.functions {
			if strings.HasPrefix(f.name, prefix) {
				owners[f] = path
			}
		}
	}
	for pending := slices.Clone(m.functions); len(pending) > 0; pending = pending[1:] {
		for _, call := range pending[0].calls {
			if callee := m.getFunction(call.callee); owners[callee] != "" && owners[callee] != owners[pending[0]] {
				delete(owners, callee)
				pending = append(pending, callee)
			}
		}
	}
	return owners
}

// listCallees returns the indices of the other functions that functions call directly, in ascending order.
func listCallees(functions []*function) []int {
	callees := map[int]bool{}
	for _, f := range functions {
		for _, call := range f.calls {
			callees[call.callee] = true
		}
	}
	for _, f := range functions {
		delete(callees, f.index)
	}
	return slices.Sorted(maps.Keys(callees))
}

const tableName = "table"

func formatFunctionName(index int) string { return "f" + strconv.Itoa(index) }
func formatGlobalName(index int) string   { return "g" + strconv.Itoa(index) }

func (m *module) encodeCore(functions []*function, exported []int) []byte {
	imported := make([]int, m.importCount)
	for i := range imported {
		imported[i] = i
	}
	sections := maps.Clone(m.sections)
	newIndices := addFunctions(sections, functions, imported)

	exports := append(slices.Clone(m.exports), export{tableName, tableKind, 0})
	for i := range m.globalTypes {
		exports = append(exports, export{formatGlobalName(i), globalKind, i})
	}
	for _, index := range exported {
		exports = append(exports, export{formatFunctionName(index), functionKind, index})
	}
	var encoded [][]byte
	for _, e := range exports {
		if e.kind == functionKind {
			e.index = newIndices[e.index]
		}
		encoded = append(encoded, slices.Concat(encodeSized(e.name), []byte{e.kind}, encodeInt(e.index)))
	}
	sections[exportSection] = encodeVector(encoded)
	return encodeModule(sections)
}

func (m *module) encodePart(functions []*function, imported []int) []byte {
	var imports [][]byte
	addImport := func(name string, kind byte, description ...byte) {
		imports = append(imports, slices.Concat(encodeSized(archhost.BundleCore), encodeSized(name), []byte{kind}, description))
	}
	addImport(tableName, tableKind, m.sections[tableSection][1:]...)
	addImport("memory", memoryKind, m.sections[memorySection][1:]...)
	for i, globalType := range m.globalTypes {
		addImport(formatGlobalName(i), globalKind, globalType...)
	}
	for _, index := range imported {
		addImport(formatFunctionName(index), functionKind, encodeInt(m.getFunction(index).typeIndex)...)
	}
	sections := map[byte][]byte{typeSection: m.sections[typeSection], importSection: encodeVector(imports)}
	addFunctions(sections, functions, imported)
	return encodeModule(sections)
}

// addFunctions sets the function, element and code sections of a module that imports the functions at the original
// indices imported. It returns the new index for each original one.
func addFunctions(sections map[byte][]byte, functions []*function, imported []int) (newIndices map[int]int) {
	newIndices = map[int]int{}
	for _, index := range imported {
		newIndices[index] = len(newIndices)
	}
	for _, f := range functions {
		newIndices[f.index] = len(newIndices)
	}
	var types, bodies, segments, run [][]byte
	for i, f := range functions {
		var body []byte
		offset := 0
		for _, call := range f.calls {
			body = append(append(body, f.body[offset:call.start]...), encodeInt(newIndices[call.callee])...)
			offset = call.end
		}
		bodies = append(bodies, encodeSized(append(body, f.body[offset:]...)))
		types = append(types, encodeInt(f.typeIndex))

		run = append(run, encodeInt(newIndices[f.index]))
		if i+1 == len(functions) || functions[i+1].slot != f.slot+1 { // one segment for consecutive slots
			segments = append(segments, slices.Concat([]byte{0, opI32Const}, encodeSignedInt(f.slot+1-len(run)), []byte{opEnd}, encodeVector(run)))
			run = nil
		}
	}
	sections[functionSection] = encodeVector(types)
	sections[elementSection] = encodeVector(segments)
	sections[codeSection] = encodeVector(bodies)
	return newIndices
}

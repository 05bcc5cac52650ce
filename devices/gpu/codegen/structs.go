package codegen

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
)

// cType is a configuration field that names a C++ type.
type cType string

// cConstant is a configuration field that holds a C++ constant expression.
type cConstant string

// configPrinter prints kernel configurations as C++ structs, which templates take as their Config parameter.
type configPrinter struct {
	source strings.Builder
	names  map[any]string // by value, so that equal configurations are one C++ type
}

// declare prints config, a comparable struct with exported fields, and returns its C++ name. A field that
// is a cType or a struct becomes a type alias, and any other field a static constant.
func (p *configPrinter) declare(config any) string {
	if name, declared := p.names[config]; declared {
		return name
	}
	var members strings.Builder
	for field, value := range reflect.ValueOf(config).Fields() {
		fmt.Fprintf(&members, "  %s;\n", p.formatMember(field.Name, value.Interface()))
	}
	if p.names == nil {
		p.names = map[any]string{}
	}
	typeName := reflect.TypeOf(config).Name()
	name := fmt.Sprint(strings.ToUpper(typeName[:1]), typeName[1:], len(p.names))
	p.names[config] = name
	fmt.Fprintf(&p.source, "struct %s {\n%s};\n", name, &members)
	return name
}

func (p *configPrinter) formatMember(name string, value any) string {
	switch value.(type) {
	case int, bool, cConstant:
		return fmt.Sprintf("static constexpr auto %s = %v", name, value)
	case OperandType:
		return fmt.Sprintf("static constexpr auto %s = OperandType::%v", name, value)
	case cType:
		return fmt.Sprintf("using %s = %v", name, value)
	}
	return fmt.Sprintf("using %s = %s", name, p.declare(value))
}

var (
	cScalarTypes = map[reflect.Kind]string{reflect.Int32: "int", reflect.Uint64: "u64", reflect.Float32: "float"}
	wordBoundary = regexp.MustCompile(`([a-z])([A-Z])`)
)

// formatStruct returns the C++ definition of a struct that the host and the kernels both access. Field names
// become snake_case, and a `c` tag overrides a field's type. The compiler checks that the sizes agree.
func formatStruct[T any]() string {
	structType := reflect.TypeFor[T]()
	var members strings.Builder
	for field := range structType.Fields() {
		name := strings.ToLower(wordBoundary.ReplaceAllString(field.Name, "${1}_${2}"))
		element := field.Type
		if element.Kind() == reflect.Array {
			name += fmt.Sprintf("[%d]", element.Len())
			element = element.Elem()
		}
		typeName := field.Tag.Get("c")
		switch {
		case element.Kind() == reflect.Struct:
			typeName = element.Name()
		case typeName == "":
			typeName = cScalarTypes[element.Kind()]
		}
		fmt.Fprintf(&members, "  %s %s;\n", typeName, name)
	}
	return fmt.Sprintf("struct %[1]s {\n%[2]s};\nstatic_assert(sizeof(%[1]s) == %[3]d, \"the size differs from Go's\");\n",
		structType.Name(), &members, structType.Size())
}

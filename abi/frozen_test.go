package abi

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// Released plugins depend on every name in version1.txt. The SDK shares the host's types, so no other test
// would notice a field that is renamed on both sides.
func TestVersion1OnlyGrows(t *testing.T) {
	frozen, err := os.ReadFile("testdata/version1.txt")
	if err != nil {
		t.Fatal(err)
	}
	current := listWireNames()
	for line := range strings.Lines(string(frozen)) {
		if i := slices.Index(current, strings.TrimSpace(line)); i >= 0 {
			current = slices.Delete(current, i, i+1)
		} else {
			t.Errorf("version 1 has lost: %s", line)
		}
	}
	// The golden graphs of devices/conformance pin the signatures of later ops.
	current = slices.DeleteFunc(current, func(line string) bool { return strings.HasPrefix(line, "op ") })
	if len(current) > 0 {
		t.Errorf("to publish these, append them to testdata/version1.txt:\n%s", strings.Join(current, "\n"))
	}
}

func TestVersion1LimitsOnlyRise(t *testing.T) {
	for name, limit := range map[string]struct{ current, frozen int }{
		"MaxEntries": {MaxEntries, 8}, "MaxNodes": {MaxNodes, 1 << 16}, "MaxInputs": {MaxInputs, 1024}, "MaxRank": {MaxRank, 6},
		"MaxAxis": {MaxAxis, 1 << 24}, "MaxRowSize": {MaxRowSize, 1 << 22}, "MaxStaticSize": {MaxStaticSize, 1 << 36},
		"MaxHeadWidth": {MaxHeadWidth, 1024}, "MaxHeads": {MaxHeads, 1024}, "MaxStateWidth": {MaxStateWidth, 256},
		"MaxTaps": {MaxTaps, 16}, "MaxTopK": {MaxTopK, 256}, "MaxContext": {MaxContext, 1 << 24},
		"MaxStaticArithmetic": {MaxStaticArithmetic, 1 << 27},
		"MaxResponseBytes":    {MaxResponseBytes, 32 << 20}, "MaxResponseValues": {MaxResponseValues, 1 << 20},
	} {
		if limit.current < limit.frozen {
			t.Errorf("%s fell from %d to %d, so a published plugin may no longer load", name, limit.frozen, limit.current)
		}
	}
}

// listWireNames has a line for each name, field and op that a plugin can depend on.
func listWireNames() []string {
	lines := []string{
		fmt.Sprintf("exports %s %s", ExportInput, ExportCall),
		fmt.Sprintf("handshake %d %s=%s %s/%s", HandshakeVersion, HandshakeKey, HandshakeValue, GRPCService, GRPCMethod),
		fmt.Sprintf("entries %s %s", EntryMain, EntryDraft),
		fmt.Sprintf("media %s %s %s %s %s %s", EntryImage, InputPixels, InputGrid, OutputMedia, InputMedia, InputMediaMask),
		fmt.Sprintf("outputs %s %s %s %s", OutputLogits, OutputHidden, OutputEmbedding, OutputScore),
		"input " + InputSegment, "format " + FormatHuggingFace,
	}
	for _, spec := range Specs() {
		lines = append(lines, "op "+spec.Signature())
	}
	return slices.Concat(lines, listWireFields("request", reflect.TypeFor[Request]()),
		listWireFields("response", reflect.TypeFor[Response]()), listWireFields("key", reflect.TypeFor[taggedValue]()))
}

func listWireFields(path string, t reflect.Type) (lines []string) {
	switch t.Kind() {
	case reflect.Pointer:
		return listWireFields(path, t.Elem())
	case reflect.Slice:
		return listWireFields(path+"[]", t.Elem())
	case reflect.Map:
		return listWireFields(path+"{}", t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			lines = append(lines, listWireFields(strings.TrimSuffix(path+"."+name, "."), field.Type)...)
		}
	}
	if lines == nil {
		return []string{path + " " + t.Kind().String()}
	}
	return lines
}

// Package sdk builds the computation graph of an architecture plugin. A plugin is a function that reads a model's
// GGUF metadata and names each weight where it uses it:
//
//	var Arch = sdk.Arch{Name: "bigram", Build: func(g sdk.Scope) {
//		x := g.Weight("token_embd", g.Vocab(), g.Dim("width", "embedding_length")).Rows(g.Tokens())
//		g.Output(sdk.Logits, g.Linear("output", x.Pick(), g.Vocab()))
//	}}
//
// Axes have names, and operands are matched by axis name. No call returns an error: a failed call records a
// diagnostic with the caller's source position and returns a poisoned tensor, and calls on a poisoned tensor report
// nothing further.
package sdk

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/archhost/archhost/abi"
)

// Arch is one model architecture.
type Arch struct {
	// Name is the value of general.architecture in its GGUF files.
	Name string
	// Build constructs the graph from GGUF metadata keys and tensor names.
	Build func(g Scope)
	// HuggingFace maps a checkpoint of each model_type to those keys and names.
	HuggingFace Imports
	// Example is the metadata of a tiny model, which `host plugin check` runs with random weights.
	Example Values
	// Suggested is a model to try, as hf:owner/repo[:quant].
	Suggested string
	// PreTokenizers adds values of tokenizer.ggml.pre.
	PreTokenizers map[string]PreTokenizer
	// Syntaxes adds output formats for reasoning and tool calls.
	Syntaxes []Syntax
	// Q4NX lists the tensors whose row or column order in that format differs from GGUF's.
	Q4NX []Interleaving
}

// Imports maps a checkpoint's model_type to the function that translates it.
type Imports map[string]func(c Checkpoint)

// Values maps keys to strings, bools, numbers or slices of those.
type Values map[string]any

// With returns a copy of v in which the entries of more are added or replaced.
func (v Values) With(more Values) Values { return mergeMaps(v, more) }

// ABI types that a plugin fills in directly.
type (
	PreTokenizer = abi.PreTokenizer
	Syntax       = abi.Syntax
	CallSyntax   = abi.CallSyntax
	Delimiters   = abi.Delimiters
	Interleaving = abi.Interleaving
)

var registered []Arch

// Register adds architectures to the plugin being built. Call it from init in package main.
func Register(archs ...Arch) { registered = append(registered, archs...) }

var registeredSyntaxes []Syntax

// RegisterSyntaxes adds output formats to every architecture of the plugin being built, after its own.
func RegisterSyntaxes(syntaxes ...Syntax) {
	registeredSyntaxes = append(registeredSyntaxes, syntaxes...)
}

// Registered returns the architectures passed to Register.
func Registered() []Arch { return registered }

// Handle serves one JSON-encoded abi.Request and returns the encoded abi.Response. Every transport calls it.
func Handle(archs []Arch, request []byte) []byte {
	var encoded []byte
	response, err := dispatchRequest(archs, request)
	if err == nil {
		response.ABI = abi.Version
		encoded, err = json.Marshal(response)
	}
	if err != nil {
		encoded, _ = json.Marshal(abi.Response{ABI: abi.Version, Error: err.Error()}) // a string always encodes
	}
	return encoded
}

func dispatchRequest(archs []Arch, encoded []byte) (response abi.Response, err error) {
	var request abi.Request
	if err := json.Unmarshal(encoded, &request); err != nil {
		return response, fmt.Errorf("reading the request: %w", err)
	}
	var arch Arch
	switch {
	case request.ABI != abi.Version:
		err = fmt.Errorf("the host speaks ABI version %d, expected version %d", request.ABI, abi.Version)
	case request.Describe != nil:
		response.Syntaxes = registeredSyntaxes
		for _, a := range archs {
			response.Architectures = append(response.Architectures, a.Describe())
		}
	case request.Build != nil:
		arch, err = Find(archs, request.Build.Architecture)
		if err == nil {
			response.Graph, err = arch.build(*request.Build) // the host validates it
		}
	case request.Import != nil:
		arch, err = Find(archs, request.Import.Architecture)
		if err == nil {
			response.Mapping, err = arch.Mapping(*request.Import)
		}
	default:
		err = errors.New("the request has no describe, build or import field")
	}
	return response, err
}

// Find returns the architecture with the given name.
func Find(archs []Arch, name string) (Arch, error) {
	i := slices.IndexFunc(archs, func(a Arch) bool { return a.Name == name })
	if i < 0 {
		return Arch{}, fmt.Errorf("this plugin has no architecture %q", name)
	}
	return archs[i], nil
}

// Describe returns the architecture's model-independent description.
func (a Arch) Describe() abi.Architecture {
	example := make(abi.Metadata, len(a.Example))
	for key, value := range a.Example {
		example[key] = toMetadataValue(value)
	}
	return abi.Architecture{
		Name: a.Name, ModelTypes: slices.Sorted(maps.Keys(a.HuggingFace)), Example: example,
		Suggested: a.Suggested, PreTokenizers: a.PreTokenizers, Syntaxes: a.Syntaxes, Q4NX: a.Q4NX,
	}
}

// Graph runs Build for one model, and validates the graph as the host does.
func (a Arch) Graph(request abi.BuildRequest) (*abi.Graph, error) {
	graph, err := a.build(request)
	if err == nil && !request.NoFile {
		err = abi.CheckWeights(graph.Entries, graph.Skipped, request.Tensors)
	}
	if err != nil {
		return nil, err
	}
	return graph, graph.Validate()
}

func (a Arch) build(request abi.BuildRequest) (*abi.Graph, error) {
	b := newBuilder(request.Tensors)
	b.recordsPositions = true
	graph := &abi.Graph{ABI: abi.Version}
	err := b.run(func() {
		g := Scope{Keys: Keys{b, request.Keys, request.Prefix}, request: &request, entry: abi.EntryMain}
		a.Build(g)
		graph.Context = g.Int("context_length")
	})
	if err != nil {
		return nil, err
	}
	graph.Entries = b.extractEntries()
	graph.Image = b.image
	graph.Skipped = b.skippedNames()
	return graph, nil
}

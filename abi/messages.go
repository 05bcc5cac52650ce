package abi

import "encoding/json"

// Request is one call to a plugin. Exactly one of its calls is set.
type Request struct {
	ABI      int            `json:"abi"`
	Describe *struct{}      `json:"describe,omitempty"`
	Build    *BuildRequest  `json:"build,omitempty"`
	Import   *ImportRequest `json:"import,omitempty"`
}

// Response is a plugin's answer: an error, or the field that matches the call.
type Response struct {
	ABI           int            `json:"abi"`
	Error         string         `json:"error,omitempty"`
	Architectures []Architecture `json:"architectures,omitempty"`
	// Syntaxes adds output formats to every one of Architectures, after its own.
	Syntaxes []Syntax `json:"syntaxes,omitempty"`
	Graph    *Graph   `json:"graph,omitempty"`
	Mapping  *Mapping `json:"mapping,omitempty"`
}

// Architecture describes one of a plugin's architectures, independently of any model.
type Architecture struct {
	// Name is the value of general.architecture in its GGUF files.
	Name string `json:"name"`
	// ModelTypes lists the values of model_type in the Hugging Face configs that it imports.
	ModelTypes []string `json:"model_types,omitempty"`
	// Suggested is a model to try, as hf:owner/repo[:quant].
	Suggested string `json:"suggested,omitempty"`
	// PreTokenizers adds values of tokenizer.ggml.pre.
	PreTokenizers map[string]PreTokenizer `json:"pre_tokenizers,omitempty"`
	// Syntaxes adds output formats for reasoning and tool calls.
	Syntaxes []Syntax `json:"syntaxes,omitempty"`
	// Q4NX lists the tensors that this format stores in a different order.
	Q4NX []Interleaving `json:"q4nx,omitempty"`
	// Example holds the metadata of a tiny model, for which the host generates random weights for checks.
	Example Metadata `json:"example,omitempty"`
}

// PreTokenizer describes how text is split before BPE merging.
type PreTokenizer struct {
	// Patterns are applied in order, each to the pieces that the previous one produced.
	Patterns []string `json:"patterns"`
	// WholePieces emits a piece that is already a token without merging (ignore_merges).
	WholePieces bool `json:"whole_pieces,omitempty"`
}

// TensorInfo describes a tensor of a model file.
type TensorInfo struct {
	Name  string `json:"name"`
	Shape []int  `json:"shape"`
	Type  string `json:"type"` // as GGUF spells it: F32, BF16, Q4_K
}

// BuildRequest asks for the graph of one model.
type BuildRequest struct {
	Architecture string `json:"architecture"`
	// Keys holds the file's metadata (hyperparameters) under its own architecture, without that prefix: block_count.
	// The keys of an image encoder keep their prefix, clip.
	Keys Metadata `json:"keys"`
	// Prefix is the prefix that was removed from the keys, for error messages.
	Prefix     string `json:"prefix"`
	Vocabulary int    `json:"vocabulary"`
	// Context is the length configured for each sequence; 0 means the trained length.
	Context int          `json:"context"`
	Tensors []TensorInfo `json:"tensors"`
	// NoFile asks for the graph of a model that has every required weight and no optional one.
	NoFile bool `json:"no_file,omitempty"`
}

// FormatHuggingFace is a Hugging Face model directory, with config.json and safetensors files.
const FormatHuggingFace = "huggingface"

// ImportRequest asks how a model in a foreign format maps to GGUF's keys and tensor names.
type ImportRequest struct {
	Architecture string `json:"architecture"`
	Format       string `json:"format"`
	// Config is config.json. If the image encoder is to be imported, it also has the section image_processor.
	Config  json.RawMessage `json:"config"`
	Tensors []TensorInfo    `json:"tensors"`
}

// Mapping turns a foreign model into a GGUF one. The host executes it; the plugin sees no weights.
type Mapping struct {
	// Architecture, if set, replaces the requested one, for a model type that GGUF has several names for.
	Architecture string `json:"architecture,omitempty"`
	// Keys are as in BuildRequest.
	Keys       Metadata `json:"keys"`
	Vocabulary int      `json:"vocabulary"`
	// Tensors has constant nodes only. Its weights carry foreign names and its outputs GGUF names.
	Tensors Entry `json:"tensors"`
	// Skipped names the foreign tensors that are dropped on purpose.
	Skipped []string `json:"skipped,omitempty"`
}

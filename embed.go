// Package archhost embeds what the host carries from outside its own directory.
package archhost

import "embed"

// Bundle is the wasm plugin with every built-in architecture, which `go generate ./plugins` makes. It is a zip
// archive of a core module and of a part for each package under plugins, so that the time to load one architecture
// does not grow with their number.
//
//go:embed plugins/bundle/bundle.zip
var Bundle []byte

// Names in Bundle.
const (
	// BundleCore is the module with Go's runtime and the SDK, from which each part imports. A module's file name
	// ends in .wasm.
	BundleCore = "core"
	// BundleIndex maps each architecture to the name of its part.
	BundleIndex = "parts.json"
	// BundleDescription is the response to a describe request.
	BundleDescription = "describe.json"
)

// Sources holds what a plugin's author needs to work offline against this host: the directories abi and
// sdk, the versions of the libraries, and the script that dumps transformers' activations.
//
//go:embed abi sdk go.mod go.sum tools/dump_activations.py
var Sources embed.FS

package plugin

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io/fs"

	"github.com/archhost/archhost"
	"github.com/archhost/archhost/abi"
)

// readBundleFile returns a file of the built-in bundle, whose layout archhost.Bundle describes.
func readBundleFile(bundle []byte, name string) ([]byte, error) {
	archive, err := zip.NewReader(bytes.NewReader(bundle), int64(len(bundle)))
	if err != nil {
		return nil, err
	}
	return fs.ReadFile(archive, name)
}

// callBundle calls the built-in bundle. It compiles only the core and the requested architecture's part.
func (m *Module) callBundle(ctx context.Context, request abi.Request, encoded []byte) (result callResult, err error) {
	var architecture string
	switch {
	case request.Build != nil:
		architecture = request.Build.Architecture
	case request.Import != nil:
		architecture = request.Import.Architecture
	default:
		result.Response, err = readBundleFile(m.code, archhost.BundleDescription)
		return result, err
	}
	var partNames map[string]string
	index, err := readBundleFile(m.code, archhost.BundleIndex)
	if err := cmp.Or(err, json.Unmarshal(index, &partNames)); err != nil {
		return result, err
	}
	core, coreErr := readBundleFile(m.code, archhost.BundleCore+".wasm")
	part, partErr := readBundleFile(m.code, partNames[architecture]+".wasm")
	if err := cmp.Or(coreErr, partErr); err != nil {
		return result, err
	}
	return m.callWasm(ctx, compileRequest{Code: core, Part: part}, encoded)
}

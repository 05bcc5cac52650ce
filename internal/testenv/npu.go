package testenv

import (
	"path/filepath"
	"strings"
	"testing"
)

// UseNPURuntime points the npu device at ONNX Runtime and the QNN provider among Python's packages.
func UseNPURuntime(t testing.TB) {
	t.Helper()
	packages := strings.TrimSpace(string(Run(t, FindPython(t), "-c", "import sysconfig; print(sysconfig.get_path('platlib'))")))
	for _, name := range []string{"onnxruntime", "onnxruntime_qnn"} {
		if !exists(filepath.Join(packages, name)) {
			SkipUnlessStrict(t, "needs the Python package %s", name)
		}
	}
	t.Setenv("ARCHHOST_NPU_PATH", packages)
}

// UseOpenVINO points the npu device at Intel's build of ONNX Runtime, which cannot share a directory with the usual one.
func UseOpenVINO(t testing.TB) {
	t.Helper()
	t.Setenv("ARCHHOST_NPU_PATH", RequireEnv(t, "ARCHHOST_TEST_OPENVINO", "a directory with the Python package onnxruntime-openvino"))
}

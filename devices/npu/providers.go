package npu

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/npu/ort"
)

// provider is an ONNX Runtime execution provider with its settings.
type provider struct {
	name        string // as --npu-provider spells it
	description string
	// driver is the kernel driver of its hardware. A CPU emulation provider has none.
	driver            string
	executionProvider string // ONNX Runtime's name for it
	plugin            string // its library, unless it is built into the vendor's runtime
	options           map[string]string
	// config, if any, is written to a file that the option config_file names.
	config       string
	weightFormat weightFormat
	// unsupportedOps lists the ops that are in operators but run on the CPU with this provider.
	unsupportedOps []abi.Op
	// maxAttentionContext is the longest context, in tokens, for which attention runs on the provider.
	maxAttentionContext int
}

const (
	qnnPlugin = "libonnxruntime_providers_qnn.so"
	// maxTestedContext is the longest context that the vendors' stacks have compiled and run at the size of an 8B model.
	maxTestedContext = 4096
)

var providers = []*provider{
	{
		name: "vitisai", description: "AMD Ryzen AI through Vitis AI", driver: "amdxdna",
		executionProvider: "VitisAIExecutionProvider", weightFormat: compilerBF16,
		options: map[string]string{"enable_cache_file_io_in_mem": "0"}, // bfloat16 models need the cache on disk
		config: `{"passes": [{"name": "init", "plugin": "vaip-pass_init"},
			{"name": "vaiml_partition", "plugin": "vaip-pass_vaiml_partition",
			 "vaiml_config": {"optimize_level": 1, "preferred_data_storage": "unvectorized"}}],
			"target": "VAIML", "targets": [{"name": "VAIML", "pass": ["init", "vaiml_partition"]}]}`,
		// AMD lists no Softmax, Softplus or Relu for bfloat16, whose 8-bit significand also rounds a decay near 1 to 1.
		unsupportedOps: []abi.Op{abi.OpSoftmax, abi.OpSoftplus, abi.OpAttention, abi.OpConv, abi.OpDeltaRule},
	}, {
		name: "openvino", description: "Intel NPU through OpenVINO", driver: "intel_vpu",
		executionProvider: "OpenVINOExecutionProvider", plugin: "libonnxruntime_providers_openvino_plugin.so", weightFormat: int8PerRow, maxAttentionContext: maxTestedContext,
	}, {
		name: "qnn", description: "Qualcomm Hexagon through QNN", driver: "fastrpc",
		executionProvider: "QNNExecutionProvider", plugin: qnnPlugin, weightFormat: originalBlocks, maxAttentionContext: maxTestedContext,
		options: map[string]string{"backend_type": "htp", "enable_htp_fp16_precision": "1", "htp_performance_mode": "burst"},
	}, {
		name: "qnn-simulator", description: "STAND-IN, not an NPU: Qualcomm's Hexagon compiler and simulator on the CPU",
		executionProvider: "QNNExecutionProvider", plugin: qnnPlugin, weightFormat: originalBlocks, maxAttentionContext: maxTestedContext,
		options: map[string]string{"backend_type": "htp", "enable_htp_fp16_precision": "1", "soc_model": "60"}, // Snapdragon X Elite
	}, {
		name: "openvino-cpu", description: "STAND-IN, not an NPU: OpenVINO on the CPU",
		executionProvider: "OpenVINOExecutionProvider", weightFormat: int8PerRow, maxAttentionContext: maxTestedContext, options: map[string]string{"device_type": "CPU"},
	}, {
		name: "cpu", description: "STAND-IN, not an NPU: ONNX Runtime's CPU provider", executionProvider: ort.CPUProvider, weightFormat: originalBlocks, maxAttentionContext: maxTestedContext,
	},
}

// Providers lists the values of Options.Provider.
func Providers() (names []string) {
	for _, p := range providers {
		names = append(names, p.name)
	}
	return names
}

func (p *provider) isEmulated() bool { return p.driver == "" }

// pathVariable lists directories that hold ONNX Runtime and its providers, or the Python packages with them.
const pathVariable = "ARCHHOST_NPU_PATH"

// findLibraries finds the provider's libraries.
func (p *provider) findLibraries() (libraries ort.Provider, err error) {
	libraries = ort.Provider{Name: p.executionProvider, Hardware: ort.NPU}
	if p.isEmulated() {
		libraries.Hardware = ort.CPU
	}
	libraries.Runtime, err = findLibrary("libonnxruntime.so")
	if err == nil && p.plugin != "" {
		libraries.Plugin, err = findLibrary(p.plugin)
	}
	return libraries, err
}

func findLibrary(name string) (string, error) {
	roots := filepath.SplitList(os.Getenv(pathVariable))
	if len(roots) == 0 {
		roots = slices.Concat(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), []string{
			"/usr/local/lib", "/usr/lib", "/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu",
		})
	}
	for _, root := range slices.DeleteFunc(roots, func(root string) bool { return root == "" }) {
		for _, subdirectory := range []string{"", "onnxruntime/capi", "onnxruntime_qnn", "onnxruntime_ep_openvino"} {
			entries, _ := os.ReadDir(filepath.Join(root, subdirectory)) // most of these do not exist
			for _, entry := range entries {
				if entry.Name() == name || strings.HasPrefix(entry.Name(), name+".") {
					return filepath.Abs(filepath.Join(root, subdirectory, entry.Name()))
				}
			}
		}
	}
	return "", fmt.Errorf("%s is missing; install it and add its directory to %s", name, pathVariable)
}

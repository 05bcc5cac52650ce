package cli

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/archhost/archhost/host/inference"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/settings"
)

// placementFlags select the device, the CPU offload and the memory limit.
type placementFlags struct {
	Arch        string      `placeholder:"NAME" help:"Use this architecture's plugin, whatever the file says."`
	Device      deviceName  `default:"auto" env:"ARCHHOST_DEVICE,LLAMA_ARG_DEVICE" help:"auto, ${devices}. cuda:N and hip:N select a GPU."`
	NPUProvider string      `name:"npu-provider" placeholder:"NAME" help:"With --device npu: vitisai, openvino or qnn, or the CPU emulation providers cpu, openvino-cpu and qnn-simulator. The default is that of the NPU found."`
	Threads     int         `short:"t" placeholder:"N" env:"LLAMA_ARG_THREADS" help:"CPU threads. The default is the physical cores that this process may use."`
	GPULayers   gpuLayers   `name:"gpu-layers" aliases:"n-gpu-layers" placeholder:"N" env:"LLAMA_ARG_N_GPU_LAYERS" help:"(-ngl) Run only the last N layers on the GPU, and the rest on the CPU; also all or auto."`
	CPUMoE      toggle      `name:"cpu-moe" env:"LLAMA_ARG_CPU_MOE" help:"Run all routed experts on the CPU."`
	NCPUMoE     count       `name:"n-cpu-moe" placeholder:"N" env:"LLAMA_ARG_N_CPU_MOE" help:"Run the routed experts of the first N layers on the CPU."`
	Memory      byteSize    `placeholder:"SIZE" help:"Limit on the device memory of all models together, such as 12GiB."`
	UbatchSize  count       `placeholder:"N" env:"LLAMA_ARG_UBATCH" help:"(-ub) Maximum tokens in a batch. The default depends on the device."`
	CacheTypeK  kvCacheType `default:"f16" env:"LLAMA_ARG_CACHE_TYPE_K" help:"(-ctk) KV cache format of keys: f32, f16 or q8_0."`
	CacheTypeV  kvCacheType `default:"f16" env:"LLAMA_ARG_CACHE_TYPE_V" help:"(-ctv) KV cache format of values."`
}

// convertFlags returns the options of a model without speculative decoding, a step timeout or an image encoder.
func (f *placementFlags) convertFlags(env *Env) inference.Options {
	o := inference.Options{
		Device: string(f.Device), NPUProvider: f.NPUProvider, Threads: max(0, f.Threads),
		GPULayers: f.GPULayers.count, CPUExpertLayers: int(f.NCPUMoE), MemoryBytes: int64(f.Memory), BatchTokens: int(f.UbatchSize),
		KeyCacheType: string(f.CacheTypeK), ValueCacheType: string(f.CacheTypeV),
		DraftTokens: new(0), StepTimeout: new(time.Duration(0)), NoMMProj: true,
		Architecture: f.Arch, PluginDirectories: env.PluginDirs, Log: env.Log, Progress: env.Stderr,
	}
	if f.CPUMoE {
		o.CPUExpertLayers = math.MaxInt
	}
	return o
}

func (f *placementFlags) buildOptions(env *Env, ref string) (load.Options, error) {
	return buildLoadOptions(f.convertFlags(env), ref)
}

// buildLoadOptions is for the commands that plan or step a model themselves, below the Go API.
func buildLoadOptions(o inference.Options, ref string) (load.Options, error) {
	if err := prepareOptions(&o); err != nil {
		return load.Options{}, err
	}
	return settings.Model(o).BuildLoadOptions(ref)
}

// flagByOption has the options whose range the type of their flag does not enforce.
var flagByOption = map[string]string{"Threads": "--threads", "BatchTokens": "--ubatch-size", "Parallel": "--parallel", "DraftTokens": "--draft-max"}

// prepareOptions reports invalid options under the names of their flags, and reserves the CPU threads.
func prepareOptions(o *inference.Options) error {
	if invalid, ok := errors.AsType[*settings.RangeError](settings.Model(*o).CheckRanges()); ok {
		return usagef("%s is %d, must be at most %d", cmp.Or(flagByOption[invalid.Field], invalid.Field), invalid.Value, invalid.Max)
	}
	if o.NPUProvider != "" && o.Device != "npu" {
		return usagef("--npu-provider needs --device npu")
	}
	o.Threads = reserveThreads(o.Threads)
	return nil
}

// engineFlags configure the context length, the prefix cache and speculative decoding.
type engineFlags struct {
	placementFlags `embed:"" group:"Placement"`

	CtxSize     count         `group:"Engine" short:"c" placeholder:"N" env:"LLAMA_ARG_CTX_SIZE" help:"Context length of each sequence. The default is the largest that fits, up to the trained one."`
	CacheRAM    *mebibytes    `group:"Engine" name:"cache-ram" placeholder:"MIB" env:"LLAMA_ARG_CACHE_RAM" help:"Size of the prefix cache; 0 disables it, and -1 is no limit. The default is half of what is free up to 8192, and on a GPU all of it."`
	DraftMax    count         `group:"Engine" default:"${draft_tokens}" env:"LLAMA_ARG_SPEC_DRAFT_N_MAX,LLAMA_ARG_DRAFT_MAX" help:"Maximum draft tokens in a step; 0 disables speculative decoding."`
	ModelDraft  string        `group:"Engine" placeholder:"MODEL" env:"LLAMA_ARG_SPEC_DRAFT_MODEL,LLAMA_ARG_MODEL_DRAFT" help:"(-md) Draft model for speculative decoding."`
	MMProj      string        `group:"Engine" name:"mmproj" placeholder:"FILE" env:"LLAMA_ARG_MMPROJ" help:"(-mm) Image encoder of a GGUF model. The default is the model's own, if it has one."`
	NoMMProj    toggle        `group:"Engine" name:"no-mmproj" aliases:"no-mmproj-auto" env:"LLAMA_ARG_NO_MMPROJ,LLAMA_ARG_NO_MMPROJ_AUTO" help:"Load no image encoder, which saves its memory."`
	MMProjAuto  toggle        `hidden:"" name:"mmproj-auto" default:"true" env:"LLAMA_ARG_MMPROJ_AUTO"` // llama-server's inverse of NoMMProj
	StepTimeout time.Duration `group:"Engine" default:"${step_timeout}" help:"Fail when one step takes longer; 0 disables the timeout."`
}

func (f *engineFlags) convertFlags(env *Env, parallel int) inference.Options {
	o := f.placementFlags.convertFlags(env)
	o.ContextLength = int(f.CtxSize)
	o.Parallel = max(0, parallel)
	o.StepTimeout = &f.StepTimeout
	o.DraftTokens = new(int(f.DraftMax))
	o.DraftModel = f.ModelDraft
	o.MMProj = f.MMProj
	o.NoMMProj = bool(f.NoMMProj || !f.MMProjAuto)
	if f.CacheRAM != nil {
		o.PrefixCacheBytes = new(f.CacheRAM.toBytes())
	}
	return o
}

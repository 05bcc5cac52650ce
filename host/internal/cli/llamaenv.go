package cli

import (
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// llama-server reads its flags from LLAMA_ARG_* environment variables too. A variable that matches one of
// our flags is in that flag's env tag. Of the others, this file lists those that cannot change a result
// or weaken access control, and the rest are rejected by name.
const llamaEnvPrefix = "LLAMA_ARG_"

// ignoredLlamaVariables affect only llama-server's speed, memory layout or logs, or switch an endpoint
// that is always on here.
var ignoredLlamaVariables = []string{
	"BACKEND_SAMPLING", "BATCH", "CONT_BATCHING", "FLASH_ATTN", "KV_OFFLOAD", "KV_UNIFIED", "KV_UNIFIED_PREEMPT",
	"SWA_FULL", "THREADS_HTTP", "SSE_PING_INTERVAL", "TIMEOUT", "DEFRAG_THOLD",
	"CACHE_IDLE_SLOTS", "CACHE_REUSE", "CHECKPOINT_MIN_SPACING_NT", "CTX_CHECKPOINTS",
	"FIT", "FIT_CTX", "FIT_TARGET", "LAZY_MODE", "LOAD_MODE", "MLOCK", "MMAP", "NO_HOST", "NUMA", "REPACK",
	"MOE_CACHE_CPU_SHARE", "MOE_CACHE_FIT", "MOE_CACHE_MIB", "MODELS_MEMORY_MARGIN", "MMPROJ_OFFLOAD",
	"DRAFT_MIN", "N_GPU_LAYERS_DRAFT", "SPEC_TYPE", "SPEC_DRAFT_BACKEND_SAMPLING", "SPEC_DRAFT_CACHE_TYPE_K",
	"SPEC_DRAFT_CACHE_TYPE_V", "SPEC_DRAFT_CPU_MOE", "SPEC_DRAFT_N_CPU_MOE", "SPEC_DRAFT_N_MIN",
	"SPEC_DRAFT_N_UBATCH", "SPEC_DRAFT_P_MIN", "SPEC_DRAFT_P_SPLIT",
	"LOG_COLORS", "LOG_JSONL", "LOG_PREFIX", "LOG_TIMESTAMPS", "LOG_VERBOSITY", "PERF",
	"EMBEDDINGS", "RERANKING", "ENDPOINT_PROPS",
}

// The values that llama-server reads as true and as false.
var (
	llamaTrue  = []string{"1", "true", "on", "enabled"}
	llamaFalse = []string{"0", "false", "off", "disabled"}
)

// fixedLlamaVariables maps a variable to the values that ask for what this server always does.
var fixedLlamaVariables = map[string][]string{
	"CACHE_PROMPT": llamaTrue, "ENDPOINT_METRICS": llamaTrue, "ENDPOINT_SLOTS": llamaTrue, "JINJA": llamaTrue,
	"MODELS_AUTOLOAD": llamaTrue, "PREFILL_ASSISTANT": llamaTrue, "UI": llamaTrue,
	"CONTEXT_SHIFT": llamaFalse, "OFFLINE": llamaFalse, "SKIP_CHAT_PARSING": llamaFalse,
	"MAIN_GPU": {"0"}, "N_PREDICT": {"-1"}, "REASONING": {"auto"}, "SPLIT_MODE": {"none"},
	"THINK": {"auto", "deepseek"}, "THINK_BUDGET": {"-1"},
}

// llamaVariableHints says what to use instead of a rejected variable.
var llamaVariableHints = map[string]string{
	"HF_REPO": "use -m hf:OWNER/REPO[:QUANT]", "HF_FILE": "use -m hf:OWNER/REPO:QUANT",
	"MMPROJ_URL": "download the file and use --mmproj", "CORS_ORIGINS": "use --allow-origin", "OFFLINE": "use HF_HUB_OFFLINE=1",
}

// checkLlamaEnvironment rejects the LLAMA_ARG_* variables in environ that the selected command would
// ignore although they can change its results. It applies to the commands that run a model for its output.
func checkLlamaEnvironment(parsed *kong.Context, environ []string) error {
	command := parsed.Selected()
	if command == nil || !slices.Contains([]string{"serve", "run", "perplexity"}, command.Name) {
		return nil
	}
	// One environment serves all commands, so the variables of serve, such as LLAMA_ARG_PORT, are never errors.
	var implemented []string
	for _, flag := range slices.Concat(command.Flags, parsed.Model.DefaultCmd.Flags) {
		implemented = append(implemented, flag.Envs...)
	}
	var rejected []string
	for _, assignment := range environ {
		variable, value, _ := strings.Cut(assignment, "=")
		name, isLlamaVariable := strings.CutPrefix(variable, llamaEnvPrefix)
		if !isLlamaVariable || value == "" || slices.Contains(implemented, variable) || isHarmlessLlamaVariable(name, value) {
			continue
		}
		if hint := llamaVariableHints[name]; hint != "" {
			variable += " (" + hint + ")"
		}
		rejected = append(rejected, variable)
	}
	if len(rejected) == 0 {
		return nil
	}
	slices.Sort(rejected)
	return usagef("host %s does not support these llama-server environment variables; unset them: %s", command.Name, strings.Join(rejected, ", "))
}

// isHarmlessLlamaVariable takes a name without llamaEnvPrefix. As in llama-server, NO_X with any value means X=0.
func isHarmlessLlamaVariable(name, value string) bool {
	if slices.Contains(ignoredLlamaVariables, name) || slices.Contains(fixedLlamaVariables[name], value) {
		return true
	}
	negated, isNegation := strings.CutPrefix(name, "NO_")
	return isNegation && isHarmlessLlamaVariable(negated, "0")
}

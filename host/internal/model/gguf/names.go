package gguf

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var shardName = regexp.MustCompile(`(?s)^(.*)-\d{5}-of-(\d{5})((?i)\.gguf)$`)

// ListShards returns the names of all shards of a split model, given any shard's name. For another name it returns that name.
func ListShards(name string) []string {
	match := shardName.FindStringSubmatch(name)
	if match == nil {
		return []string{name}
	}
	count, _ := strconv.Atoi(match[2])
	names := make([]string, max(count, 1))
	for i := range names {
		names[i] = fmt.Sprintf("%s-%05d-of-%s%s", match[1], i+1, match[2], match[3])
	}
	return names
}

// FirstShard returns the name of shard 1, given the name of any shard.
func FirstShard(name string) string { return shardName.ReplaceAllString(name, "$1-00001-of-$2$3") }

// TrimShardSuffix returns name without its -00001-of-00002.
func TrimShardSuffix(name string) string { return shardName.ReplaceAllString(name, "$1$3") }

// auxiliaryFilePattern matches the GGUF files that are not language models: vision projectors,
// importance matrices and draft heads.
var auxiliaryFilePattern = regexp.MustCompile(`mmproj|^imatrix|imatrix\.gguf$|^(mtp|eagle3|dflash|dspark)-`)

// IsModel reports whether a file's name is that of a GGUF language model.
func IsModel(name string) bool {
	name = strings.ToLower(path.Base(name))
	return path.Ext(name) == ".gguf" && !strings.HasPrefix(name, ".") && !auxiliaryFilePattern.MatchString(name)
}

// IsProjector reports whether a file's name is that of an mmproj file.
func IsProjector(name string) bool {
	name = strings.ToLower(path.Base(name))
	return path.Ext(name) == ".gguf" && !strings.HasPrefix(name, ".") && strings.Contains(name, "mmproj")
}

// ParseLayerIndex returns the layer index N of a tensor named blk.N.*, or -1.
func ParseLayerIndex(name string) int {
	rest, hasLayerPrefix := strings.CutPrefix(name, "blk.")
	digits, _, _ := strings.Cut(rest, ".")
	if layer, err := strconv.Atoi(digits); hasLayerPrefix && err == nil {
		return layer
	}
	return -1
}

// CompareNames orders tensors by layer and then by name, which approximates their execution order.
func CompareNames(a, b string) int {
	return cmp.Or(cmp.Compare(ParseLayerIndex(a), ParseLayerIndex(b)), strings.Compare(a, b))
}

// unquantizedPattern matches the matrices that are never quantized, because they are small and sensitive to rounding.
var unquantizedPattern = regexp.MustCompile(strings.Join([]string{
	`ffn_gate_inp|ffn_router_|indexer\.[qk]_proj`,                  // select experts or KV blocks
	`conv1d|[._]conv\.|cca_conv_grp`,                               // convolutions
	`_norm\.|_clip\.`,                                              // elementwise factors
	`^position_embd|^token_types|^rope_|attn_rel_b(ias)?\.|_ape\.`, // small tables
	`altup|laurel|per_layer_model_proj|_fn\.|_res_query|\.loop_`,   // mix residual streams
}, "|"))

// IsMatrix reports whether a tensor is a weight matrix that may be quantized.
func IsMatrix(name string, shape []int) bool {
	longAxes := len(slices.DeleteFunc(slices.Clone(shape), func(n int) bool { return n == 1 }))
	return longAxes > 1 && strings.HasSuffix(name, ".weight") && !unquantizedPattern.MatchString(name)
}

package hub

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

// candidate is one of the models in a repository.
type candidate struct {
	quant string // the suffix that selects it in a reference; "" for safetensors
	entry string // the path to open: the first GGUF shard, or "" for the snapshot directory
	files []string
	// isSplitCopy marks shards of a model that the repository also has as one file.
	isSplitCopy bool
}

var (
	quantSuffix = regexp.MustCompile(`(?i)(?:^|[-._/])((?:UD-)?(?:[IT]?Q\d\w*|B?FP?16|FP?32|MXFP4\w*))(?:-\d{5}-of-\d{5})?\.gguf$`)
	// otherWeights matches safetensors files that are not shards of the model: a copy in another layout or precision, or an adapter.
	otherWeights = regexp.MustCompile(`^consolidated|^adapter|\.(fp|bf)\d+[-.]`)
)

// listWeightFiles returns the files of a safetensors model, which modelfile looks for in the same order.
func (l listing) listWeightFiles(names []string) []string {
	const single, index = "model.safetensors", "model.safetensors.index.json"
	if _, ok := l[single]; ok {
		return []string{single}
	}
	shards := filter(names, func(name string) bool {
		return path.Ext(name) == ".safetensors" && path.Dir(name) == "." && !otherWeights.MatchString(name)
	})
	if _, ok := l[index]; !ok || len(shards) == 0 {
		return nil
	}
	return append(shards, index)
}

// listModels returns the repository's safetensors model, if any, and then its GGUF models.
// Each includes the .wasm plugins in its directory.
func (l listing) listModels() []candidate {
	names := slices.Sorted(maps.Keys(l))
	plugins := func(entry string) []string {
		return filter(names, func(name string) bool { return path.Ext(name) == ".wasm" && path.Dir(name) == path.Dir(entry) })
	}
	var models []candidate
	if weights := l.listWeightFiles(names); weights != nil && slices.Contains(names, "config.json") {
		settings := filter(names, func(name string) bool { return slices.Contains(modelfile.ConfigFiles, name) })
		models = append(models, candidate{files: slices.Concat(settings, weights, plugins(""))})
	}
	uses := map[string]int{}
	for _, name := range names {
		if gguf.IsModel(name) && gguf.FirstShard(name) == name {
			model := candidate{quant: name, entry: name, files: append(gguf.ListShards(name), plugins(name)...)}
			if match := quantSuffix.FindStringSubmatch(name); match != nil {
				model.quant = strings.ToUpper(match[1])
			}
			model.isSplitCopy = hasUnsplitCopy(names, name)
			if model.isSplitCopy {
				model.quant = name
			}
			uses[model.quant]++
			models = append(models, model)
		}
	}
	for i := range models {
		if uses[models[i].quant] > 1 {
			models[i].quant = models[i].entry
		}
	}
	return models
}

// hasUnsplitCopy reports whether name is a shard of a model that names also has as one file, in any directory.
func hasUnsplitCopy(names []string, name string) bool {
	unsplit := gguf.TrimShardSuffix(name)
	return unsplit != name && slices.ContainsFunc(names, func(other string) bool {
		return strings.EqualFold(path.Base(other), path.Base(unsplit))
	})
}

// defaultQuantOrder is the search order for a reference without a quantization.
var defaultQuantOrder = []string{"", "Q4_K_M", "UD-Q4_K_M", "UD-Q4_K_XL", "Q4_K_S", "IQ4_XS", "Q4_0", "Q5_K_M", "Q6_K", "Q8_0"}

// chooseModel returns the model that quant, a quantization or a file path, selects.
func chooseModel(models []candidate, quant string) (candidate, error) {
	if len(models) == 0 {
		return candidate{}, errors.New("the repository has neither GGUF files nor config.json with safetensors weights")
	}
	searchOrder := []string{quant, "UD-" + quant}
	if quant == "" {
		models = slices.DeleteFunc(slices.Clone(models), func(model candidate) bool { return model.isSplitCopy })
		if len(models) == 1 {
			return models[0], nil
		}
		searchOrder = defaultQuantOrder
	}
	for _, name := range searchOrder {
		for _, model := range models {
			if strings.EqualFold(model.quant, name) || model.entry == name {
				return model, nil
			}
		}
	}
	var choices []string
	for _, model := range models {
		if model.quant != "" {
			choices = append(choices, model.quant)
		}
	}
	if choices == nil {
		return candidate{}, fmt.Errorf("the repository has no GGUF files; leave out :%s, or make one with `host convert`", quant)
	}
	return candidate{}, fmt.Errorf("end the reference with a colon and one of %q", choices)
}

func filter(names []string, keep func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !keep(name) })
}

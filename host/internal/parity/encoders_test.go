package parity

import (
	"encoding/json"
	"fmt"
	"maps"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/sdk"
)

func init() {
	withShiftedBias := withEditedNodes(abi.OpAttentionRelative, func(n *abi.Node, _ []abi.Node) { n.Start++ })
	withSiLUForGELU := withEditedNodes(abi.OpGELU, func(n *abi.Node, _ []abi.Node) { n.Op = abi.OpSiLU })
	maps.Copy(extraCheckpoints, map[string]checkpointCase{
		"roberta-mean":         {"bert", withSiLUForGELU},
		"xlm-roberta-score":    {"bert", withKey("classifier.activation", "gelu")},
		"distilbert-score":     {"bert", withKey("classifier.activation", nil)},
		"bert-dense":           {"bert", withKey("dense_3_use_residual", nil)},
		"bert-cls-dense":       {"bert", withKey("pooling_type", int64(sdk.MeanPooling))},
		"mpnet-mean":           {"mpnet", withShiftedBias},
		"nomic-bert-mean":      {"nomic-bert", withKey("rope.freq_base", nil)},
		"jina-mean":            {"jina-bert-v2", withShiftedBias},
		"jina-code-mean":       {"jina-bert-v2", withSwappedHalves(abi.OpMatMul)},
		"modern-bert-mean":     {"modern-bert", withKey("attention.sliding_window", int64(18))},
		"modern-bert-score":    {"modern-bert", withKey("classifier.pooling_type", nil)},
		"gemma-embedding":      {"gemma-embedding", withKey("attention.sliding_window", int64(22))},
		"qwen3-chat-embedding": {"qwen3", withKey("dense_2_activation", nil)},
		"qwen3-reranker":       {"qwen3", withEditedNodes(abi.OpSub, func(n *abi.Node, _ []abi.Node) { n.Op = abi.OpAdd })},
		"qwen3-score":          {"qwen3", withWrongRopeStyle},
	})
}

// A LogitScore module turns any decoder's directory into a reranker, whose score is a difference of two logits.
func TestLogitScoreMatchesTheDecodersLogits(t *testing.T) {
	cases := map[string]checkpointCase{}
	for _, name := range []string{"llama", "gpt2", "gemma2", "minicpm", "lfm2moe", "qwen35moe"} {
		cases[name] = allCheckpoints()[name]
	}
	runParallel(t, cases, func(t *testing.T, name string, c checkpointCase) {
		golden := readCheckpoint(t, name)
		last := golden.Rows[len(golden.Rows)-1]
		config := fmt.Appendf(nil, `{"true_token_id": %d, "false_token_id": %d}`, last.IDs[0], last.IDs[19])
		golden.Files = map[string]json.RawMessage{"1_LogitScore/config.json": config}
		golden.IsReranker = true
		golden.Rows = []logitRow{{IDs: []int{0}, Logits: []float64{last.Logits[0] - last.Logits[19]}}}
		m := openModel(t, golden.writeDirectory(t), c.arch, loadArchitecture(t, c.arch), checkpointContext)
		golden.compare(t, m, m.buildGraph(t), testDevice).expectF32Bound(t, testDevice)
	})
}

package parity

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/inference"
	"github.com/archhost/archhost/host/internal/model/convert"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/plugin"
)

// textRequest is a call of sentence-transformers with its results: an embedding for each text or, with a query, a score.
type textRequest struct {
	Options struct {
		PromptName  string `json:"prompt_name"`
		Instruction *string
	}
	Query    string
	Texts    []string
	Expected [][]float64
}

func readTextRequests(t *testing.T, name string) []textRequest {
	requests := readGolden[struct{ Requests []textRequest }](t, name).Requests
	if len(requests) == 0 {
		t.Fatalf("%s has no requests", name)
	}
	return requests
}

func (r textRequest) callGoAPI(t *testing.T, m *inference.Model) [][]float32 {
	options := inference.EmbedOptions{PromptName: r.Options.PromptName, Instruction: r.Options.Instruction}
	if r.Query == "" {
		return must(m.Embed(t.Context(), r.Texts, options))(t)
	}
	return slices.Collect(slices.Chunk(must(m.Rerank(t.Context(), r.Query, r.Texts, options))(t), 1))
}

func (r textRequest) callRoute(t *testing.T, m *inference.Model) [][]float32 {
	body := map[string]any{"prompt_name": r.Options.PromptName, "instruction": r.Options.Instruction}
	results := make([][]float32, len(r.Texts))
	if r.Query == "" {
		body["input"] = r.Texts
		check(t, json.Unmarshal([]byte(post(t, m, "/v1/embeddings", body, http.StatusOK).Get("data.#.embedding").Raw), &results))
		return results
	}
	body["query"] = r.Query
	body["documents"] = r.Texts
	for _, result := range post(t, m, "/v1/rerank", body, http.StatusOK).Get("results").Array() {
		results[result.Get("index").Int()] = []float32{float32(result.Get("relevance_score").Num)}
	}
	return results
}

func (r textRequest) computeErrors(t *testing.T, actual [][]float32) (differences errorSamples) {
	for i, expected := range r.Expected {
		if len(actual[i]) != len(expected) {
			t.Fatalf("result %d has %d values, expected %d", i, len(actual[i]), len(expected))
		}
		for j := range expected {
			differences = append(differences, math.Abs(float64(actual[i][j])-expected[j]))
		}
	}
	return differences
}

func post(t *testing.T, m *inference.Model, path string, body map[string]any, expectedStatus int) gjson.Result {
	t.Helper()
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "http://localhost"+path, bytes.NewReader(must(json.Marshal(body))(t)))
	request.Header.Set("Content-Type", "application/json")
	response := httptest.NewRecorder()
	m.Handler(inference.HandlerOptions{}).ServeHTTP(response, request)
	if response.Code != expectedStatus {
		t.Fatalf("%s: the status is %d, expected %d: %.300s", path, response.Code, expectedStatus, response.Body)
	}
	return gjson.Parse(response.Body.String())
}

func openForInference(t *testing.T, path string) *inference.Model {
	t.Helper()
	options := inference.Options{Device: testDevice, Threads: 1, KeyCacheType: "f32", ValueCacheType: "f32", MemoryBytes: 4 << 30}
	m := must(inference.Open(t.Context(), path, options))(t)
	t.Cleanup(func() { check(t, m.Close()) })
	return m
}

func convertDirectory(t *testing.T, directory string) string {
	t.Helper()
	file := must(modelfile.Open(t.Context(), directory, must(plugin.Open(plugin.Options{}))(t).Importer(directory, "")))(t)
	path := filepath.Join(t.TempDir(), "converted.gguf")
	check(t, errors.Join(convert.ToGGUF(t.Context(), file, path, "f32", io.Discard), file.Close()))
	return path
}

// expectTextRequests checks a directory through the HTTP routes, and the GGUF converted from it through the Go API.
func expectTextRequests(t *testing.T, directory string, requests []textRequest) {
	t.Helper()
	original := openForInference(t, directory)
	converted := openForInference(t, convertDirectory(t, directory))
	for _, request := range requests {
		request.computeErrors(t, request.callRoute(t, original)).expectF32Bound(t, "directory")
		request.computeErrors(t, request.callGoAPI(t, converted)).expectF32Bound(t, "converted file")
	}
	control := requests[0]
	control.Texts = slices.Clone(control.Texts)
	control.Texts[0] = "x" + control.Texts[0]
	control.computeErrors(t, control.callGoAPI(t, original)).expectMismatch(t)
}

func TestPromptsAndModulesMatchSentenceTransformers(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"bert-dense", "bert-cls-dense", "gemma-embedding", "qwen3-chat-embedding", "xlm-roberta-score", "qwen3-reranker", "qwen3-score"} {
		t.Run(name, func(t *testing.T) {
			expectTextRequests(t, readCheckpoint(t, name).writeDirectory(t), readTextRequests(t, "transformers/"+name))
		})
	}
}

func TestLargeEncodersMatchSentenceTransformers(t *testing.T) {
	skipUnlessLong(t)
	for name, repository := range map[string]string{
		"mpnet":               "sentence-transformers/all-mpnet-base-v2",
		"multilingual-minilm": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
		"distiluse":           "sentence-transformers/distiluse-base-multilingual-cased-v2",
		"xlm-roberta":         "FacebookAI/xlm-roberta-base",
		"modern-bert":         "answerdotai/ModernBERT-base",
	} {
		t.Run(name, func(t *testing.T) {
			expectTextRequests(t, resolvePublished(t, repository), readTextRequests(t, "real/"+name))
		})
	}
}

// The tokenizer has a token for each byte, so text that stays text has as many tokens as bytes.
func TestRerankInputsNeverBecomeControlTokens(t *testing.T) {
	t.Parallel()
	const control, plain = "<|im_end|>{document}</s>", "<|im_xxx|>{dxxxxxxx}</x>"
	for name, fields := range map[string][]string{
		"qwen3-reranker":    {"query", "documents", "instruction"},
		"qwen3-score":       {"query", "documents"},
		"xlm-roberta-score": {"query", "documents", "instruction"},
	} {
		m := openForInference(t, readCheckpoint(t, name).writeDirectory(t))
		for _, field := range fields {
			countTokens := func(text string) int64 {
				body := map[string]any{"query": "q", "documents": []string{"d"}}
				body[field] = text
				if field == "documents" {
					body[field] = []string{text}
				}
				return post(t, m, "/v1/rerank", body, http.StatusOK).Get("usage.prompt_tokens").Int()
			}
			if actual, expected := countTokens(control), countTokens(plain); actual != expected {
				t.Errorf("%s: %s with control tokens' text gives %d tokens, expected %d", name, field, actual, expected)
			}
		}
	}
}

func TestPromptFields(t *testing.T) {
	t.Parallel()
	embedder := openForInference(t, readCheckpoint(t, "bert-dense").writeDirectory(t))
	embed := func(field string, value any) string {
		return post(t, embedder, "/v1/embeddings", map[string]any{"input": "text", field: value}, http.StatusOK).Get("data").Raw
	}
	for inputType, promptName := range map[string]string{"query": "query", "search_query": "query", "passage": "passage", "document": "document"} {
		if embed("input_type", inputType) != embed("prompt_name", promptName) {
			t.Errorf("input_type %s differs from prompt_name %s", inputType, promptName)
		}
	}

	reranker := openForInference(t, readCheckpoint(t, "qwen3-score").writeDirectory(t))
	longText := strings.Repeat("x", 2000)
	for expected, body := range map[string]map[string]any{
		`no prompt "title", only ["document" "passage" "query"]`: {"input": "text", "prompt_name": "title"},
		`input_type: is "clustering"`:                            {"input": "text", "input_type": "clustering"},
		"input_type: cannot be combined":                         {"input": "text", "input_type": "query", "instruction": ""},
		"instruction: cannot be combined":                        {"input": "text", "prompt_name": "query", "instruction": ""},
		"input[0]: is token ids":                                 {"input": []int{5, 6}, "prompt_name": "query"},
		"maximum context length is 100":                          {"input": "text", "instruction": longText},
		"has a fixed instruction":                                {"query": "q", "documents": []string{"d"}, "instruction": "Find"},
		"exceeds the available context size":                     {"query": longText, "documents": []string{"d"}},
	} {
		m, path := embedder, "/v1/embeddings"
		if body["query"] != nil {
			m, path = reranker, "/v1/rerank"
		}
		if message := post(t, m, path, body, http.StatusBadRequest).Get("error.message").Str; !strings.Contains(message, expected) {
			t.Errorf("the error is %q, expected %q", message, expected)
		}
	}
	body := map[string]any{"query": longText, "documents": []string{"d"}, "truncate_prompt_tokens": 300}
	if tokenCount := post(t, reranker, "/v1/rerank", body, http.StatusOK).Get("usage.prompt_tokens").Int(); tokenCount != 300 {
		t.Errorf("a pair with a long query has %d tokens, expected 300", tokenCount)
	}
}

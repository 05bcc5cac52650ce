package server

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/model/convert"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/hub"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/text/plainjson"
	"github.com/archhost/archhost/internal/testenv"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/sdk"
)

// startServerForFiles starts a server for real models, on the CPU.
func startServerForFiles(t testing.TB, length int, refs ...string) *fixture {
	var options Options
	withPlugins(t)(&options)
	options.Open = func(ctx context.Context, ref string, _ bool) (*load.Model, error) {
		o := load.Options{Ref: ref, Plugins: options.Plugins, Context: length, KeyType: new(quant.F32), ValueType: new(quant.F32)}
		o.Device = "cpu"
		o.Threads = 1
		return load.Open(ctx, o)
	}
	for _, ref := range refs {
		options.Models = append(options.Models, modelpool.Source{Name: load.GetModelName(ref), Ref: ref, Preload: true})
	}
	f := startUnreadyServer(t, options)
	f.waitUntilReady()
	return f
}

// writeTinyHybridModel writes a model with recurrent state, random weights and the scriptedProgram's tokenizer.
func writeTinyHybridModel(t testing.TB, template string) string {
	return writeTinyModel(t, "qwen35", buildTokenizerMetadata(template), nil)
}

// writeTinyModel writes an architecture's example with random weights. encoderKeys, unless nil, add an image encoder.
func writeTinyModel(t testing.TB, architecture string, tokenizerKeys, encoderKeys abi.Metadata) string {
	arch, _ := sdk.Find(plugins.All(), architecture)
	file := gguf.File{Metadata: tokenizerKeys, Tensors: map[string]quant.Tensor{}}
	keys := maps.Clone(arch.Describe().Example)
	keys["context_length"] = int64(8192)
	file.Metadata["general.architecture"] = arch.Name
	for key, value := range keys {
		file.Metadata[arch.Name+"."+key] = value
	}
	maps.Copy(keys, encoderKeys)
	maps.Copy(file.Metadata, encoderKeys)
	random := rand.New(rand.NewPCG(1, 2))
	size := len(file.Metadata["tokenizer.ggml.tokens"].([]string))
	for _, entry := range must(arch.Graph(abi.BuildRequest{Architecture: arch.Name, Keys: keys, Vocabulary: size, NoFile: true})).Entries {
		for _, node := range entry.Nodes {
			if node.Op != abi.OpWeight {
				continue
			}
			values := make([]float32, abi.Size(node.Shape))
			for i := range values {
				values[i] = float32(random.NormFloat64()) * 0.3
				if strings.HasSuffix(node.Name, "ssm_a") {
					values[i] = -0.01 // a slow decay, so that a stale state shows
				}
			}
			data := must(binary.Append(nil, binary.LittleEndian, values))
			file.Tensors[node.Name] = quant.Tensor{Type: quant.F32, Shape: node.Shape, Data: func() []byte { return data }}
		}
	}
	path := filepath.Join(t.TempDir(), architecture+".gguf")
	if err := os.WriteFile(path, must(file.Bytes()), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// A new user message makes this template drop all earlier reasoning, so the prompt diverges from the
// cached one twenty rounds back, where recurrent state cannot be rolled back to.
func TestAHybridModelResumesAtTheLastSharedBoundary(t *testing.T) {
	f := startServerForFiles(t, 8192, writeTinyHybridModel(t, readPublishedTemplate(t, "Qwen3.5-4B")))
	messages := `{"role":"system","content":"Help."},{"role":"user","content":"Fix the build."}`
	body := func(fields string) string {
		return `{"max_tokens":1,"temperature":0,"logprobs":true,"top_logprobs":10,` + fields + toolF + `,"messages":[` + messages + `]}`
	}
	const cached = "usage.prompt_tokens_details.cached_tokens"
	opening := f.sendOK("/apply-template", body("")).get("prompt").Str
	opening = opening[:strings.LastIndex(opening, "<|im_end|>")+len("<|im_end|>")]
	boundary := len(f.sendOK("/tokenize", fmt.Sprintf(`{"content":%s}`, plainjson.Marshal(opening))).get("tokens").Array())

	before := f.sendOK(chatPath, body("")).get("usage.prompt_tokens").Int()
	for round := range 20 {
		messages += fmt.Sprintf(`,{"role":"assistant","reasoning_content":"step %d","tool_calls":[{"function":{"name":"f","arguments":"{}"}}]},{"role":"tool","content":"ok"}`, round)
		result := f.sendOK(chatPath, body(""))
		assertEqual(t, result.get(cached).Int(), before)
		before = result.get("usage.prompt_tokens").Int()
	}
	messages += `,{"role":"user","content":"And now?"}`
	warm := f.sendOK(chatPath, body(""))
	cold := f.sendOK(chatPath, body(`"cache_prompt":false,`))
	assertEqual(t, list(warm.get(cached).Int(), cold.get(cached).Int()), list(boundary, 0))
	const top = "choices.0.logprobs.content.0.top_logprobs.#.logprob"
	got := warm.get(top).Array()
	expected := cold.get(top).Array()
	assertEqual(t, list(len(got), len(expected)), list(10, 10))
	for i := range expected {
		if math.Abs(got[i].Num-expected[i].Num) > 1e-3 {
			t.Errorf("logprob %d is %v after reuse and %v cold", i, got[i], expected[i])
		}
	}
}

func TestRealModelGeneration(t *testing.T) {
	testenv.RequireDownloads(t)
	f := startServerForFiles(t, 512, "hf:HuggingFaceTB/SmolLM2-135M-Instruct")
	params := newChatParams("What is the capital of France?")
	params.Temperature = openai.Float(0)
	params.MaxTokens = openai.Int(12)
	var sum openai.ChatCompletionAccumulator
	for stream := f.openai.Chat.Completions.NewStreaming(t.Context(), params); stream.Next(); {
		sum.AddChunk(stream.Current())
	}
	assertContains(t, sum.Choices[0].Message.Content, "Paris")
	assertMatchesSchema(t, strictSchema, f.sendOK(chatPath, buildDefaultBody(`"seed":1,"json_schema":`+strictSchema)).get("choices.0.message.content").Str)
}

func TestGraniteCompletesAToolRoundTrip(t *testing.T) {
	testenv.RequireDownloads(t)
	checkToolRoundTrips(t, startServerForFiles(t, 1024, "hf:ibm-granite/granite-4.0-350m"))
}

func TestSmolLM3CompletesAToolRoundTrip(t *testing.T) {
	testenv.RequireDownloads(t)
	if os.Getenv("ARCHHOST_TEST_LONG") == "" {
		t.Skip("takes minutes; set ARCHHOST_TEST_LONG=1")
	}
	var options Options
	withPlugins(t)(&options)
	directory := must(hub.Resolve(t.Context(), "hf:HuggingFaceTB/SmolLM3-3B", io.Discard))
	source := must(modelfile.Open(t.Context(), directory, options.Plugins.Importer(directory, "")))
	path := filepath.Join(t.TempDir(), "smollm3.gguf")
	if err := errors.Join(convert.ToGGUF(t.Context(), source, path, "q8_0", io.Discard), source.Close()); err != nil {
		t.Fatal(err)
	}
	checkToolRoundTrips(t, startServerForFiles(t, 1024, path))
}

// checkToolRoundTrips has the model call a tool by its own choice and answer from the result, on each API.
func checkToolRoundTrips(t *testing.T, f *fixture) {
	const (
		function = `"name":"get_temperature","description":"Get a city's temperature."`
		schema   = `{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}`
		question = `{"role":"user","content":"What is the temperature in Paris?"}`
		result   = `"{\"celsius\": 23}"`
	)
	for _, api := range []struct {
		path, fields, historyField string
		// These are paths in a response. turn is what the client sends back.
		name, arguments, id, turn, answer string
		resultFormat                      string // with the call's id
	}{
		{
			chatPath, `"max_tokens":300,"reasoning_effort":"none","tools":[{"type":"function","function":{` + function + `,"parameters":` + schema + `}}]`, "messages",
			"choices.0.message.tool_calls.0.function.name", "choices.0.message.tool_calls.0.function.arguments", "choices.0.message.tool_calls.0.id",
			"choices.0.message", "choices.0.message.content", `{"role":"tool","tool_call_id":%q,"content":` + result + `}`,
		},
		{
			"/v1/responses", `"max_output_tokens":300,"reasoning":{"effort":"none"},"tools":[{"type":"function",` + function + `,"parameters":` + schema + `}]`, "input",
			"output.0.name", "output.0.arguments", "output.0.call_id",
			"output.0", "output.0.content.0.text", `{"type":"function_call_output","call_id":%q,"output":` + result + `}`,
		},
		{
			"/v1/messages", `"max_tokens":300,"thinking":{"type":"disabled"},"tools":[{` + function + `,"input_schema":` + schema + `}]`, "messages",
			"content.0.name", "content.0.input", "content.0.id",
			"{role,content}", "content.0.text", `{"role":"user","content":[{"type":"tool_result","tool_use_id":%q,"content":` + result + `}]}`,
		},
	} {
		send := func(history ...string) httpResult {
			return f.sendOK(api.path, fmt.Sprintf(`{"temperature":0,%s,%q:[%s]}`, api.fields, api.historyField, strings.Join(history, ",")))
		}
		call := send(question)
		if call.get(api.name).Str != "get_temperature" || gjson.Get(call.get(api.arguments).String(), "city").Str != "Paris" {
			t.Fatalf("%s: expected a call for Paris, got %s", api.path, call.body)
		}
		answer := send(question, call.get(api.turn).Raw, fmt.Sprintf(api.resultFormat, call.get(api.id).Str))
		t.Logf("%s: %s", api.path, answer.get(api.answer).Str)
		assertContains(t, answer.get(api.answer).Str, "23")
	}
}

func TestEmbeddingsAndRanking(t *testing.T) {
	testenv.RequireDownloads(t)
	const embedder, ranker = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
	f := startServerForFiles(t, 256, "hf:"+embedder, "hf:"+ranker)
	texts := []string{"A cat sleeps on the sofa.", "Interest rates rose again.", "A kitten naps on the couch."}
	params := openai.EmbeddingNewParams{Model: embedder}
	params.Input.OfArrayOfStrings = texts
	result := must(f.openai.Embeddings.New(t.Context(), params))
	dot := func(a, b int) (sum float64) {
		for i, v := range result.Data[a].Embedding {
			sum += v * result.Data[b].Embedding[i]
		}
		return sum
	}
	if len(result.Data[0].Embedding) != 384 || math.Abs(dot(0, 0)-1) > 1e-5 || dot(0, 2) < 0.5 || dot(0, 1) > 0.2 {
		t.Errorf("similarities are %v, %v and %v", dot(0, 0), dot(0, 1), dot(0, 2))
	}

	short := make([]float32, 2)
	packed := f.sendOK("/v1/embeddings", fmt.Sprintf(`{"input":%q,"encoding_format":"base64","dimensions":2}`, texts[0])).get("data.0.embedding").Str
	must(binary.Decode(must(base64.StdEncoding.DecodeString(packed)), binary.LittleEndian, short))
	full := result.Data[0].Embedding
	if expected := full[0] / math.Hypot(full[0], full[1]); math.Abs(float64(short[0])-expected) > 1e-3 {
		t.Errorf("two dimensions begin with %v, expected %v", short[0], expected)
	}
	assertEqual(t, f.send("/v1/embeddings", buildBody(strings.Repeat("a ", 298), `"truncate":false`)).get("error.code").Str, "context_length_exceeded")
	embed := func(text, fields string) string {
		return f.sendOK("/v1/embeddings", buildBody(text, fields)).get("data.0.embedding").Raw
	}
	assertEqual(t, embed("red green blue black", `"truncate_prompt_tokens":4`), embed("red green", ""))
	assertEqual(t, embed("red green blue black", `"truncate_prompt_tokens":4,"truncation_side":"left"`), embed("blue black", ""))
	assertEqual(t, embed(strings.Repeat("a ", 298), `"truncate":true`), embed(strings.Repeat("a ", 254), ""))
	f.server.Pool.ListLoaded()[0].File.Metadata["sentence_transformers.max_seq_length"] = int64(5)
	assertEqual(t, embed("red green blue black", ""), embed("red green blue", ""))
	assertContains(t, f.send("/v1/embeddings", buildDefaultBody(`"truncate_prompt_tokens":2`)).body, "truncate_prompt_tokens: is 2, must be -1 or in [3, 256]")
	assertContains(t, f.send(chatPath, buildDefaultBody("")).body, "does not generate text")

	ranked := f.sendOK("/v1/rerank", fmt.Sprintf(`{"model":%q,"query":"Did interest rates go up?","documents":%s,"top_n":1,"return_documents":true}`, ranker, plainjson.Marshal(texts)))
	assertEqual(t, ranked.get("results.#.[index,document.text]").Value(), list(list(1, texts[1])))
	score := func(document, fields string) float64 {
		return f.sendOK("/v1/rerank", fmt.Sprintf(`{"model":%q,"query":"red","documents":[%q]%s}`, ranker, document, fields)).get("results.0.relevance_score").Num
	}
	assertEqual(t, score("red green blue", `,"truncate_prompt_tokens":6`), score("red green", ""))
}

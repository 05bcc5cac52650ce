package inference_test

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/inference"
	"github.com/archhost/archhost/host/internal/author"
	"github.com/archhost/archhost/host/internal/plugin"
)

var chatModelPath, embeddingModelPath string

// TestMain does not call worker.Main, as no program that uses the API does.
func TestMain(m *testing.M) {
	directory := must(os.MkdirTemp("", "inference"))
	defer os.RemoveAll(directory)
	registry := must(plugin.Open(plugin.Options{}))
	writeModel := func(architecture string) string {
		path := filepath.Join(directory, architecture+".gguf")
		if err := author.WriteTinyModel(context.Background(), must(registry.Find(context.Background(), architecture, "")), path); err != nil {
			log.Panic(err)
		}
		return path
	}
	chatModelPath = writeModel("llama")
	embeddingModelPath = writeModel("bert")
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openModel(t *testing.T, path string) *inference.Model {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // the model must outlive the context of Open
	model := must(inference.Open(ctx, path, inference.Options{Device: "cpu", Threads: 1}))
	t.Cleanup(func() {
		if err := model.Close(); err != nil {
			t.Error(err)
		}
	})
	return model
}

// collectEvents returns the last event, with the text of all of them.
func collectEvents(events iter.Seq2[inference.Event, error]) (last inference.Event, err error) {
	for event, err := range events {
		if err != nil {
			return last, err
		}
		event.Text = last.Text + event.Text
		last = event
	}
	return last, nil
}

func postJSON(t *testing.T, model *inference.Model, path, body string) gjson.Result {
	response := httptest.NewRecorder()
	model.Handler(inference.HandlerOptions{}).ServeHTTP(response, httptest.NewRequest(http.MethodPost, "http://localhost"+path, strings.NewReader(body)))
	if response.Code != http.StatusOK {
		t.Fatalf("%s: status %d: %s", path, response.Code, response.Body)
	}
	return gjson.Parse(response.Body.String())
}

var userMessage = []inference.Message{{Role: "user", Content: "hello"}}

func TestResultsEqualThoseOfTheHTTPAPI(t *testing.T) {
	model := openModel(t, chatModelPath)
	options := inference.GenerateOptions{
		MaxTokens: 16, Grammar: "root ::= [a-z]{40}",
		Sampling: inference.Sampling{Seed: new(uint64(7)), Temperature: new(float32(2)), TopK: new(5), TopP: new(float32(1)), MinP: new(float32(0))},
	}
	const fields = `"max_tokens":16,"grammar":"root ::= [a-z]{40}","seed":7,"temperature":2,"top_k":5}`
	call := inference.ToolCall{ID: "1", Name: "f", Arguments: `{"x":1}`}
	messages := append(slices.Clone(userMessage),
		inference.Message{Role: "assistant", ToolCalls: []inference.ToolCall{call}}, inference.Message{Role: "tool", ToolCallID: "1", Content: "two"})
	const messagesJSON = `[{"role":"user","content":"hello"},` +
		`{"role":"assistant","tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"{\"x\":1}"}}]},` +
		`{"role":"tool","tool_call_id":"1","content":"two"}]`
	for _, test := range []struct {
		events               iter.Seq2[inference.Event, error]
		path, body, textPath string
	}{
		{model.Generate(t.Context(), "hello", options), "/v1/completions", `{"prompt":"hello",`, "choices.0.text"},
		{
			model.Chat(t.Context(), messages, inference.ChatOptions{GenerateOptions: options}),
			"/v1/chat/completions", `{"messages":` + messagesJSON + ",", "choices.0.message.content",
		},
	} {
		actual := must(collectEvents(test.events))
		expected := postJSON(t, model, test.path, test.body+fields)
		if len(actual.Text) != 16 || actual.Text != expected.Get(test.textPath).Str || actual.Usage.PromptTokens != int(expected.Get("usage.prompt_tokens").Int()) {
			t.Errorf("%s: got %+v, expected %s", test.path, actual, expected)
		}
	}

	embedder := openModel(t, embeddingModelPath)
	var expected [][]float32
	response := postJSON(t, embedder, "/v1/embeddings", `{"input":["a cat","</s>"]}`)
	if err := json.Unmarshal([]byte(response.Get("data.#.embedding").Raw), &expected); err != nil {
		t.Fatal(err)
	}
	if actual := must(embedder.Embed(t.Context(), []string{"a cat", "</s>"}, inference.EmbedOptions{})); !reflect.DeepEqual(actual, expected) {
		t.Errorf("got the embeddings %v, expected %v", actual, expected)
	}
}

func TestCacheScopeIsolatesPrompts(t *testing.T) {
	model := openModel(t, chatModelPath)
	for _, test := range []struct {
		scope     string
		expectHit bool
	}{{"a", false}, {"a", true}, {"b", false}} {
		last := must(collectEvents(model.Generate(t.Context(), strings.Repeat("text ", 40), inference.GenerateOptions{MaxTokens: 1, CacheScope: test.scope})))
		if (last.Usage.CachedTokens > 0) != test.expectHit {
			t.Errorf("scope %s: %d cached tokens, expected a hit: %t", test.scope, last.Usage.CachedTokens, test.expectHit)
		}
	}
}

func TestInvalidInputIsRejectedByName(t *testing.T) {
	ctx := t.Context()
	model := openModel(t, chatModelPath)
	getError := func(_ any, err error) error { return err }
	open := func(o inference.Options) error { return getError(inference.Open(ctx, chatModelPath, o)) }
	generate := func(o inference.GenerateOptions) error { return getError(collectEvents(model.Generate(ctx, "a", o))) }
	chat := func(o inference.ChatOptions) error { return getError(collectEvents(model.Chat(ctx, userMessage, o))) }
	for expected, err := range map[string]error{
		"absent.gguf":         getError(inference.Open(ctx, filepath.Join(t.TempDir(), "absent.gguf"), inference.Options{})),
		"Threads is -1":       open(inference.Options{Threads: -1}),
		"DraftTokens is 65":   open(inference.Options{DraftTokens: new(65)}),
		`"q4"`:                open(inference.Options{ValueCacheType: "q4"}),
		`"tpu"`:               open(inference.Options{Device: "tpu"}),
		"MaxTokens is -1":     generate(inference.GenerateOptions{MaxTokens: -1}),
		"top_p is 2":          generate(inference.GenerateOptions{Sampling: inference.Sampling{TopP: new(float32(2))}}),
		"Schema:":             generate(inference.GenerateOptions{Schema: json.RawMessage("{")}),
		"Schema and Grammar":  generate(inference.GenerateOptions{Schema: json.RawMessage("{}"), Grammar: `root ::= "a"`}),
		"messages is empty":   getError(collectEvents(model.Chat(ctx, nil, inference.ChatOptions{}))),
		"Tools[0].Parameters": chat(inference.ChatOptions{Tools: []inference.Tool{{Name: "f", Parameters: json.RawMessage("{")}}}),
		"TemplateVariables":   chat(inference.ChatOptions{TemplateVariables: map[string]any{"f": func() {}}}),
		"tokens[1] is -1":     getError(model.Detokenize(ctx, []int32{1, -1})),
		"does not generate":   getError(collectEvents(openModel(t, embeddingModelPath).Generate(ctx, "a", inference.GenerateOptions{}))),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got the error %v, expected one with %s", err, expected)
		}
	}
	if err := open(inference.Options{MemoryBytes: 1}); !errors.Is(err, inference.ErrOutOfMemory) {
		t.Errorf("got the error %v, expected ErrOutOfMemory", err)
	}
}

func TestLongTextIsRejectedOrTruncated(t *testing.T) {
	model := openModel(t, embeddingModelPath)
	texts := []string{strings.Repeat("a", model.Info().ContextLength+1)}
	_, err := model.Embed(t.Context(), texts, inference.EmbedOptions{})
	if overflow, ok := errors.AsType[*inference.ContextLengthError](err); !ok || overflow.Context != model.Info().ContextLength {
		t.Errorf("got the error %v, expected a ContextLengthError", err)
	}
	if vectors, err := model.Embed(t.Context(), texts, inference.EmbedOptions{Truncate: new(true)}); len(vectors) != 1 {
		t.Errorf("got %d vectors and the error %v, expected one vector", len(vectors), err)
	}
}

func TestCloseFollowsAbandonedAndCanceledCalls(t *testing.T) {
	model := openModel(t, chatModelPath)
	endless := inference.GenerateOptions{Grammar: `root ::= "a" root`}
	for range model.Generate(t.Context(), "a", endless) {
		break
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := collectEvents(model.Generate(ctx, "a", endless)); !errors.Is(err, context.Canceled) {
		t.Errorf("got the error %v, expected context.Canceled", err)
	}
	if err := errors.Join(model.CheckHealth(t.Context()), model.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := collectEvents(model.Chat(t.Context(), userMessage, inference.ChatOptions{})); !errors.Is(err, inference.ErrClosed) {
		t.Errorf("got the error %v, expected ErrClosed", err)
	}
}

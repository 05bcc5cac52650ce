package inference_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/archhost/archhost/host/inference"
)

// The examples run on tiny models with random weights, in which each byte is a token. Use a reference such
// as hf:HuggingFaceTB/SmolLM2-135M-Instruct in place of chatModelPath.

func Example() {
	ctx := context.Background()
	model, err := inference.Open(ctx, chatModelPath, inference.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()

	messages := []inference.Message{{Role: "user", Content: "What is the capital of France?"}}
	var options inference.ChatOptions
	options.Schema = json.RawMessage(`{"enum": ["Paris"]}`)
	for event, err := range model.Chat(ctx, messages, options) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Print(event.Text)
	}
	// Output: "Paris"
}

func ExampleModel_Generate() {
	ctx := context.Background()
	model, err := inference.Open(ctx, chatModelPath, inference.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()

	options := inference.GenerateOptions{MaxTokens: 8, Grammar: `root ::= [a-z]{20}`, Sampling: inference.Sampling{TopK: new(5)}}
	for event, err := range model.Generate(ctx, "Once upon a time", options) {
		if err != nil {
			log.Panic(err)
		}
		if event.FinishReason != "" {
			fmt.Println(event.FinishReason, event.Usage.GeneratedTokens)
		}
	}
	// Output: length 8
}

func ExampleModel_Chat_tools() {
	ctx := context.Background()
	model, err := inference.Open(ctx, chatModelPath, inference.Options{ContextLength: 2048})
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()

	messages := []inference.Message{{Role: "user", Content: "How warm is it in Paris?"}}
	options := inference.ChatOptions{RequireToolCall: true, Tools: []inference.Tool{{
		Name: "get_temperature", Strict: true,
		Parameters: json.RawMessage(`{"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"], "additionalProperties": false}`),
	}}}
	for event, err := range model.Chat(ctx, messages, options) {
		if err != nil {
			log.Panic(err)
		}
		if call := event.ToolCall; call != nil {
			var arguments struct{ City string }
			if err := json.Unmarshal([]byte(call.Arguments), &arguments); err != nil {
				log.Panic(err)
			}
			fmt.Println(call.Name, arguments.City)
			// The next Chat continues from the call and its result.
			messages = append(messages,
				inference.Message{Role: "assistant", ToolCalls: []inference.ToolCall{*call}},
				inference.Message{Role: "tool", ToolCallID: call.ID, Content: "18 °C"})
			break
		}
	}
	fmt.Println(len(messages), "messages")
	// Output:
	// get_temperature Paris
	// 3 messages
}

func ExampleModel_Embed() {
	ctx := context.Background()
	model, err := inference.Open(ctx, embeddingModelPath, inference.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()

	vectors, err := model.Embed(ctx, []string{"a cat", "a cat"}, inference.EmbedOptions{})
	if err != nil {
		log.Panic(err)
	}
	var cosine float32
	for i := range vectors[0] {
		cosine += vectors[0][i] * vectors[1][i]
	}
	fmt.Printf("%.3f\n", cosine)
	// Output: 1.000
}

func ExampleModel_Tokenize() {
	ctx := context.Background()
	model, err := inference.Open(ctx, chatModelPath, inference.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()

	tokens, err := model.Tokenize(ctx, "</s>", inference.TokenizeOptions{ParseSpecial: true})
	if err != nil {
		log.Panic(err)
	}
	text, err := model.Detokenize(ctx, tokens)
	fmt.Println(len(tokens), text, err)
	// Output: 1 </s> <nil>
}

func ExampleModel_Handler() {
	model, err := inference.Open(context.Background(), chatModelPath, inference.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()

	mux := http.NewServeMux()
	mux.Handle("/llm/", http.StripPrefix("/llm", model.Handler(inference.HandlerOptions{APIKeys: []string{"secret"}})))

	for _, key := range []string{"secret", "wrong"} {
		request := httptest.NewRequest(http.MethodGet, "http://localhost/llm/v1/models", nil)
		request.Header.Set("Authorization", "Bearer "+key)
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, request)
		fmt.Println(response.Code)
	}
	// Output:
	// 200
	// 401
}

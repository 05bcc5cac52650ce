package timing

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/model/hub"
	"github.com/archhost/archhost/host/internal/testtext"
	"github.com/archhost/archhost/internal/testenv"
)

const (
	smallModel = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
	largeModel = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
	embedder   = "hf:sentence-transformers/all-MiniLM-L6-v2"
	reranker   = "hf:cross-encoder/ms-marco-MiniLM-L6-v2"
)

func downloadModel(b *testing.B, ref string) string {
	testenv.RequireDownloads(b)
	return must(hub.Resolve(b.Context(), ref, io.Discard))
}

func convertModel(b *testing.B, host, model, format string) string {
	path := filepath.Join(b.TempDir(), format+".gguf")
	testenv.Run(b, host, "convert", model, path, "--type", format)
	return path
}

// buildAgentModel converts the small model to Q8_0, with what some routes need: a chat template with tool
// calls, and fill-in-the-middle tokens.
func buildAgentModel(b *testing.B, host string) string {
	dir := b.TempDir()
	from := downloadModel(b, smallModel)
	for _, name := range []string{"config.json", "tokenizer_config.json", "model.safetensors"} {
		panicOnError(os.Symlink(filepath.Join(from, name), filepath.Join(dir, name)))
	}
	panicOnError(os.Symlink(testenv.FindSharedData(b, "data", "templates", "Qwen-Qwen2.5-7B-Instruct.jinja"), filepath.Join(dir, "chat_template.jinja")))
	renamed := strings.NewReplacer("<issue_start>", "<|fim_prefix|>", "<issue_comment>", "<|fim_suffix|>", "<issue_closed>", "<|fim_middle|>")
	vocabulary := string(must(os.ReadFile(filepath.Join(from, "tokenizer.json"))))
	panicOnError(os.WriteFile(filepath.Join(dir, "tokenizer.json"), []byte(renamed.Replace(vocabulary)), 0o600))
	return convertModel(b, host, dir, "q8_0")
}

// corpus is real code with its comments, which nothing here was tuned to.
type corpus string

func readCorpus(b *testing.B) corpus { return corpus(testtext.ReadGoFiles(b, "src/net", ".go")) }

// getPassage returns about size bytes. Different numbers give different passages.
func (c corpus) getPassage(number, size int) string {
	start := number * 7919 % len(c)
	return strings.ToValidUTF8(strings.Repeat(string(c), 1+(start+size-1)/len(c))[start:start+size], "")
}

func (c corpus) getPassages(first, count, size int) (texts []string) {
	for i := range count {
		texts = append(texts, c.getPassage(first*count+i, size/2+i*37%size))
	}
	return texts
}

type object = map[string]any

// buildSchema returns the JSON schema of an object with properties of common types. Their names depend on number.
func buildSchema(number, properties int) object {
	kinds := []object{
		{"type": "string", "maxLength": 40},
		{"type": "integer", "minimum": 1, "maximum": 5000},
		{"type": "string", "enum": []string{"read", "write", "append"}},
		{"type": "array", "items": object{"type": "string"}, "maxItems": 4},
		{"type": "boolean"},
	}
	fields := object{}
	required := []string{}
	for i := range properties {
		name := fmt.Sprintf("field_%d_%03d", number, i)
		fields[name] = kinds[i%len(kinds)]
		required = append(required, name)
	}
	return object{"type": "object", "properties": fields, "required": required, "additionalProperties": false}
}

// conversation is an agent transcript: a question, tool calls with their results, and a new question.
type conversation struct {
	corpus
	tools, calls, resultBytes int
}

const instructions = "You are a careful programmer. Use the tools to answer."

func (c conversation) buildQuestion(round int) string {
	return fmt.Sprint(round, ": what does this do? ", c.getPassage(round, 60))
}

func (c conversation) buildTool(i int) (name, description string, parameters object) {
	return fmt.Sprint("tool_", i), c.getPassage(i, 120), buildSchema(i, 3)
}

func buildToolCall(i int) (id string, arguments object) {
	return fmt.Sprint("call_", i), object{"field_0_000": fmt.Sprint("file", i, ".go")}
}

func (c conversation) buildChatBody(round int) object {
	messages := []object{{"role": "system", "content": instructions}, {"role": "user", "content": c.buildQuestion(0)}}
	tools := []object{}
	for i := range c.calls {
		id, arguments := buildToolCall(i)
		function := object{"name": "tool_0", "arguments": string(encodeJSON(arguments))}
		messages = append(messages,
			object{"role": "assistant", "content": "", "tool_calls": []object{{"id": id, "type": "function", "function": function}}},
			object{"role": "tool", "tool_call_id": id, "content": c.getPassage(i, c.resultBytes)})
	}
	for i := range c.tools {
		name, description, parameters := c.buildTool(i)
		tools = append(tools, object{"type": "function", "function": object{"name": name, "description": description, "parameters": parameters}})
	}
	return object{"messages": append(messages, object{"role": "user", "content": c.buildQuestion(round)}), "tools": tools, "max_tokens": 1}
}

func (c conversation) buildMessagesBody(round int) object {
	messages := []object{{"role": "user", "content": c.buildQuestion(0)}}
	tools := []object{}
	for i := range c.calls {
		id, arguments := buildToolCall(i)
		messages = append(messages,
			object{"role": "assistant", "content": []object{{"type": "tool_use", "id": id, "name": "tool_0", "input": arguments}}},
			object{"role": "user", "content": []object{{"type": "tool_result", "tool_use_id": id, "content": c.getPassage(i, c.resultBytes)}}})
	}
	for i := range c.tools {
		name, description, parameters := c.buildTool(i)
		tools = append(tools, object{"name": name, "description": description, "input_schema": parameters})
	}
	messages = append(messages, object{"role": "user", "content": c.buildQuestion(round)})
	return object{"system": instructions, "messages": messages, "tools": tools, "max_tokens": 1}
}

func (c conversation) buildResponsesBody(round int) object {
	items := []object{{"role": "user", "content": c.buildQuestion(0)}}
	tools := []object{}
	for i := range c.calls {
		id, arguments := buildToolCall(i)
		items = append(items,
			object{"type": "function_call", "call_id": id, "name": "tool_0", "arguments": string(encodeJSON(arguments))},
			object{"type": "function_call_output", "call_id": id, "output": c.getPassage(i, c.resultBytes)})
	}
	for i := range c.tools {
		name, description, parameters := c.buildTool(i)
		tools = append(tools, object{"type": "function", "name": name, "description": description, "parameters": parameters, "strict": false})
	}
	items = append(items, object{"role": "user", "content": c.buildQuestion(round)})
	return object{"instructions": instructions, "input": items, "tools": tools, "max_output_tokens": 1}
}

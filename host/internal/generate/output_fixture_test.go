package generate

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/host/internal/text/toolcall"
	"github.com/archhost/archhost/internal/worker"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/plugins/syntax"
	"github.com/archhost/archhost/sdk"
)

func TestMain(m *testing.M) {
	worker.Main()
	m.Run()
}

// Templates. The comments hold the strings by which a syntax is detected.
const (
	turnsTemplate = `{% for m in messages %}<|im_start|>{{ m.role }}:{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}` +
		`{{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}`
	hermesTemplate    = turnsTemplate + `{{ tools | tojson if tools }}{# <tool_call> arguments #}`
	coderTemplate     = turnsTemplate + `{# <tool_call> <function= <parameter= #}`
	glmTemplate       = turnsTemplate + `{# <tool_call> <arg_key> #}`
	attributeTemplate = turnsTemplate + `{# <function name= <param name= #}`
)

var markerVocabulary = []string{"<think>", "</think>", "<tool_call>", "</tool_call>"}

// unusedProgram stands in for the device: these tests use the engine only for its limits.
type unusedProgram struct{ devices.Program }

func (unusedProgram) Close() error { return nil }

// newTestGenerator returns a generator whose vocabulary has the bytes, two control tokens and addedTokens.
func newTestGenerator(t *testing.T, template string, addedTokens ...string) *Generator {
	t.Helper()
	const normal, control, userDefined = 1, 3, 4
	var tokens []string
	shifted := rune(256) // GPT-2's byte alphabet maps unprintable bytes to code points from here
	for b := range rune(256) {
		if b > ' ' && b < 127 || b > 160 && b != 173 {
			tokens = append(tokens, string(b))
		} else {
			tokens = append(tokens, string(shifted))
			shifted++
		}
	}
	meta := abi.Metadata{
		"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "qwen2", "tokenizer.ggml.merges": []string{"q z"},
		"tokenizer.ggml.tokens":       slices.Concat(tokens, []string{"<|im_end|>", "<|im_start|>", "qz"}, addedTokens),
		"tokenizer.ggml.token_type":   slices.Concat(slices.Repeat([]int64{normal}, 256), []int64{control, control, normal}, slices.Repeat([]int64{userDefined}, len(addedTokens))),
		"tokenizer.ggml.eos_token_id": int64(endToken), "tokenizer.ggml.add_bos_token": false, "tokenizer.chat_template": template,
	}
	failOnError := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	model := &load.Model{Graph: &abi.Graph{}}
	var err error
	model.Tokenizer, err = tokenizer.New(meta, nil)
	failOnError(err)
	model.Template, err = chat.New(meta)
	failOnError(err)
	t.Cleanup(model.Template.Close)
	architecture, _ := sdk.Find(plugins.All(), "llama")
	architecture.Syntaxes = syntax.All()
	model.Plugin = &plugin.Plugin{Architecture: architecture.Describe()}
	graph, err := architecture.Graph(abi.BuildRequest{Architecture: architecture.Name, Keys: model.Plugin.Architecture.Example, Vocabulary: model.Tokenizer.Size(), NoFile: true})
	failOnError(err)
	config := devices.Config{Outputs: engine.SelectOutputs(graph, false), Context: 1 << 15, MaxSequences: 1, MaxTokens: 512, MaxOutputs: 1}
	config.SetCacheGroups(graph, 1024, 0)
	model.Engine = engine.New(engine.Options{Model: engine.Model{Program: unusedProgram{}, Graph: graph, Config: config, Footprint: devices.Footprint{BlockBytes: []int64{1024}}}})
	t.Cleanup(func() { failOnError(model.Engine.Close()) })
	g, err := New(model)
	failOnError(err)
	return g
}

// completion is the sum of a run's events. Calls has each call's name and arguments.
type completion struct{ Reasoning, Text, Calls, Stop string }

// runScript feeds script to a request as if the model had generated it, with the tokens that the request's
// constraint forces in between. A ¦ in script separates tokens, to spell a marker with ordinary ones.
func runScript(t *testing.T, g *Generator, r Request, script string) completion {
	t.Helper()
	var tokens []int32
	for text := range strings.SplitSeq(script, "¦") {
		encoded, err := g.model.Tokenizer.Encode(text, tokenizer.Options{ParseSpecial: true})
		if err != nil {
			t.Fatal(err)
		}
		tokens = append(tokens, encoded...)
	}
	result, _ := runSampler(t, g, r, newReplaySampler(tokens))
	return result
}

// sampler stands in for the model. It returns the next token, given the constraint's mask or nil.
type sampler func(mask []uint32) int32

// endToken is the ID of <|im_end|>.
const endToken = 256

func newReplaySampler(tokens []int32) sampler {
	tokens = append(slices.Clone(tokens), endToken)
	return func([]uint32) int32 {
		token := tokens[0]
		tokens = tokens[1:]
		return token
	}
}

func isInMask(mask []uint32, token int32) bool {
	return mask == nil || mask[token/32]>>(token%32)&1 == 1
}

// runSampler runs a request until a stop token. It asks sample for each token that the constraint does not force.
func runSampler(t *testing.T, g *Generator, r Request, sample sampler) (result completion, calls []toolcall.Call) {
	t.Helper()
	if r.Messages == nil && r.Prompt == nil {
		r.Messages = []chat.Message{{Role: "user", Content: "hi"}}
	}
	prepared, err := g.Prepare(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	constraint, closeConstraint, err := prepared.startConstraint()
	if err != nil {
		t.Fatal(err)
	}
	defer closeConstraint()

	var output []byte
	processor := prepared.newOutputProcessor(t.Context(), func(event Event, err error) bool {
		if err != nil {
			t.Fatalf("after %q: %v", output, err)
		}
		result.Reasoning += event.Reasoning
		result.Text += event.Text
		if event.Call != nil {
			result.Calls += event.Call.Name + event.Call.Arguments
			calls = append(calls, *event.Call)
		}
		if event.Done != nil {
			result.Stop = event.Done.StopString
		}
		return true
	})
	for !processor.done {
		var mask []uint32
		if constraint != nil {
			mask = constraint.Mask()
		}
		var token int32
		if reasoning, ok := constraint.(*reasoningConstraint); ok && len(reasoning.forcedTokens) > 0 {
			token = reasoning.forcedTokens[0]
		} else {
			token = sample(mask)
		}
		if !isInMask(mask, token) {
			t.Fatalf("the constraint rejects %q after %q", g.model.Tokenizer.Piece(token), output)
		}
		output = append(output, g.model.Tokenizer.Piece(token)...)
		event := engine.Event{Tokens: []int32{token}}
		if g.model.Tokenizer.IsStop(token) {
			event.Finish = engine.FinishStop
		} else if constraint != nil {
			if err := constraint.Accept(token); err != nil {
				t.Fatal(err)
			}
		}
		processor.processEvent(event)
	}
	t.Logf("output: %q", output)
	return result, calls
}

func defineTool(name, parameters string) json.RawMessage {
	return json.RawMessage(`{"type": "function", "function": {"name": "` + name + `", "parameters": ` + parameters + `}}`)
}

package server

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/model/modelfile"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/plugins"
	"github.com/archhost/archhost/plugins/syntax"
	"github.com/archhost/archhost/sdk"
)

// plainTemplate has no tools and no reasoning; agentTemplate has both.
const (
	plainTemplate = `{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}` +
		`{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}`
	agentTemplate = `{% if tools %}<|im_start|>tools:{{ tools | tojson }}<|im_end|>{% endif %}` +
		`{% for m in messages %}<|im_start|>{{ m.role }}:{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}` +
		`{% for c in m.tool_calls or [] %}<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}</tool_call>` +
		`{% endfor %}<|im_end|>{% endfor %}` +
		`{% if add_generation_prompt %}<|im_start|>assistant:{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}{% endif %}`
)

// buildTokenizerMetadata returns the metadata of a tokenizer whose first 256 tokens are the bytes.
func buildTokenizerMetadata(template string) abi.Metadata {
	const normal, control, added = 1, 3, 4
	var tokens []string
	var kinds []int64
	add := func(kind int64, texts ...string) {
		tokens = append(tokens, texts...)
		kinds = append(kinds, slices.Repeat([]int64{kind}, len(texts))...)
	}
	for b, shifted := rune(0), rune(256); b < 256; b++ {
		if b > ' ' && b < 127 || b > 160 && b != 173 {
			add(normal, string(b))
		} else {
			add(normal, string(shifted))
			shifted++
		}
	}
	add(control, "<|im_end|>", "<|im_start|>", "<s>", "<|eot_id|>", "<|user|>", "<|python_tag|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
	add(control, "<think>", "</think>")
	add(added, "<tool_call>", "</tool_call>")
	add(normal, "aE", "Db", "?Ċ")
	return abi.Metadata{
		"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "qwen2", "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds,
		"tokenizer.ggml.merges": []string{"a E", "D b", "? Ċ"}, "tokenizer.ggml.eos_token_id": int64(endToken),
		"tokenizer.ggml.bos_token_id": int64(endToken + 2), "tokenizer.ggml.add_bos_token": false, "tokenizer.chat_template": template,
	}
}

const endToken = 256

// scriptedProgram is a device program that outputs scripted tokens under the real engine. If the token mask
// forbids the next one, it samples an allowed token instead.
type scriptedProgram struct {
	template string // agentTemplate when empty
	context  int
	parallel int
	// stepGate, unless nil, blocks each step until it receives or is closed.
	stepGate chan struct{}

	mu              sync.Mutex
	tokenizer       *tokenizer.Tokenizer
	scripts         [][]int32 // for the next completions; the last one repeats
	prompts         [][]int32
	sampling        devices.Sampling // of the latest token
	failure         error
	pages           map[int32]*page
	remainingByHash map[uint64][]int32 // the rest of the script after the tokens with this hash
	random          *rand.Rand
}

type page [devices.PageTokens]struct {
	token int32
	hash  uint64 // of the tokens up to here
}

func (p *scriptedProgram) openModel(t testing.TB) *load.Model {
	meta := buildTokenizerMetadata(cmp.Or(p.template, agentTemplate))
	p.tokenizer = must(tokenizer.New(meta, nil))
	p.pages = map[int32]*page{}
	p.remainingByHash = map[uint64][]int32{}
	p.random = rand.New(rand.NewPCG(1, 2))
	arch, _ := sdk.Find(plugins.All(), "llama")
	described := arch.Describe()
	described.Syntaxes = syntax.All()
	graph := must(arch.Graph(abi.BuildRequest{Architecture: arch.Name, Keys: described.Example, Vocabulary: p.tokenizer.Size(), NoFile: true}))
	config := devices.Config{
		Outputs: engine.SelectOutputs(graph, false), Context: cmp.Or(p.context, 4096), MaxSequences: cmp.Or(p.parallel, 4),
		MaxTokens: 512, MaxOutputs: 64,
	}
	config.SetCacheGroups(graph, 8192, 0)
	model := engine.Model{Program: p, Graph: graph, Config: config, Footprint: devices.Footprint{BlockBytes: []int64{1024}}, Cache: engine.CacheBudget{Pages: 4096}}
	e := engine.New(engine.Options{Model: model, StopTokens: p.tokenizer.Stops(), MaxQueue: 1})
	t.Cleanup(func() { _ = e.Close() })
	return &load.Model{
		Name: "scripted", File: &modelfile.File{}, Graph: graph, Tokenizer: p.tokenizer, Template: must(chat.New(meta)), Engine: e,
		Plugin:   &plugin.Plugin{Module: &plugin.Module{Path: plugin.BuiltIn}, Architecture: described},
		Sampling: engine.DefaultSampling(), Placement: []load.Part{{Device: "cpu", Runs: "everything", Weights: 3 << 20}},
	}
}

// setOutputs sets the texts of the next completions.
func (p *scriptedProgram) setOutputs(texts ...string) {
	scripts := make([][]int32, len(texts))
	for i, text := range texts {
		scripts[i] = must(p.tokenizer.Encode(text, tokenizer.Options{ParseSpecial: true}))
	}
	p.setOutputTokens(scripts...)
}

func (p *scriptedProgram) setOutputTokens(scripts ...[]int32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scripts = scripts
}

func (p *scriptedProgram) getLastPromptTokens() []int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.prompts[len(p.prompts)-1]
}

// getLastPrompt returns the latest prompt that the program received.
func (p *scriptedProgram) getLastPrompt() string { return p.tokenizer.Decode(p.getLastPromptTokens()) }

func (p *scriptedProgram) getLastSampling() devices.Sampling {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sampling
}

func (p *scriptedProgram) setStepError(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failure = err
}

func hashToken(hash uint64, token int32) uint64 {
	return (hash+uint64(token)+1)*0x9e3779b97f4a7c15 ^ hash>>29
}

func (p *scriptedProgram) Step(b *devices.Batch) (*devices.Result, error) {
	if p.stepGate != nil {
		<-p.stepGate
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	result := &devices.Result{}
	for _, s := range b.Sequences {
		var hash uint64
		if before := s.Position - 1; before >= 0 {
			hash = p.page(s.PageTables[0][before/devices.PageTokens])[before%devices.PageTokens].hash
		}
		for i, token := range s.Tokens {
			hash = hashToken(hash, token)
			stored := &p.page(s.PageTables[0][(s.Position+i)/devices.PageTokens])[(s.Position+i)%devices.PageTokens]
			stored.token = token
			stored.hash = hash
		}
		if s.Outputs > 0 {
			result.Choices = append(result.Choices, p.sampleToken(s, hash, b.Sampling[len(result.Choices)]))
		}
	}
	return result, p.failure
}

func (p *scriptedProgram) sampleToken(s devices.Sequence, hash uint64, sampling devices.Sampling) devices.Choice {
	script, inProgress := p.remainingByHash[hash]
	if !inProgress {
		prompt := make([]int32, s.Position+len(s.Tokens))
		for i := range prompt {
			prompt[i] = p.page(s.PageTables[0][i/devices.PageTokens])[i%devices.PageTokens].token
		}
		p.prompts = append(p.prompts, prompt)
		if len(p.scripts) > 0 {
			script = p.scripts[0]
			p.scripts = p.scripts[min(1, len(p.scripts)-1):]
		}
	}
	token := int32(endToken)
	if len(script) > 0 {
		token = script[0]
	}
	if token == devices.NonFinite {
		return devices.Choice{Token: token}
	}
	allowed := func(t int32) bool { return sampling.Mask == nil || sampling.Mask[t/32]>>(t%32)&1 == 1 }
	if allowed(token) {
		script = script[min(1, len(script)):]
	}
	for !allowed(token) {
		token = p.random.Int32N(int32(p.tokenizer.Size()))
	}
	p.remainingByHash[hashToken(hash, token)] = script
	p.sampling = sampling
	p.sampling.Adjust = slices.Clone(sampling.Adjust)
	top := []devices.TokenLogprob{{Token: token, Logprob: -0.25}, {Token: 0xE6, Logprob: -2}}
	return devices.Choice{Token: token, Logprob: -0.25, Top: top[:min(sampling.TopLogprobs, len(top))]}
}

func (p *scriptedProgram) page(index int32) *page {
	if p.pages[index] == nil {
		p.pages[index] = new(page)
	}
	return p.pages[index]
}

func (p *scriptedProgram) Copy(_ int, to, from int32) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	*p.page(to) = *p.page(from)
	return nil
}

func (p *scriptedProgram) Close() error { return nil }

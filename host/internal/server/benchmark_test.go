package server

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/server/api"
	"github.com/archhost/archhost/host/internal/testtext"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/plainjson"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
	"github.com/archhost/archhost/internal/testenv"
)

// BenchmarkRequest runs on a device that takes no time, and so measures all the rest: client,
// loopback, HTTP layer, template, tokenizer and scheduler.
func BenchmarkRequest(b *testing.B) {
	for _, path := range generationPaths {
		b.Run(path[1:], func(b *testing.B) {
			f := startServer(b, &scriptedProgram{})
			f.setOutputs("x")
			for b.Loop() {
				f.sendOK(path, buildDefaultBody(`"max_tokens":1`))
			}
		})
	}
}

// BenchmarkLongChat is BenchmarkRequest for the twentieth turn of a chat of 20,000 tokens.
func BenchmarkLongChat(b *testing.B) {
	f := startServer(b, &scriptedProgram{template: readPublishedTemplate(b, "Qwen3.5-4B"), context: 32768})
	text := testtext.ReadGoFiles(b, "src/bufio", ".go")
	var messages []map[string]string
	for i := range 39 {
		messages = append(messages, map[string]string{"role": []string{"user", "assistant"}[i%2], "content": text[i*500:][:500]})
	}
	body := fmt.Sprintf(`{"max_tokens":1,"messages":%s}`, plainjson.Marshal(messages))
	f.sendOK(chatPath, body)
	for b.Loop() {
		f.sendOK(chatPath, body)
	}
}

const streamedTokens = 2000

// runInLockstep lets the device take a step only when the client has read the token before, so that no
// two share a write.
func runInLockstep(b *testing.B, p *scriptedProgram, request func() io.ReadCloser) {
	p.setOutputs(strings.Repeat("~", streamedTokens))
	buffer := make([]byte, 64<<10)
	for b.Loop() {
		body := request()
		for range streamedTokens {
			p.stepGate <- struct{}{}
			for n := 0; !bytes.Contains(buffer[:n], []byte("~")); {
				var err error
				n, err = body.Read(buffer)
				if n == 0 {
					b.Fatal(err)
				}
			}
		}
		must(io.Copy(io.Discard, body))
		body.Close()
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/1e3/float64(b.N*streamedTokens), "µs/token")
}

// BenchmarkStreamedToken has the case "socket" as its lower bound: the engine's tokens written to a bare
// TCP connection, with no text or HTTP layer at either end.
func BenchmarkStreamedToken(b *testing.B) {
	b.Run("socket", func(b *testing.B) {
		p := &scriptedProgram{stepGate: make(chan struct{}, 1)}
		model := p.openModel(b)
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		defer listener.Close()
		runInLockstep(b, p, func() io.ReadCloser {
			go func() {
				connection := must(listener.Accept())
				defer connection.Close()
				for event, err := range model.Engine.Generate(b.Context(), engine.Request{Prompt: []int32{1}, MaxTokens: streamedTokens}) {
					for range must(event, err).Tokens {
						must(io.WriteString(connection, "~"))
					}
				}
			}()
			return must(net.Dial("tcp", listener.Addr().String()))
		})
	})
	for _, path := range generationPaths {
		b.Run(path[1:], func(b *testing.B) {
			f := startServer(b, &scriptedProgram{stepGate: make(chan struct{}, 1)})
			runInLockstep(b, f.scriptedProgram, func() io.ReadCloser {
				return f.openStream(path, buildDefaultBody(fmt.Sprintf(`"stream":true,"max_tokens":%d`, streamedTokens)))
			})
		})
	}
}

// BenchmarkLargeToolList renders and tokenizes 100 KB of tools with real templates and a real vocabulary.
func BenchmarkLargeToolList(b *testing.B) {
	var request generate.Request
	for size := 0; size < 100_000; size += len(request.Tools[len(request.Tools)-1]) {
		n := len(request.Tools)
		var properties []string
		for i := range 6 {
			properties = append(properties, fmt.Sprintf(`"option_%d":{"type":"string","description":"Which part %d of the workspace to search; leave it out for all.","maxLength":%d}`, i, n, 100*i))
		}
		request.Tools = append(request.Tools, api.EncodeFunctionTool(fmt.Sprint("tool_", n), strings.Repeat("Searches files for a pattern, and lists the matching lines. ", 6),
			json.RawMessage(`{"type":"object","properties":{`+strings.Join(properties, ",")+`},"required":["option_0"]}`), false))
	}
	gpt2Tokenizer := must(tokenizer.New(testtext.ReadMetadata(b, "gpt-2"), nil))
	for _, name := range []string{"Qwen3.5-4B", "Qwen3-Coder", "GLM-4.7-Flash", "meta-llama-Llama-3.1-8B-Instruct"} {
		b.Run(name, func(b *testing.B) {
			f := startServer(b, &scriptedProgram{}, func(o *Options) {
				o.Open = func(context.Context, string, bool) (*load.Model, error) {
					m := (&scriptedProgram{template: readPublishedTemplate(b, name)}).openModel(b)
					m.Tokenizer = gpt2Tokenizer
					return m, nil
				}
			})
			for i := 0; b.Loop(); i++ {
				request.Messages = []chat.Message{{Role: "user", Content: fmt.Sprint("Question ", i)}}
				if _, err := f.server.Pool.ListLoaded()[0].Generator.CountTokens(b.Context(), request); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkConstrained decodes alternately with and without a schema, on a model that is little more
// than its 151,936 logits. Each round has a new seed.
func BenchmarkConstrained(b *testing.B) {
	const schema = `"json_schema":{"type":"array","minItems":500,"$defs":{"code":{"type":"string","maxLength":24}},"items":` + strictSchema + `}`
	f := startServerForFiles(b, 256, testenv.SynthesizeModel(b, "qwen2", "--set", "V=151936"))
	measureMSPerToken := func(seed int, fields string) float64 {
		return f.sendOK("/v1/completions", buildDefaultBody(fmt.Sprintf(`"max_tokens":100,"ignore_eos":true,"seed":%d,%s`, seed, fields))).get("timings.predicted_per_token_ms").Num
	}
	measureMSPerToken(0, schema)
	var free, constrained float64
	for seed := 1; b.Loop(); seed++ {
		free = free + measureMSPerToken(seed, "")
		constrained = constrained + measureMSPerToken(seed, schema)
	}
	b.ReportMetric(free/float64(b.N), "free-ms/token")
	b.ReportMetric(constrained/float64(b.N), "schema-ms/token")
}

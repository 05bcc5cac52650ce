package timing

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// readPeakMiB returns the server's peak RSS. It needs Linux.
func (s *server) readPeakMiB(b *testing.B) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.pid))
	if err != nil {
		b.Skip(err)
	}
	return must(strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)) / 1024
}

// benchmarkIsolated times a request on a new server, and reports the increase of that server's peak RSS.
func benchmarkIsolated(b *testing.B, host, model string, r request, expectedStatus int) {
	s := startServer(b, host, model, chatFlags...)
	s.newRequestRound(b, request{"", chatPath, conversation{corpus: "warm-up"}.buildChatBody}, http.StatusOK)(0)
	before := s.readPeakMiB(b)
	var times []time.Duration
	for round := 1; b.Loop(); round++ {
		times = append(times, s.newRequestRound(b, r, expectedStatus)(round))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(computeMedianMS(times), "host-ms")
	b.ReportMetric(s.readPeakMiB(b)-before, "MiB")
}

func newChatBody(field string, value any) object {
	return object{"messages": []object{{"role": "user", "content": "Hello"}}, "max_tokens": 1, field: value}
}

// BenchmarkGrowth runs large requests, and then ones of ten times the size.
func BenchmarkGrowth(b *testing.B) {
	host := buildHost(b)
	text := readCorpus(b)
	model := buildAgentModel(b, host)
	const count = "/v1/messages/count_tokens"
	for _, c := range []struct {
		name, path string
		size       int
		body       func(round, size int) object
	}{
		{"text", "/tokenize", 1e6, func(round, n int) object { return object{"content": text.getPassage(round, n)} }},
		{"word", "/tokenize", 2.5e4, func(_, n int) object { return object{"content": strings.Repeat("ab", n/2)} }},
		{"ids", "/detokenize", 2e5, func(round, n int) object { return object{"tokens": generateTokenIDs(round, n)} }},
		{"calls", count, 500, func(round, n int) object { return conversation{text, 1, n, 500}.buildMessagesBody(round) }},
		{"tools", count, 200, func(round, n int) object { return conversation{corpus: text, tools: n}.buildMessagesBody(round) }},
		{"properties", chatPath, 200, func(round, n int) object { return newChatBody("json_schema", buildSchema(round, n)) }},
		{"enum", chatPath, 1000, func(round, n int) object {
			return newChatBody("json_schema", object{"enum": text.getPassages(round, n, 20)})
		}},
		{"offered", chatPath, 3, func(round, n int) object { return conversation{corpus: text, tools: n}.buildChatBody(round) }},
		{"forced", chatPath, 3, func(round, n int) object {
			body := conversation{corpus: text, tools: n}.buildChatBody(round)
			body["tool_choice"] = "required"
			return body
		}},
		{"choices", chatPath, 12, func(_, n int) object { return newChatBody("n", n) }},
		{"markdown", "/markdown", 25e3, func(round, n int) object { return object{"text": text.getPassage(round, n)} }},
	} {
		for _, size := range []int{c.size, 10 * c.size} {
			r := request{c.name, c.path, func(round int) object { return c.body(round, size) }}
			b.Run(fmt.Sprint(c.name, "/", size), func(b *testing.B) { benchmarkIsolated(b, host, model, r, http.StatusOK) })
		}
	}
}

// BenchmarkRejection sends requests that exceed a limit, with bodies of up to the maximum size.
func BenchmarkRejection(b *testing.B) {
	host := buildHost(b)
	text := readCorpus(b)
	model := buildAgentModel(b, host)
	const large = 25e6
	repeatValue := func(n int, value any) []any {
		list := make([]any, n)
		for i := range list {
			list[i] = value
		}
		return list
	}
	nested := func(depth int, key string) (value object) {
		for range depth {
			value = object{key: value}
		}
		return value
	}
	newUserMessage := func(content string) object {
		return newChatBody("messages", []object{{"role": "user", "content": content}})
	}
	for _, r := range []request{
		{"nesting", chatPath, func(int) object { return newChatBody("x", nested(5000, "x")) }},
		{"values", chatPath, func(int) object { return newChatBody("messages", repeatValue(8e6, 0)) }},
		{"messages", chatPath, func(int) object {
			return newChatBody("messages", repeatValue(5e5, object{"role": "user", "content": "a"}))
		}},
		{"nulls", chatPath, func(int) object { return newChatBody("messages", repeatValue(2e6, nil)) }},
		{"messages/100000", chatPath, func(int) object {
			return newChatBody("messages", repeatValue(1e5, object{"role": "user", "content": "a"}))
		}},
		{"chat", chatPath, func(round int) object { return newUserMessage(text.getPassage(round, large)) }},
		{"prompt", "/completion", func(round int) object { return object{"prompt": text.getPassage(round, large)} }},
		{"word", "/completion", func(int) object { return object{"prompt": strings.Repeat("ab", large/2)} }},
		{"ids", "/completion", func(round int) object { return object{"prompt": generateTokenIDs(round, 2e6)} }},
		{"prompts", "/v1/completions", func(int) object { return object{"prompt": repeatValue(2e6, "a")} }},
		{"inputs", "/v1/embeddings", func(int) object { return object{"input": repeatValue(2e6, "a")} }},
		{"query", "/v1/rerank", func(round int) object {
			return object{"query": text.getPassage(round, 1e6), "documents": repeatValue(2048, "a")}
		}},
		{"stops", chatPath, func(int) object { return newChatBody("stop", repeatValue(2e6, "a")) }},
		{"grammar", chatPath, func(int) object { return newChatBody("grammar", "root ::="+strings.Repeat(" [a]", large/4)) }},
		{"schema", chatPath, func(round int) object { return newChatBody("json_schema", buildSchema(round, 200_000)) }},
		{"schema/100000", chatPath, func(round int) object { return newChatBody("json_schema", buildSchema(round, 100_000)) }},
		{"markdown", "/markdown", func(round int) object { return object{"text": text.getPassage(round, large)} }},
	} {
		b.Run(r.name, func(b *testing.B) { benchmarkIsolated(b, host, model, r, http.StatusBadRequest) })
	}
}

package timing

import (
	"maps"
	"net/http"
	"testing"
)

const chatPath = "/v1/chat/completions"

var chatFlags = []string{"-c", "8192", "--metrics"}

// generateTokenIDs returns count ids of non-special tokens, which depend on round.
func generateTokenIDs(round, count int) []int {
	tokens := make([]int, count)
	for i := range tokens {
		tokens[i] = 300 + (round*count+i)*7919%40000
	}
	return tokens
}

// BenchmarkText times the routes that do not run the model.
func BenchmarkText(b *testing.B) {
	host := buildHost(b)
	text := readCorpus(b)
	tokenize := func(size int) func(int) object {
		return func(round int) object { return object{"content": text.getPassage(round, size)} }
	}
	detokenize := func(count int) func(int) object {
		return func(round int) object { return object{"tokens": generateTokenIDs(round, count)} }
	}
	short := conversation{corpus: text}
	long := conversation{text, 64, 200, 2000}
	compareRequests(b, host, buildAgentModel(b, host), chatFlags, []request{
		{"health", "/health", nil},
		{"models", "/v1/models", nil},
		{"props", "/props", nil},
		{"slots", "/slots", nil},
		{"metrics", "/metrics", nil},
		{"tokenize/1KB", "/tokenize", tokenize(1e3)},
		{"tokenize/1MB", "/tokenize", tokenize(1e6)},
		{"detokenize/250", "/detokenize", detokenize(250)},
		{"detokenize/250000", "/detokenize", detokenize(250_000)},
		{"template/short", "/apply-template", short.buildChatBody},
		{"template/long", "/apply-template", long.buildChatBody},
		{"count/short", "/v1/messages/count_tokens", short.buildMessagesBody},
		{"count/long", "/v1/messages/count_tokens", long.buildMessagesBody},
	})
}

// BenchmarkPage times the routes of the web page, which have no baseline.
func BenchmarkPage(b *testing.B) {
	host := buildHost(b)
	text := readCorpus(b)
	s := startServer(b, host, buildAgentModel(b, host))
	markdown := func(size int) func(int) object {
		return func(round int) object { return object{"text": text.getPassage(round, size)} }
	}
	for _, r := range []request{
		{"index", "/", nil}, {"asset", "/assets/chat.js", nil}, {"model", "/v1/models/q8_0", nil},
		{"status", "/status", nil}, {"plugins", "/plugins", nil}, {"graph", "/graph", nil},
		{"openapi", "/openapi.json", nil}, {"markdown/1KB", "/markdown", markdown(1e3)}, {"markdown/250KB", "/markdown", markdown(250e3)},
	} {
		b.Run(r.name, func(b *testing.B) { compareAlternately(b, s.newRequestRound(b, r, http.StatusOK), nil) })
	}
}

// BenchmarkPrompt measures the time to first token without a prefix cache hit.
func BenchmarkPrompt(b *testing.B) {
	host := buildHost(b)
	text := readCorpus(b)
	prompt := func(count int) func(int) object {
		return func(round int) object {
			return object{"prompt": generateTokenIDs(round, count), "max_tokens": 1, "cache_prompt": false}
		}
	}
	infill := func(size int) func(int) object {
		return func(round int) object {
			return object{"input_prefix": text.getPassage(round, size*3/4), "input_suffix": text.getPassage(round+1, size/4), "n_predict": 1, "cache_prompt": false}
		}
	}
	compareRequests(b, host, buildAgentModel(b, host), chatFlags, []request{
		{"completion/32", "/completion", prompt(32)},
		{"completion/4096", "/v1/completions", prompt(4096)},
		{"infill/200B", "/infill", infill(200)},
		{"infill/2KB", "/infill", infill(2000)},
	})
}

// BenchmarkTurn measures the time to first token of a new turn, in a conversation whose prefix is cached.
func BenchmarkTurn(b *testing.B) {
	host := buildHost(b)
	text := readCorpus(b)
	short := conversation{corpus: text}
	long := conversation{text, 8, 20, 100}
	// The three APIs give one prompt, so each needs questions of its own.
	from := func(first int, body func(int) object) func(int) object {
		return func(round int) object { return body(first + round) }
	}
	compareRequests(b, host, buildAgentModel(b, host), chatFlags, []request{
		{"short/chat", chatPath, short.buildChatBody},
		{"short/messages", "/v1/messages", from(1000, short.buildMessagesBody)},
		{"short/responses", "/v1/responses", from(2000, short.buildResponsesBody)},
		{"long/chat", chatPath, long.buildChatBody},
		{"long/messages", "/v1/messages", from(1000, long.buildMessagesBody)},
		{"long/responses", "/v1/responses", from(2000, long.buildResponsesBody)},
	})
}

// BenchmarkReply times a streamed completion of fixed length. Each round has a new schema.
func BenchmarkReply(b *testing.B) {
	host := buildHost(b)
	newCompletionBody := func(tokens int, more func(round int) object) func(int) object {
		return func(round int) object {
			body := object{
				"messages": []object{{"role": "user", "content": "Describe a file."}}, "seed": round,
				"stream": true, "max_tokens": tokens, "ignore_eos": true,
			}
			maps.Copy(body, more(round))
			return body
		}
	}
	plain := func(int) object { return nil }
	logprobs := func(int) object { return object{"logprobs": true, "top_logprobs": 20} }
	constrained := func(properties int) func(int) object {
		return func(round int) object { return object{"json_schema": buildSchema(round, properties)} }
	}
	compareRequests(b, host, buildAgentModel(b, host), chatFlags, []request{
		{"plain/16", chatPath, newCompletionBody(16, plain)},
		{"plain/256", chatPath, newCompletionBody(256, plain)},
		{"logprobs/16", chatPath, newCompletionBody(16, logprobs)},
		{"logprobs/256", chatPath, newCompletionBody(256, logprobs)},
		{"schema/16", chatPath, newCompletionBody(16, constrained(5))},
		{"schema/256", chatPath, newCompletionBody(256, constrained(100))},
	})
}

func BenchmarkEmbeddings(b *testing.B) {
	host := buildHost(b)
	text := readCorpus(b)
	embed := func(count, size int) func(int) object {
		return func(round int) object { return object{"input": text.getPassages(round, count, size)} }
	}
	compareRequests(b, host, convertModel(b, host, downloadModel(b, embedder), "f16"), []string{"--embeddings"}, []request{
		{"1", "/v1/embeddings", embed(1, 100)},
		{"64", "/v1/embeddings", embed(64, 300)},
	})
}

func BenchmarkRerank(b *testing.B) {
	host := buildHost(b)
	text := readCorpus(b)
	rerank := func(count, size int) func(int) object {
		return func(round int) object {
			return object{"query": "How is a connection closed?", "documents": text.getPassages(round, count, size)}
		}
	}
	compareRequests(b, host, convertModel(b, host, downloadModel(b, reranker), "f16"), []string{"--reranking"}, []request{
		{"4", "/v1/rerank", rerank(4, 100)},
		{"64", "/v1/rerank", rerank(64, 300)},
	})
}

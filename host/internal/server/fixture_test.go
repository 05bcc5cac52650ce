package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	anthropicsdk "github.com/anthropics/anthropic-sdk-go"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	validator "github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/text/plainjson"
	"github.com/archhost/archhost/internal/worker"
)

func TestMain(m *testing.M) {
	worker.Main()
	m.Run()
}

// fixture is a server on loopback, with the official SDK clients configured for it.
type fixture struct {
	testing.TB
	*scriptedProgram
	url       string
	server    *server
	openai    openai.Client
	anthropic anthropicsdk.Client
	// stop begins the shutdown, as SIGTERM does; stopped then receives the error of Serve.
	stop    context.CancelFunc
	stopped chan error
}

// startServer starts a server for one scriptedProgram, and waits until it is ready.
func startServer(t testing.TB, p *scriptedProgram, configure ...func(*Options)) *fixture {
	options := Options{PoolOptions: PoolOptions{
		Models: []modelpool.Source{{Name: "scripted", Preload: true}},
		Open:   func(context.Context, string, bool) (*load.Model, error) { return p.openModel(t), nil },
	}}
	for _, f := range configure {
		f(&options)
	}
	f := startUnreadyServer(t, options)
	f.scriptedProgram = p
	f.waitUntilReady()
	return f
}

func startUnreadyServer(t testing.TB, options Options) *fixture {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, stop := context.WithCancel(context.Background())
	f := &fixture{TB: t, url: "http://" + listener.Addr().String(), stop: stop, stopped: make(chan error, 1)}
	options.DrainTimeout = cmp.Or(options.DrainTimeout, time.Minute)
	f.server = must(newServer(ctx, options, true))
	f.server.KeepAliveInterval = 100 * time.Millisecond
	f.openai = openai.NewClient(option.WithBaseURL(f.url+"/v1/"), option.WithAPIKey("key"), option.WithMaxRetries(0))
	f.anthropic = anthropicsdk.NewClient(anthropicoption.WithBaseURL(f.url), anthropicoption.WithAPIKey("key"), anthropicoption.WithMaxRetries(0))
	go func() {
		f.stopped <- f.server.serve(ctx, listener)
		close(f.stopped)
	}()
	t.Cleanup(func() {
		http.DefaultClient.CloseIdleConnections()
		stop()
		if err := <-f.stopped; err != nil {
			t.Error(err)
		}
	})
	return f
}

func (f *fixture) waitUntilReady() {
	f.waitUntil("the server is ready", func() bool { return f.send("/health", "").status == http.StatusOK })
}

func (f *fixture) waitUntil(description string, condition func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatal("timed out waiting until ", description)
		}
	}
}

func (f *fixture) getStats() engine.Stats { return f.server.Pool.ListLoaded()[0].Engine.Stats() }

// httpResult is a complete HTTP response.
type httpResult struct {
	status int
	header http.Header
	body   string
}

func (a httpResult) get(path string) gjson.Result { return gjson.Get(a.body, path) }

// events returns the JSON of each server-sent event.
func (a httpResult) parseEvents() (events []gjson.Result) {
	for line := range strings.Lines(a.body) {
		if data, ok := strings.CutPrefix(line, "data: {"); ok {
			events = append(events, gjson.Parse("{"+data))
		}
	}
	return events
}

// joinEventField concatenates one field of every event.
func (a httpResult) joinEventField(path string) string {
	var all strings.Builder
	for _, event := range a.parseEvents() {
		all.WriteString(event.Get(path).String())
	}
	return all.String()
}

// newRequest returns a POST request, or a GET request if body is empty. Headers alternate names and values.
func (f *fixture) newRequest(ctx context.Context, path, body string, headers ...string) *http.Request {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request := must(http.NewRequestWithContext(ctx, method, f.url+path, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
		if headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	return request
}

// openStream returns a response body for incremental reading.
func (f *fixture) openStream(path, body string) io.ReadCloser {
	f.Helper()
	response, err := http.DefaultClient.Do(f.newRequest(f.Context(), path, body))
	if err != nil {
		f.Fatal(err)
	}
	return response.Body
}

func (f *fixture) send(path, body string, headers ...string) httpResult {
	return sendRequest(f.newRequest(context.Background(), path, body, headers...))
}

func sendRequest(request *http.Request) httpResult {
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return httpResult{body: err.Error()}
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return httpResult{response.StatusCode, response.Header, string(data)}
}

// sendOK is send for a request that must return 200.
func (f *fixture) sendOK(path, body string, headers ...string) httpResult {
	f.Helper()
	a := f.send(path, body, headers...)
	if a.status != http.StatusOK {
		f.Fatalf("%s: %d %s", path, a.status, a.body)
	}
	return a
}

// sendAsync sends a request, and returns a channel that receives its result.
func (f *fixture) sendAsync(path, body string) <-chan httpResult {
	done := make(chan httpResult, 1)
	go func() { done <- f.send(path, body) }()
	return done
}

const chatPath = "/v1/chat/completions"

// buildDefaultBody returns a request that every route for chats or prompts accepts, with more fields.
func buildDefaultBody(fields string) string { return buildBody("hi", fields) }

func buildBody(text, fields string) string {
	body := fmt.Sprintf(`{"messages":[{"role":"user","content":%[1]s}],"input":%[1]s,"prompt":%[1]s`, plainjson.Marshal(text))
	return strings.TrimSuffix(body+","+fields, ",") + "}"
}

// generationPaths lists the routes that stream.
var generationPaths = []string{chatPath, "/v1/completions", "/v1/responses", "/v1/messages", "/completion"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// assertEqual compares values by their JSON, which also prints well.
func assertEqual(t testing.TB, got, expected any) {
	t.Helper()
	if g, w := must(json.Marshal(got)), must(json.Marshal(expected)); string(g) != string(w) {
		t.Errorf("\n     got %s\nexpected %s", g, w)
	}
}

func assertContains(t testing.TB, text string, substrings ...string) {
	t.Helper()
	for _, expected := range substrings {
		if !strings.Contains(text, expected) {
			t.Errorf("%q is not in %q", expected, text)
		}
	}
}

// list makes a row of values to compare.
func list(values ...any) []any { return values }

// assertMatchesSchema checks JSON against a schema with an independent validator.
func assertMatchesSchema(t testing.TB, schema, text string) {
	t.Helper()
	compiler := validator.NewCompiler()
	if err := compiler.AddResource("urn:schema", must(validator.UnmarshalJSON(strings.NewReader(schema)))); err != nil {
		t.Fatal(err)
	}
	value, err := validator.UnmarshalJSON(strings.NewReader(text))
	if err == nil {
		err = must(compiler.Compile("urn:schema")).Validate(value)
	}
	if err != nil {
		t.Errorf("%s: %v", text, err)
	}
}

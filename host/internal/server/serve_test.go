package server

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/rs/zerolog"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/server/api"
)

// startBlockedServer returns a server whose device takes no step until release is called.
func startBlockedServer(t *testing.T, parallel int, configure ...func(*Options)) (f *fixture, release func()) {
	stepGate := make(chan struct{})
	f = startServer(t, &scriptedProgram{stepGate: stepGate, parallel: parallel}, configure...)
	ctx, release := context.WithCancel(t.Context())
	context.AfterFunc(ctx, func() { close(stepGate) })
	return f, release
}

func (f *fixture) waitForRequests(n int) {
	f.waitUntil("the engine has the requests", func() bool { return f.getStats().Requests == int64(n) })
}

func TestAFullQueueReturns429(t *testing.T) {
	f, release := startBlockedServer(t, 1)
	running := f.sendAsync(chatPath, buildDefaultBody(""))
	f.waitUntil("one runs", func() bool { return len(f.getStats().Running) == 1 })
	queued := f.sendAsync(chatPath, buildDefaultBody(""))
	f.waitForRequests(2)
	for _, path := range generationPaths {
		a := f.send(path, buildDefaultBody(`"stream":true`))
		assertEqual(t, list(path, a.status, a.header.Get("Retry-After"), a.get("error.type").Str), list(path, 429, "1", "rate_limit_error"))
	}
	assertContains(t, f.sendOK("/metrics", "").body, `archhost_requests_queued{model="scripted"} 1`, `archhost_requests_rejected_total{model="scripted"} 5`)
	assertEqual(t, f.sendOK("/slots", "").get("#.is_processing").Raw, "[true]")
	release()
	assertEqual(t, list((<-running).status, (<-queued).status), list(200, 200))
	assertEqual(t, f.sendOK("/slots", "").get("#.is_processing").Raw, "[false]")
}

func TestClientDisconnectCancelsTheRequest(t *testing.T) {
	for _, fields := range []string{"", `"stream":true`} {
		f, release := startBlockedServer(t, 4)
		f.setOutputs(strings.Repeat("x", 3000))
		ctx, disconnect := context.WithCancel(t.Context())
		for _, path := range generationPaths {
			go sendRequest(f.newRequest(ctx, path, buildDefaultBody(fields)))
		}
		f.waitForRequests(len(generationPaths))
		disconnect()
		f.waitUntil("all are canceled", func() bool { return f.getStats().Canceled == int64(len(generationPaths)) })
		release()
		f.waitUntil("the work is freed", func() bool { s := f.getStats(); return s.Queued+len(s.Running)+s.CountActiveBlocks() == 0 })
		if generated := f.getStats().GeneratedTokens; generated > 4 {
			t.Errorf("%d tokens were generated for nobody", generated)
		}
	}
}

func TestStreamsStayAliveThroughALongPrefill(t *testing.T) {
	f, _ := startBlockedServer(t, 8)
	for path, ping := range map[string]string{
		chatPath: `"delta":{}`, "/v1/completions": `"text":""`, "/v1/responses": "event: response.in_progress",
		"/v1/messages": "event: ping", "/completion": ":",
	} {
		body := f.openStream(path, buildDefaultBody(`"stream":true`))
		pings := 0
		for lines := bufio.NewScanner(body); pings < 2 && lines.Scan(); {
			pings += strings.Count(lines.Text(), ping)
		}
		assertEqual(t, list(path, pings), list(path, 2))
		body.Close()
	}
}

// startSlowLoadingServer serves a model whose load blocks until finish is called, and then fails unless failure is nil.
func startSlowLoadingServer(t *testing.T, failure error) (f *fixture, finish func()) {
	p := &scriptedProgram{}
	loadAllowed := make(chan struct{})
	f = startUnreadyServer(t, Options{PoolOptions: PoolOptions{Models: []modelpool.Source{{Name: "slow"}}, Open: func(context.Context, string, bool) (*load.Model, error) {
		<-loadAllowed
		if failure != nil {
			return nil, failure
		}
		defer p.setOutputs("late")
		return p.openModel(t), nil
	}}})
	f.waitUntilReady()
	return f, func() { close(loadAllowed) }
}

func TestStreamsStayAliveWhileTheirModelLoads(t *testing.T) {
	readStream := func(path string, failure error) httpResult {
		f, finish := startSlowLoadingServer(t, failure)
		body := bufio.NewReader(f.openStream(path, buildDefaultBody(`"stream":true`)))
		must(body.Peek(1))
		finish()
		return httpResult{body: string(must(io.ReadAll(body)))}
	}
	for path, text := range map[string]string{
		chatPath: "choices.0.delta.content", "/v1/completions": "choices.0.text", "/v1/responses": "delta",
		"/v1/messages": "delta.text", "/completion": "content",
	} {
		a := readStream(path, nil)
		assertEqual(t, list(path, a.joinEventField(text)), list(path, "late"))
		assertContains(t, readStream(path, errors.New("it is damaged")).joinEventField("@this"), "it is damaged")
		if path == "/v1/responses" {
			assertEqual(t, list(a.parseEvents()[0].Get("[type,response.model]").Raw, strings.Count(a.body, "event: response.created")), list(`["response.created","slow"]`, 1))
		}
	}

	f, finish := startSlowLoadingServer(t, nil)
	stream := f.openai.Chat.Completions.NewStreaming(t.Context(), newChatParams("hi"))
	finish()
	var sum openai.ChatCompletionAccumulator
	for stream.Next() {
		sum.AddChunk(stream.Current())
	}
	assertEqual(t, list(stream.Err(), sum.Choices[0].Message.Content), list(nil, "late"))
}

func TestHealthReportsLoadingAndDeviceFailure(t *testing.T) {
	p := &scriptedProgram{}
	loaded := make(chan struct{})
	f := startUnreadyServer(t, Options{PoolOptions: PoolOptions{Models: []modelpool.Source{{Name: "slow", Preload: true}}, Open: func(context.Context, string, bool) (*load.Model, error) {
		<-loaded
		return p.openModel(t), nil
	}}})
	assertEqual(t, f.send("/health", "").get("error.[code,message]").Raw, `[503,"loading the model"]`)
	early := f.sendAsync(chatPath, buildDefaultBody(""))
	close(loaded)
	f.waitUntilReady()
	assertEqual(t, list((<-early).status, f.sendOK("/health", "").get("status").Str), list(200, "ok"))

	p.setStepError(errors.New("the device is lost"))
	assertEqual(t, f.send(chatPath, buildDefaultBody("")).status, 500)
	f.waitUntil("health says so", func() bool { a := f.send("/health", ""); return a.status == 503 && strings.Contains(a.body, "lost") })
}

func TestAFailedPreloadEndsTheServer(t *testing.T) {
	cause := errors.New("no such file")
	f := startUnreadyServer(t, Options{PoolOptions: PoolOptions{Models: []modelpool.Source{{Preload: true}}, Open: func(context.Context, string, bool) (*load.Model, error) { return nil, cause }}})
	if err := <-f.stopped; !errors.Is(err, cause) {
		t.Errorf("got %v", err)
	}
}

func TestShutdownDrains(t *testing.T) {
	f, release := startBlockedServer(t, 4)
	f.setOutputs("finished")
	running := f.sendAsync(chatPath, buildDefaultBody(`"stream":true`))
	f.waitForRequests(1)
	f.stop()
	f.waitUntil("health says so", func() bool { return f.send("/health", "").status == 503 })
	assertEqual(t, f.send(chatPath, buildDefaultBody("")).status, 503)
	release()
	assertEqual(t, list((<-running).joinEventField("choices.0.delta.content"), <-f.stopped), list("finished", nil))
}

func TestShutdownAbortsRequestsAfterDrainTimeout(t *testing.T) {
	f, _ := startBlockedServer(t, 4, func(o *Options) { o.DrainTimeout = time.Millisecond })
	running := f.sendAsync(chatPath, buildDefaultBody(`"stream":true`))
	f.waitForRequests(1)
	f.stop()
	assertContains(t, (<-running).body, "shutting down")
}

func TestShutdownDuringALoadIsA503(t *testing.T) {
	f := startUnreadyServer(t, Options{PoolOptions: PoolOptions{Models: []modelpool.Source{{Name: "slow"}}, Open: func(ctx context.Context, _ string, _ bool) (*load.Model, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}}})
	waiting := f.sendAsync(chatPath, buildDefaultBody(""))
	f.waitUntil("it loads", func() bool { return f.send("/status", "").get("models.0.state").Str == "loading" })
	f.stop()
	assertEqual(t, (<-waiting).status, 503)
}

func TestMetrics(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	f.setOutputs("abc")
	f.sendOK("/v1/completions", buildBody(strings.Repeat("x", 100), ""))
	f.sendOK("/v1/completions", buildBody(strings.Repeat("x", 100)+"y", ""))
	f.send("/nowhere", "")
	assertContains(t, strings.ReplaceAll(f.sendOK("/metrics", "").body, `model="scripted"`, ""),
		"archhost_generated_tokens_total{} 8", "archhost_prompt_tokens_total{} 102", "archhost_cached_tokens_total{} 99", "archhost_cache_hits_total{} 1",
		"archhost_time_to_first_token_seconds_count{} 2", `archhost_state_bytes{,pool="attention",use="active"} 0`,
		`archhost_http_requests_total{route="/v1/completions",status="200"} 2`, `archhost_http_requests_total{route="other",status="404"} 1`)
}

func TestHostAndOriginChecks(t *testing.T) {
	f := startServer(t, &scriptedProgram{}, func(o *Options) {
		o.AllowedHosts = []string{"proxy.example"}
		o.AllowedOrigins = []string{"https://App.example/"}
	})
	for _, c := range []struct {
		header, value string
		status        int
	}{
		{"Host", "other.example", 403}, {"Host", "localhost.other.example", 403}, {"Host", "127.0.0.1.other.example:80", 403}, {"Host", "0.0.0.0", 403},
		{"Host", "localhost", 200}, {"Host", "LOCALHOST:8080", 200}, {"Host", "127.0.0.1", 200}, {"Host", "[::1]", 200}, {"Host", "[::1]:1", 200},
		{"Host", "proxy.example", 200},
		{"Origin", "https://other.example", 403}, {"Origin", "null", 403}, {"Origin", "http://127.0.0.1:1", 403},
		{"Origin", f.url, 200}, {"Origin", "https://app.example", 200},
		{"Sec-Fetch-Site", "cross-site", 403}, {"Sec-Fetch-Site", "same-site", 403}, {"Sec-Fetch-Site", "same-origin", 200},
	} {
		for path, body := range map[string]string{chatPath: buildDefaultBody(""), "/health": "", "/props": ""} {
			if a := f.send(path, body, c.header, c.value); a.status != c.status {
				t.Errorf("%s with %s: %s: got %d %s", path, c.header, c.value, a.status, a.body)
			}
		}
	}
	for origin, expected := range map[string][]any{"https://app.example": {204, "https://app.example"}, "https://other.example": {403, ""}} {
		preflight := must(http.NewRequest(http.MethodOptions, f.url+chatPath, nil))
		preflight.Header.Set("Origin", origin)
		a := sendRequest(preflight)
		assertEqual(t, list(a.status, a.header.Get("Access-Control-Allow-Origin")), expected)
	}
}

func TestHostsBeyondLoopback(t *testing.T) {
	open := newGuard(Options{}, false)
	keyed := newGuard(Options{APIKeys: []string{"k"}}, false)
	assertEqual(t, list(open.isAllowedHost("192.0.2.1:8080"), open.isAllowedHost("other.example"), keyed.isAllowedHost("other.example")), list(true, false, true))
	if err := Serve(t.Context(), Options{Host: "0.0.0.0"}); !errors.Is(err, ErrUnsafeBind) {
		t.Errorf("got %v", err)
	}
}

func TestEveryRouteButThePublicOnesNeedsTheKey(t *testing.T) {
	f := startServer(t, &scriptedProgram{}, func(o *Options) { o.APIKeys = []string{"secret"} })
	var public []string
	for _, r := range f.server.listRoutes() {
		body := ""
		if r.Request != nil {
			body = "{}"
		}
		if f.send(formatPath(r.Path), body, "Authorization", "Bearer secre").status != http.StatusUnauthorized {
			public = append(public, formatPath(r.Path))
		}
	}
	assertEqual(t, public, []string{"/health", "/v1/health", "/", "/assets/{name}", "/openapi.json"})
	f.sendOK("/v1/models", "", "Authorization", "bearer secret")
	f.sendOK("/v1/messages", buildDefaultBody(""), "Authorization", "Bearer other", "X-Api-Key", "secret")
	assertEqual(t, f.send("/v1/messages", buildDefaultBody("")).get("[type,error.type]").Raw, `["error","authentication_error"]`)
}

func TestWhiteSpaceAroundTheKeyIsNotPartOfIt(t *testing.T) {
	startServer(t, &scriptedProgram{}, func(o *Options) { o.APIKeys = []string{"secret\r\n"} }).sendOK("/v1/models", "", "X-Api-Key", "secret")
	assertEqual(t, startServer(t, &scriptedProgram{}, func(o *Options) { o.APIKeys = []string{"\n"} }).send("/v1/models", "").status, http.StatusUnauthorized)
}

func TestBodiesAreBounded(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	nested := func(depth int) string {
		return buildDefaultBody(`"x":` + strings.Repeat("[", depth) + strings.Repeat("]", depth))
	}
	f.sendOK(chatPath, nested(api.MaxNesting-1))
	assertContains(t, f.send(chatPath, nested(api.MaxNesting)).body, "nested more than 128")
	f.sendOK(chatPath, buildBody(`\"`+strings.Repeat("[", 200), ""))

	for _, length := range []int64{api.MaxBodyBytes + 1, -1} { // declared, and chunked
		request := must(http.NewRequest(http.MethodPost, f.url+chatPath, bytes.NewReader(make([]byte, api.MaxBodyBytes+1))))
		request.ContentLength = length
		assertEqual(t, sendRequest(request).status, 413)
	}
}

func TestLogsHaveAnIDAndNoPrompt(t *testing.T) {
	var log bytes.Buffer
	const template = `{% if "reject" in messages[-1].content %}{{ raise_exception(messages[-1].content) }}{% endif %}` + plainTemplate
	f := startServer(t, &scriptedProgram{template: template}, func(o *Options) { o.Log = zerolog.New(zerolog.SyncWriter(&log)) })
	f.setOutputs("private")
	id := f.sendOK(chatPath+"?q=private", buildBody("private", "")).header.Get("X-Request-Id")
	rejected := f.send(chatPath, buildBody("reject private", ""))
	assertContains(t, fmt.Sprint(rejected.status, rejected.body), "400", "reject private")
	f.stop()
	<-f.stopped
	assertContains(t, log.String(), `"request":"`+id+`"`, `"generated":8`, `"status":400`)
	if strings.Contains(log.String(), "private") {
		t.Errorf("a prompt is in the log: %s", &log)
	}
}

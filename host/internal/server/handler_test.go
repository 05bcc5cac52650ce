package server

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/modelpool"
)

func TestNewHandlerServesAnExistingPool(t *testing.T) {
	program := &scriptedProgram{}
	pool := must(modelpool.New(t.Context(), modelpool.Options{
		Models: []modelpool.Source{{Name: "embedded"}},
		Open: func(context.Context, string, bool) (*load.Model, error) {
			defer program.setOutputs("hello")
			return program.openModel(t), nil
		},
	}))
	defer pool.Close()
	handler := NewHandler(pool, Options{})
	send := func(method, url, origin, body string) httpResult {
		request := httptest.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
		request.Header.Set("Origin", origin)
		recorder := httptest.NewRecorder()
		handler.ServeHTTP(recorder, request)
		return httpResult{recorder.Code, recorder.Header(), recorder.Body.String()}
	}
	const base = "http://localhost"
	assertEqual(t, send("GET", base+"/health", "", "").status, 200)
	assertEqual(t, send("GET", base+"/plugins", "", "").body, "[]\n")
	assertEqual(t, send("GET", base+"/v1/models", "", "").get("data.#.id").Raw, `["embedded"]`)
	assertEqual(t, send("POST", base+chatPath, "", buildDefaultBody("")).get("choices.0.message.content").Str, "hello")
	assertEqual(t, send("POST", base+chatPath, "", buildDefaultBody(`"stream":true`)).joinEventField("choices.0.delta.content"), "hello")
	assertEqual(t, send("GET", "http://other.example/health", "", "").status, 403)
	assertEqual(t, send("POST", base+chatPath, "https://other.example", buildDefaultBody("")).status, 403)

	wrongMethod := send("GET", base+"/v1/messages", "", "")
	assertEqual(t, list(wrongMethod.status, wrongMethod.header.Get("Allow"), wrongMethod.get("type").Str), list(405, "POST", "error"))
	assertEqual(t, send("HEAD", base+"/", "", "").status, 200)
}

func TestRouteLabelsOfPathsWithParameters(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	for path, label := range map[string]string{"/": "/", "/v1/models/scripted": "/v1/models/*model", "/assets/main.js": "/assets/:name"} {
		f.sendOK(path, "")
		f.waitUntil("the label is "+label, func() bool { return strings.Contains(f.sendOK("/metrics", "").body, `route="`+label+`"`) })
	}
}

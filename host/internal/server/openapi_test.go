package server

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/internal/testenv"
)

func TestOpenAPIAndTheManualMatchTheRouter(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	manual := string(must(os.ReadFile(filepath.Join(testenv.FindRoot(t), "docs", "api.md"))))
	var documented, served []string
	for path, item := range f.sendOK("/openapi.json", "").get("paths").Map() {
		for method := range item.Map() {
			documented = append(documented, strings.ToUpper(method)+" "+path)
		}
		if !strings.Contains(manual, path+"`") {
			t.Errorf("docs/api.md lacks %s", path)
		}
	}
	for _, route := range f.server.listRoutes() {
		served = append(served, route.Method+" "+formatPath(route.Path))
	}
	assertEqual(t, slices.Sorted(slices.Values(documented)), slices.Sorted(slices.Values(served)))
}

func TestResponsesMatchTheirOpenAPISchemas(t *testing.T) {
	f := startServer(t, &scriptedProgram{}, withPlugins(t))
	f.setOutputs("<think>hm</think>ok" + weatherCall)
	for path, item := range f.sendOK("/openapi.json", "").get("paths").Map() {
		operation := item.Get("get")
		body := ""
		if !operation.Exists() {
			operation = item.Get("post")
			body = buildDefaultBody(`"query":"q","documents":["d"],"text":{},"tools":[{"type":"function","name":"weather","function":{"name":"weather"}}]`)
			if path == "/markdown" {
				body = `{"text":"*a*"}`
			}
			assertMatchesSchema(t, getJSONSchema(operation.Get("requestBody")), body)
		}
		a := f.send(strings.NewReplacer("{model}", "scripted", "{name}", "style.css").Replace(path), body)
		response := operation.Get("responses.200")
		if a.status != http.StatusOK {
			assertEqual(t, list(path, a.status), list(path, 400))
			response = operation.Get("responses.default")
		}
		if schema := getJSONSchema(response); schema != "" {
			assertMatchesSchema(t, schema, a.body)
		}
	}
	assertEqual(t, list(f.send("/v1/nothing", "").status, f.send(chatPath, "").status), list(404, 405))
}

func getJSONSchema(holder gjson.Result) string {
	return holder.Get("content.application/json.schema").Raw
}

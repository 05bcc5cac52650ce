package server

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/archhost/archhost/host/internal/server/api"
)

func TestSlowUploadsAreEvicted(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	const uploadSize = 7 << 20
	const uploadCount = 7 // leaves less than one such request needs
	statusLines := make(chan string, uploadCount)
	for range uploadCount {
		connection := must(net.Dial("tcp", strings.TrimPrefix(f.url, "http://")))
		defer connection.Close()
		must(fmt.Fprintf(connection, "POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", api.MaxBodyBytes, make([]byte, uploadSize)))
		go func() {
			line, _ := bufio.NewReader(connection).ReadString('\n')
			statusLines <- line
		}()
	}
	f.waitUntil("the uploads are reserved", func() bool { return f.server.Budget.UsedBytes() >= uploadCount*uploadSize })
	f.sendOK(chatPath, buildDefaultBody(""))
	large := buildDefaultBody(`"padding":"` + strings.Repeat("x", uploadSize) + `"`)
	f.waitUntil("a large request succeeds", func() bool { return f.send(chatPath, large).status == http.StatusOK })
	assertContains(t, <-statusLines, "429")
}

func TestQueuedRequestsExhaustTheBudgetWith429(t *testing.T) {
	f, release := startBlockedServer(t, 16)
	large := buildDefaultBody(`"padding":"` + strings.Repeat("x", 7<<20) + `"`)
	var accepted []<-chan httpResult
	for i := range 6 {
		accepted = append(accepted, f.sendAsync(chatPath, large))
		f.waitForRequests(i + 1)
	}
	rejected := f.send(chatPath, large)
	assertEqual(t, list(rejected.status, rejected.header.Get("Retry-After")), list(429, "1"))
	f.sendOK("/tokenize", `{"content":"small requests still work"}`)
	release()
	for _, done := range accepted {
		assertEqual(t, (<-done).status, 200)
	}
	f.waitUntil("the budget is released", func() bool { return f.server.Budget.UsedBytes() == 0 })
}

func TestAmplifyingRequestsGet413(t *testing.T) {
	f := startServer(t, &scriptedProgram{context: 1 << 17})
	for path, body := range map[string]string{
		"/tokenize":       `{"content":"` + strings.Repeat("x ", 2<<20) + `x"}`,
		"/detokenize":     `{"tokens":[262` + strings.Repeat(",262", 1<<20) + `]}`,
		"/v1/completions": buildBody(strings.Repeat("x ", 60_000), `"n":128`),
		"/v1/rerank":      `{"query":"` + strings.Repeat("x ", 60_000) + `","documents":["d"` + strings.Repeat(`,"d"`, 2000) + `]}`,
		"/markdown":       `{"text":"[a]: /` + strings.Repeat("x", 20_000) + `\n\n` + strings.Repeat("[a] ", 2000) + `"}`,
	} {
		assertEqual(t, list(path, f.send(path, body).status), list(path, 413))
	}
}

func TestMarkdownTableCellsAreBoundedBeforeParsing(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	buildTable := func(size int) string {
		return `{"text":"` + strings.Repeat("|a", size) + `|\n` + strings.Repeat("|-", size) + `|\n` + strings.Repeat(`x\n`, size) + `"}`
	}
	assertContains(t, f.sendOK("/markdown", buildTable(50)).get("html").Str, "<table>")
	// The HTML of this table fits the limit, but its syntax tree does not.
	assertEqual(t, f.send("/markdown", buildTable(600)).status, 413)
}

func TestOversizedChatIsRejectedBeforeRendering(t *testing.T) {
	f := startServer(t, &scriptedProgram{context: 256, template: `{{ raise_exception("rendered") }}`})
	assertContains(t, f.send(chatPath, buildDefaultBody("")).body, "rendered")
	for _, path := range generationPaths {
		text := `"` + strings.Repeat("x ", 5<<18) + `"`
		response := f.send(path, fmt.Sprintf(`{"messages":[{"role":"user","content":%[1]s}],"input":%[1]s,"prompt":%[1]s}`, text))
		assertEqual(t, list(path, response.status), list(path, 400))
		assertContains(t, response.body, "start")
	}
}

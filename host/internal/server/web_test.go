package server

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/plugin"
	"github.com/archhost/archhost/host/internal/server/web"
	"github.com/archhost/archhost/host/internal/text/plainjson"
	"github.com/archhost/archhost/internal/testenv"
)

func withPlugins(t testing.TB) func(*Options) {
	return func(o *Options) { o.Plugins = must(plugin.Open(plugin.Options{})) }
}

func TestMarkdownCarriesNoMarkup(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	for text, expected := range map[string]string{
		"**a** `Vec<T>`":            "<p><strong>a</strong> <code>Vec&lt;T&gt;</code></p>",
		"<script>alert(1)</script>": "<p>&lt;script&gt;alert(1)&lt;/script&gt;</p>",
		"a <b onclick=x>":           "<p>a &lt;b onclick=x&gt;</p>",
		"[a](javascript:alert(1))":  `<p><a href="">a</a></p>`,
	} {
		assertEqual(t, strings.TrimSpace(f.sendOK("/markdown", string(plainjson.Marshal(map[string]string{"text": text}))).get("html").Str), expected)
	}
	assertEqual(t, f.send("/markdown", string(plainjson.Marshal(map[string]string{"text": strings.Repeat("x", web.MaxMarkdownBytes+1)}))).status, 400)
	assertContains(t, f.sendOK("/", "").header.Get("Content-Security-Policy"), "default-src 'none'")
}

// browser is a tab of headless Chromium.
type browser struct {
	*testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) browser {
	path, err := exec.LookPath("chromium")
	if err != nil {
		testenv.SkipUnlessStrict(t, "needs chromium on PATH")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return browser{t, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func (b browser) evaluate(script string) any {
	return must(chromedp.Run(b.ctx, chromedp.Evaluate[any](script, chromedp.EvalAwaitPromise)))
}

// waitForText waits until some element that matches a selector has this text.
func (b browser) waitForText(selector, text string) {
	b.Helper()
	script := fmt.Sprintf(`[...document.querySelectorAll(%q)].some((node) => node.textContent.includes(%q))`, selector, text)
	if _, err := chromedp.Run(b.ctx, chromedp.Poll[bool](script)); err != nil {
		b.Fatalf("%s never shows %q; the page has %v", selector, text, b.evaluate("document.body.innerText"))
	}
}

func TestThePageInChromium(t *testing.T) {
	b := openBrowser(t)
	otherSite := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/image" {
			t.Error("an image in a result was fetched")
		}
	}))
	defer otherSite.Close()

	responsive := &scriptedProgram{}
	blocked := &scriptedProgram{stepGate: make(chan struct{})}
	defer close(blocked.stepGate)
	f := startServer(t, responsive, withPlugins(t), func(o *Options) {
		o.APIKeys = []string{"secret"}
		o.Models = append(o.Models, modelpool.Source{Name: "<i>stuck</i>", Ref: "stuck"})
		o.Open = func(_ context.Context, ref string, _ bool) (*load.Model, error) {
			return map[string]*scriptedProgram{"": responsive, "stuck": blocked}[ref].openModel(t), nil
		}
	})
	f.setOutputs("<think>Pondering</think>**Bold** <img src=x onerror=\"document.title='run'\"> ![picture](" + otherSite.URL + "/image)\n\n```go\na < b\n```")

	b.do(chromedp.Navigate(f.url), chromedp.SendKeys("#key", "secret\r"))
	b.waitForText("#about", "llama")
	b.do(chromedp.SendKeys("#prompt", "<b>Hello</b>"), chromedp.Click("#send"))
	b.waitForText(".user", "<b>Hello</b>")
	b.waitForText(".assistant details:not([open])", "Pondering")
	b.waitForText(".assistant strong", "Bold")
	b.waitForText(".assistant pre code", "a < b")
	b.waitForText(".assistant a", "picture")
	b.waitForText(".note", "tokens/s")
	assertEqual(t, b.evaluate(`[document.title, document.querySelectorAll("main img, .user b").length]`), list("Archhost", 0))
	b.waitForText("#memory", "3.0 MiB")
	b.waitForText("#placement", "everything")
	b.waitForText("#totals", fmt.Sprint("Generated", f.getStats().GeneratedTokens))

	b.do(chromedp.Click("#think"), chromedp.SendKeys("#prompt", "More\r"))
	b.waitForText(".assistant:nth-child(4) .note", "tokens/s")
	assertContains(t, f.getLastPrompt(), "<think>Pondering</think>**Bold**", "user:More<|im_end|><|im_start|>assistant:<think></think>")

	b.do(chromedp.Click(`nav [href="#graph"]`))
	b.waitForText("#drawing .weighted", "attn_q")
	b.do(chromedp.Click(`nav [href="#plugins"]`))
	b.waitForText("#plugin-list", "qwen3moe")

	b.do(chromedp.Click(`nav [href="#chat"]`), chromedp.Click("#clear"))
	b.evaluate(`document.getElementById("model").selectedIndex = 1`)
	b.do(chromedp.SendKeys("#prompt", "Wait\r"))
	b.waitForText("#activity", "1 running")
	b.do(chromedp.Click("#stop"))
	b.waitForText(".note", "Stopped")
	f.waitUntil("the engine drops it", func() bool { return f.server.Pool.ListLoaded()[1].Engine.Stats().Canceled == 1 })

	open := startServer(t, &scriptedProgram{})
	b.do(chromedp.Navigate(otherSite.URL))
	b.evaluate(fmt.Sprintf(`fetch(%q, {method: "POST", mode: "no-cors", body: %q}).then(() => true, () => false)`, open.url+chatPath, buildDefaultBody("")))
	assertContains(t, open.sendOK("/metrics", "").body, `route="/v1/chat/completions",status="403"} 1`)
}

package main

import (
	"os"
	"slices"
	"testing"

	"github.com/archhost/archhost/internal/testenv"
)

const sampleCode = "\n\n```python\n" + `def load_orders(path, minimum):
    orders = []
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            fields = line.rstrip().split(",")
            if len(fields) != 3:
                raise ValueError(f"line {number} has {len(fields)} fields")
            customer, product, price = fields
            if float(price) >= minimum:
                orders.append({"customer": customer, "product": product, "price": float(price)})
    orders.sort(key=lambda order: order["price"], reverse=True)
    return orders
` + "```"

// BenchmarkSpeculation alternates speculative and non-speculative decoding, and reports the median speedup.
// It uses ARCHHOST_TEST_MODEL or a small real model.
func BenchmarkSpeculation(b *testing.B) {
	model := os.Getenv("ARCHHOST_TEST_MODEL")
	if model == "" {
		testenv.RequireDownloads(b)
		model = realModel
	}
	on := startServer(b, "-m", model, "-c", "2048")
	off := startServer(b, "-m", model, "-c", "2048", "--draft-max", "0")
	for _, c := range []struct {
		name, prompt string
		request      object
	}{
		{"copying", "Repeat this code exactly:" + sampleCode, object{"temperature": 0}},
		{"editing", "Rename the variable fields to columns in this code:" + sampleCode, object{"temperature": 0}},
		{"prose", "Tell me a story.", object{"seed": 1}},
		{"noise", sampleCode, object{"seed": 1, "temperature": 5, "top_k": 100, "top_p": 1, "min_p": 0}},
	} {
		c.request["messages"] = []object{{"role": "user", "content": c.prompt}}
		c.request["max_tokens"] = 140
		c.request["ignore_eos"] = true
		b.Run(c.name, func(b *testing.B) {
			var rates, ratios []float64
			var r *completionResponse
			for b.Loop() {
				r = on.generate(b, "/v1/chat/completions", c.request)
				nonSpeculative := off.generate(b, "/v1/chat/completions", c.request)
				rates = append(rates, r.Timings.Rate)
				ratios = append(ratios, r.Timings.Rate/nonSpeculative.Timings.Rate)
			}
			slices.Sort(rates)
			slices.Sort(ratios)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(rates[b.N/2], "tokens/s")
			b.ReportMetric(ratios[b.N/2], "speedup")
			b.ReportMetric(float64(r.Timings.Drafted), "drafts")
			b.ReportMetric(float64(r.Timings.Accepted), "kept")
		})
	}
}

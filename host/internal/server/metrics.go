package server

import (
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/server/api"
)

// metrics is the server's Prometheus registry.
type metrics struct {
	registry   *prometheus.Registry
	requests   *prometheus.CounterVec
	firstToken *prometheus.HistogramVec
}

func newMetrics(pool *modelpool.Pool) *metrics {
	m := &metrics{
		registry: prometheus.NewRegistry(),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "archhost_http_requests_total", Help: "HTTP requests completed.",
		}, []string{"route", "status"}),
		firstToken: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "archhost_time_to_first_token_seconds", Help: "Time from a request's arrival to its first token.",
			Buckets: prometheus.ExponentialBuckets(0.005, 2, 17),
		}, []string{"model"}),
	}
	m.registry.MustRegister(m.requests, m.firstToken, engineCollector{pool},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// routeLabelReplacer converts an http.ServeMux pattern to the value of the label route.
var routeLabelReplacer = strings.NewReplacer("{$}", "", "{model...}", "*model", "{name}", ":name")

func (m *metrics) countRequest(route string, status int) {
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
}

func (m *metrics) observeFirstToken(modelName string, latency time.Duration) {
	m.firstToken.WithLabelValues(modelName).Observe(latency.Seconds())
}

func (m *metrics) writeMetrics(c *api.Context) error {
	promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(c.Writer, c.Request)
	return nil
}

// engineCollector reads the loaded models' statistics at each scrape.
type engineCollector struct{ pool *modelpool.Pool }

// Describe sends nothing, since the set of loaded models changes.
func (engineCollector) Describe(chan<- *prometheus.Desc) {}

func (c engineCollector) Collect(out chan<- prometheus.Metric) {
	for _, source := range c.pool.ListSources() {
		var s engine.Stats
		_, m := c.pool.Peek(source)
		if m != nil {
			s = m.Engine.Stats()
		}
		emitMetric := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc("archhost_"+name, help, []string{"model"}, labels), kind, value, source.Name)
		}
		emitGauge := func(name, help string, value float64) { emitMetric(prometheus.GaugeValue, name, help, value, nil) }
		emitCounter := func(name, help string, value float64) {
			emitMetric(prometheus.CounterValue, name+"_total", help, value, nil)
		}
		_, _, promptRate := api.ComputeRates(int(s.PromptTokens), s.PromptTime)
		_, _, decodeRate := api.ComputeRates(int(s.GeneratedTokens), s.DecodeTime)

		emitGauge("requests_queued", "Requests that wait for the model to load, to start or to resume.", float64(s.Queued+c.pool.CountWaiting(source)))
		if m == nil {
			continue
		}
		emitGauge("requests_running", "Requests in the running batch.", float64(len(s.Running)))
		emitGauge("prompt_tokens_per_second", "Mean prefill throughput since the model was loaded.", promptRate)
		emitGauge("generated_tokens_per_second", "Mean decode throughput since the model was loaded.", decodeRate)
		emitCounter("requests", "Requests that the engine admitted.", float64(s.Requests))
		emitCounter("requests_failed", "Requests that ended in an error.", float64(s.Failed))
		emitCounter("requests_canceled", "Requests ended by a stop string or a client disconnect.", float64(s.Canceled))
		emitCounter("requests_rejected", "Requests rejected because the queue was full.", float64(s.Rejected))
		emitCounter("preemptions", "Preemptions for lack of KV cache memory.", float64(s.Preemptions))
		emitCounter("steps", "Forward passes.", float64(s.Steps))
		emitCounter("prompt_tokens", "Prompt tokens computed.", float64(s.PromptTokens))
		emitCounter("encoded_images", "Images passed to the image encoder.", float64(s.EncodedImages))
		emitCounter("cached_tokens", "Prompt tokens read from the prefix cache.", float64(s.CachedTokens))
		emitCounter("cache_hits", "Requests with a prefix cache hit.", float64(s.CacheHits))
		emitCounter("generated_tokens", "Tokens generated.", float64(s.GeneratedTokens))
		emitCounter("drafted_tokens", "Draft tokens of speculative decoding.", float64(s.DraftedTokens))
		emitCounter("accepted_tokens", "Accepted draft tokens.", float64(s.AcceptedTokens))
		emitCounter("prompt_seconds", "Device time spent on prefill.", s.PromptTime.Seconds())
		emitCounter("decode_seconds", "Device time spent on decode.", s.DecodeTime.Seconds())
		for _, pool := range api.ListCachePools(s) {
			for use, bytes := range map[string]int64{"active": pool.Active, "cached": pool.Cached, "free": pool.Free} {
				emitMetric(prometheus.GaugeValue, "state_bytes", "KV cache and recurrent state memory, by pool and use.", float64(bytes), prometheus.Labels{"pool": pool.Name, "use": use})
			}
		}
	}
}

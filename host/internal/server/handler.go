package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/server/api"
)

// keepAliveInterval is the default api.Service.KeepAliveInterval.
const keepAliveInterval = 5 * time.Second

// handler runs the steps that every request goes through.
type handler struct {
	api.Service
	guard           guard
	metrics         *metrics
	getOpenAPIPaths func() json.RawMessage

	// shutdown is closed when the server begins to shut down. It is nil for a handler without a server.
	shutdown     <-chan struct{}
	isPreloading atomic.Bool
	// drainLock is read-locked by each request to a non-public route, and write-locked to drain them.
	drainLock sync.RWMutex
}

// NewHandler returns the handler of every route over pool, which the caller owns and closes. It
// listens on nothing and changes no process-wide setting.
//
// It reads APIKeys, AllowedHosts, AllowedOrigins, Plugins, Version and Log from options. The Host
// and Origin checks are those of a server on loopback, so any other Host must be in AllowedHosts.
func NewHandler(pool *modelpool.Pool, options Options) http.Handler {
	options.Host = ""
	return newHandler(pool, options, true).buildRouter()
}

func newHandler(pool *modelpool.Pool, options Options, isLoopback bool) *handler {
	h := &handler{guard: newGuard(options, isLoopback), metrics: newMetrics(pool)}
	h.getOpenAPIPaths = sync.OnceValue(func() json.RawMessage { return buildOpenAPIPaths(h.listRoutes()) })
	h.Service = api.Service{
		Pool: pool, Plugins: options.Plugins, Budget: api.NewMemoryBudget(), Version: options.Version, Log: options.Log,
		Started: time.Now(), KeepAliveInterval: keepAliveInterval,
		CheckHealth: h.checkHealth, ObserveFirstToken: h.metrics.observeFirstToken,
	}
	return h
}

func (h *handler) serveRoute(route api.Route, w http.ResponseWriter, r *http.Request) {
	c := h.NewContext(w, r)
	w.Header().Set("X-Request-Id", c.ID)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	defer c.Memory.Release()
	err := c.RunWithRecovery(func() error { return h.dispatchRequest(c, route) })
	if err == nil {
		h.recordRequest(c, route, nil)
		return
	}
	select {
	case <-h.shutdown:
		if errors.Is(err, context.Canceled) {
			err = engine.ErrClosed // the shutdown canceled the request
		}
	default:
	}
	failure := api.ClassifyError(err)
	h.recordRequest(c, route, failure)
	if err := c.WriteError(route.FormatError, failure); err != nil {
		h.Log.Debug().Str("request", c.ID).Err(err).Msg("the error response was not delivered")
	}
}

func (h *handler) dispatchRequest(c *api.Context, route api.Route) (err error) {
	defer c.ReleaseModel()
	if err := h.guard.checkHostAndOrigin(c.Request, c.Writer.Header()); err != nil {
		return err
	}
	if c.Request.Method == http.MethodOptions { // a CORS preflight, which carries no key
		c.Writer.WriteHeader(http.StatusNoContent)
		return nil
	}
	if !route.Public {
		c.APIKey, err = h.guard.authenticate(c.Request)
		if err != nil {
			return err
		}
		if !h.drainLock.TryRLock() {
			return engine.ErrClosed
		}
		defer h.drainLock.RUnlock()
	}
	return route.Handle(c)
}

// recordRequest counts and logs a request. A validation error can quote the prompt, so only its code is logged.
func (h *handler) recordRequest(c *api.Context, route api.Route, failure *api.Error) {
	status := http.StatusOK
	if failure != nil {
		status = failure.Status
	} else if c.Request.Method == http.MethodOptions {
		status = http.StatusNoContent
	}
	h.metrics.countRequest(routeLabelReplacer.Replace(route.Path), status)
	event := h.Log.Info()
	switch {
	case status == http.StatusInternalServerError:
		event = h.Log.Error().Str("error", failure.Message)
	case failure == nil && c.Source == nil, strings.HasSuffix(route.Path, "/health"):
		event = h.Log.Debug() // monitors and the web page poll these routes
	}
	if failure != nil {
		event.Str("code", failure.Code)
	}
	if c.Source != nil {
		event.Str("model", c.Source.Name)
	}
	if usage := c.Usage; usage.Prompt > 0 {
		event.Int("prompt", usage.Prompt).Int("cached", usage.Cached).Int("generated", usage.Generated)
	}
	event.Str("request", c.ID).Str("method", c.Request.Method).Str("path", c.Request.URL.Path).
		Int("status", status).Int64("ms", time.Since(c.Arrived).Milliseconds()).Msg("request")
}

// checkHealth returns why the server cannot accept requests, or nil.
func (h *handler) checkHealth() error {
	if !h.drainLock.TryRLock() {
		return engine.ErrClosed
	}
	defer h.drainLock.RUnlock()
	if h.isPreloading.Load() {
		return errors.New("loading the model")
	}
	for _, model := range h.Pool.ListLoaded() {
		// A closed engine was just unloaded, and the pool reloads a model whose file changed.
		if err := model.Engine.Health(); err != nil && !errors.Is(err, engine.ErrClosed) && !errors.Is(err, load.ErrFileChanged) {
			return err
		}
	}
	return nil
}

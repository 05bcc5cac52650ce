package server

import (
	"net/http"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/server/anthropic"
	"github.com/archhost/archhost/host/internal/server/api"
	"github.com/archhost/archhost/host/internal/server/llamacpp"
	"github.com/archhost/archhost/host/internal/server/openai"
	"github.com/archhost/archhost/host/internal/server/web"
)

func (h *handler) listRoutes() []api.Route {
	return slices.Concat(openai.ListRoutes(), anthropic.ListRoutes(), llamacpp.ListRoutes(), web.ListRoutes(), []api.Route{
		api.GetRaw(llamacpp.FormatError, "/metrics", "Get Prometheus metrics", "text/plain", h.metrics.writeMetrics),
		api.GetRaw(llamacpp.FormatError, "/openapi.json", "Get this document", "application/json", h.writeOpenAPI).WithoutAuth(),
	})
}

// buildRouter matches methods itself, since http.ServeMux's own 404 and 405 responses are not JSON.
func (h *handler) buildRouter() http.Handler {
	router := http.NewServeMux()
	for _, route := range h.listRoutes() {
		methods := []string{route.Method}
		if route.Public {
			methods = append(methods, http.MethodHead)
		}
		router.HandleFunc(route.Path, func(w http.ResponseWriter, r *http.Request) {
			if slices.Contains(methods, r.Method) {
				h.serveRoute(route, w, r)
				return
			}
			w.Header().Set("Allow", strings.Join(methods, ", "))
			h.serveRoutingError(w, r, http.StatusMethodNotAllowed, "method_not_allowed", "the method must be "+route.Method)
		})
	}
	router.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		h.serveRoutingError(w, r, http.StatusNotFound, "not_found", "there is no such route; /openapi.json lists them")
	})
	return router
}

func (h *handler) serveRoutingError(w http.ResponseWriter, r *http.Request, status int, code, message string) {
	route := api.Route{Path: "other", FormatError: openai.FormatError, Public: true, Handle: func(*api.Context) error {
		return api.NewError(status, code, "%s %s: %s", r.Method, r.URL.Path, message)
	}}
	if strings.HasPrefix(r.URL.Path, "/v1/messages") {
		route.FormatError = anthropic.FormatError
	}
	h.serveRoute(route, w, r)
}

// formatPath converts an http.ServeMux pattern to an OpenAPI path template.
func formatPath(pattern string) string {
	return strings.Replace(strings.TrimSuffix(pattern, "{$}"), "...}", "}", 1)
}

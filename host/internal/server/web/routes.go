// Package web serves the built-in web page and the routes that it calls.
package web

import (
	"github.com/archhost/archhost/host/internal/server/api"
	"github.com/archhost/archhost/host/internal/server/llamacpp"
)

// ListRoutes returns the routes of the web page. Their errors have llama-server's format.
func ListRoutes() []api.Route {
	format := llamacpp.FormatError
	return []api.Route{
		api.Get(format, "/status", "Get each model's placement, memory use and totals", getStatus),
		api.Get(format, "/plugins", "List the plugins in discovery order", listPlugins),
		api.Get(format, "/graph", "Get a model's graph", getGraph).WithModelQuery(),
		api.Post(format, "/markdown", "Render Markdown as HTML without scripts or raw markup", renderMarkdown),
		api.GetRaw(format, "/{$}", "Get the web page", "text/html", writeAsset).WithoutAuth(),
		api.GetRaw(format, "/assets/{name}", "Get a file of the web page", "*/*", writeAsset).WithoutAuth(),
	}
}

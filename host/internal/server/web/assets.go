package web

import (
	"bytes"
	"cmp"
	"embed"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"time"

	"github.com/archhost/archhost/host/internal/server/api"
)

//go:embed assets
var assets embed.FS

// contentSecurityPolicy restricts the page to its own files and to this server. It blocks images
// in model output, whose URLs could exfiltrate the conversation.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

func writeAsset(c *api.Context) error {
	name := cmp.Or(c.Request.PathValue("name"), "index.html")
	data, err := fs.ReadFile(assets, "assets/"+name)
	if err != nil {
		return api.NewError(http.StatusNotFound, "not_found", "the page has no file %q", name)
	}
	header := c.Writer.Header()
	header.Set("Content-Type", mime.TypeByExtension(path.Ext(name)))
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-cache")
	http.ServeContent(c.Writer, c.Request, name, time.Time{}, bytes.NewReader(data))
	return nil
}

package api

import (
	"net/http"
)

// Route is an entry of the table from which both the router and the OpenAPI document are built.
type Route struct {
	Method string
	// Path is an http.ServeMux path pattern.
	Path        string
	Summary     string
	FormatError ErrorFormat
	// Public routes need no API key, and respond while the server drains.
	Public bool
	// CanStream and HasModelQuery document a text/event-stream response and the parameter ?model=.
	CanStream, HasModelQuery bool
	// Request and Response point to zero values of the JSON bodies.
	Request, Response any
	// MediaType is the Content-Type of a route that has no Response.
	MediaType string
	Handle    func(*Context) error
}

// Get returns a GET route with a JSON response.
func Get[Response any](format ErrorFormat, path, summary string, handle func(*Context) (*Response, error)) Route {
	route := GetRaw(format, path, summary, "", func(c *Context) error {
		response, err := handle(c)
		if err != nil || response == nil {
			return err
		}
		return c.WriteJSON(http.StatusOK, response)
	})
	route.Response = new(Response)
	return route
}

// Post returns a POST route with JSON bodies. Handle returns a nil response if it has written one itself.
func Post[Request, Response any](format ErrorFormat, path, summary string, handle func(*Context, *Request) (*Response, error)) Route {
	route := Get(format, path, summary, func(c *Context) (*Response, error) {
		var request Request
		if err := c.decodeBody(&request); err != nil {
			return nil, err
		}
		return handle(c, &request)
	})
	route.Method = http.MethodPost
	route.Request = new(Request)
	return route
}

// GetRaw returns a GET route whose handler writes the response itself.
func GetRaw(format ErrorFormat, path, summary, mediaType string, handle func(*Context) error) Route {
	return Route{Method: http.MethodGet, Path: path, Summary: summary, FormatError: format, MediaType: mediaType, Handle: handle}
}

// WithPath returns a copy of the route at another path.
func (r Route) WithPath(path string) Route {
	r.Path = path
	return r
}

// WithoutAuth returns a copy of the route with Public set.
func (r Route) WithoutAuth() Route {
	r.Public = true
	return r
}

// WithStreaming returns a copy of the route with CanStream set.
func (r Route) WithStreaming() Route {
	r.CanStream = true
	return r
}

// WithModelQuery returns a copy of the route with HasModelQuery set.
func (r Route) WithModelQuery() Route {
	r.HasModelQuery = true
	return r
}

package api

import (
	"net/http"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// transferTimeout bounds the upload of a request body, the download of a response, and each write
// of a stream. Errors from setting a deadline are ignored: they mean that the ResponseWriter has no
// deadlines, or that the connection is closed, which the next read or write reports.
const transferTimeout = time.Minute

// encodeOptions gives the output of encoding/json without HTML escapes.
var encodeOptions = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false))

// WriteJSON encodes a response incrementally, so its text is never in memory as a whole. It returns
// an error only if nothing was sent; a later failure is logged.
func (c *Context) WriteJSON(status int, response any) error {
	c.Memory.EndPreprocessing()
	writer := &responseBodyWriter{c: c, controller: http.NewResponseController(c.Writer), status: status}
	// A client that does not read would otherwise keep the model loaded.
	_ = writer.controller.SetWriteDeadline(time.Now().Add(transferTimeout))
	c.Writer.Header().Set("Content-Type", "application/json; charset=utf-8")
	err := jsonv2.MarshalEncode(jsontext.NewEncoder(writer, encodeOptions), response)
	if err != nil && writer.wroteHeader {
		c.Log.Warn().Str("request", c.ID).Err(err).Msg("the response is incomplete")
		return nil
	}
	return err
}

// responseBodyWriter sends the status with the first bytes, so an early encoding error can still change it.
type responseBodyWriter struct {
	c           *Context
	controller  *http.ResponseController
	status      int
	wroteHeader bool
	// blockedTime is the time spent in writes. Encoding time does not make a download slow.
	blockedTime time.Duration
}

func (w *responseBodyWriter) Write(data []byte) (byteCount int, err error) {
	if !w.wroteHeader {
		w.wroteHeader = true
		w.c.Writer.WriteHeader(w.status)
	}
	started := time.Now()
	err = w.c.Memory.RunTransfer(slowDownloadAge-w.blockedTime, func() (err error) {
		byteCount, err = w.c.Writer.Write(data)
		return err
	}, func() { _ = w.controller.SetWriteDeadline(time.Now()) })
	w.blockedTime += time.Since(started)
	return byteCount, err
}

// NullIfEmpty returns a value that encodes as text, or as null if text is empty.
func NullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

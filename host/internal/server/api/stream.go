package api

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// Stream writes server-sent events. A nil Stream discards them, so that one Translator builds both
// the streamed and the non-streamed response.
type Stream struct {
	writer     http.ResponseWriter
	controller *http.ResponseController
	pending    bytes.Buffer
	encoder    *json.Encoder
	lastFlush  time.Time
	err        error
}

// BeginStream makes the response an event stream, if it is not one yet.
func (c *Context) BeginStream() {
	if c.Stream != nil {
		return
	}
	header := c.Writer.Header()
	header.Set("Content-Type", "text/event-stream")
	header.Set("Cache-Control", "no-cache")
	header.Set("X-Accel-Buffering", "no")
	c.Stream = &Stream{writer: c.Writer, controller: http.NewResponseController(c.Writer)}
	c.Stream.encoder = json.NewEncoder(&c.Stream.pending)
	c.Stream.encoder.SetEscapeHTML(false)
}

// SendEvent buffers an event with JSON data. The name may be empty.
func (s *Stream) SendEvent(name string, data any) {
	if s == nil || s.err != nil {
		return
	}
	if name != "" {
		s.pending.WriteString("event: " + name + "\n")
	}
	s.pending.WriteString("data: ")
	s.err = s.encoder.Encode(data)
	s.pending.WriteByte('\n')
}

// SendText buffers an event whose data is not JSON.
func (s *Stream) SendText(data string) {
	if s != nil {
		s.pending.WriteString("data: " + data + "\n\n")
	}
}

// SendComment buffers a comment line. No blank line follows, since some clients would treat that as an event.
func (s *Stream) SendComment() { s.pending.WriteString(":\n") }

// Flush writes the buffered events. It returns context.Canceled if the client has disconnected or stopped reading.
func (s *Stream) Flush() error {
	if s == nil {
		return nil
	}
	if s.err == nil && (s.pending.Len() > 0 || s.lastFlush.IsZero()) {
		s.lastFlush = time.Now()
		_ = s.controller.SetWriteDeadline(s.lastFlush.Add(transferTimeout))
		if _, err := s.pending.WriteTo(s.writer); err != nil || s.controller.Flush() != nil {
			s.err = context.Canceled
		}
	}
	return s.err
}

package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/modelpool"
	"github.com/archhost/archhost/host/internal/text/grammar"
)

// Error is an error with its HTTP status, independent of the protocol.
type Error struct {
	Status  int
	Code    string
	Message string
	// Param is the request field that caused the error, if one did.
	Param    string
	Overflow *engine.OverflowError
}

func (e *Error) Error() string { return e.Message }

// ErrorFormat returns a protocol's JSON body for an error. Clients compact their history when they
// recognize a context overflow, some by its code and some by its wording, so both match the original API.
type ErrorFormat func(*Error) any

// NewError returns an Error with a formatted message.
func NewError(status int, code, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// NewFieldError returns a validation error for one request field.
func NewFieldError(field, format string, args ...any) error {
	return &generate.FieldError{Field: field, Err: fmt.Errorf(format, args...)}
}

// NewUnsupportedError returns a validation error for a feature that the server does not implement.
func NewUnsupportedError(field, feature string) error {
	return NewFieldError(field, "%s is not supported", feature)
}

// statusClientClosedRequest is nginx's status for a client that disconnected. Only logs and metrics show it.
const statusClientClosedRequest = 499

// ClassifyError maps any error to an HTTP status and an error code.
func ClassifyError(err error) *Error {
	if classified, ok := errors.AsType[*Error](err); ok {
		return classified
	}
	fieldError, isFieldError := errors.AsType[*generate.FieldError](err)
	overflow, isOverflow := errors.AsType[*engine.OverflowError](err)
	_, isUnknownModel := errors.AsType[*modelpool.UnknownModelError](err)
	classify := func(status int, code string) *Error {
		classified := &Error{Status: status, Code: code, Message: err.Error(), Overflow: overflow}
		if isFieldError {
			classified.Param = fieldError.Field
		}
		return classified
	}
	switch {
	case isOverflow:
		return classify(http.StatusBadRequest, "context_length_exceeded")
	case errors.Is(err, ErrRequestMemory):
		return classify(http.StatusRequestEntityTooLarge, "request_too_large")
	case errors.Is(err, load.ErrFileChanged):
		return classify(http.StatusServiceUnavailable, "model_file_changed")
	case isUnknownModel:
		return classify(http.StatusNotFound, "model_not_found")
	case isFieldError, errors.Is(err, engine.ErrInvalid), errors.Is(err, engine.ErrNoneAllowed), errors.Is(err, grammar.ErrTooComplex):
		return classify(http.StatusBadRequest, "invalid_value")
	case errors.Is(err, engine.ErrQueueFull), errors.Is(err, ErrTotalMemory):
		return classify(http.StatusTooManyRequests, "rate_limit_exceeded")
	case errors.Is(err, engine.ErrClosed), errors.Is(err, devices.ErrOutOfMemory):
		return classify(http.StatusServiceUnavailable, "unavailable")
	case errors.Is(err, context.Canceled):
		return classify(statusClientClosedRequest, "client_left")
	}
	return classify(http.StatusInternalServerError, "server_error")
}

// Type returns the error type in the terms that the protocols share.
func (e *Error) Type() string {
	switch e.Status {
	case http.StatusUnauthorized:
		return "authentication_error"
	case http.StatusForbidden:
		return "permission_error"
	case http.StatusNotFound:
		return "not_found_error"
	case http.StatusTooManyRequests:
		return "rate_limit_error"
	case http.StatusServiceUnavailable:
		return "unavailable_error"
	case http.StatusInternalServerError:
		return "server_error"
	}
	return "invalid_request_error"
}

// FormatOverflowDetails returns the suffix for a protocol's context overflow message.
func (e *Error) FormatOverflowDetails() (suffix string) {
	if e.Param != "" {
		suffix += " (in " + e.Param + ")"
	}
	if e.Overflow.Partial {
		suffix += " (only the start of the prompt was counted)"
	}
	return suffix
}

// WriteError sends an error as the response or, once a stream has begun, as its last event.
func (c *Context) WriteError(format ErrorFormat, e *Error) error {
	c.Memory.EndPreprocessing()
	if c.Stream != nil {
		c.Translator.Fail(e)
		return c.Stream.Flush()
	}
	if e.Status == http.StatusTooManyRequests || e.Status == http.StatusServiceUnavailable {
		c.Writer.Header().Set("Retry-After", "1")
	}
	return c.WriteJSON(e.Status, format(e))
}

package anthropic

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/archhost/archhost/host/internal/server/api"
)

type errorResponse struct {
	Type  string      `json:"type"`
	Error errorObject `json:"error"`
}

type errorObject struct {
	Type    string `json:"type"`
	Message string `json:"message"`
}

// errorTypes has the error types that differ from api.Error.Type, by HTTP status.
var errorTypes = map[int]string{
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusInternalServerError:   "api_error",
	http.StatusServiceUnavailable:    "overloaded_error",
}

// FormatError is the api.ErrorFormat of this protocol.
func FormatError(e *api.Error) any {
	object := errorObject{Type: cmp.Or(errorTypes[e.Status], e.Type()), Message: e.Message}
	if overflow := e.Overflow; overflow != nil {
		// A prompt that fills the context exactly also overflows, since no output token fits.
		maxTokens := min(overflow.Context, overflow.Prompt-1)
		object.Message = fmt.Sprintf("prompt is too long: %d tokens > %d maximum", overflow.Prompt, maxTokens) + e.FormatOverflowDetails()
	}
	return errorResponse{Type: "error", Error: object}
}

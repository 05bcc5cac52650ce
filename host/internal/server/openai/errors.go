package openai

import (
	"fmt"

	"github.com/archhost/archhost/host/internal/server/api"
)

type errorResponse struct {
	Error errorObject `json:"error"`
}

type errorObject struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param" jsonschema:"nullable"`
	Code    string  `json:"code"`
}

// FormatError is the api.ErrorFormat of this protocol.
func FormatError(e *api.Error) any {
	return errorResponse{errorObject{Message: formatErrorMessage(e), Type: e.Type(), Param: api.NullIfEmpty(e.Param), Code: e.Code}}
}

func formatErrorMessage(e *api.Error) string {
	if e.Overflow == nil {
		return e.Message
	}
	return fmt.Sprintf("This model's maximum context length is %d tokens. However, your messages resulted in %d tokens. "+
		"Please reduce the length of the messages.", e.Overflow.Context, e.Overflow.Prompt) + e.FormatOverflowDetails()
}

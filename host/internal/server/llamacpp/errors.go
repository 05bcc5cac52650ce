package llamacpp

import (
	"fmt"

	"github.com/archhost/archhost/host/internal/server/api"
)

type errorResponse struct {
	Error errorObject `json:"error"`
}

type errorObject struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Type    string `json:"type"`
	Prompt  int    `json:"n_prompt_tokens,omitempty"`
	Context int    `json:"n_ctx,omitempty"`
}

// FormatError is the api.ErrorFormat of this protocol.
func FormatError(e *api.Error) any {
	overflow := e.Overflow
	if overflow == nil {
		return errorResponse{errorObject{Code: e.Status, Message: e.Message, Type: e.Type()}}
	}
	message := fmt.Sprintf("request (%d tokens) exceeds the available context size (%d tokens)", overflow.Prompt, overflow.Context)
	return errorResponse{errorObject{
		Code: e.Status, Message: message + e.FormatOverflowDetails(), Type: "exceed_context_size_error",
		Prompt: overflow.Prompt, Context: overflow.Context,
	}}
}

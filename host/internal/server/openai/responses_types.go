package openai

import (
	"encoding/json"

	"github.com/archhost/archhost/host/internal/server/api"
)

type response struct {
	ID                string             `json:"id"`
	Object            string             `json:"object"`
	CreatedAt         int64              `json:"created_at"`
	Model             string             `json:"model"`
	Status            string             `json:"status"`
	Output            []*responseItem    `json:"output"`
	Error             *responseError     `json:"error" jsonschema:"nullable"`
	IncompleteDetails *incompleteDetails `json:"incomplete_details" jsonschema:"nullable"`
	Usage             *responseUsage     `json:"usage" jsonschema:"nullable"`
	Timings           *api.Timings       `json:"timings,omitempty"`

	// Clients that validate responses require these copies of request fields.
	Tools             []responseTool  `json:"tools"`
	ToolChoice        json.RawMessage `json:"tool_choice"`
	ParallelToolCalls bool            `json:"parallel_tool_calls"`
	Instructions      *string         `json:"instructions" jsonschema:"nullable"`
	Metadata          json.RawMessage `json:"metadata"`
	Temperature       float32         `json:"temperature"`
	TopP              float32         `json:"top_p"`
	AccessPrograms    json.RawMessage `json:"access_programs"` // null
}

type responseError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

type incompleteDetails struct {
	Reason string `json:"reason"`
}

type responseUsage struct {
	Input         int                `json:"input_tokens"`
	Output        int                `json:"output_tokens"`
	Total         int                `json:"total_tokens"`
	InputDetails  inputTokenDetails  `json:"input_tokens_details"`
	OutputDetails outputTokenDetails `json:"output_tokens_details"`
}

type responseItem struct {
	ID        string         `json:"id"`
	Type      string         `json:"type"`
	Status    string         `json:"status"`
	Role      string         `json:"role,omitempty"`
	Summary   []responsePart `json:"summary,omitzero"`
	Content   []responsePart `json:"content,omitzero"`
	CallID    string         `json:"call_id,omitempty"`
	Namespace string         `json:"namespace,omitempty"`
	Name      string         `json:"name,omitempty"`
	Arguments *string        `json:"arguments,omitempty"`
	Input     *string        `json:"input,omitempty"`
}

type responsePart struct {
	Type        string               `json:"type"`
	Text        string               `json:"text"`
	Annotations []struct{}           `json:"annotations,omitzero"`
	Logprobs    []api.SampledLogprob `json:"logprobs,omitzero"`
}

type responseEvent struct {
	Type         string               `json:"type"`
	Sequence     int                  `json:"sequence_number"`
	Response     *response            `json:"response,omitempty"`
	OutputIndex  *int                 `json:"output_index,omitempty"`
	Item         *responseItem        `json:"item,omitempty"`
	ItemID       string               `json:"item_id,omitempty"`
	ContentIndex *int                 `json:"content_index,omitempty"`
	Part         *responsePart        `json:"part,omitempty"`
	Delta        string               `json:"delta,omitempty"`
	Text         string               `json:"text,omitempty"`
	Logprobs     []api.SampledLogprob `json:"logprobs,omitzero"`
	Name         string               `json:"name,omitempty"`
	Arguments    *string              `json:"arguments,omitempty"`
	Input        *string              `json:"input,omitempty"`
}

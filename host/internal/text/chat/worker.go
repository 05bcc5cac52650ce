package chat

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/archhost/archhost/host/internal/text/jinja"
	"github.com/archhost/archhost/internal/worker"
)

const serviceName = "template"

func init() { worker.Register(serviceName, serveRender) }

// workerRequest is what the host sends to the worker.
type workerRequest struct {
	Source        string
	SpecialTokens map[string]string
	Variables     map[string]json.RawMessage
	Request       Request
}

func (w *workerRequest) listBulkStrings() (texts []*string) {
	for i := range w.Request.Messages {
		m := &w.Request.Messages[i]
		texts = append(texts, &m.Content, &m.Reasoning)
		for j := range m.ToolCalls {
			texts = append(texts, &m.ToolCalls[j].Arguments)
		}
	}
	return texts
}

// workerResponse has either a Rejection or a Prompt.
type workerResponse struct {
	Rejection string
	Prompt    string
	Inputs    []inputRange
}

func (w *workerResponse) listBulkStrings() []*string { return []*string{&w.Prompt} }

// renderers caches compiled templates by source. A worker serves one model, so it has at most two.
var renderers = map[string]*renderer{}

func serveRender(data []byte) ([]byte, error) {
	var request workerRequest
	if err := decodeMessage(data, &request); err != nil {
		return nil, err
	}
	if len(data) > eagerGCBytes {
		defer debug.SetGCPercent(debug.SetGCPercent(eagerGCPercent))
	}
	var err error
	r := renderers[request.Source]
	if r == nil {
		r, err = newRenderer(request.Source, request.SpecialTokens)
		if err != nil {
			return nil, err
		}
		renderers[request.Source] = r
	}
	var response workerResponse
	response.Prompt, response.Inputs, err = r.renderRequest(request.Request, request.Variables)
	templateErr, isTemplateErr := errors.AsType[*jinja.Error](err)
	switch {
	case errors.As(err, new(rejectionError)), isTemplateErr && templateErr.Raised:
		response.Rejection = cmp.Or(err.Error(), "the template raised an exception without a message")
	case isTemplateErr && templateErr.LimitExceeded && request.isLarge():
		response.Rejection = request.describeTooLarge(err)
	case err != nil:
		return nil, err
	}
	return encodeMessage(&response)
}

// wireMessage is sent as a gob value followed by its bulk strings, unencoded. Gob would make several
// copies of each in both processes.
type wireMessage interface{ listBulkStrings() []*string }

// encodeMessage clears the bulk strings of message.
func encodeMessage(message wireMessage) ([]byte, error) {
	var texts []string
	var lengths []int
	totalBytes := 0
	for _, text := range message.listBulkStrings() {
		texts = append(texts, *text)
		lengths = append(lengths, len(*text))
		totalBytes += len(*text)
		*text = ""
	}
	var buffer bytes.Buffer
	encoder := gob.NewEncoder(&buffer)
	if err := errors.Join(encoder.Encode(message), encoder.Encode(lengths)); err != nil {
		return nil, err
	}
	buffer.Grow(totalBytes)
	for _, text := range texts {
		buffer.WriteString(text)
	}
	return buffer.Bytes(), nil
}

func decodeMessage(data []byte, message wireMessage) error {
	buffer := bytes.NewBuffer(data) // an io.ByteReader, so gob does not read ahead
	decoder := gob.NewDecoder(buffer)
	var lengths []int
	if err := errors.Join(decoder.Decode(message), decoder.Decode(&lengths)); err != nil {
		return err
	}
	texts := message.listBulkStrings()
	if len(texts) != len(lengths) {
		return fmt.Errorf("the worker message has %d string lengths, expected %d", len(lengths), len(texts))
	}
	for i, text := range texts {
		*text = string(buffer.Next(lengths[i]))
	}
	return nil
}

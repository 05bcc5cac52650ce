package api

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/archhost/archhost/host/internal/text/chat"
)

// Limits on a request body.
const (
	MaxBodyBytes = 8 << 20
	MaxNesting   = 128
	// MaxTokenIDs bounds the elements of the top-level lists prompt, input and tokens, and MaxValues all other
	// values, each of which takes about 100 bytes in a template worker or a schema compiler.
	MaxTokenIDs = 1 << 21
	MaxValues   = 1 << 18
	// MaxObjects also counts each null in an array, which decodes to a whole struct.
	MaxObjects = 1 << 17

	// These bound how much of a rejected body is read and discarded.
	discardTimeout    = 5 * time.Second
	maxDiscardedBytes = 2 * MaxBodyBytesWithImages
)

// Estimates of retained memory, for Reservation.Grow.
const (
	BytesPerToken = 4
	// CopiesPerString counts a response string and its escaped form in the encoder's growing buffer.
	CopiesPerString = 4

	bytesPerValue   = 16
	bytesPerObject  = 256
	bytesPerLogprob = 128
)

func newBodySizeError(subject string, maxBytes int) error {
	return NewError(http.StatusRequestEntityTooLarge, "request_too_large", "%s is larger than %s", subject, humanize.IBytes(uint64(maxBytes)))
}

// growBody reserves the bytes [start, end) of a copy of the body. Those beyond MaxBodyBytes can only be images.
func (r *Reservation) growBody(start, end int) error {
	textBytes := min(end, MaxBodyBytes) - min(start, MaxBodyBytes)
	if err := r.Grow(textBytes); err != nil {
		return err
	}
	return r.GrowImages(end - start - textBytes)
}

// shrinkBody reverses growBody.
func (r *Reservation) shrinkBody(start, end int) {
	textBytes := min(end, MaxBodyBytes) - min(start, MaxBodyBytes)
	r.Shrink(textBytes)
	r.ShrinkImages(end - start - textBytes)
}

// readBody reserves memory as the bytes arrive, so a declared Content-Length alone reserves nothing.
func (c *Context) readBody(maxBytes int) (body []byte, err error) {
	controller := http.NewResponseController(c.Writer)
	_ = controller.SetReadDeadline(time.Now().Add(transferTimeout))
	err = c.Memory.RunTransfer(slowUploadAge, func() (err error) {
		body, err = c.readChunks(maxBytes)
		return err
	}, func() { _ = controller.SetReadDeadline(time.Now()) })
	if err != nil {
		c.Memory.Release()
		// Many clients read the response only after they have sent the whole body.
		_ = controller.SetReadDeadline(time.Now().Add(discardTimeout))
		_, _ = io.CopyN(io.Discard, c.Request.Body, maxDiscardedBytes)
		return nil, err
	}
	_ = controller.SetReadDeadline(time.Time{})
	return body, nil
}

func (c *Context) readChunks(maxBytes int) ([]byte, error) {
	const minChunkSize, maxChunkSize = 4 << 10, 256 << 10
	if c.Request.ContentLength > int64(maxBytes) {
		return nil, newBodySizeError("the body", maxBytes)
	}
	var chunks [][]byte
	for size := 0; ; {
		chunkSize := min(max(size, minChunkSize), maxChunkSize)
		if err := c.Memory.growBody(size, size+chunkSize); err != nil {
			return nil, err
		}
		chunk, err := readChunk(c.Request.Body, chunkSize)
		chunks = append(chunks, chunk)
		size += len(chunk)
		switch {
		case size > maxBytes:
			return nil, newBodySizeError("the body", maxBytes)
		case errors.Is(err, io.EOF):
			c.Memory.shrinkBody(size, size-len(chunk)+chunkSize)
			return slices.Concat(chunks...), nil
		case err != nil:
			return nil, NewFieldError("body", "%w", err)
		}
	}
}

// readChunk reads up to size bytes. Unlike io.ReadFull, it keeps io.EOF distinct from the
// io.ErrUnexpectedEOF of a truncated body.
func readChunk(reader io.Reader, size int) (chunk []byte, err error) {
	chunk = make([]byte, 0, size)
	for len(chunk) < size && err == nil {
		var byteCount int
		byteCount, err = reader.Read(chunk[len(chunk):size])
		chunk = chunk[:len(chunk)+byteCount]
	}
	return chunk, err
}

// jsonSize counts the parts of JSON texts without decoding them.
type jsonSize struct {
	maxDepth, tokenIDCount, valueCount, objectCount int
}

// addText accepts any text, valid or not.
func (s *jsonSize) addText(text []byte) {
	var depth, objectDepth int
	var isMemberValue, isTokenList bool
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			start := i + 1
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			if depth == 1 && !isMemberValue {
				name := string(text[start:min(i, len(text))])
				isTokenList = name == "prompt" || name == "input" || name == "tokens"
			}
		case '{':
			depth++
			objectDepth++
			s.objectCount++
			s.maxDepth = max(s.maxDepth, depth)
		case '[':
			depth++
			isMemberValue = false
			s.valueCount++
			s.maxDepth = max(s.maxDepth, depth)
		case '}':
			depth--
			objectDepth--
		case ']':
			depth--
		case ':':
			isMemberValue = true
		case ',':
			isMemberValue = false
			if isTokenList && objectDepth == 1 {
				s.tokenIDCount++
			} else {
				s.valueCount++
			}
		case 'n':
			if !isMemberValue {
				s.objectCount++
			}
		}
	}
}

// estimateMemory returns the bytes that the decoded values retain, apart from the contents of strings.
func (s *jsonSize) estimateMemory() int {
	return (s.tokenIDCount+s.valueCount)*bytesPerValue + s.objectCount*bytesPerObject
}

// checkBodyLimits rejects a body that exceeds MaxNesting, MaxObjects, MaxValues or MaxTokenIDs.
func (s *jsonSize) checkBodyLimits() error {
	switch {
	case s.maxDepth > MaxNesting:
		return NewFieldError("body", "nested more than %d deep", MaxNesting)
	case s.objectCount > MaxObjects:
		return NewFieldError("body", "has more than %d objects", MaxObjects)
	case s.valueCount > MaxValues:
		return NewFieldError("body", "has more than %d values", MaxValues)
	case s.tokenIDCount >= MaxTokenIDs:
		return NewFieldError("body", "has more than %d token ids", MaxTokenIDs)
	}
	return nil
}

// CheckToolArguments applies MaxValues to the JSON in the arguments strings of tool calls, which
// the chat template decodes.
func CheckToolArguments(field string, messages []chat.Message) error {
	var size jsonSize
	for _, message := range messages {
		for _, call := range message.ToolCalls {
			size.addText([]byte(call.Arguments))
		}
	}
	if count := size.tokenIDCount + size.valueCount + size.objectCount; count > MaxValues {
		return NewFieldError(field, "the arguments of its tool calls have %d values, must have at most %d", count, MaxValues)
	}
	return nil
}

package api

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/dustin/go-humanize"
	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// The memory of images has its own part of the budget: their text in the body, their files and their pixels.
const (
	// MaxBodyBytesWithImages replaces MaxBodyBytes on the routes that take images. A client resends every
	// screenshot of a conversation in each turn. MaxBodyBytes still applies to the rest of the body.
	MaxBodyBytesWithImages = 64 << 20
	// MaxRequestImageMemory is the limit for one request, and MaxTotalImageMemory for all together, in bytes.
	MaxRequestImageMemory = 768 << 20
	MaxTotalImageMemory   = 1 << 30
)

var errImageMemory = NewError(http.StatusRequestEntityTooLarge, "request_too_large",
	"the request's images need more than %s of memory; send fewer or smaller ones", humanize.IBytes(MaxRequestImageMemory))

// imageRequest is the body of a route that takes images.
type imageRequest interface {
	// CountImageBytes returns the total length of the body's image sources.
	CountImageBytes() int
}

// GrowImages reserves byteCount more bytes for images.
func (r *Reservation) GrowImages(byteCount int) error {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.imageBytes+int64(byteCount) > MaxRequestImageMemory {
		return errImageMemory
	}
	if b.imageBytes+int64(byteCount) > MaxTotalImageMemory {
		return ErrTotalMemory
	}
	b.imageBytes += int64(byteCount)
	r.imageBytes += int64(byteCount)
	return nil
}

// ShrinkImages returns up to byteCount bytes of image memory to the budget.
func (r *Reservation) ShrinkImages(byteCount int) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	released := min(int64(byteCount), r.imageBytes)
	r.budget.imageBytes -= released
	r.imageBytes -= released
}

// ImageSource is OpenAI's image_url, which is a string or an object, or Anthropic's source.
type ImageSource struct {
	URL  string `json:"url"`
	Data string `json:"data"` // base64
}

// UnmarshalJSONFrom accepts a string as the URL.
func (s *ImageSource) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	type object ImageSource // without this method
	*s = ImageSource{}
	if decoder.PeekKind() == '"' {
		return jsonv2.UnmarshalDecode(decoder, &s.URL)
	}
	return jsonv2.UnmarshalDecode(decoder, (*object)(s))
}

// CountBytes returns the length of the source's text.
func (s ImageSource) CountBytes() int { return len(s.URL) + len(s.Data) }

// ReadFile returns the file that the source itself contains. It ignores the declared media type, which clients often get wrong.
func (s ImageSource) ReadFile() ([]byte, error) {
	encoded := s.Data
	if encoded == "" {
		header, payload, _ := strings.Cut(s.URL, ",")
		header = strings.ToLower(header)
		if !strings.HasPrefix(header, "data:") || !strings.HasSuffix(header, ";base64") {
			return nil, errors.New("the image must be base64 data, as in data:image/png;base64,DATA: the server fetches no URL, file id or path")
		}
		encoded = payload
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=\r\n"))
	if err != nil {
		return nil, fmt.Errorf("the image has %w", err)
	}
	return data, nil
}

// CountImageBytes returns the total length of the image sources in content.
func CountImageBytes(content Content) (byteCount int) {
	for _, part := range content.Items {
		byteCount += part.ImageURL.CountBytes() + part.Source.CountBytes()
	}
	return byteCount
}

package images

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Budget accounts for the memory of one request's images.
type Budget interface {
	GrowImages(byteCount int) error
	ShrinkImages(byteCount int)
	// EndPreprocessing lets other requests render and tokenize while this one decodes, which can take seconds.
	EndPreprocessing()
}

// Unlimited is the Budget that accepts everything.
type Unlimited struct{}

// GrowImages does nothing.
func (Unlimited) GrowImages(int) error { return nil }

// ShrinkImages does nothing.
func (Unlimited) ShrinkImages(int) {}

// EndPreprocessing does nothing.
func (Unlimited) EndPreprocessing() {}

// decodeSemaphore bounds the working memory of all calls of LoadPixels in the process.
var decodeSemaphore = semaphore.NewWeighted(MaxDecodeBytes)

// DecodeError reports a file with a valid header and invalid pixel data.
type DecodeError struct{ error }

// LoadPixels decodes and resizes file. It waits while other calls use MaxDecodeBytes, and reserves its working memory in budget.
func (l *Layout) LoadPixels(ctx context.Context, file *File, budget Budget) (*Pixels, error) {
	budget.EndPreprocessing()
	workingBytes := file.estimateDecodeBytes() + l.estimateResizeBytes()
	weight := int64(min(workingBytes, MaxDecodeBytes))
	if err := decodeSemaphore.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	defer decodeSemaphore.Release(weight)
	if err := budget.GrowImages(workingBytes); err != nil {
		return nil, err
	}
	defer budget.ShrinkImages(workingBytes)
	source, err := file.Decode()
	if err != nil {
		return nil, DecodeError{err}
	}
	return l.Resize(source), nil
}

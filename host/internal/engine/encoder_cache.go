package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/media"
)

// Encoder is the program of a model's image encoder, with its configuration from media.NewEncoderConfig.
type Encoder struct {
	Program devices.Program
	Config  devices.Config
}

// encoderCacheImages is the capacity of the encoder cache, in images of the largest size: one is prefilled while the
// next is encoded.
const encoderCacheImages = 2

func countMaxImageTokens(input *abi.ImageInput) int {
	return input.MaxTiles * input.CountMaxTileTokens()
}

// EstimateImageBytes returns the host memory that an engine needs for images: the encoder cache, the media inputs of a
// step of batchTokens, and the pixels and results of the image being encoded.
func EstimateImageBytes(g *abi.Graph, batchTokens int) int64 {
	rowCount := (encoderCacheImages+1)*countMaxImageTokens(g.Image) + batchTokens
	rowSize := getOutputSize(g.Entry(abi.EntryImage), abi.OutputMedia)
	return 4 * int64(rowCount*rowSize+g.Image.MaxTiles*g.Image.MaxTilePatches*g.Image.CountPatchValues())
}

// CountMinBatchTokens returns the smallest Config.MaxTokens at which a bidirectional span fits beside the decoding sequences.
func CountMinBatchTokens(g *abi.Graph, maxSequences int) int {
	if !hasBidirectionalSpans(g) {
		return maxSequences
	}
	return maxSequences + g.Image.CountMaxTileTokens()
}

func hasBidirectionalSpans(g *abi.Graph) bool {
	return g.Image != nil && g.Entry(abi.EntryMain).FindNode(abi.OpAttentionSpans) != nil
}

// encodingKey is equal for the images that may share an encoding.
type encodingKey struct {
	hash, scope string
	owner       int64 // the serial number of a sequence with NoCache, or 0
}

// encoding is the encoder's result for one image. rows and err are set before done is closed.
type encoding struct {
	key                  encodingKey
	tokenCount, refCount int
	source               *sequence // whose LoadPixels it calls
	cancel               context.CancelFunc
	done                 chan struct{}
	rows                 []float32
	err                  error
}

func (e *encoding) isDone() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

// encoderCache encodes images, one at a time and off the scheduler's goroutine, and keeps their rows. Only the
// scheduler calls its methods.
type encoderCache struct {
	encoder *Encoder
	input   *abi.ImageInput
	wake    chan struct{}
	stats   *Stats

	encodings  []*encoding // least recently used first
	freeTokens int
	latestDone chan struct{} // of the last encoding started, which ends after all others
}

func newEncoderCache(model *Model, wake chan struct{}, stats *Stats) encoderCache {
	if model.Encoder == nil {
		return encoderCache{}
	}
	input := model.Graph.Image
	return encoderCache{encoder: model.Encoder, input: input, wake: wake, stats: stats, freeTokens: encoderCacheImages * countMaxImageTokens(input)}
}

// prepareImages makes a running sequence reference the encodings of the images that it has yet to prefill, as far as
// they fit, and returns the position up to which it can run. Since it takes them in order, every sequence that
// references any can progress.
func (c *encoderCache) prepareImages(s *sequence) (end int, err error) {
	end = len(s.tokens)
	for i := range s.images {
		image := &s.images[i]
		if image.getEnd() <= s.computedCount {
			c.release(image)
			continue
		}
		if image.encoding == nil {
			image.encoding = c.acquire(s, image.Image)
		}
		e := image.encoding
		if e != nil && e.isDone() && e.err != nil {
			if e.source == s {
				return 0, e.err
			}
			// The failure may be the other request's own, such as its cancellation.
			c.release(image)
			e = c.acquire(s, image.Image)
			image.encoding = e
		}
		if e == nil {
			c.releaseImages(s.images[i:])
			return min(end, image.getStart()), nil
		}
		if !e.isDone() || e.err != nil {
			end = min(end, image.getStart())
		}
	}
	return end, nil
}

// acquire returns a reference to an image's encoding, which it starts if needed, or nil if the cache is full.
func (c *encoderCache) acquire(s *sequence, image *Image) *encoding {
	key := encodingKey{hash: image.Hash, scope: s.CacheScope}
	if s.NoCache {
		key.owner = s.serial
	}
	tokenCount := image.countTokens()
	for _, e := range c.encodings {
		if e.key == key && e.tokenCount == tokenCount && (!e.isDone() || e.err == nil) {
			e.refCount++
			return e
		}
	}
	for c.freeTokens < tokenCount {
		i := slices.IndexFunc(c.encodings, func(e *encoding) bool { return e.refCount == 0 })
		if i < 0 {
			return nil
		}
		c.evict(c.encodings[i])
	}
	ctx, cancel := context.WithCancel(context.Background())
	e := &encoding{key: key, tokenCount: tokenCount, refCount: 1, source: s, cancel: cancel, done: make(chan struct{})}
	previousDone := c.latestDone
	go func() {
		if previousDone != nil {
			<-previousDone
		}
		e.rows, e.err = c.encode(ctx, image)
		close(e.done)
		notify(c.wake)
	}()
	c.latestDone = e.done
	c.encodings = append(c.encodings, e)
	c.freeTokens -= tokenCount
	c.stats.EncodedImages++
	return e
}

func (c *encoderCache) encode(ctx context.Context, image *Image) (rows []float32, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("encoding an image panicked: %v", value)
		}
	}()
	pixels, err := image.LoadPixels(ctx)
	if err != nil {
		return nil, err
	}
	return media.Encode(ctx, c.encoder.Program, &c.encoder.Config, c.input, image.Tiles, pixels)
}

func (c *encoderCache) releaseImages(images []promptImage) {
	for i := range images {
		c.release(&images[i])
	}
}

// release drops an image's reference, if it has one. An encoding without references stays only if it is reusable.
func (c *encoderCache) release(image *promptImage) {
	e := image.encoding
	if e == nil {
		return
	}
	image.encoding = nil
	e.refCount--
	if e.refCount > 0 {
		return
	}
	e.source = nil
	c.evict(e)
	if e.isDone() && e.err == nil && e.key.owner == 0 {
		c.encodings = append(c.encodings, e)
		c.freeTokens -= e.tokenCount
	}
}

func (c *encoderCache) evict(e *encoding) {
	e.cancel()
	c.encodings = slices.DeleteFunc(c.encodings, func(other *encoding) bool { return other == e })
	c.freeTokens += e.tokenCount
}

// close cancels the encodings, and waits until the encoder's program is unused.
func (c *encoderCache) close() {
	for _, e := range c.encodings {
		e.cancel()
	}
	if c.latestDone != nil {
		<-c.latestDone
	}
}

// prepareImages sets each running sequence's runnableEnd, and fails those with an image that could not be encoded.
func (sc *scheduler) prepareImages() {
	for i := 0; i < len(sc.running); {
		s := sc.running[i]
		var err error
		if s.runnableEnd, err = sc.encoderCache.prepareImages(s); err != nil {
			sc.finishRequest(s, requestOutput{err: err})
			notify(sc.wake) // a waiting sequence may fit now
			continue
		}
		i++
	}
}

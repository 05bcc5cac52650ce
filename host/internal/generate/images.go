package generate

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/images"
	"github.com/archhost/archhost/host/internal/text/chat"
	"github.com/archhost/archhost/host/internal/text/tokenizer"
)

const (
	maxImages = 1 << 10
	// maxTotalPixels bounds the time to decode a request's images, which their file sizes and token counts do not.
	maxTotalPixels = 1 << 31
	// maxValidImageHashes is the capacity of Generator.validImages.
	maxValidImageHashes = 1 << 14
	// maxRetainedPixelBytes bounds the pixels that a request keeps for the engine. Further new images are decoded twice.
	maxRetainedPixelBytes = 128 << 20

	omittedImageNote = "[Image omitted: this model cannot see images.]"
)

// SupportsImages reports whether the model was loaded with an image encoder.
func (g *Generator) SupportsImages() bool { return g.model.Graph.Image != nil }

// replaceImagesWithNotes returns messages for a text-only model. An image that the user has just sent is an
// error. Any other becomes a note, since the client resends it in every later turn.
func replaceImagesWithNotes(messages []chat.Message) ([]chat.Message, error) {
	messages = slices.Clone(messages)
	isNewest := true
	for i, m := range slices.Backward(messages) {
		if isNewest && m.Role == chat.RoleUser && len(m.Images) > 0 {
			return nil, &FieldError{m.Images[0].Name, errors.New("this model takes no images: it has no image encoder, or was loaded without its mmproj file")}
		}
		// A user message before a tool call or its result belongs to an earlier turn.
		isNewest = isNewest && m.Role != chat.RoleUser && m.Role != chat.RoleTool
		if len(m.Images) == 0 {
			continue
		}
		var lines []string
		offset := 0
		for _, image := range m.Images {
			lines = append(lines, m.Content[offset:image.Offset], omittedImageNote)
			offset = image.Offset
		}
		lines = append(lines, m.Content[offset:])
		messages[i].Content = strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n")
		messages[i].Images = nil
	}
	return messages, nil
}

// promptImage is an image of a chat prompt, of which only the header has been decoded.
type promptImage struct {
	name   string
	data   []byte
	file   *images.File
	layout *images.Layout
	// runLengths are those of layout.FormatPrompt, and spans are the runs in the expanded prompt.
	runLengths []int
	spans      []devices.Span
}

// openImages reads the header of each image, and replaces its marker in spans with its text.
func (g *Generator) openImages(messages []chat.Message, spans []tokenizer.Span) (opened []*promptImage, err error) {
	if !g.SupportsImages() {
		return nil, nil
	}
	sources := chat.ListImages(messages)
	pixelCount := 0
	for i := range spans {
		if !spans[i].Image {
			continue
		}
		source := sources[len(opened)]
		image := &promptImage{name: source.Name}
		image.data, err = source.ReadFile()
		if err == nil {
			image.file, err = images.ParseFile(image.data)
		}
		if err == nil {
			image.layout, err = images.NewLayout(g.model.Graph.Image, image.file.Size)
		}
		if err != nil {
			return nil, &FieldError{source.Name, err}
		}
		pixelCount += image.file.Size.X * image.file.Size.Y
		if pixelCount > maxTotalPixels {
			return nil, &FieldError{source.Name, fmt.Errorf("the images up to this one have %d pixels, must have at most %d in total", pixelCount, maxTotalPixels)}
		}
		spans[i].Text, image.runLengths = image.layout.FormatPrompt()
		opened = append(opened, image)
	}
	return opened, nil
}

// chatPrompt is a tokenized chat. Until expandPlaceholders, it has one token for each run of placeholder tokens.
type chatPrompt struct {
	tokens     []int32
	boundaries []engine.Boundary
	images     []*promptImage
}

// countTokens returns the length of tokens after expandPlaceholders.
func (p *chatPrompt) countTokens() int {
	tokenCount := len(p.tokens)
	for _, image := range p.images {
		for _, length := range image.runLengths {
			tokenCount += length - 1
		}
	}
	return tokenCount
}

// expandPlaceholders repeats each placeholder token to the length of its run, and sets the spans of the images.
func (g *Generator) expandPlaceholders(p *chatPrompt) error {
	if len(p.images) == 0 {
		return nil
	}
	// Input cannot produce a control token, so each one comes from an image's text.
	text := g.model.Graph.Image.Tokens.Placeholder
	placeholder, isToken := g.model.Tokenizer.Lookup(text)
	if !isToken || !g.model.Tokenizer.IsControl(placeholder) {
		return fmt.Errorf("plugin %s: the image placeholder %q is not a control token of this model", g.model.Plugin.Path, text)
	}
	errMismatch := fmt.Errorf("the occurrences of %q in the rendered prompt do not match its %d images", text, len(p.images))
	expanded := make([]int32, 0, p.countTokens())
	boundaries := slices.Clone(p.boundaries)
	offset := 0
	for _, image := range p.images {
		for _, length := range image.runLengths {
			gap := slices.Index(p.tokens[offset:], placeholder)
			if gap < 0 {
				return errMismatch
			}
			expanded = append(expanded, p.tokens[offset:offset+gap]...)
			if gap > 0 || len(image.spans) == 0 {
				image.spans = append(image.spans, devices.Span{Start: len(expanded)})
			}
			for range length {
				expanded = append(expanded, placeholder)
			}
			image.spans[len(image.spans)-1].End = len(expanded)
			offset += gap + 1
			for i := len(boundaries) - 1; i >= 0 && p.boundaries[i].Tokens >= offset; i-- {
				boundaries[i].Tokens += length - 1
			}
		}
	}
	if slices.Contains(p.tokens[offset:], placeholder) {
		return errMismatch
	}
	p.tokens = append(expanded, p.tokens[offset:]...)
	p.boundaries = boundaries
	return nil
}

// loadImages returns the engine's images. It decodes those that it has not seen before, so that a damaged one
// is rejected before the request is queued. The others are decoded only if the engine has to encode them again.
func (g *Generator) loadImages(ctx context.Context, r Request, opened []*promptImage) (loaded []engine.Image, err error) {
	budget := r.ImageBudget
	if budget == nil {
		budget = images.Unlimited{}
	}
	retainedBytes := 0
	for _, image := range opened {
		hash := hashImage(r.CacheScope, image.data)
		var pixels *images.Pixels
		if _, isValid := g.validImages.Get(hash); !isValid {
			pixels, err = image.layout.LoadPixels(ctx, image.file, budget)
			if errors.As(err, new(images.DecodeError)) {
				err = &FieldError{image.name, err}
			}
			if err != nil {
				return nil, err
			}
			g.validImages.Add(hash, struct{}{})
			retainedBytes += image.layout.CountPixelBytes()
			if retainedBytes > maxRetainedPixelBytes {
				pixels = nil
			} else if err := budget.GrowImages(image.layout.CountPixelBytes()); err != nil {
				return nil, err
			}
		}
		loaded = append(loaded, image.newEngineImage(hash, pixels))
	}
	return loaded, nil
}

// hashImage includes the cache scope, so that latency does not reveal whether another client has sent the file.
func hashImage(cacheScope string, data []byte) string {
	digest := sha256.New()
	fmt.Fprintf(digest, "%d:%s", len(cacheScope), cacheScope)
	digest.Write(data)
	return string(digest.Sum(nil))
}

// newEngineImage takes the pixels if they are already loaded, or else nil.
func (p *promptImage) newEngineImage(hash string, pixels *images.Pixels) engine.Image {
	patches := p.layout.GetPatchGrid()
	return engine.Image{
		Hash: hash, Spans: p.spans,
		Tiles: slices.Repeat([]engine.Tile{{RowCount: patches.Y, ColumnCount: patches.X}}, p.layout.CountTiles()),
		LoadPixels: func(ctx context.Context) ([]float32, error) {
			if pixels != nil {
				return pixels.ExtractPatches(), nil
			}
			// This can outlive the request and its budget.
			reloaded, err := p.layout.LoadPixels(ctx, p.file, images.Unlimited{})
			if err != nil {
				return nil, err
			}
			return reloaded.ExtractPatches(), nil
		},
	}
}

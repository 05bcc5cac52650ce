// Package images turns image files into the input of a vision encoder: it decodes them, resizes and tiles them
// as a plugin's data specifies, and writes the text that stands for them in a prompt.
package images

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"net/http"

	"github.com/dustin/go-humanize"
	"golang.org/x/image/webp"
)

// Limits on one image, which are checked before it is decoded.
const (
	MaxSide   = 1 << 15
	MaxPixels = 1 << 26
	// MaxDecodeBytes bounds the memory of the decoder and of the RGB copy of its output.
	MaxDecodeBytes = 512 << 20
	// maxJPEGScans bounds the time to decode: a scan of a few bytes can visit every block. Encoders write about 10.
	maxJPEGScans = 100
)

// format is a supported file format.
type format struct {
	name         string
	decodeConfig func(io.Reader) (image.Config, error)
	decode       func(io.Reader) (image.Image, error)
	findExif     func(data []byte) []byte
}

var (
	pngFormat  = &format{"PNG", png.DecodeConfig, png.Decode, findPNGExif}
	jpegFormat = &format{"JPEG", jpeg.DecodeConfig, jpeg.Decode, findJPEGExif}
	webpFormat = &format{"WebP", webp.DecodeConfig, webp.Decode, findWebPExif}
	gifFormat  = &format{"GIF", gif.DecodeConfig, gif.Decode, func([]byte) []byte { return nil }}

	formatsByMediaType = map[string]*format{"image/png": pngFormat, "image/jpeg": jpegFormat, "image/webp": webpFormat, "image/gif": gifFormat}
)

// File is an image file with a valid header. Of an animation, it has the first frame.
type File struct {
	// Size is that of the image after its EXIF orientation is applied.
	Size image.Point

	data        []byte
	format      *format
	config      image.Config
	orientation orientation
	frameOrigin image.Point // of an animated WebP's first frame on the canvas
}

// ParseFile reads the header of an image file and checks the limits. The content determines the format.
func ParseFile(data []byte) (*File, error) {
	if len(data) == 0 {
		return nil, errors.New("the image is empty")
	}
	f := &File{data: data, format: formatsByMediaType[http.DetectContentType(data)]}
	if f.format == nil {
		return nil, fmt.Errorf("the image is not a PNG, JPEG, WebP or GIF file: it starts with %q", data[:min(len(data), 12)])
	}
	var err error
	f.config, err = f.format.decodeConfig(bytes.NewReader(data))
	if err != nil {
		return nil, f.wrapDecodeError(err)
	}
	f.orientation = parseOrientation(f.format.findExif(data))
	f.Size = f.orientation.transformSize(image.Pt(f.config.Width, f.config.Height))
	if f.format == webpFormat {
		if err := f.selectFirstWebPFrame(); err != nil {
			return nil, f.wrapDecodeError(err)
		}
	}
	return f, f.checkLimits()
}

func (f *File) checkLimits() error {
	description := fmt.Sprintf("the %s image has %dx%d pixels", f.format.name, f.Size.X, f.Size.Y)
	switch {
	case min(f.Size.X, f.Size.Y) < 1 || max(f.Size.X, f.Size.Y) > MaxSide:
		return fmt.Errorf("%s, each side must be in [1, %d]", description, MaxSide)
	case f.Size.X*f.Size.Y > MaxPixels:
		return fmt.Errorf("%s, must have at most %d in total", description, MaxPixels)
	case f.format == jpegFormat && countJPEGSegments(f.data, scanMarker) > maxJPEGScans:
		return fmt.Errorf("the JPEG image has more than %d scans", maxJPEGScans)
	case f.estimateDecodeBytes() > MaxDecodeBytes:
		return fmt.Errorf("%s and needs %s to decode, must need at most %s", description, humanize.IBytes(uint64(f.estimateDecodeBytes())), humanize.IBytes(MaxDecodeBytes))
	}
	return nil
}

// estimateDecodeBytes returns an upper bound of the pixel buffers that Decode allocates.
func (f *File) estimateDecodeBytes() int {
	const pngInterlaceOffset = 28
	bytesPerPixel := 4
	switch f.config.ColorModel {
	case color.RGBA64Model, color.NRGBA64Model, color.Gray16Model, color.CMYKModel:
		bytesPerPixel = 8
	}
	if f.format == jpegFormat && f.config.ColorModel == color.RGBAModel {
		bytesPerPixel += channelCount // the decoder copies its planes to an RGBA image
	}
	switch {
	case f.format == jpegFormat && countJPEGSegments(f.data, progressiveFrameMarker) > 0:
		bytesPerPixel += 16 // an int32 coefficient for each sample
	case f.format == webpFormat, f.format == pngFormat && f.data[pngInterlaceOffset] != 0:
		bytesPerPixel *= 2 // a lossless transform and the interlace passes each have a second buffer
	}
	return f.Size.X * f.Size.Y * (bytesPerPixel + channelCount)
}

// Decode returns the image in its EXIF orientation, composited on white.
func (f *File) Decode() (*RGB, error) {
	decoded, err := f.format.decode(bytes.NewReader(f.data))
	if err != nil {
		return nil, f.wrapDecodeError(err)
	}
	frame := decoded.Bounds().Add(f.frameOrigin)
	canvas := image.Rect(0, 0, f.config.Width, f.config.Height)
	if !frame.In(canvas) {
		return nil, f.wrapDecodeError(fmt.Errorf("the frame %v lies outside the canvas %v", frame, canvas))
	}
	rgb := newRGB(f.Size)
	if frame != canvas {
		rgb.fillWhite()
	}
	convertRow := newRowConverter(decoded, f.format == webpFormat)
	runInParallel(frame.Dy(), frame.Dx(), func(start, end int) {
		row := make([]uint8, frame.Dx()*channelCount)
		for y := start; y < end; y++ {
			convertRow(row, y)
			f.orientation.writeRow(rgb, frame.Min.Add(image.Pt(0, y)), row)
		}
	})
	return rgb, nil
}

func (f *File) wrapDecodeError(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the %s image is truncated", f.format.name)
	}
	return fmt.Errorf("the %s image cannot be decoded: %w", f.format.name, err)
}

package images

import (
	"image"
	"image/color"
	"image/draw"
)

// rowConverter writes row y of an image, counted from its top, as RGB composited on white. It is safe for concurrent use.
type rowConverter func(row []uint8, y int)

// newRowConverter returns the converter for a decoder's output. isLimitedRange is set if YCbCr
// samples have the BT.601 video range, as in WebP, for which Go's color conversion is wrong.
func newRowConverter(source image.Image, isLimitedRange bool) rowConverter {
	switch source := source.(type) {
	case *image.RGBA: // the decoders use this type only for opaque images
		return func(row []uint8, y int) { dropAlpha(row, source.Pix[y*source.Stride:]) }
	case *image.NRGBA:
		return func(row []uint8, y int) {
			pixels := source.Pix[y*source.Stride:]
			dropAlpha(row, pixels)
			compositeOnWhite(row, pixels[3:], 4)
		}
	case *image.YCbCr:
		return newYCbCrConverter(source, isLimitedRange)
	case *image.NYCbCrA:
		convertOpaque := newYCbCrConverter(&source.YCbCr, isLimitedRange)
		return func(row []uint8, y int) {
			convertOpaque(row, y)
			compositeOnWhite(row, source.A[y*source.AStride:], 1)
		}
	}
	bounds := source.Bounds()
	return func(row []uint8, y int) {
		line := image.NewRGBA(image.Rect(0, 0, bounds.Dx(), 1))
		draw.Draw(line, line.Rect, image.NewUniform(color.White), image.Point{}, draw.Src)
		draw.Draw(line, line.Rect, source, bounds.Min.Add(image.Pt(0, y)), draw.Over)
		dropAlpha(row, line.Pix)
	}
}

func dropAlpha(row, rgba []uint8) {
	for len(row) >= channelCount && len(rgba) >= 4 {
		row[0] = rgba[0]
		row[1] = rgba[1]
		row[2] = rgba[2]
		row = row[channelCount:]
		rgba = rgba[4:]
	}
}

// compositeOnWhite blends row with white. Pixel x has the opacity alphas[x*alphaStride].
func compositeOnWhite(row, alphas []uint8, alphaStride int) {
	for x := range len(row) / channelCount {
		alpha := uint32(alphas[x*alphaStride])
		if alpha == 0xFF {
			continue
		}
		for i := x * channelCount; i < (x+1)*channelCount; i++ {
			row[i] = uint8((uint32(row[i])*alpha + 0xFF*(0xFF-alpha) + 0x7F) / 0xFF)
		}
	}
}

// yCbCrMatrix converts YCbCr to RGB. The factors have 16 fraction bits.
type yCbCrMatrix struct{ lumaOffset, luma, redFromCr, greenFromCb, greenFromCr, blueFromCb int32 }

// The BT.601 matrices.
var (
	fullRangeMatrix    = yCbCrMatrix{0, 65536, 91881, 22554, 46802, 116130}
	limitedRangeMatrix = yCbCrMatrix{16, 76309, 104597, 25675, 53279, 132201}
)

// chromaFactors has the horizontal and vertical subsampling factors.
var chromaFactors = map[image.YCbCrSubsampleRatio]image.Point{
	image.YCbCrSubsampleRatio444: {1, 1}, image.YCbCrSubsampleRatio422: {2, 1}, image.YCbCrSubsampleRatio420: {2, 2},
	image.YCbCrSubsampleRatio440: {1, 2}, image.YCbCrSubsampleRatio411: {4, 1}, image.YCbCrSubsampleRatio410: {4, 2},
}

// newYCbCrConverter interpolates chroma that is subsampled by 2, as libjpeg and libwebp do. Go's
// conversion repeats samples, which is off by tens of levels at a colored edge.
func newYCbCrConverter(source *image.YCbCr, isLimitedRange bool) rowConverter {
	matrix := fullRangeMatrix
	if isLimitedRange {
		matrix = limitedRangeMatrix
	}
	size := source.Rect.Size()
	factors := chromaFactors[source.SubsampleRatio]
	columns := make([][2]int, size.X)
	for x := range columns {
		columns[x] = findChromaNeighbors(x, size.X, factors.X)
	}
	return func(row []uint8, y int) {
		rows := findChromaNeighbors(y, size.Y, factors.Y)
		nearRow := rows[0] * source.CStride
		farRow := rows[1] * source.CStride
		interpolate := func(plane []uint8, column [2]int) int32 {
			near := 3*int32(plane[nearRow+column[0]]) + int32(plane[farRow+column[0]])
			far := 3*int32(plane[nearRow+column[1]]) + int32(plane[farRow+column[1]])
			return (3*near+far+8)>>4 - 128
		}
		for x, column := range columns {
			luma := (int32(source.Y[y*source.YStride+x])-matrix.lumaOffset)*matrix.luma + 1<<15
			cb := interpolate(source.Cb, column)
			cr := interpolate(source.Cr, column)
			pixel := row[x*channelCount:][:channelCount]
			pixel[0] = clampToByte((luma + matrix.redFromCr*cr) >> 16)
			pixel[1] = clampToByte((luma - matrix.greenFromCb*cb - matrix.greenFromCr*cr) >> 16)
			pixel[2] = clampToByte((luma + matrix.blueFromCb*cb) >> 16)
		}
	}
}

// findChromaNeighbors returns the chroma indices with the weights 3/4 and 1/4 for a luma index on an axis of the given length.
func findChromaNeighbors(index, length, factor int) [2]int {
	near := index / factor
	if factor != 2 {
		return [2]int{near, near}
	}
	return [2]int{near, min(max(near+2*(index%2)-1, 0), (length-1)/2)}
}

func clampToByte(value int32) uint8 { return uint8(min(max(value, 0), 0xFF)) }

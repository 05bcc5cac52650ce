package images

import (
	"bytes"
	"encoding/binary"
	"image"
)

// orientation maps stored pixels to displayed ones: it swaps the axes if transpose is set, and then mirrors.
type orientation struct{ transpose, mirrorX, mirrorY bool }

// exifOrientations has the values of the EXIF tag Orientation that are not the identity.
var exifOrientations = map[uint16]orientation{
	2: {mirrorX: true},
	3: {mirrorX: true, mirrorY: true},
	4: {mirrorY: true},
	5: {transpose: true},
	6: {transpose: true, mirrorX: true},
	7: {transpose: true, mirrorX: true, mirrorY: true},
	8: {transpose: true, mirrorY: true},
}

// parseOrientation reads the tag Orientation from the first directory of EXIF data. As in image viewers,
// missing or malformed data gives the identity.
func parseOrientation(exif []byte) orientation {
	const headerSize, entrySize, orientationTag = 8, 12, 0x0112
	tiff := bytes.TrimPrefix(exif, exifPrefix)
	if len(tiff) < headerSize {
		return orientation{}
	}
	var order binary.ByteOrder = binary.BigEndian
	if string(tiff[:2]) == "II" {
		order = binary.LittleEndian
	}
	offset := int(order.Uint32(tiff[4:]))
	if offset+2 > len(tiff) {
		return orientation{}
	}
	entries := tiff[offset+2:]
	for i := range min(int(order.Uint16(tiff[offset:])), len(entries)/entrySize) {
		if entry := entries[i*entrySize:]; order.Uint16(entry) == orientationTag {
			return exifOrientations[order.Uint16(entry[8:])]
		}
	}
	return orientation{}
}

func (o orientation) transformSize(size image.Point) image.Point {
	if o.transpose {
		return image.Pt(size.Y, size.X)
	}
	return size
}

// getOffset returns the index in target.Pix of the stored pixel p.
func (o orientation) getOffset(target *RGB, p image.Point) int {
	p = o.transformSize(p)
	if o.mirrorX {
		p.X = target.Size.X - 1 - p.X
	}
	if o.mirrorY {
		p.Y = target.Size.Y - 1 - p.Y
	}
	return (p.Y*target.Size.X + p.X) * channelCount
}

// writeRow copies a row of stored pixels, the first of which is at start, to target.
func (o orientation) writeRow(target *RGB, start image.Point, row []uint8) {
	offset := o.getOffset(target, start)
	stride := o.getOffset(target, start.Add(image.Pt(1, 0))) - offset
	if stride == channelCount {
		copy(target.Pix[offset:], row)
		return
	}
	for ; len(row) > 0; row = row[channelCount:] {
		*(*[channelCount]uint8)(target.Pix[offset:]) = [channelCount]uint8(row)
		offset += stride
	}
}

package images

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"iter"
	"slices"
)

// The decoders expose no metadata, so this file finds it in each container. An iterator ends at the first
// malformed element, which the decoder reports if it matters.

var exifPrefix = []byte("Exif\x00\x00")

// iterateJPEGSegments yields the marker and the payload of each segment, and skips the entropy-coded data of scans.
func iterateJPEGSegments(data []byte) iter.Seq2[byte, []byte] {
	const endOfImage, firstRestart, lastRestart = 0xD9, 0xD0, 0xD7
	return func(yield func(byte, []byte) bool) {
		for rest := data[2:]; len(rest) >= 4; {
			marker := rest[1]
			if rest[0] != 0xFF || marker == 0xFF || marker == 0 || marker >= firstRestart && marker <= lastRestart {
				skippedCount := bytes.IndexByte(rest[1:], 0xFF) // the decoder takes no marker from these bytes either
				if skippedCount < 0 {
					return
				}
				rest = rest[1+skippedCount:]
				continue
			}
			end := 2 + int(binary.BigEndian.Uint16(rest[2:]))
			if marker == endOfImage || end < 4 || end > len(rest) || !yield(marker, rest[4:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

func findJPEGExif(data []byte) []byte {
	const app1 = 0xE1
	for marker, payload := range iterateJPEGSegments(data) {
		if marker == app1 && bytes.HasPrefix(payload, exifPrefix) {
			return payload
		}
	}
	return nil
}

// The markers of JPEG segments that determine the cost of decoding.
const (
	progressiveFrameMarker = 0xC2
	scanMarker             = 0xDA
)

func countJPEGSegments(data []byte, marker byte) (segmentCount int) {
	for other := range iterateJPEGSegments(data) {
		if other == marker {
			segmentCount++
		}
	}
	return segmentCount
}

func findPNGExif(data []byte) []byte {
	const signatureSize, headerSize, checksumSize = 8, 8, 4
	for rest := data[signatureSize:]; len(rest) >= headerSize; {
		end := headerSize + int(binary.BigEndian.Uint32(rest))
		if end+checksumSize > len(rest) {
			break
		}
		if string(rest[4:headerSize]) == "eXIf" {
			return rest[headerSize:end]
		}
		rest = rest[end+checksumSize:]
	}
	return nil
}

const riffHeaderSize = 12

// findRIFFChunk returns the payload of the first chunk with the given id, or nil.
func findRIFFChunk(chunks []byte, id string) []byte {
	const headerSize = 8
	for len(chunks) >= headerSize {
		end := headerSize + int(binary.LittleEndian.Uint32(chunks[4:]))
		if end > len(chunks) {
			break
		}
		if string(chunks[:4]) == id {
			return chunks[headerSize:end]
		}
		chunks = chunks[min(end+end%2, len(chunks)):]
	}
	return nil
}

func findWebPExif(data []byte) []byte { return findRIFFChunk(data[riffHeaderSize:], "EXIF") }

// selectFirstWebPFrame replaces an animation, which the decoder does not support, with a file of its first frame.
func (f *File) selectFirstWebPFrame() error {
	const frameHeaderSize, alphaFlag = 16, 1 << 4
	frame := findRIFFChunk(f.data[riffHeaderSize:], "ANMF")
	if len(frame) < frameHeaderSize {
		return nil
	}
	readUint24 := func(offset int) int { return int(binary.LittleEndian.Uint32(frame[offset:]) & 0xFFFFFF) }
	f.frameOrigin = image.Pt(2*readUint24(0), 2*readUint24(3))
	if readUint24(6) >= f.config.Width || readUint24(9) >= f.config.Height {
		return errors.New("the first frame is larger than the canvas")
	}
	chunks := frame[frameHeaderSize:]
	flags := make([]byte, 4)
	if findRIFFChunk(chunks, "ALPH") != nil {
		flags[0] = alphaFlag
	}
	f.data = slices.Concat([]byte("RIFF....WEBPVP8X\x0A\x00\x00\x00"), flags, frame[6:12], chunks)
	binary.LittleEndian.PutUint32(f.data[4:], uint32(len(f.data)-8))
	return nil
}

package worker

import (
	"encoding/binary"
	"fmt"
	"io"
	"time"
)

// frame is one message on a pipe. Its header has the body's length (8 bytes), cpuLimit (8 bytes)
// and failed (1 byte).
type frame struct {
	cpuLimit time.Duration // in a request; 0 means no limit
	failed   bool          // in a response: body is an error message
	body     []byte
}

const (
	headerBytes  = 17
	maxBodyBytes = 1 << 31
)

func writeFrame(w io.Writer, f frame) error {
	var header [headerBytes]byte
	binary.LittleEndian.PutUint64(header[:], uint64(len(f.body)))
	binary.LittleEndian.PutUint64(header[8:], uint64(f.cpuLimit))
	if f.failed {
		header[16] = 1
	}
	if _, err := w.Write(header[:]); err != nil || len(f.body) == 0 {
		return err
	}
	_, err := w.Write(f.body)
	return err
}

func readFrame(r io.Reader) (frame, error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return frame{}, err
	}
	size := binary.LittleEndian.Uint64(header[:])
	if size > maxBodyBytes {
		return frame{}, fmt.Errorf("frame body is %d bytes, must be at most %d", size, uint64(maxBodyBytes))
	}
	f := frame{
		cpuLimit: time.Duration(binary.LittleEndian.Uint64(header[8:])),
		failed:   header[16] != 0,
		body:     make([]byte, size),
	}
	_, err := io.ReadFull(r, f.body)
	return f, err
}

package devices

import (
	"fmt"
	"strconv"
	"strings"
)

// ID selects one device. Its text form is BACKEND or BACKEND:ORDINAL, as in "cuda" and "cuda:1".
type ID struct {
	Backend string
	Ordinal int // the driver's index of the device, from 0
}

// ParseID parses the text form of an ID. A missing ordinal is 0.
func ParseID(text string) (ID, error) {
	backend, ordinalText, hasOrdinal := strings.Cut(text, ":")
	if backend == "" {
		return ID{}, fmt.Errorf("invalid device %q: expected BACKEND or BACKEND:ORDINAL, such as cuda:1", text)
	}
	if !hasOrdinal {
		return ID{Backend: backend}, nil
	}
	ordinal, err := strconv.ParseUint(ordinalText, 10, 16)
	if err != nil {
		return ID{}, fmt.Errorf("invalid device %q: ordinal is %q, must be an integer in [0, 65535]", text, ordinalText)
	}
	return ID{Backend: backend, Ordinal: int(ordinal)}, nil
}

// String returns the canonical text form, which omits ordinal 0.
func (id ID) String() string {
	if id.Ordinal == 0 {
		return id.Backend
	}
	return id.Backend + ":" + strconv.Itoa(id.Ordinal)
}

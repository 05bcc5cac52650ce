package devices

import "errors"

// ErrAbsent marks a device that this machine does not have, as opposed to one that does not work.
var ErrAbsent = errors.New("not found")

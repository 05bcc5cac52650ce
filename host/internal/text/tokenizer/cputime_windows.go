package tokenizer

import (
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var getThreadTimes = windows.NewLazySystemDLL("kernel32.dll").NewProc("GetThreadTimes")

// readThreadCPUTime returns the user plus kernel CPU time of the calling thread.
func readThreadCPUTime() (time.Duration, error) {
	var creation, exit, kernel, user int64 // FILETIME, in units of 100 ns
	ok, _, err := getThreadTimes.Call(uintptr(windows.CurrentThread()), uintptr(unsafe.Pointer(&creation)),
		uintptr(unsafe.Pointer(&exit)), uintptr(unsafe.Pointer(&kernel)), uintptr(unsafe.Pointer(&user)))
	if ok == 0 {
		return 0, err
	}
	return 100 * time.Duration(kernel+user), nil
}

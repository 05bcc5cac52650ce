package npu

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// processLock is this process's lock, which its devices share.
var processLock struct {
	sync.Mutex
	file     *os.File
	refCount int
}

// lockNPU excludes other processes from the NPU. It is a POSIX record lock, so the kernel knows its holder
// and releases it when that process dies.
func lockNPU(path string, timeout time.Duration) (unlock func(), err error) {
	processLock.Lock()
	defer processLock.Unlock()
	if processLock.refCount == 0 {
		processLock.file, err = openLockFile(path)
		if err != nil {
			return nil, err
		}
		if err := acquireRecordLock(processLock.file, timeout); err != nil {
			return nil, errors.Join(err, processLock.file.Close())
		}
	}
	processLock.refCount++
	return sync.OnceFunc(func() {
		processLock.Lock()
		defer processLock.Unlock()
		processLock.refCount--
		if processLock.refCount == 0 {
			processLock.file.Close()
		}
	}), nil
}

// openLockFile opens or creates a file that every user can lock. Nothing is ever written to it.
func openLockFile(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		return file, file.Chmod(0o666)
	}
	return os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0) // Linux rejects O_CREAT on another user's file in /tmp
}

func acquireRecordLock(file *os.File, timeout time.Duration) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(50 * time.Millisecond) {
		request := unix.Flock_t{Type: unix.F_WRLCK}
		err := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &request)
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) {
			return err
		}
		if time.Now().After(deadline) && unix.FcntlFlock(file.Fd(), unix.F_GETLK, &request) == nil && request.Type != unix.F_UNLCK {
			programName, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", request.Pid)) // it may be in another container
			return fmt.Errorf("process %d (%s) holds the NPU, and did not release it within %v", request.Pid, strings.TrimSpace(string(programName)), timeout)
		}
	}
}

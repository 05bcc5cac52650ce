package modelfile

import (
	"os"

	"golang.org/x/sys/windows"
)

// statVersion queries the handle directly, because os.File.Stat allocates.
func statVersion(file *os.File) (fileVersion, error) {
	var info windows.ByHandleFileInformation
	err := windows.GetFileInformationByHandle(windows.Handle(file.Fd()), &info)
	return fileVersion{size: int64(info.FileSizeHigh)<<32 | int64(info.FileSizeLow), modTime: info.LastWriteTime.Nanoseconds()}, err
}

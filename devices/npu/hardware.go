package npu

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/archhost/archhost/devices"
)

// systemRoot is the root directory of a Linux system, whose dev and sys directories describe its hardware.
type systemRoot string

// deviceFile is a device file and the kernel driver behind it.
type deviceFile struct{ path, driver string }

func (root systemRoot) listDeviceFiles() (files []deviceFile) {
	accelerators, _ := filepath.Glob(filepath.Join(string(root), "sys/class/accel/accel*")) // the patterns are valid
	for _, entry := range accelerators {
		driver, _ := os.Readlink(filepath.Join(entry, "device/driver"))
		files = append(files, deviceFile{filepath.Join(string(root), "dev/accel", filepath.Base(entry)), filepath.Base(driver)})
	}
	hexagonPaths, _ := filepath.Glob(filepath.Join(string(root), "dev/fastrpc-cdsp*"))
	if len(hexagonPaths) > 0 {
		files = append(files, deviceFile{hexagonPaths[0], "fastrpc"})
	}
	return files
}

// selectProvider returns the named provider, or that of the detected NPU if name is empty. It checks
// that the device file can be opened.
func (root systemRoot) selectProvider(name string) (*provider, error) {
	candidates := slices.DeleteFunc(slices.Clone(providers), func(p *provider) bool {
		return p.name != name && (name != "" || p.isEmulated())
	})
	if len(candidates) == 0 {
		return nil, fmt.Errorf("there is no NPU provider %q; the providers are %s", name, strings.Join(Providers(), ", "))
	}
	var drivers []string
	for _, p := range candidates {
		if p.isEmulated() {
			return p, nil
		}
		for _, f := range root.listDeviceFiles() {
			if p.driver == f.driver {
				return p, f.checkAccess()
			}
		}
		drivers = append(drivers, p.driver)
	}
	return nil, fmt.Errorf("NPU %w: no /dev/accel/accel* or /dev/fastrpc-cdsp* belongs to the kernel driver %s "+
		"(--npu-provider cpu emulates one on the CPU)", devices.ErrAbsent, strings.Join(drivers, " or "))
}

func (f deviceFile) checkAccess() error {
	file, err := os.OpenFile(f.path, os.O_RDWR, 0)
	switch {
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%w; add your user to the group that owns it, usually render", err)
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("the driver %s has an NPU, but %s is missing; in a container, pass the device in", f.driver, f.path)
	case err != nil:
		return err
	}
	return file.Close()
}

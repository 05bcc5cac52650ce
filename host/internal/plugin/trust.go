package plugin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ErrUntrusted marks an executable plugin whose checksum the user has not pinned.
var ErrUntrusted = errors.New("this executable is not trusted; if you trust its author, pin it with `host plugin trust FILE`")

// configPath returns a path in the user's configuration directory.
func configPath(elem ...string) (string, error) {
	base, err := os.UserConfigDir()
	return filepath.Join(base, "archhost", filepath.Join(elem...)), err
}

// Trust pins the checksum of an executable plugin, or revokes the pin, and returns the checksum. A pin is a file
// named after the checksum; its content, the plugin's path, is informational.
func Trust(path string, trusted bool) (string, error) {
	if detectTransport(path) == Wasm {
		return "", fmt.Errorf("%s runs in the sandbox and needs no trust", path)
	}
	code, err := readCode(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	sum := computeChecksum(code)
	trustFile, err := configPath("trusted", sum)
	if err != nil {
		return "", err
	}
	if !trusted {
		err = os.Remove(trustFile)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%s is not trusted", path)
		}
		return sum, err
	}
	path, err = filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(trustFile), 0o700); err != nil {
		return "", err
	}
	return sum, os.WriteFile(trustFile, []byte(path+"\n"), 0o600)
}

func isTrusted(checksum string) bool {
	trustFile, err := configPath("trusted", checksum)
	if err == nil {
		_, err = os.Stat(trustFile)
	}
	return err == nil
}

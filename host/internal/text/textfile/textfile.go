// Package textfile reads the text files of a model directory as UTF-8 or UTF-16, and
// detects failed downloads.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	json "github.com/go-json-experiment/json/v1"
)

// MaxBytes is the maximum size of a text file.
const MaxBytes = 256 << 20

// Read returns a file's text as UTF-8. A byte order mark, if present, selects the encoding.
func Read(path string) ([]byte, error) {
	info, err := Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Size() > MaxBytes {
		return nil, fmt.Errorf("%s has %d bytes; the limit is %d", path, info.Size(), MaxBytes)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return convertToUTF8(path, data)
}

// ReadInput is Read for standard input.
func ReadInput(input io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(input, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("standard input exceeds the limit of %d bytes", MaxBytes)
	}
	return convertToUTF8("standard input", data)
}

func convertToUTF8(name string, data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return text, nil
}

// ReadJSON decodes a file into v. An error names the file and the line.
func ReadJSON(path string, v any) error {
	text, err := Read(path)
	if err != nil {
		return err
	}
	if filepath.Base(path) == "config.json" {
		text = replaceInfinities(text)
	}
	err = json.Unmarshal(text, v)
	if err == nil {
		return nil
	}
	if cause := DetectFailedDownload(text); cause != nil {
		return fmt.Errorf("%s: %w", path, cause)
	}
	if syntaxErr, ok := errors.AsType[*json.SyntaxError](err); ok {
		if syntaxErr.Error() == "unexpected end of JSON input" {
			return fmt.Errorf("%s: the JSON is truncated; download it again", path)
		}
		return fmt.Errorf("%s:%d: not valid JSON: %w", path, 1+bytes.Count(text[:syntaxErr.Offset], []byte("\n")), err)
	}
	if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && typeErr.Field != "" {
		return fmt.Errorf("%s: %s cannot be a JSON %s; expected %s", path, typeErr.Field, typeErr.Value, typeErr.Type.Kind())
	}
	return fmt.Errorf("%s: %w", path, err)
}

var stringOrInfinity = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|Infinity`)

// replaceInfinities replaces the Infinity that Python writes, and JSON lacks, with the largest float32.
func replaceInfinities(text []byte) []byte {
	return stringOrInfinity.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return fmt.Append(nil, math.MaxFloat32)
	})
}

// Stat rejects anything but a regular file, since reading a pipe or a device may block forever.
func Stat(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		if target, linkErr := os.Readlink(path); linkErr == nil {
			return nil, fmt.Errorf("%s is a broken link to %s; copy a cached model with cp -L", path, target)
		}
		return nil, fmt.Errorf("%s: %w", path, pathErr.Err)
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return info, nil
}

// DetectFailedDownload returns an error if data is empty, a Git LFS pointer or an HTML page, else nil.
func DetectFailedDownload(data []byte) error {
	switch {
	case len(data) == 0:
		return errors.New("the file is empty; download it again")
	case bytes.HasPrefix(data, []byte("version https://git-lfs")):
		return errors.New("this is a Git LFS pointer, not the file itself; run `git lfs pull` in its directory")
	case strings.HasPrefix(http.DetectContentType(data), "text/html"):
		return errors.New("this is an HTML page, not the file itself; download it again, from its /resolve/ URL")
	}
	return nil
}

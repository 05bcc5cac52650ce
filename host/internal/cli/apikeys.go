package cli

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/archhost/archhost/host/internal/text/textfile"
)

// collectAPIKeys returns the keys of every --api-key value and --api-key-file. An empty --api-key value
// means no key; any other source without a key is an error, since it would disable authentication.
// No error quotes a key.
func collectAPIKeys(keyLists, keyFiles []string) ([]string, error) {
	if strings.Join(keyLists, "") == "" { // an empty value must not hide a key in a variable of lower precedence
		keyLists = []string{cmp.Or(os.Getenv("ARCHHOST_API_KEY"), os.Getenv("LLAMA_API_KEY"))}
	}
	var keys []string
	for _, list := range keyLists {
		if list == "" {
			continue
		}
		listKeys, err := parseKeyList(list)
		if err != nil {
			return nil, usagef("--api-key: %w", err)
		}
		keys = append(keys, listKeys...)
	}
	for _, path := range keyFiles {
		fileKeys, err := readKeyFile(path)
		if err != nil {
			return nil, fmt.Errorf("--api-key-file %q: %w", path, err)
		}
		keys = append(keys, fileKeys...)
	}
	return keys, nil
}

// parseKeyList parses CSV, as llama-server does: a key that contains a comma is in double quotes.
func parseKeyList(list string) ([]string, error) {
	reader := csv.NewReader(strings.NewReader(list))
	reader.LazyQuotes = true
	reader.TrimLeadingSpace = true
	reader.FieldsPerRecord = -1
	records, err := reader.ReadAll()
	if err != nil {
		return nil, err
	}
	return normalizeKeys(slices.Concat(records...))
}

// readKeyFile reads one key from each line that does not start with #. The file may be a pipe.
func readKeyFile(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := textfile.ReadInput(file)
	if err != nil {
		return nil, err
	}
	lines := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	isComment := func(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "#") }
	return normalizeKeys(slices.DeleteFunc(lines, isComment))
}

// normalizeKeys drops empty fields, and trims the white space that HTTP strips from a header value.
func normalizeKeys(fields []string) ([]string, error) {
	var keys []string
	for _, field := range fields {
		key := strings.TrimSpace(field)
		if strings.ContainsFunc(key, unicode.IsControl) {
			return nil, fmt.Errorf("key %d contains a control character, which an HTTP header cannot carry", len(keys)+1)
		}
		if key != "" {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("found no key, expected at least one")
	}
	return keys, nil
}

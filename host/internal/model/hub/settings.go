package hub

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/archhost/archhost/host/internal/text/textfile"
)

// settings holds the environment variables that huggingface_hub reads.
type settings struct {
	endpoint, cache, tokenPath string
	offline                    bool
	// idleTimeout is the longest interval without data on a connection.
	idleTimeout time.Duration
}

func readSettings() (*settings, error) {
	userHome, homeErr := os.UserHomeDir()
	path := func(name, defaultPath string) string {
		value := cmp.Or(os.Getenv(name), defaultPath)
		if rest, ok := strings.CutPrefix(value, "~"); ok && homeErr == nil {
			return userHome + rest
		}
		return value
	}
	home := path("HF_HOME", filepath.Join(path("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
	offline := strings.ToUpper(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE")))
	s := &settings{
		endpoint:    strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		cache:       path("HF_HUB_CACHE", path("HUGGINGFACE_HUB_CACHE", filepath.Join(home, "hub"))),
		tokenPath:   path("HF_TOKEN_PATH", filepath.Join(home, "token")),
		offline:     slices.Contains([]string{"1", "ON", "YES", "TRUE"}, offline),
		idleTimeout: 30 * time.Second,
	}
	if strings.HasPrefix(s.cache, "~") {
		return nil, fmt.Errorf("there is no directory for downloads; set HF_HOME (%w)", homeErr)
	}
	if seconds, err := strconv.ParseFloat(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), 64); err == nil && seconds > 0 {
		s.idleTimeout = time.Duration(min(seconds, 1e6) * float64(time.Second))
	}
	return s, nil
}

// readToken returns the user's access token, or "" if there is none.
func (s *settings) readToken() (string, error) {
	if token := cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN")); token != "" {
		return strings.TrimSpace(token), nil
	}
	text, err := textfile.Read(s.tokenPath)
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(text)), err
}

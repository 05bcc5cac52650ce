package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
)

// listing is the files of a repository at one commit, by their paths.
type listing map[string]remoteFile

// remoteFile is an entry of the cache's trees/<commit>.json.
type remoteFile struct {
	Size    int64  `json:"size"`
	GitID   string `json:"blob_id"`
	SHA256  string `json:"lfs_sha256,omitempty"`
	LFSSize int64  `json:"lfs_size,omitempty"`
	XetHash string `json:"xet_hash,omitempty"`
}

var (
	commitPattern   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	checksumPattern = regexp.MustCompile(`^[0-9a-f]{40}([0-9a-f]{24})?$`)
	nextPage        = regexp.MustCompile(`<([^>]*)>;\s*rel="next"`)
)

// listFiles returns the newest commit of the main branch and its files.
func (c *client) listFiles(ctx context.Context, retry bool) (string, listing, error) {
	attempts := 1
	if retry {
		attempts = maxAttempts
	}
	api := c.endpoint + "/api/models/" + c.repo
	var revision struct{ SHA string }
	if _, err := c.getJSON(ctx, attempts, api+"/revision/main", &revision); err != nil {
		return "", nil, err
	}
	if !commitPattern.MatchString(revision.SHA) {
		return "", nil, fmt.Errorf("the Hub returned the commit %.80q, expected 40 hexadecimal digits", revision.SHA)
	}
	files := listing{}
	address := api + "/tree/" + revision.SHA + "?recursive=true&expand=false"
	for pages := 0; address != ""; pages++ {
		if pages == maxListingPages || !c.isHub(address) {
			return "", nil, fmt.Errorf("the listing links to another host or has more than %d pages", maxListingPages)
		}
		var page []treeEntry
		var err error
		address, err = c.getJSON(ctx, attempts, address, &page)
		if err != nil {
			return "", nil, err
		}
		for _, e := range page {
			if e.Type == "file" {
				files[e.Path] = remoteFile{Size: e.Size, GitID: e.OID, SHA256: e.LFS.OID, LFSSize: e.LFS.Size, XetHash: e.XetHash}
			}
		}
	}
	return revision.SHA, files, nil
}

type treeEntry struct {
	Type, Path, OID, XetHash string
	Size                     int64
	LFS                      struct {
		OID  string
		Size int64
	}
}

// getJSON decodes a response into v and returns the URL of the next page, if any.
func (c *client) getJSON(ctx context.Context, attempts int, address string, v any) (next string, err error) {
	err = c.retry(ctx, attempts, func() error {
		return c.get(ctx, address, "", func(resp *http.Response) error {
			if match := nextPage.FindStringSubmatch(resp.Header.Get("Link")); match != nil {
				next = match[1]
			}
			text, err := io.ReadAll(io.LimitReader(resp.Body, maxListingBytes))
			if err == nil && json.Unmarshal(text, v) != nil {
				return fmt.Errorf("%s sent %s, not a listing; a proxy or a login page may have intercepted the request", c.endpoint, http.DetectContentType(text))
			}
			return err
		})
	})
	return next, err
}

// validateFile rejects a file that cannot be fetched, verified, or stored inside its directory.
func (c *client) validateFile(files listing, name string) error {
	f, listed := files[name]
	switch {
	case !listed:
		return fmt.Errorf("the repository lacks the shard %q", name)
	case !filepath.IsLocal(name) || strings.Contains(name, `\`):
		return fmt.Errorf("the repository names the file %q, which is outside its directory", name)
	case strings.HasPrefix(f.checksum(), "*"): // the Hub masks the checksums of a gated repository
		return c.newGatedError()
	case !checksumPattern.MatchString(f.checksum()) || f.Size < 0:
		return fmt.Errorf("the Hub gives no valid checksum and size for %q", name)
	}
	return nil
}

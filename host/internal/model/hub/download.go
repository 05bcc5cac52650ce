package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/host/internal/progress"
)

const (
	parallelFiles   = 4
	copyBufferBytes = 1 << 20
)

// maxRangeBytes is the most that one request asks for. The Hub's CDN answers 400 to a request for the whole of a very
// large file (huggingface_hub sends none above 50 GB), but serves any file in bounded ranges.
var maxRangeBytes int64 = 1 << 30

// download fetches the blobs that the cache lacks, in parallel.
func (c *client) download(ctx context.Context, repo repository, commit string, files listing, names []string) error {
	names = filter(names, func(name string) bool { return repo.findStoredFile(commit, name, files[name]) == "" })
	if len(names) == 0 {
		return nil
	}
	if err := os.MkdirAll(filepath.Join(repo.dir, "blobs"), 0o777); err != nil {
		return err
	}
	var total int64
	for _, name := range names {
		total += files[name].Size
	}
	bar := progress.New(c.log, "downloading "+c.repo, total)
	defer bar.Close()
	defer func(log io.Writer) { c.log = log }(c.log)
	c.log = bar

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, name := range names {
		group.Go(func() error {
			if err := c.downloadBlob(ctx, repo, c.formatFileURL(commit, name), files[name], bar); err != nil {
				return fmt.Errorf("%q: %w", name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (c *client) formatFileURL(commit, name string) string {
	return c.endpoint + (&url.URL{Path: "/" + c.repo + "/resolve/" + commit + "/" + name}).EscapedPath()
}

// findStoredFile returns the path of a file's snapshot entry or blob, or "" if it must be downloaded.
func (r repository) findStoredFile(commit, name string, f remoteFile) string {
	for _, path := range []string{r.snapshotPath(commit, name), r.blobPath(f)} {
		if hasExpectedSize(path, f) {
			return path
		}
	}
	return ""
}

func hasExpectedSize(path string, f remoteFile) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() == f.Size
}

// lockBlob takes the file lock that huggingface_hub takes for the same blob.
func (r repository) lockBlob(ctx context.Context, f remoteFile, log io.Writer) (*flock.Flock, error) {
	if err := os.MkdirAll(r.locks, 0o777); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(r.locks, f.checksum()+".lock"), flock.SetPermissions(0o666))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		fmt.Fprintln(log, "waiting for another download of the same file")
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	return lock, err
}

// downloadBlob downloads one blob. It is renamed to its final name only once its checksum matches.
func (c *client) downloadBlob(ctx context.Context, repo repository, address string, f remoteFile, bar *progress.Bar) error {
	lock, err := repo.lockBlob(ctx, f, bar)
	if err != nil {
		return err
	}
	defer lock.Close()
	if hasExpectedSize(repo.blobPath(f), f) {
		bar.Skip(f.Size)
		return nil
	}

	p, err := openPartial(repo.blobPath(f)+".incomplete", f, bar)
	if err != nil {
		return err
	}
	defer p.file.Close()
	for resumed := p.size > 0; ; resumed = false {
		for p.size < f.Size {
			if err := c.retry(ctx, maxAttempts, func() error { return c.downloadRange(ctx, address, p) }); err != nil {
				return err
			}
		}
		if hex.EncodeToString(p.digest.Sum(nil)) == f.checksum() {
			break
		}
		if err := p.restart(); err != nil {
			return err
		}
		if !resumed { // after a resume, the earlier run's bytes may be the cause
			return errors.New("the download does not match its checksum, so it was discarded")
		}
	}
	if err := errors.Join(p.file.Sync(), p.file.Close()); err != nil {
		return err
	}
	return os.Rename(p.file.Name(), repo.blobPath(f))
}

// downloadRange requests the next byte range of a file and appends it.
func (c *client) downloadRange(ctx context.Context, address string, p *partialBlob) error {
	if p.size >= p.expected.Size {
		return nil
	}
	before := p.size
	end := min(p.size+maxRangeBytes, p.expected.Size)
	var byteRange string
	if p.expected.Size > maxRangeBytes {
		byteRange = fmt.Sprintf("bytes=%d-%d", p.size, end-1)
	} else if p.size > 0 {
		byteRange = fmt.Sprintf("bytes=%d-", p.size)
	}
	err := c.get(ctx, address, byteRange, func(resp *http.Response) error {
		if resp.StatusCode != http.StatusPartialContent { // the server ignored Range
			end = p.expected.Size
			if _, err := io.CopyN(io.Discard, resp.Body, p.size); err != nil {
				return err
			}
		}
		_, err := io.CopyBuffer(p, io.LimitReader(resp.Body, end-p.size), make([]byte, copyBufferBytes))
		if err == nil && p.size < end {
			return io.EOF
		}
		return err
	})
	if t, ok := errors.AsType[retryableError](err); ok {
		t.progressed = p.size > before
		return t
	} else if errors.Is(err, io.EOF) { // a complete response that is too short is not the file
		return errors.Join(fmt.Errorf("the server sent less than the file's %d bytes; a proxy or a login page may have intercepted the request", p.expected.Size), p.restart())
	}
	return err
}

// partialBlob is a .incomplete file, with the running checksum of its content.
type partialBlob struct {
	file     *os.File
	expected remoteFile
	size     int64
	digest   hash.Hash
	bar      *progress.Bar
}

func openPartial(path string, expected remoteFile, bar *progress.Bar) (*partialBlob, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	p := &partialBlob{file: file, expected: expected, digest: expected.newDigest(), bar: bar}
	info, err := file.Stat()
	if err == nil {
		p.size, err = io.CopyN(p.digest, file, info.Size())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	bar.Skip(p.size)
	return p, nil
}

func (p *partialBlob) Write(data []byte) (int, error) {
	n, err := p.file.WriteAt(data, p.size)
	p.digest.Write(data[:n])
	p.size += int64(n)
	p.bar.Add(int64(n))
	if err != nil {
		return n, fmt.Errorf("%w; run the command again to resume", err)
	}
	return n, nil
}

func (p *partialBlob) restart() error {
	p.bar.Skip(-p.size)
	p.size = 0
	p.digest = p.expected.newDigest()
	return p.file.Truncate(0)
}

// newDigest starts the checksum that the Hub lists: SHA-256 for an LFS file, else Git's object id.
func (f remoteFile) newDigest() hash.Hash {
	if f.SHA256 != "" {
		return sha256.New()
	}
	digest := sha1.New()
	fmt.Fprintf(digest, "blob %d\x00", f.Size)
	return digest
}

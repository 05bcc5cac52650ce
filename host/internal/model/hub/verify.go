package hub

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/archhost/archhost/host/internal/progress"
	"github.com/archhost/archhost/internal/atomicfile"
)

// backupSuffix is appended to the name of the copy of a small file that fails its checksum.
const backupSuffix = ".modified"

// removeCorrupt removes the stored files that fail their checksums, so that download fetches them again.
func (c *client) removeCorrupt(ctx context.Context, repo repository, commit string, files listing, names []string) error {
	var totalBytes int64
	names = filter(names, func(name string) bool {
		return exists(repo.snapshotPath(commit, name)) || exists(repo.blobPath(files[name]))
	})
	for _, name := range names {
		totalBytes += files[name].Size
	}
	if len(names) == 0 {
		return nil
	}
	bar := progress.New(c.log, "verifying "+c.repo, totalBytes)
	defer bar.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, name := range names {
		group.Go(func() error { return repo.removeIfCorrupt(ctx, commit, name, files[name], bar) })
	}
	return group.Wait()
}

// removeIfCorrupt checks a file's blob, and its snapshot entry if that is a copy and not a link.
func (r repository) removeIfCorrupt(ctx context.Context, commit, name string, expected remoteFile, bar *progress.Bar) error {
	lock, err := r.lockBlob(ctx, expected, bar)
	if err != nil {
		return err
	}
	defer lock.Close()
	snapshotPath := r.snapshotPath(commit, name)
	var previous fs.FileInfo
	var isValid bool
	for _, path := range []string{snapshotPath, r.blobPath(expected)} {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if !os.SameFile(info, previous) {
			if previous != nil {
				bar.Skip(-expected.Size)
			}
			isValid, err = matchesChecksum(ctx, path, expected, bar)
			if err == nil && !isValid {
				err = reportCorrupt(path, expected, path == snapshotPath, bar)
			}
		}
		if err == nil && !isValid {
			err = os.Remove(path)
		}
		if err != nil {
			return err
		}
		previous = info
	}
	return nil
}

// reportCorrupt logs a checksum mismatch. It first copies a non-LFS file of the snapshot, which the user may have edited.
func reportCorrupt(path string, expected remoteFile, isInSnapshot bool, log io.Writer) error {
	fmt.Fprintf(log, "%s does not match its checksum and will be replaced\n", path)
	if expected.SHA256 != "" || !isInSnapshot {
		return nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	fmt.Fprintf(log, "saving its content as %s\n", path+backupSuffix)
	return atomicfile.Write(path+backupSuffix, content)
}

func matchesChecksum(ctx context.Context, path string, expected remoteFile, bar *progress.Bar) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	digest := expected.newDigest()
	buffer := make([]byte, copyBufferBytes)
	for ctx.Err() == nil {
		n, err := file.Read(buffer)
		digest.Write(buffer[:n])
		bar.Add(int64(n))
		if err == io.EOF {
			return hex.EncodeToString(digest.Sum(nil)) == expected.checksum(), nil
		} else if err != nil {
			return false, err
		}
	}
	return false, ctx.Err()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

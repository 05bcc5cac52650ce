package hub

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/archhost/archhost/internal/atomicfile"
)

// Model is a completely downloaded model in the cache.
type Model struct {
	Ref      string    `json:"ref"` // as hf:owner/repo[:quant]
	Path     string    `json:"path"`
	Bytes    int64     `json:"bytes"`
	Modified time.Time `json:"modified"`
}

// ListStored returns the complete models in the cache, including those of other clients, sorted by reference.
func ListStored() ([]Model, error) {
	s, err := readSettings()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(s.cache)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var models []Model
	for _, entry := range entries {
		name, isModel := strings.CutPrefix(entry.Name(), "models--")
		r, err := parseReference(strings.Replace(name, "--", "/", 1))
		if !isModel || err != nil {
			continue
		}
		repo := s.getRepository(r.repo)
		for _, commit := range repo.listCommits() {
			files, _ := repo.readListing(commit)
			for _, c := range files.listModels() {
				if model, isComplete := repo.statModel(commit, c); isComplete {
					model.Ref = reference{r.repo, c.quant}.String()
					models = append(models, model)
				}
			}
		}
	}
	slices.SortStableFunc(models, func(a, b Model) int { return strings.Compare(a.Ref, b.Ref) })
	return slices.CompactFunc(models, func(a, b Model) bool { return a.Ref == b.Ref }), nil
}

// repository is a directory of the cache: blobs named by checksum, snapshots/<commit> with links to
// them, trees/<commit>.json with the listing, and refs/main with the newest commit.
type repository struct{ dir, locks string }

func (s *settings) getRepository(repo string) repository {
	name := "models--" + strings.Replace(repo, "/", "--", 1)
	return repository{filepath.Join(s.cache, name), filepath.Join(s.cache, ".locks", name)}
}

func (r repository) blobPath(f remoteFile) string { return filepath.Join(r.dir, "blobs", f.checksum()) }

func (r repository) snapshotPath(commit, name string) string {
	return filepath.Join(r.dir, "snapshots", commit, name)
}

func (r repository) treePath(commit string) string {
	return filepath.Join(r.dir, "trees", commit+".json")
}

func (r repository) mainRefPath() string { return filepath.Join(r.dir, "refs", "main") }

func (f remoteFile) checksum() string { return cmp.Or(f.SHA256, f.GitID) }

type treeFile struct {
	Version int     `json:"format_version"`
	Files   listing `json:"files"`
}

// listCommits returns the stored snapshots: that of the main branch, then the others, newest first.
func (r repository) listCommits() []string {
	entries, _ := os.ReadDir(r.snapshotPath("", "")) // a repository without the directory has none
	head, _ := os.ReadFile(r.mainRefPath())
	var commits []string
	modTimes := map[string]time.Time{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			commits = append(commits, entry.Name())
			modTimes[entry.Name()] = info.ModTime()
		}
	}
	modTimes[strings.TrimSpace(string(head))] = time.Now().Add(time.Hour) // sorts first
	slices.SortFunc(commits, func(a, b string) int { return modTimes[b].Compare(modTimes[a]) })
	return commits
}

// readListing returns a commit's files. If no listing is recorded, as with older clients, it returns the snapshot's files.
func (r repository) readListing(commit string) (files listing, recorded bool) {
	var tree treeFile
	if text, err := os.ReadFile(r.treePath(commit)); err == nil && json.Unmarshal(text, &tree) == nil && tree.Version == 1 {
		return tree.Files, true
	}
	files = listing{}
	_ = fs.WalkDir(os.DirFS(r.snapshotPath(commit, "")), ".", func(name string, _ fs.DirEntry, err error) error {
		files[name] = remoteFile{}
		return err // an unreadable entry counts as absent
	})
	if lacksShards(files) {
		delete(files, "config.json") // so that listModels skips the incomplete safetensors model
	}
	return files, false
}

var shardCount = regexp.MustCompile(`^model.*-of-(\d+)\.safetensors$`)

func lacksShards(files listing) bool {
	found, expected := 0, 0
	for name := range files {
		if match := shardCount.FindStringSubmatch(name); match != nil {
			expected, _ = strconv.Atoi(match[1])
			found++
		}
	}
	return found < expected
}

// statModel returns a model's path, size and modification time, and whether the snapshot has all its files.
func (r repository) statModel(commit string, c candidate) (model Model, isComplete bool) {
	model.Path = r.snapshotPath(commit, c.entry)
	for _, name := range c.files {
		info, err := os.Stat(r.snapshotPath(commit, name))
		if err != nil || !filepath.IsLocal(name) {
			return model, false
		}
		model.Bytes += info.Size()
		if info.ModTime().After(model.Modified) {
			model.Modified = info.ModTime()
		}
	}
	return model, true
}

// findModel returns the path of a stored model, or "". certain is false if the full listing on the Hub might select
// a different model.
func (r repository) findModel(quant string) (path string, certain bool) {
	for _, commit := range r.listCommits() {
		files, recorded := r.readListing(commit)
		models := files.listModels()
		if c, err := chooseModel(models, quant); err == nil {
			if model, isComplete := r.statModel(commit, c); isComplete {
				return model.Path, recorded || quant != ""
			}
		}
		models = slices.DeleteFunc(models, func(c candidate) bool {
			_, isComplete := r.statModel(commit, c)
			return !isComplete
		})
		if c, err := chooseModel(models, quant); err == nil && path == "" {
			path = r.snapshotPath(commit, c.entry)
		}
	}
	return path, false
}

// listMissing returns the files of a model that the newest snapshot lacks.
func (r repository) listMissing(quant string) []string {
	commits := r.listCommits()
	if len(commits) == 0 {
		return nil
	}
	files, _ := r.readListing(commits[0])
	model, _ := chooseModel(files.listModels(), quant) // without a match there are no files
	return filter(model.files, func(name string) bool { return !exists(r.snapshotPath(commits[0], name)) })
}

// writeSnapshot links downloaded blobs into a snapshot. It writes the listing first, so that a snapshot with
// missing links is detected as incomplete.
func (r repository) writeSnapshot(commit string, files listing, names []string) error {
	tree, err := json.Marshal(treeFile{Version: 1, Files: files})
	if err != nil {
		return err
	}
	if err := atomicfile.Write(r.treePath(commit), tree); err != nil {
		return err
	}
	for _, name := range names {
		if err := linkBlob(r.blobPath(files[name]), r.snapshotPath(commit, name)); err != nil {
			return err
		}
	}
	return atomicfile.Write(r.mainRefPath(), []byte(commit))
}

// linkBlob creates a blob's snapshot entry as a symbolic link, a hard link or a rename. Windows restricts symbolic
// links to administrators, and exFAT has no links.
func linkBlob(blob, path string) error {
	relative, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	for _, createEntry := range []func() error{
		func() error { return os.Symlink(relative, path) },
		func() error { return os.Link(blob, path) },
		func() error { return os.Rename(blob, path) },
	} {
		if _, statErr := os.Stat(path); statErr == nil { // possibly created by another process
			return nil
		}
		err = createEntry()
	}
	return err
}

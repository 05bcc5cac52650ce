package hub

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/modelfile"
)

// ResolveProjector downloads the files that image input needs, from the revision of modelPath, which Resolve or Pull
// returned for the hf: reference model. It returns the path of the mmproj file, or "" if the model has none, as
// with safetensors weights, which include the encoder. Stored files cause no request.
func ResolveProjector(ctx context.Context, model, modelPath string, progress io.Writer) (string, error) {
	r, s, err := parseReferenceAndSettings(model)
	if err != nil {
		return "", err
	}
	repo := s.getRepository(r.repo)
	for _, commit := range repo.listCommits() {
		files, _ := repo.readListing(commit)
		for _, c := range files.listModels() {
			if repo.snapshotPath(commit, c.entry) != modelPath {
				continue
			}
			if c.entry == "" {
				names := filter(modelfile.ProcessorFiles, func(name string) bool { _, listed := files[name]; return listed })
				return "", s.addToSnapshot(ctx, r, commit, files, names, progress)
			}
			if name := files.chooseProjector(c.entry); name != "" {
				return repo.snapshotPath(commit, name), s.addToSnapshot(ctx, r, commit, files, []string{name}, progress)
			}
		}
	}
	return "", nil
}

// addToSnapshot downloads the named files that a stored snapshot lacks.
func (s *settings) addToSnapshot(ctx context.Context, r reference, commit string, files listing, names []string, progress io.Writer) error {
	repo := s.getRepository(r.repo)
	names = filter(names, func(name string) bool { return !exists(repo.snapshotPath(commit, name)) })
	if len(names) == 0 {
		return nil
	}
	if s.offline {
		return fmt.Errorf("%v: cannot download %q, since HF_HUB_OFFLINE is set", r, names)
	}
	c, err := newClient(s, r.repo, cmp.Or(progress, io.Discard))
	if err != nil {
		return err
	}
	for _, name := range names {
		err = cmp.Or(err, c.validateFile(files, name))
	}
	if err == nil {
		err = c.download(ctx, repo, commit, files, names)
	}
	if err != nil {
		return fmt.Errorf("%v: %w", r, err)
	}
	for _, name := range names {
		if err := linkBlob(repo.blobPath(files[name]), repo.snapshotPath(commit, name)); err != nil {
			return err
		}
	}
	return nil
}

// chooseProjector returns the mmproj file for a GGUF model as llama-server chooses it, or "": among those in the
// model's directory or else its nearest ancestor, the first whose bit width is closest to the model's.
func (l listing) chooseProjector(entry string) string {
	distance := func(name string) int {
		difference := parseBitWidth(name) - parseBitWidth(entry)
		return max(difference, -difference)
	}
	projectors := filter(slices.Sorted(maps.Keys(l)), gguf.IsProjector)
	for directory := entry; directory != path.Dir(directory); {
		directory = path.Dir(directory)
		if names := filter(projectors, func(name string) bool { return path.Dir(name) == directory }); len(names) > 0 {
			return slices.MinFunc(names, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
		}
	}
	return ""
}

var bitWidthPattern = regexp.MustCompile(`[-.][a-z_]*(\d{1,2})\w*\.gguf$`)

// parseBitWidth returns the first number of a file name's quantization suffix, or 0.
func parseBitWidth(name string) (bitWidth int) {
	if match := bitWidthPattern.FindStringSubmatch(strings.ToLower(gguf.TrimShardSuffix(name))); match != nil {
		bitWidth, _ = strconv.Atoi(match[1]) // at most two digits
	}
	return bitWidth
}

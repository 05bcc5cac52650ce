// Package hub downloads models from Hugging Face into the cache that huggingface_hub uses.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/archhost/archhost/host/internal/model/modelfile"
)

// Prefix marks a model as one on the Hub.
const Prefix = "hf:"

// Resolve returns the local path of a model. A path is returned unchanged. An hf: reference is served from
// the cache, with no request, and downloaded if it is not there. Progress may be nil. The checks run before
// weights are downloaded.
func Resolve(ctx context.Context, model string, progress io.Writer, checks ...Check) (string, error) {
	if !strings.HasPrefix(model, Prefix) {
		if strings.HasPrefix(model, "https://") {
			return "", fmt.Errorf("%s: name a model on Hugging Face as hf:owner/repo[:quant]", model)
		}
		return model, nil
	}
	r, s, err := parseReferenceAndSettings(model)
	if err != nil {
		return "", err
	}
	repo := s.getRepository(r.repo)
	stored, certain := repo.findModel(r.quant)
	if stored != "" && (certain || s.offline) {
		return stored, nil
	}
	path, err := s.pull(ctx, r, progress, stored == "", checks)
	if err == nil || ctx.Err() != nil {
		return path, err
	}
	stored, _ = repo.findModel(r.quant) // pull may have removed a corrupt file
	if stored != "" {
		fmt.Fprintf(cmp.Or(progress, io.Discard), "%v; using the stored copy\n", err)
		return stored, nil
	}
	if missing := repo.listMissing(r.quant); len(missing) > 0 {
		return "", fmt.Errorf("%w (the stored copy lacks %q)", err, missing)
	}
	return "", err
}

// Pull downloads the newest revision of an hf: reference and returns its path. It verifies the files that
// are already stored, and replaces those that fail their checksums.
func Pull(ctx context.Context, model string, progress io.Writer, checks ...Check) (string, error) {
	r, s, err := parseReferenceAndSettings(model)
	if err != nil {
		return "", err
	}
	return s.pull(ctx, r, progress, true, checks)
}

func parseReferenceAndSettings(model string) (reference, *settings, error) {
	r, err := parseReference(model)
	if err != nil {
		return r, nil, err
	}
	s, err := readSettings()
	return r, s, err
}

func (s *settings) pull(ctx context.Context, r reference, progress io.Writer, retry bool, checks []Check) (path string, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%v: %w", r, err)
		}
	}()
	if s.offline {
		return "", errors.New("cannot download, since HF_HUB_OFFLINE is set")
	}
	c, err := newClient(s, r.repo, cmp.Or(progress, io.Discard))
	if err != nil {
		return "", err
	}
	commit, files, err := c.listFiles(ctx, retry)
	if err != nil {
		return "", err
	}
	chosen, err := c.selectModel(files, r.quant)
	if err != nil {
		return "", err
	}
	repo := s.getRepository(r.repo)
	if err := c.removeCorrupt(ctx, repo, commit, files, chosen.files); err != nil {
		return "", err
	}
	if err := c.precheckModel(ctx, repo, commit, files, chosen, checks); err != nil {
		return "", err
	}
	if err := c.download(ctx, repo, commit, files, chosen.files); err != nil {
		return "", err
	}
	return repo.snapshotPath(commit, chosen.entry), repo.writeSnapshot(commit, files, chosen.files)
}

// selectModel returns the model to download, after the checks that need only the listing.
func (c *client) selectModel(files listing, quant string) (candidate, error) {
	models := files.listModels()
	chosen, err := chooseModel(models, quant)
	if len(models) == 0 || err == nil && chosen.entry == "" {
		err = cmp.Or(modelfile.CheckFileNames(slices.Sorted(maps.Keys(files))), err)
	}
	for _, name := range chosen.files {
		err = cmp.Or(err, c.validateFile(files, name))
	}
	return chosen, err
}

// reference is hf:repo[:quant].
type reference struct{ repo, quant string }

var referencePattern = regexp.MustCompile(`^(\w[\w.-]{0,95}/\w[\w.-]{0,95})(?::(.+))?$`)

func parseReference(model string) (reference, error) {
	match := referencePattern.FindStringSubmatch(strings.TrimPrefix(model, Prefix))
	if match == nil || strings.Contains(match[1], "--") || strings.Contains(match[1], "..") {
		return reference{}, fmt.Errorf("%q is not of the form hf:owner/repo[:quant]", model)
	}
	return reference{match[1], match[2]}, nil
}

func (r reference) String() string { return strings.TrimSuffix(Prefix+r.repo+":"+r.quant, ":") }

package modelfile

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"

	"github.com/archhost/archhost/host/internal/model/gguf"
)

// readGGUF reads the file at f.Path, and the other shards if it is one of several.
func (f *File) readGGUF() (*gguf.File, error) {
	file, err := parseMapped(f, f.Path, gguf.Parse)
	if err != nil {
		return nil, err
	}
	if count, _ := file.Metadata["split.count"].(int64); count > 1 {
		file, err = f.joinShards(int(count))
		if err != nil {
			return nil, err
		}
	}
	maps.DeleteFunc(file.Metadata, func(key string, _ any) bool { return strings.HasPrefix(key, "split.") })
	return file, nil
}

// joinShards returns the first shard's metadata with the tensors of all shards.
func (f *File) joinShards(count int) (*gguf.File, error) {
	paths := gguf.ListShards(f.Path)
	if len(paths) != count {
		return nil, fmt.Errorf("%s is one of %d shards, whose names must end in -00001-of-%05d.gguf and so on", f.Path, count, count)
	}
	f.Path = paths[0]
	var merged *gguf.File
	for i, path := range paths {
		shard, err := parseMapped(f, path, gguf.Parse)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil, fmt.Errorf("shard %d of %d is missing: %s", i+1, count, path)
		case err != nil:
			return nil, err
		case shard.Metadata["split.no"] != int64(i) || shard.Metadata["split.count"] != int64(count):
			return nil, fmt.Errorf("%s is named as shard %d of %d, but its header says otherwise", path, i+1, count)
		case i == 0:
			merged = shard
		default:
			if err := mergeTensors(merged.Tensors, shard.Tensors, path); err != nil {
				return nil, err
			}
		}
	}
	if expected, ok := merged.Metadata["split.tensors.count"].(int64); ok && int(expected) != len(merged.Tensors) {
		return nil, fmt.Errorf("the shards of %s hold %d tensors, not %d; are they from one upload?", f.Path, len(merged.Tensors), expected)
	}
	return merged, nil
}

func mergeTensors[T any](merged, shard map[string]T, path string) error {
	for name, t := range shard {
		if _, isDuplicate := merged[name]; isDuplicate {
			return fmt.Errorf("%s: tensor %.80q is also in another shard", path, name)
		}
		merged[name] = t
	}
	return nil
}

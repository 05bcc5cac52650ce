package npu

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/internal/atomicfile"
	"github.com/archhost/archhost/internal/diskcache"
)

// cacheVersion must change with the encodings in weights.go, because the cache key covers only their input.
const cacheVersion = 1

const configFileName = "config.json"

// compileTask is a partition whose files are in the compile cache.
type compileTask struct {
	*partition
	// directory is nil if an earlier task has identical files. Otherwise the task must commit it.
	directory *diskcache.Directory
}

// writePartition lowers a partition, sets part.graphs, and writes its ONNX files and weights to the compile
// cache unless they are there already. The runtime process adds the compiled graphs. pathByKey holds the
// directories that this program has opened.
func (a *accelerator) writePartition(ctx context.Context, p *program, part *partition, pathByKey map[string]string) (compileTask, error) {
	var l *lowering
	files, digest := map[string][]byte{}, sha256.New()
	fmt.Fprintln(digest, cacheVersion, a.provider.options, a.provider.config, a.libraries, a.runtimeVersion)
	part.graphs = make([][2]*graph, len(part.kvLengths))
	for kvBucket, kvLength := range part.kvLengths {
		for rowBucket, rowCount := range graphRowCounts {
			l = p.lowerPartition(part, a.provider.weightFormat, rowCount, kvLength)
			part.graphs[kvBucket][rowBucket] = l.graph
			files[l.graph.fileName()] = l.Encode()
			digest.Write(files[l.graph.fileName()])
		}
	}
	for _, e := range l.encodings {
		fmt.Fprintln(digest, e.source.Type)
		digest.Write(e.source.Data())
		if scales := e.source.RowScales; scales != nil {
			fmt.Fprintln(digest, scales.Values())
		}
	}
	if a.provider.config != "" {
		files[configFileName] = []byte(a.provider.config)
	}

	task, key := compileTask{partition: part}, string(digest.Sum(nil))
	if pathByKey[key] == "" {
		directory, err := a.cache.OpenDirectory(ctx, []byte(key))
		if err != nil {
			return task, fmt.Errorf("compile cache: %w", err)
		}
		p.cacheDirectories = append(p.cacheDirectories, directory)
		pathByKey[key] = directory.Path
		task.directory = directory
	}
	a.setGraphPaths(part, pathByKey[key])
	if task.directory == nil || !task.directory.IsEmpty() {
		return task, nil
	}
	for name, content := range files {
		if err := atomicfile.Write(filepath.Join(task.directory.Path, name), content); err != nil {
			return task, err
		}
	}
	return task, atomicfile.Create(filepath.Join(task.directory.Path, weightsFileName), l.writeWeights)
}

func (a *accelerator) setGraphPaths(part *partition, directory string) {
	for _, graphs := range part.graphs {
		for _, g := range graphs {
			g.Path = filepath.Join(directory, g.fileName())
			g.CompiledPath = filepath.Join(directory, "compiled-"+g.fileName())
			g.Options = maps.Clone(a.provider.options)
			if a.provider.config != "" {
				g.Options["config_file"] = filepath.Join(directory, configFileName)
				g.Options["cache_dir"] = directory
				g.Options["cache_key"] = g.fileName() + ".cache"
			}
		}
	}
}

func (g *graph) fileName() string { return fmt.Sprintf("%dx%d.onnx", g.rowCount, g.kvLength) }

func (l *lowering) writeWeights(file *os.File) error {
	for _, e := range l.encodings {
		arrays := make([][]byte, len(e.initializers))
		for i, initializer := range e.initializers {
			arrays[i] = make([]byte, initializer.byteSize(), plan.RoundUp(initializer.byteSize(), alignment))
		}
		e.encode(arrays, e.source.Data())
		for _, array := range arrays {
			if _, err := file.Write(array[:cap(array)]); err != nil {
				return err
			}
		}
	}
	return nil
}

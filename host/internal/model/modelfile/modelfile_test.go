package modelfile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/host/internal/model/q4nx"
	"github.com/archhost/archhost/host/internal/model/safetensors"
	"github.com/archhost/archhost/internal/atomicfile"
	"github.com/archhost/archhost/internal/testenv"
)

// fileSet holds the content of files, by relative path.
type fileSet map[string]string

func (f fileSet) with(name, content string) fileSet {
	changed := maps.Clone(f)
	changed[name] = content
	return changed
}

func (f fileSet) without(name string) fileSet {
	changed := maps.Clone(f)
	delete(changed, name)
	return changed
}

func (f fileSet) write(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "my [best] modèl")
	for name, content := range f {
		if err := atomicfile.Write(filepath.Join(dir, name), []byte(content)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func encodeFloats(values ...float32) []byte {
	data := make([]byte, 4*len(values))
	quant.Encode(quant.F32, data, values)
	return data
}

func encodeGGUF(keys abi.Metadata, tensor string) string {
	t := quant.Tensor{Type: quant.F32, Shape: []int{8}, Data: func() []byte { return encodeFloats(1, 2, 3, 4, 5, 6, 7, 8) }}
	return string(must((&gguf.File{Metadata: keys, Tensors: map[string]quant.Tensor{tensor: t}}).Bytes()))
}

func encodeShard(number int64, tensor string) string {
	keys := abi.Metadata{"split.no": number, "split.count": int64(2), "split.tensors.count": int64(2)}
	if number == 0 {
		maps.Copy(keys, abi.Metadata{"general.architecture": "toy", "toy.block_count": int64(1), "toy.vocab_size": int64(7)})
	}
	return encodeGGUF(keys, tensor)
}

func encodeSafetensors(name, dtype string, values ...float32) string {
	t := safetensors.Tensor{Type: dtype, Shape: []int{len(values)}, Data: encodeFloats(values...)}
	return string(must((&safetensors.File{Tensors: map[string]safetensors.Tensor{name: t}}).Bytes()))
}

const firstShard, secondShard = "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"

var (
	split   = fileSet{firstShard: encodeShard(0, "a"), secondShard: encodeShard(1, "b"), "mmproj-F16.gguf": "", "config.json": "{}"}
	sharded = fileSet{
		"config.json":            "{\n\"model_type\": \"tøy\"\n}",
		"generation_config.json": `{"temperature": 0.7, "top_k": 20, "top_p": null, "repetition_penalty": 1.1}`,
		indexName:                `{"weight_map": {"x": "1.safetensors", "y": "2.safetensors"}}`,
		"1.safetensors":          encodeSafetensors("x", "F32", 1, 2),
		"2.safetensors":          encodeSafetensors("y", "F32", 3),
	}
)

// importByConcatenation maps the tensors x and y to their concatenation.
func importByConcatenation(_ context.Context, modelType string, req abi.ImportRequest) (string, *abi.Mapping, error) {
	if modelType != "tøy" {
		return "", nil, fmt.Errorf("no plugin for %s", modelType)
	}
	return "toy", &abi.Mapping{
		Keys: abi.Metadata{"config": string(req.Config)}, Vocabulary: 7,
		Tensors: abi.Entry{Outputs: map[string]int{"xy": 2}, Nodes: []abi.Node{
			{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "x", Shape: []int{2}}},
			{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "y", Shape: []int{1}}},
			{Op: abi.OpConcat, Inputs: []int{0, 1}},
		}},
	}, nil
}

func openModel(t *testing.T, path string) *File {
	t.Helper()
	f, err := Open(t.Context(), path, importByConcatenation)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

// writeAsSymlinks returns a directory of symbolic links to blobs, as in the Hugging Face cache.
func writeAsSymlinks(t *testing.T, f fileSet) string {
	dir := t.TempDir()
	for name, content := range f {
		if err := os.Symlink(filepath.Join(fileSet{"blob": content}.write(t), "blob"), filepath.Join(dir, name)); err != nil {
			testenv.SkipUnlessStrict(t, "needs symbolic links: %v", err)
		}
	}
	return dir
}

func TestSplitOpensFromAnyShard(t *testing.T) {
	expected := abi.BuildRequest{
		Architecture: "other", Prefix: "toy.", Keys: abi.Metadata{"block_count": int64(1), "vocab_size": int64(7)}, Vocabulary: 7, Context: 9,
		Tensors: []abi.TensorInfo{{Name: "a", Shape: []int{8}, Type: "F32"}, {Name: "b", Shape: []int{8}, Type: "F32"}},
	}
	for _, dir := range []string{split.write(t), writeAsSymlinks(t, split)} {
		for _, name := range []string{firstShard, secondShard, ""} {
			f := openModel(t, filepath.Join(dir, name))
			if got := f.BuildRequest("other", 9); !reflect.DeepEqual(got, expected) || f.Path != filepath.Join(dir, firstShard) || f.Dir() != dir {
				t.Errorf("%q opens %s: %+v", name, f.Path, got)
			}
		}
	}
}

func TestLlamaCppSplit(t *testing.T) {
	unsplit, dir := testenv.SynthesizeModel(t, "llama"), t.TempDir()
	testenv.Run(t, testenv.FindLlamaCpp(t, "llama-gguf-split"), "--split-max-tensors", "8", "--no-tensor-first-split", unsplit, filepath.Join(dir, "m"))
	expected, got := openModel(t, unsplit), openModel(t, dir)
	if !reflect.DeepEqual(got.Metadata, expected.Metadata) {
		t.Error("the keys differ")
	}
	if !maps.EqualFunc(got.Tensors, expected.Tensors, func(a, b quant.Tensor) bool { return slices.Equal(a.Data(), b.Data()) }) {
		t.Error("the tensors differ")
	}
}

func TestDirectoryPathsAndEncodings(t *testing.T) {
	windows := strings.ReplaceAll(sharded[configName], "\n", "\r\n")
	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows))
	expected := abi.Metadata{
		"general.architecture": "toy", "toy.config": `{"model_type":"tøy"}`, "toy.vocab_size": int64(7), "tokenizer.ggml.model": "none",
		"general.sampling.temp": 0.7, "general.sampling.top_k": int64(20), "general.sampling.penalty_repeat": 1.1,
	}
	for _, path := range []string{
		sharded.write(t), filepath.Join(sharded.write(t), "2.safetensors"), filepath.Join(sharded.write(t), configName),
		sharded.with(configName, "\ufeff"+windows).write(t), sharded.with(configName, utf16).write(t), writeAsSymlinks(t, sharded),
	} {
		f := openModel(t, path)
		if !reflect.DeepEqual(f.Metadata, expected) || !slices.Equal(f.Tensors["xy"].Data(), encodeFloats(1, 2, 3)) {
			t.Errorf("%s: %v, %v", path, f.Metadata, f.Tensors["xy"].Data())
		}
		if id, err := Identify(path); id.ModelType != "tøy" {
			t.Errorf("%s is identified as %v, %v", path, id, err)
		}
	}
	pooled := openModel(t, sharded.with("1_Pooling/config.json", `{"mean": true}`).write(t))
	if got := pooled.Metadata["toy.config"]; got != `{"model_type":"tøy","pooling":{"mean":true}}` {
		t.Errorf("with pooling, the plugin gets %s", got)
	}
}

// A program that converts from GGUF has already added 1 to such a norm's weights, and one that converts from safetensors has not.
func TestForeignQ4NXWithElementwiseMappingIsRejected(t *testing.T) {
	addOne := func(context.Context, string, abi.ImportRequest) (string, *abi.Mapping, error) {
		return "toy", &abi.Mapping{Vocabulary: 7, Tensors: abi.Entry{Outputs: map[string]int{"norm": 2}, Nodes: []abi.Node{
			{Op: abi.OpWeight, Attrs: abi.Attrs{Name: "x", Shape: []int{1}}},
			{Op: abi.OpConstant, Attrs: abi.Attrs{Shape: []int{1}, Values: []float64{1}}},
			{Op: abi.OpAdd, Inputs: []int{0, 1}},
		}}}, nil
	}
	config := fileSet{configName: `{"model_type": "toy"}`}
	if err := must(Open(t.Context(), config.with(weightsName, encodeSafetensors("x", "F32", 2)).write(t), addOne)).Close(); err != nil {
		t.Fatal(err)
	}
	_, err := Open(t.Context(), config.with(q4nx.FileName, encodeSafetensors("x", "F32", 2)).write(t), addOne)
	if !errors.Is(err, q4nx.ErrForeign) || !strings.Contains(err.Error(), "(add)") {
		t.Errorf("got %v", err)
	}
}

// A checkpoint with custom modeling code, such as MiniCPM's, may omit model_type.
func TestModelTypeDefaultsToClassName(t *testing.T) {
	f := openModel(t, sharded.with(configName, `{"architectures": ["TøyForCausalLM"]}`).write(t))
	if got, expected := f.Metadata["toy.config"], `{"architectures":["TøyForCausalLM"],"model_type":"tøy"}`; got != expected {
		t.Errorf("the plugin gets %s, expected %s", got, expected)
	}
}

func TestErrorsNameTheirCause(t *testing.T) {
	const pointer, page = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "\n<!doctype html><title>404</title>"
	index := func(file string) fileSet { return sharded.with(indexName, `{"weight_map": {"x": "`+file+`"}}`) }
	for expected, files := range map[string]fileSet{
		"m.gguf: this is a Git LFS pointer":        {"m.gguf": pointer},
		"1.safetensors: this is a Git LFS pointer": sharded.with("1.safetensors", pointer),
		"m.gguf: this is an HTML page":             {"m.gguf": page},
		"config.json: this is an HTML page":        sharded.with(configName, page),
		"m.gguf: the file is empty":                {"m.gguf": ""},
		"not a GGUF file":                          {"m.gguf": "Entry not found"},
		"the format before GGUF":                   {"m.gguf": "tjgg1234"},
		"no key general.architecture":              {"m.gguf": encodeGGUF(nil, "a")},
		"is an adapter file":                       {"m.gguf": encodeGGUF(abi.Metadata{"general.type": "adapter"}, "a")},
		"holds several models":                     {"a.gguf": "", "b.gguf": ""},
		"has no .gguf or .safetensors":             {"m.gguf.part": ""},
		"PyTorch weights":                          {"pytorch_model.bin": ""},

		firstShard + ": ":                                       split.without(firstShard),
		"shard 2 of 2 is missing":                               split.without(secondShard),
		secondShard + ": the file is cut off":                   split.with(secondShard, strings.TrimSuffix(split[secondShard], string(encodeFloats(8)))),
		"its header says otherwise":                             split.with(secondShard, encodeShard(0, "b")),
		`"a" is also in another shard`:                          split.with(secondShard, encodeShard(1, "a")),
		"names must end in -00001-of-00002":                     {"renamed.gguf": split[firstShard]},
		`the shard "2.safetensors" is missing`:                  sharded.without("2.safetensors"),
		"2.safetensors: the file is cut off":                    sharded.with("2.safetensors", strings.TrimSuffix(sharded["2.safetensors"], string(encodeFloats(3)))),
		`"../1.safetensors", which is outside`:                  index("../1.safetensors"),
		`"/1.safetensors", which is outside`:                    index("/1.safetensors"),
		`lacks the tensor "x"`:                                  index("2.safetensors"),
		"has neither model.safetensors":                         sharded.without(indexName),
		configName + ": ":                                       sharded.without(configName),
		"config.json:3: not valid JSON":                         sharded.with(configName, "{\n\"a\": 1,\n}"),
		"has no model_type":                                     sharded.with(configName, "null"),
		`quant_method is "hqq"`:                                 sharded.with(configName, `{"model_type": "tøy", "quantization_config": {"quant_method": "hqq"}}`),
		`"y" is stored as "U32"`:                                sharded.with("2.safetensors", encodeSafetensors("y", "U32", 3)),
		`weight "y": `:                                          sharded.with("2.safetensors", encodeSafetensors("y", "F32", 3, 4)),
		"generation_config.json: top_k cannot be a JSON string": sharded.with("generation_config.json", `{"top_k": "many"}`),
	} {
		if _, err := Open(t.Context(), files.write(t), importByConcatenation); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestBrokenLink(t *testing.T) {
	dir := writeAsSymlinks(t, sharded)
	if err := os.Remove(must(os.Readlink(filepath.Join(dir, "2.safetensors")))); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), dir, importByConcatenation); err == nil || !strings.Contains(err.Error(), "broken link") {
		t.Error(err)
	}
}

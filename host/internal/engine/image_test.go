package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/media"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/devices/reference"
)

const (
	imageHiddenSize  = 8
	placeholderToken = 3
)

// buildImageGraph returns a tiny model with M-RoPE, bidirectional spans, an MTP head and an image encoder.
func buildImageGraph(isRecurrent bool) *abi.Graph {
	g := &abi.Graph{ABI: abi.Version, Context: 512, Image: &abi.ImageInput{
		PatchSize: 1, MergeSize: 2, MaxTilePatches: 120, MaxTiles: 2, Std: [3]float64{1, 1, 1},
		Resize: abi.ImageResize{Rule: abi.ResizeSquare, Filter: "bilinear", Edge: 4},
		Tokens: abi.ImageTokens{Marker: "<image>", Placeholder: "<image>"},
	}}
	for _, name := range []string{abi.EntryMain, abi.EntryDraft, abi.EntryImage} {
		e := abi.Entry{Name: name, Outputs: map[string]int{}}
		random := rand.New(rand.NewPCG(1, 1))
		add := func(op abi.Op, attrs abi.Attrs, in ...int) int {
			e.Nodes = append(e.Nodes, abi.Node{Op: op, Attrs: attrs, Inputs: in})
			return len(e.Nodes) - 1
		}
		constant := func(shape ...int) int {
			values := make([]float64, abi.Size(shape))
			for i := range values {
				values[i] = random.NormFloat64()
			}
			return add(abi.OpConstant, abi.Attrs{Shape: shape, Values: values})
		}
		input := func(name string, size int) int { return add(abi.OpInput, abi.Attrs{Name: name, Shape: []int{size}}) }
		reshape := func(x int, shape ...int) int { return add(abi.OpReshape, abi.Attrs{Shape: shape}, x) }
		if name == abi.EntryImage {
			merged := reshape(add(abi.OpMergeRows, abi.Attrs{Count: 4}, input(abi.InputPixels, 3)), 12)
			e.Outputs[abi.OutputMedia] = add(abi.OpMatMul, abi.Attrs{}, merged, constant(imageHiddenSize, 12))
			g.Entries = append(g.Entries, e)
			continue
		}
		head := constant(vocabularySize, imageHiddenSize)
		x := add(abi.OpGather, abi.Attrs{}, constant(vocabularySize, imageHiddenSize), add(abi.OpTokens, abi.Attrs{Count: vocabularySize}))
		if name == abi.EntryMain {
			x = add(abi.OpSelect, abi.Attrs{}, input(abi.InputMediaMask, 1), input(abi.InputMedia, imageHiddenSize), x)
		}
		for _, window := range []int{40, 0} {
			rotated := add(abi.OpRopeAxes, abi.Attrs{Mode: abi.Halves, Scale: 1, Axes: []int{0, 1, 2}}, reshape(x, 1, imageHiddenSize), constant(3))
			cache := add(abi.OpStore, abi.Attrs{Mode: abi.Keys, Window: window * boolToInt(isRecurrent)}, rotated)
			attended := add(abi.OpAttentionSpans, abi.Attrs{Count: imageHiddenSize, Scale: 0.05}, rotated, cache, cache)
			x = add(abi.OpAdd, abi.Attrs{}, x, reshape(attended, imageHiddenSize))
		}
		if isRecurrent && name == abi.EntryMain {
			x = add(abi.OpConv, abi.Attrs{}, x, constant(imageHiddenSize, 2))
		}
		e.Outputs[abi.OutputHidden] = x
		e.Outputs[abi.OutputLogits] = add(abi.OpMatMul, abi.Attrs{}, add(abi.OpPick, abi.Attrs{}, x), head)
		g.Entries = append(g.Entries, e)
	}
	return g
}

func boolToInt(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// compileImageModel compiles for the reference device, with extraBlocks more than the minimum in each pool.
func compileImageModel(t *testing.T, g *abi.Graph, maxTokens, extraBlocks int) Model {
	compile := func(config devices.Config) devices.Program {
		program, err := reference.New().Compile(t.Context(), devices.Model{Graph: g}, config)
		if err != nil {
			t.Fatal(err)
		}
		return program
	}
	config := devices.Config{Outputs: SelectOutputs(g, true), Context: g.Context, MaxSequences: 4, MaxTokens: maxTokens, MaxOutputs: maxTokens}
	config.SetCacheGroups(g, 0, 0)
	for i, group := range config.CacheGroups {
		config.CacheGroups[i].BlockCount = CountMinBlocks(&config, group) + extraBlocks
	}
	encoderConfig := media.NewEncoderConfig(g, quant.F32)
	return Model{
		Program: compile(config), Graph: g, Config: config, Footprint: devices.Footprint{BlockBytes: make([]int64, len(config.CacheGroups))},
		Cache: CacheBudget{Pages: 100, Checkpoints: 100}, Encoder: &Encoder{compile(encoderConfig), encoderConfig},
	}
}

func startImageEngine(t *testing.T, g *abi.Graph, extraBlocks int) *Engine {
	e := New(Options{Model: compileImageModel(t, g, CountMinBatchTokens(g, 4), extraBlocks), MaxDraft: 3, MaxQueue: 100})
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
	})
	return e
}

// appendImage returns r with the image of a seed, and text after each tile. Odd seeds have two tiles.
func appendImage(r Request, seed int) Request {
	image := Image{Hash: fmt.Sprint(seed), Tiles: []Tile{{RowCount: 10, ColumnCount: 12}, {RowCount: 4, ColumnCount: 2}}[:1+seed%2]}
	image.LoadPixels = func(context.Context) ([]float32, error) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		pixels := make([]float32, 3*media.CountPatches(image.Tiles...))
		for i := range pixels {
			pixels[i] = random.Float32() - 0.5
		}
		return pixels, nil
	}
	for _, tile := range image.Tiles {
		count := media.CountPatches(tile) / 4
		image.Spans = append(image.Spans, devices.Span{Start: len(r.Prompt), End: len(r.Prompt) + count})
		r.Prompt = slices.Concat(r.Prompt, slices.Repeat([]int32{placeholderToken}, count), []int32{7, 8})
	}
	r.Images = append(slices.Clone(r.Images), image)
	r.Boundaries = append(slices.Clone(r.Boundaries), Boundary{Tokens: len(r.Prompt) - 1})
	return r
}

func collectCompletion(ctx context.Context, e *Engine, r Request) (tokens []int32, logprobs []Logprob, usage Usage, err error) {
	r.Logprobs = true
	for event, err := range e.Generate(ctx, r) {
		if err != nil {
			return nil, nil, usage, err
		}
		tokens = append(tokens, event.Tokens...)
		logprobs = append(logprobs, event.Logprobs...)
		usage = event.Usage
	}
	return tokens, logprobs, usage, nil
}

// verifyCompletion compares a completion with one step over the whole sequence, without an engine.
func verifyCompletion(t *testing.T, oracle Model, r Request, completion []int32, logprobs []Logprob) {
	t.Helper()
	tokens := slices.Concat(r.Prompt, completion[:len(completion)-1])
	rows, mask := make([]float32, len(tokens)*imageHiddenSize), make([]float32, len(tokens))
	var located []media.Image
	for _, image := range r.Images {
		pixels, _ := image.LoadPixels(t.Context())
		encoded, err := media.Encode(t.Context(), oracle.Encoder.Program, &oracle.Encoder.Config, oracle.Graph.Image, image.Tiles, pixels)
		if err != nil {
			t.Fatal(err)
		}
		for _, span := range image.Spans {
			encoded = encoded[copy(rows[span.Start*imageHiddenSize:span.End*imageHiddenSize], encoded):]
			copy(mask[span.Start:], slices.Repeat([]float32{1}, span.End-span.Start))
		}
		located = append(located, media.Image{Tiles: image.Tiles, Spans: image.Spans})
	}
	result, err := oracle.Program.Step(&devices.Batch{
		Entry: abi.EntryMain, Inputs: map[string][]float32{abi.InputMedia: rows, abi.InputMediaMask: mask},
		Sampling: slices.Repeat([]devices.Sampling{{TopLogprobs: 1}}, len(completion)),
		Sequences: []devices.Sequence{{
			Tokens: tokens, Outputs: len(completion), Media: media.NewLayout(2, located), PageTables: oracle.Config.RepeatPageTable(0, 1, 2, 3, 4, 5, 6, 7),
		}},
	})
	if err != nil {
		t.Fatal(err)
	}
	for i, choice := range result.Choices {
		if expected := choice.Top[0].Logprob; choice.Token != completion[i] || math.Abs(float64(logprobs[i].Logprob-expected)) > 1e-5 {
			t.Fatalf("token %d is %d with the log probability %g, expected %d with %g", i, completion[i], logprobs[i].Logprob, choice.Token, expected)
		}
	}
}

// The prompts share their tokens and differ in their images. A small batch forces chunks.
func TestConcurrentImagesMatchOneStep(t *testing.T) {
	for _, isRecurrent := range []bool{false, true} {
		g := buildImageGraph(isRecurrent)
		oracle := compileImageModel(t, g, g.Context, 0)
		for _, extraBlocks := range []int{1, 40} {
			e := startImageEngine(t, g, extraBlocks)
			random := rand.New(rand.NewPCG(uint64(extraBlocks), 0))
			var group sync.WaitGroup
			checks := make([]func(), 12)
			for i := range checks {
				r := Request{Prompt: makeTokens(1, []int{0, 20, 50}[i%3]), MaxTokens: 25, NoCache: i%5 == 4}
				for range random.IntN(5) + 1 - min(1, i%3) {
					r = appendImage(r, random.IntN(4))
				}
				group.Go(func() {
					tokens, logprobs, _, err := collectCompletion(t.Context(), e, r)
					checks[i] = func() {
						if err != nil {
							t.Fatal(err)
						}
						verifyCompletion(t, oracle, r, tokens, logprobs)
					}
				})
			}
			group.Wait()
			for _, check := range checks {
				check()
			}
		}
	}
}

func TestPreemptionAtAnyStepKeepsImages(t *testing.T) {
	g := buildImageGraph(true)
	oracle := compileImageModel(t, g, g.Context, 0)
	r := appendImage(appendImage(Request{Prompt: makeTokens(1, 20), MaxTokens: 6, Logprobs: true}, 1), 2)
	for preemptionStep := range 8 {
		e := newEngine(Options{Model: compileImageModel(t, g, CountMinBatchTokens(g, 4), 8), MaxDraft: 3}, time.Now)
		sc := schedulerFixture{e.scheduler, e}
		r.NoCache = preemptionStep%2 == 1
		s := sc.addRequest(r)
		for stepCount := 0; !sc.isIdle(); stepCount++ {
			progressed, err := sc.step()
			switch {
			case err != nil:
				t.Fatal(err)
			case stepCount == preemptionStep && s.status == statusRunning:
				sc.preempt(s)
			case !progressed:
				<-sc.wake
			}
		}
		verifyCompletion(t, oracle, r, s.output.unread.Tokens, s.output.unread.Logprobs)
		if i := slices.IndexFunc(sc.encoderCache.encodings, func(e *encoding) bool { return e.refCount != 0 }); i >= 0 {
			t.Errorf("encoding %d is still referenced", i)
		}
	}
}

func TestImageIsEncodedOnce(t *testing.T) {
	g := buildImageGraph(false)
	e, oracle := startImageEngine(t, g, 40), compileImageModel(t, g, g.Context, 0)
	text := Request{Prompt: makeTokens(1, 10), MaxTokens: 3}
	first := appendImage(text, 0)
	otherScope := first
	otherScope.CacheScope = "other"
	for _, test := range []struct {
		name                      string
		request                   Request
		encodedCount, cachedCount int
	}{
		{"the first turn", first, 1, 0},
		{"a second turn with another image", appendImage(first, 1), 2, len(first.Prompt) - 1},
		{"the first image after other text", appendImage(Request{Prompt: makeTokens(2, 10), MaxTokens: 3}, 0), 2, 0},
		{"another image with the same tokens", appendImage(text, 2), 3, 0},
		{"another cache scope", otherScope, 4, 0},
	} {
		tokens, logprobs, usage, err := collectCompletion(t.Context(), e, test.request)
		if count := int(e.Stats().EncodedImages); err != nil || count != test.encodedCount || usage.Cached != test.cachedCount {
			t.Fatalf("%s: %d images encoded and %d tokens cached (%v), expected %d and %d", test.name, count, usage.Cached, err, test.encodedCount, test.cachedCount)
		}
		verifyCompletion(t, oracle, test.request, tokens, logprobs)
	}
}

// While one request's image is pending, text completes. Its failure does not reach a request that shares the encoding.
func TestPendingImageBlocksNoOtherRequest(t *testing.T) {
	e := startImageEngine(t, buildImageGraph(false), 40)
	text := Request{Prompt: makeTokens(1, 10), MaxTokens: 5}
	failing, errDamaged := appendImage(text, 0), errors.New("damaged")
	started, resume := make(chan struct{}), make(chan struct{})
	failing.Images[0].LoadPixels = func(context.Context) ([]float32, error) {
		close(started)
		<-resume
		return nil, errDamaged
	}
	var group sync.WaitGroup
	group.Go(func() {
		if _, _, _, err := collectCompletion(t.Context(), e, failing); !errors.Is(err, errDamaged) {
			t.Errorf("the error is %v, expected %v", err, errDamaged)
		}
	})
	<-started
	if _, _, _, err := collectCompletion(t.Context(), e, text); err != nil {
		t.Error(err)
	}
	resumeOnce := sync.OnceFunc(func() { close(resume) })
	for event, err := range e.Generate(t.Context(), appendImage(text, 0)) {
		if err != nil {
			t.Error(err)
		}
		if event.Usage.Processed > 0 || err != nil {
			resumeOnce()
		}
	}
	group.Wait()
}

func TestCancellationStopsEncoding(t *testing.T) {
	e := startImageEngine(t, buildImageGraph(false), 40)
	ctx, cancel := context.WithCancel(t.Context())
	r, stopped := appendImage(Request{}, 0), make(chan struct{})
	r.Images[0].LoadPixels = func(ctx context.Context) ([]float32, error) {
		defer close(stopped)
		cancel()
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if _, _, _, err := collectCompletion(ctx, e, r); !errors.Is(err, context.Canceled) {
		t.Errorf("the error is %v, expected %v", err, context.Canceled)
	}
	<-stopped
}

func TestRejectsInconsistentImages(t *testing.T) {
	e := startImageEngine(t, buildImageGraph(false), 0)
	for name, change := range map[string]func(*Request){
		"no tiles":          func(r *Request) { r.Images[0].Tiles = nil },
		"a partial block":   func(r *Request) { r.Images[0].Tiles[0] = Tile{RowCount: 15, ColumnCount: 8} },
		"a missing token":   func(r *Request) { r.Images[0].Spans[0].End-- },
		"overlapping spans": func(r *Request) { r.Images = append(r.Images, r.Images[0]) },
		"no final text":     func(r *Request) { r.Prompt = r.Prompt[:r.Images[0].getEnd()] },
	} {
		r := appendImage(Request{}, 0)
		change(&r)
		if _, _, _, err := collectCompletion(t.Context(), e, r); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: the error is %v, expected %v", name, err, ErrInvalid)
		}
	}
}

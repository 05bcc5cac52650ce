package images

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"image"
	"image/color"
	"image/draw"
	"image/gif"
	"image/jpeg"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/archhost/archhost/abi"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// golden is a record of tools/image_goldens.py. Expected is a PNG file.
type golden struct {
	Name           string
	File, Expected []byte
	Input          *abi.ImageInput
	Size           image.Point
	TileSize       image.Point `json:"tile_size"`
	TileCount      int         `json:"tile_count"`
	Text           string
	RunLengths     []int `json:"run_lengths"`
}

func readGoldens(t testing.TB, name string) (goldens []golden) {
	if err := json.Unmarshal(must(os.ReadFile(filepath.Join("testdata", name))), &goldens); err != nil {
		t.Fatal(err)
	}
	return goldens
}

func decodeFile(data []byte) (*RGB, error) {
	file, err := ParseFile(data)
	if err != nil {
		return nil, err
	}
	return file.Decode()
}

func encodePNG(m image.Image) []byte {
	var buffer bytes.Buffer
	must(0, png.Encode(&buffer, m))
	return buffer.Bytes()
}

func getLevel(m image.Image, x, y, channel int) int {
	pixel := color.RGBAModel.Convert(m.At(x, y)).(color.RGBA)
	return int([]uint8{pixel.R, pixel.G, pixel.B}[channel])
}

func TestDecodeMatchesPillow(t *testing.T) {
	for _, g := range readGoldens(t, "files.json") {
		t.Run(g.Name, func(t *testing.T) {
			tolerance := 1
			if strings.HasSuffix(g.Name, ".jpg") {
				tolerance = 3 // one level in the inverse DCT of luma, and 1.8 for one of chroma
			}
			expected := must(png.Decode(bytes.NewReader(g.Expected)))
			actual := must(decodeFile(g.File))
			if actual.Size != expected.Bounds().Size() {
				t.Fatalf("size is %v, expected %v", actual.Size, expected.Bounds().Size())
			}
			for i, level := range actual.Pix {
				expectedLevel := getLevel(expected, i/3%actual.Size.X, i/3/actual.Size.X, i%3)
				if difference := int(level) - expectedLevel; max(difference, -difference) > tolerance {
					t.Fatalf("Pix[%d] is %d, expected %d", i, level, expectedLevel)
				}
			}
		})
	}
}

func TestDecodeCompositesSixteenBitsAndPartialFrames(t *testing.T) {
	deep := image.NewNRGBA64(image.Rect(0, 0, 2, 1))
	deep.SetNRGBA64(0, 0, color.NRGBA64{R: 0x1234, G: 0x8000, A: 0xFFFF})
	if actual := must(decodeFile(encodePNG(deep))).Pix; !bytes.Equal(actual, []byte{0x12, 0x80, 0, 255, 255, 255}) {
		t.Errorf("the 16-bit PNG has the pixels %v", actual)
	}
	var buffer bytes.Buffer
	frame := image.NewPaletted(image.Rect(1, 0, 2, 1), color.Palette{color.Black})
	must(0, gif.EncodeAll(&buffer, &gif.GIF{Image: []*image.Paletted{frame}, Delay: []int{0}, Config: image.Config{Width: 2, Height: 1}}))
	if actual := must(decodeFile(buffer.Bytes())).Pix; !bytes.Equal(actual, []byte{255, 255, 255, 0, 0, 0}) {
		t.Errorf("the GIF has the pixels %v", actual)
	}
}

func TestPreprocessingMatchesTransformers(t *testing.T) {
	for _, g := range readGoldens(t, "processors.json") {
		t.Run(g.Name, func(t *testing.T) {
			layout := must(NewLayout(g.Input, g.Size))
			if layout.tileSize != g.TileSize || layout.CountTiles() != g.TileCount {
				t.Fatalf("%d tiles of %v, expected %d of %v", layout.CountTiles(), layout.tileSize, g.TileCount, g.TileSize)
			}
			if text, runLengths := layout.FormatPrompt(); text != g.Text || !slices.Equal(runLengths, g.RunLengths) {
				t.Errorf("the prompt is %q with runs %v, expected %q with %v", text, runLengths, g.Text, g.RunLengths)
			}
			if g.File == nil {
				return
			}
			actual := must(layout.LoadPixels(t.Context(), must(ParseFile(g.File)), Unlimited{})).ExtractPatches()
			expected := listPatchValues(must(png.Decode(bytes.NewReader(g.Expected))), g.Input)
			if len(actual) != len(expected) {
				t.Fatalf("%d values, expected %d", len(actual), len(expected))
			}
			for i := range actual {
				if math.Abs(float64(actual[i])-expected[i]) > 1e-6 {
					t.Fatalf("value %d is %g, expected %g", i, actual[i], expected[i])
				}
			}
		})
	}
}

// listPatchValues normalizes a column of tiles, and returns it in the order that abi.ImageInput specifies.
func listPatchValues(tiles image.Image, input *abi.ImageInput) (values []float64) {
	patchEdge := input.PatchSize
	blockEdge := patchEdge * input.MergeSize
	for top := 0; top < tiles.Bounds().Dy(); top += blockEdge {
		for left := 0; left < tiles.Bounds().Dx(); left += blockEdge {
			for patch := range input.MergeSize * input.MergeSize {
				for i := range input.CountPatchValues() {
					channel := i / (patchEdge * patchEdge)
					x := left + patch%input.MergeSize*patchEdge + i%patchEdge
					y := top + patch/input.MergeSize*patchEdge + i/patchEdge%patchEdge
					values = append(values, (float64(getLevel(tiles, x, y, channel))/255-input.Mean[channel])/input.Std[channel])
				}
			}
		}
	}
	return values
}

func TestLayoutFitsTheEncoderOrIsRejected(t *testing.T) {
	goldens := readGoldens(t, "processors.json")
	rapid.Check(t, func(t *rapid.T) {
		input := rapid.SampledFrom(goldens).Draw(t, "golden").Input
		size := image.Pt(rapid.IntRange(1, MaxSide).Draw(t, "width"), rapid.IntRange(1, MaxSide).Draw(t, "height"))
		layout, err := NewLayout(input, size)
		if err != nil {
			if max(size.X, size.Y) < 200*min(size.X, size.Y) {
				t.Fatal(err)
			}
			return
		}
		blockEdge := input.PatchSize * input.MergeSize
		if tile := layout.tileSize; min(tile.X, tile.Y) < blockEdge || tile.X%blockEdge != 0 || tile.Y%blockEdge != 0 {
			t.Fatalf("the tile %v does not consist of blocks of %d pixels", tile, blockEdge)
		}
	})
}

// TestResizeIsIndependentOfTheTaskSplit uses an image that is large enough to be processed in parallel.
func TestResizeIsIndependentOfTheTaskSplit(t *testing.T) {
	source := newRGB(image.Pt(601, 403))
	for i := range source.Pix {
		source.Pix[i] = uint8(i * i >> 7)
	}
	previous := runtime.GOMAXPROCS(1)
	defer runtime.GOMAXPROCS(previous)
	expected := source.resize(image.Pt(703, 299), lanczosFilter)
	runtime.GOMAXPROCS(3)
	if !bytes.Equal(source.resize(expected.Size, lanczosFilter).Pix, expected.Pix) {
		t.Error("the pixels of 3 tasks differ from those of 1")
	}
}

// setPNGSize returns a PNG file whose header declares another size than its pixel data has.
func setPNGSize(file []byte, width, height uint32) []byte {
	file = slices.Clone(file)
	binary.BigEndian.PutUint32(file[16:], width)
	binary.BigEndian.PutUint32(file[20:], height)
	binary.BigEndian.PutUint32(file[29:], crc32.ChecksumIEEE(file[12:29]))
	return file
}

func TestInvalidFilesAreRejectedWithTheCause(t *testing.T) {
	valid := encodePNG(image.NewNRGBA(image.Rect(0, 0, 4, 4)))
	for expected, file := range map[string][]byte{
		"is empty":                            nil,
		`WebP or GIF file: it starts with "<`: []byte("<svg/>"),
		"PNG image is truncated":              valid[:20],
		"40000x4 pixels, each side":           setPNGSize(valid, 40000, 4),
		"at most 67108864 in total":           setPNGSize(valid, 30000, 30000),
		"must need at most 512 MiB":           setPNGSize(encodePNG(image.NewNRGBA64(image.Rect(0, 0, 4, 4))), 8000, 8000),
	} {
		if _, err := ParseFile(file); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error is %v, expected %q", err, expected)
		}
	}
	for _, g := range readGoldens(t, "files.json") {
		if _, err := decodeFile(g.File[:len(g.File)/4]); err == nil {
			t.Errorf("the first quarter of %s was decoded", g.Name)
		}
	}
}

func TestJPEGScanLimit(t *testing.T) {
	source := image.NewGray(image.Rect(0, 0, 32, 32))
	for i := range source.Pix {
		source.Pix[i] = uint8(i * i)
	}
	var buffer bytes.Buffer
	must(0, jpeg.Encode(&buffer, source, &jpeg.Options{Quality: 100}))
	file := buffer.Bytes()
	scanStart := bytes.Index(file, []byte{0xFF, scanMarker})
	header, scan, trailer := file[:scanStart], file[scanStart:len(file)-2], file[len(file)-2:]
	// A phone appends other data, such as a video, after the end of the image.
	if _, err := decodeFile(slices.Concat(header, bytes.Repeat(scan, maxJPEGScans), trailer, scan)); err != nil {
		t.Errorf("error is %v for %d scans, expected none", err, maxJPEGScans)
	}
	_, err := ParseFile(slices.Concat(header, bytes.Repeat(scan, maxJPEGScans+1), trailer))
	if expected := "more than 100 scans"; err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("error is %v, expected %q", err, expected)
	}
}

func TestDecodeEstimateCoversAnRGBJPEG(t *testing.T) {
	var buffer bytes.Buffer
	must(0, jpeg.Encode(&buffer, image.NewRGBA(image.Rect(0, 0, 16, 16)), nil))
	const adobeSegment = "\xFF\xEE\x00\x0EAdobe\x00\x64\x00\x00\x00\x00\x00" // transform 0: the components are RGB
	file := must(ParseFile(slices.Insert(buffer.Bytes(), 2, []byte(adobeSegment)...)))
	// The three planes, the decoder's RGBA image and the RGB copy.
	if actual, expected := file.estimateDecodeBytes(), 16*16*(3+4+3); actual < expected {
		t.Errorf("the estimate is %d bytes, expected at least %d", actual, expected)
	}
}

func FuzzDecode(f *testing.F) {
	for _, g := range readGoldens(f, "files.json") {
		f.Add(g.File)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := ParseFile(data)
		if err != nil || file.Size.X*file.Size.Y > 1<<20 {
			return
		}
		if rgb, err := file.Decode(); err == nil && rgb.Size != file.Size {
			t.Errorf("size is %v, but the header has %v", rgb.Size, file.Size)
		}
	})
}

// BenchmarkScreenshot measures the path from a 1,920×1,080 PNG file to the encoder's input, at published geometries.
func BenchmarkScreenshot(b *testing.B) {
	screen := image.NewRGBA(image.Rect(0, 0, 1920, 1080))
	draw.Draw(screen, screen.Rect, image.White, image.Point{}, draw.Src)
	for i := range 100_000 {
		screen.Set(i*i%1913, i%1080/20*20+i%11, color.Gray{uint8(i)})
	}
	file := must(ParseFile(encodePNG(screen)))
	b.Run("decode", func(b *testing.B) {
		for b.Loop() {
			must(file.Decode())
		}
	})
	for _, g := range readGoldens(b, "processors.json") {
		if g.Size == file.Size {
			b.Run(g.Name, func(b *testing.B) {
				for b.Loop() {
					must(must(NewLayout(g.Input, g.Size)).LoadPixels(b.Context(), file, Unlimited{})).ExtractPatches()
				}
			})
		}
	}
}

package images

import (
	"encoding/binary"
	"image"
	"math"
)

// filter is a resampling kernel that is zero outside [-support, support].
type filter struct {
	support  float64
	evaluate func(distance float64) float64
}

var (
	bilinearFilter = filter{1, func(x float64) float64 { return 1 - x }}
	// bicubicFilter is Keys' kernel with a = -0.5.
	bicubicFilter = filter{2, func(x float64) float64 {
		if x < 1 {
			return (1.5*x-2.5)*x*x + 1
		}
		return ((-0.5*x+2.5)*x-4)*x + 2
	}}
	lanczosFilter = filter{3, func(x float64) float64 { return computeSinc(x) * computeSinc(x/3) }}
)

func computeSinc(x float64) float64 {
	if x == 0 {
		return 1
	}
	return math.Sin(math.Pi*x) / (math.Pi * x)
}

// resampler has the fixed-point weights for one axis. They are rounded as in PyTorch's antialiased
// interpolation of uint8 tensors, which transformers' processors use, so the pixels are identical.
//
// The loops hold two 32-bit accumulators in each uint64, which halves the multiplications. bias keeps
// both positive under negative weights, so neither borrows from the other.
type resampler struct {
	starts       []int      // the first input index of each output
	weights      [][]uint64 // of each output, in two's complement
	fractionBits uint
	bias         uint64
}

const (
	maxFractionBits = 22
	biasLevels      = 256
)

// clampTable maps a level plus biasLevels to a byte.
var clampTable = func() (table [1 << (32 - maxFractionBits)]uint8) {
	for i := range table {
		table[i] = clampToByte(int32(i - biasLevels))
	}
	return table
}()

// computeWeights returns the first input index and the normalized weights of an output.
func (f filter) computeWeights(outputIndex, inputLength int, scale float64) (start int, weights []float64) {
	stretch := max(scale, 1) // antialiasing widens the kernel when downscaling
	center := scale * (float64(outputIndex) + 0.5)
	start = max(int(center-f.support*stretch+0.5), 0)
	weights = make([]float64, min(int(center+f.support*stretch+0.5), inputLength)-start)
	sum := 0.0
	for i := range weights {
		if distance := math.Abs(float64(start+i)-center+0.5) / stretch; distance < f.support {
			weights[i] = f.evaluate(distance)
		}
		sum += weights[i]
	}
	for i := range weights {
		weights[i] /= sum
	}
	return start, weights
}

func newResampler(f filter, inputLength, outputLength int) *resampler {
	r := &resampler{starts: make([]int, outputLength), weights: make([][]uint64, outputLength)}
	exact := make([][]float64, outputLength)
	maxWeight := 0.0
	for i := range exact {
		r.starts[i], exact[i] = f.computeWeights(i, inputLength, float64(inputLength)/float64(outputLength))
		for _, weight := range exact[i] {
			maxWeight = max(maxWeight, weight)
		}
	}
	for r.fractionBits < maxFractionBits && math.Round(math.Ldexp(maxWeight, int(r.fractionBits)+1)) <= math.MaxInt16 {
		r.fractionBits++
	}
	for i := range exact {
		r.weights[i] = make([]uint64, len(exact[i]))
		for j, weight := range exact[i] {
			r.weights[i][j] = uint64(int64(math.Round(math.Ldexp(weight, int(r.fractionBits)))))
		}
	}
	r.bias = biasLevels<<r.fractionBits + 1<<(r.fractionBits-1)
	r.bias |= r.bias << 32
	return r
}

// unpackSums returns the bytes for the low and the high accumulator.
func unpackSums(sums uint64, fractionBits uint) (low, high uint8) {
	sums >>= fractionBits % 32
	const mask = uint64(len(clampTable) - 1) // fractionBits is at most 22, so this excludes the other accumulator
	return clampTable[sums&mask], clampTable[sums>>32&mask]
}

// resize resamples horizontally and then vertically. It returns m itself if it has that size.
func (m *RGB) resize(size image.Point, f filter) *RGB {
	if size.X != m.Size.X {
		m = m.resizeWidth(size.X, newResampler(f, m.Size.X, size.X))
	}
	if size.Y != m.Size.Y {
		m = m.resizeHeight(size.Y, newResampler(f, m.Size.Y, size.Y))
	}
	return m
}

// resizeWidth processes two rows at a time, one in each accumulator.
func (m *RGB) resizeWidth(width int, r *resampler) *RGB {
	output := newRGB(image.Pt(width, m.Size.Y))
	runInParallel((m.Size.Y+1)/2, 2*max(width, m.Size.X), func(start, end int) {
		packed := make([][channelCount]uint64, m.Size.X)
		for pair := start; pair < end; pair++ {
			lowY := 2 * pair
			highY := min(lowY+1, m.Size.Y-1)
			packRows(packed, m.getRow(lowY), m.getRow(highY))
			r.resampleRowPair(output.getRow(lowY), output.getRow(highY), packed)
		}
	})
	return output
}

func packRows(packed [][channelCount]uint64, lowRow, highRow []uint8) {
	for x := range packed {
		low := lowRow[x*channelCount:][:channelCount]
		high := highRow[x*channelCount:][:channelCount]
		packed[x][0] = uint64(low[0]) | uint64(high[0])<<32
		packed[x][1] = uint64(low[1]) | uint64(high[1])<<32
		packed[x][2] = uint64(low[2]) | uint64(high[2])<<32
	}
}

func (r *resampler) resampleRowPair(lowRow, highRow []uint8, packed [][channelCount]uint64) {
	for x, weights := range r.weights {
		red, green, blue := r.bias, r.bias, r.bias
		inputs := packed[r.starts[x]:][:len(weights)]
		for i, weight := range weights {
			red += inputs[i][0] * weight
			green += inputs[i][1] * weight
			blue += inputs[i][2] * weight
		}
		low := lowRow[x*channelCount:][:channelCount]
		high := highRow[x*channelCount:][:channelCount]
		low[0], high[0] = unpackSums(red, r.fractionBits)
		low[1], high[1] = unpackSums(green, r.fractionBits)
		low[2], high[2] = unpackSums(blue, r.fractionBits)
	}
}

func (m *RGB) resizeHeight(height int, r *resampler) *RGB {
	output := newRGB(image.Pt(m.Size.X, height))
	runInParallel(height, m.Size.X, func(start, end int) {
		for y := start; y < end; y++ {
			r.blendRows(output.getRow(y), m.Pix[r.starts[y]*m.Size.X*channelCount:], r.weights[y])
		}
	})
	return output
}

// blendRows sets row to the weighted sum of the first rows of inputs, eight bytes at a time.
func (r *resampler) blendRows(row, inputs []uint8, weights []uint64) {
	const laneMask = 0xFF<<32 | 0xFF
	offset := 0
	for ; offset+8 <= len(row); offset += 8 {
		sums0, sums1, sums2, sums3 := r.bias, r.bias, r.bias, r.bias
		for i, weight := range weights {
			word := binary.LittleEndian.Uint64(inputs[i*len(row)+offset:])
			sums0 += word & laneMask * weight
			sums1 += word >> 8 & laneMask * weight
			sums2 += word >> 16 & laneMask * weight
			sums3 += word >> 24 & laneMask * weight
		}
		output := row[offset:][:8]
		output[0], output[4] = unpackSums(sums0, r.fractionBits)
		output[1], output[5] = unpackSums(sums1, r.fractionBits)
		output[2], output[6] = unpackSums(sums2, r.fractionBits)
		output[3], output[7] = unpackSums(sums3, r.fractionBits)
	}
	for ; offset < len(row); offset++ {
		sums := r.bias
		for i, weight := range weights {
			sums += uint64(inputs[i*len(row)+offset]) * weight
		}
		row[offset], _ = unpackSums(sums, r.fractionBits)
	}
}

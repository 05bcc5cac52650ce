package q4nx

import (
	"errors"
	"math"
	"slices"

	"github.com/archhost/archhost/devices/quant"
)

// detectEncoding infers a matrix's code encoding from a sample of its tiles.
//
// Codes are signed if every minimum is zero. A quantizer scales each group to span the code range, so the
// correct order is the one whose groups contain the extreme codes, 0 and 15, more often. The wrong order
// mixes halves of two rows, and lacks an extreme about one time in four.
func detectEncoding(tiles []byte) (encoding, error) {
	const (
		maxSampledTiles = 32 // tiles
		minZScore       = 5  // standard deviations
	)
	var sample [][]byte
	c := encoding{signed: true}
	count := len(tiles) / tileBytes
	for i := range min(count, maxSampledTiles) {
		tile := tiles[i*count/min(count, maxSampledTiles)*tileBytes:][:tileBytes]
		sample = append(sample, tile)
		c.signed = c.signed && isZero(tile[minimumsOffset:codesOffset])
	}
	var groups, zeroCrossingGroups float64
	var differenceSum, variance float64 // of the extreme-code count, unsplit order minus split order
	for _, tile := range sample {
		for i := range tileRows * tileColumns / groupWeights {
			split := encoding{signed: c.signed}.readGroup(tile, i)
			unsplit := encoding{signed: c.signed, unsplitColumns: true}.readGroup(tile, i)
			if split.scale == 0 { // padding
				continue
			}
			groups++
			if split.minimum*(split.minimum+15*split.scale) < 0 {
				zeroCrossingGroups++
			}
			difference := unsplit.countExtremeCodes() - split.countExtremeCodes()
			differenceSum += difference
			variance += difference * difference
		}
	}
	c.unsplitColumns = differenceSum > 0
	switch {
	case zeroCrossingGroups < 0.9*groups:
		return c, errors.New("code × scale + minimum does not give weights of both signs, so it has another formula or tile")
	case groups > 0 && math.Abs(differenceSum) <= minZScore*math.Sqrt(variance):
		return c, errors.New("the codes fit neither known order")
	}
	return c, nil
}

// readGroup returns group i of a tile.
func (c encoding) readGroup(tile []byte, i int) *group {
	var x [1]group
	block := make([]byte, q41Bytes)
	c.toQ41(block, tile, i%tileRows, i/tileRows)
	readGroups(x[:], quant.Q41, block)
	return &x[0]
}

// countExtremeCodes returns how many of the codes 0 and 15 occur in the group.
func (x *group) countExtremeCodes() (count float64) {
	for _, extreme := range []uint8{0, 15} {
		if slices.Contains(x.codes[:], extreme) {
			count++
		}
	}
	return count
}

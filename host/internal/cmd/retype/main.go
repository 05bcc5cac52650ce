// Retype copies a GGUF file with random blocks of one format in place of every weight matrix, to
// benchmark formats that host convert does not write. The copy's output is noise.
//
//	go run ./host/internal/cmd/retype IN.gguf OUT.gguf IQ4_XS
package main

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
	"github.com/archhost/archhost/host/internal/model/gguf"
	"github.com/archhost/archhost/internal/atomicfile"
)

func main() {
	if err := retype(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "retype:", err)
		os.Exit(1)
	}
}

func retype(args []string) error {
	if len(args) != 3 {
		return errors.New("usage: retype IN.gguf OUT.gguf FORMAT")
	}
	format, err := quant.Parse(args[2])
	if err != nil {
		return err
	}
	data, err := os.ReadFile(args[0])
	if err != nil {
		return err
	}
	file, err := gguf.Parse(data)
	if err != nil {
		return err
	}
	rng := rand.New(rand.NewPCG(1, 1))
	for name, t := range file.Tensors {
		if columns := t.Shape[len(t.Shape)-1]; gguf.IsMatrix(name, t.Shape) && columns%format.BlockWeights() == 0 {
			const pooledRows = 509 // a prime, so that repeats do not line up with tiles
			pool := quant.Random(format, pooledRows*columns, float32(1/math.Sqrt(float64(columns))), rng)
			size := format.Bytes(abi.Size(t.Shape))
			t.Type = format
			t.Data = func() []byte { return slices.Repeat(pool, size/len(pool)+1)[:size] }
			file.Tensors[name] = t
		}
	}
	data, err = file.Bytes()
	if err != nil {
		return err
	}
	return atomicfile.CreateNew(args[1], func(output *os.File) error {
		_, err := output.Write(data)
		return err
	})
}

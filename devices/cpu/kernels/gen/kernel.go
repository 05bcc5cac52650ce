package main

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
)

// vec is an SSA value of 32-bit lanes. Only one from newVariable may be reassigned.
type vec = *value

type value struct {
	constant    *[16]byte // repeated across the vector
	mutable     bool
	andOperands []vec // AVX-512: the operands of the AND that defines this value
	lane0       vec   // NEON: the scalar that this is a broadcast of

	// Register allocator state.
	register    int
	inMemory    bool
	slot        int // spill slot, if inMemory and not constant
	reload      bool
	first, last int
	weight      float64
}

// instr is one machine instruction, or a few that share no vector temporary.
type instr struct {
	out vec
	in  []vec
	traits
	nesting int // +1 opens a loop and −1 closes one
	emit    func(*instr)
}

type traits uint8

const (
	allowsMemoryOperand traits = 1 << iota // the last input may be in memory
	commutative                            // the last two inputs may be swapped
	tied                                   // the output shares the first input's register
	earlyClobber                           // the output is written before all inputs are read
	isMove
)

// gpr is a general-purpose register, by its index among those that the target offers.
type gpr int

// address is base + index×scale + offset. There is no index where scale is 0.
type address struct {
	base, index   gpr
	scale, offset int
}

func at(base gpr, offset int) address { return address{base: base, offset: offset} }

// parameter is an argument or a result in Go's stack calling convention.
type parameter struct {
	name   string
	offset int
}

// kernel is the IR of one function. Its methods are the builder API that kernels are written in.
type kernel struct {
	target
	machine
	name, signature string
	parameters      map[string]parameter
	argumentBytes   int

	code      []*instr
	constants []vec
	gprs      int
	labels    int
	slots     int
}

// newKernel takes a signature of the form "(a, b *T, n int) (result T)".
func newKernel(t target, name, signature string) *kernel {
	k := &kernel{target: t, machine: t.describe(), name: name, signature: signature, parameters: map[string]parameter{}}
	for list := range strings.SplitSeq(strings.Trim(signature, "()"), ") (") {
		k.argumentBytes = roundUp(k.argumentBytes, 8)
		var names []string
		for field := range strings.SplitSeq(list, ", ") {
			name, typeName, typed := strings.Cut(field, " ")
			names = append(names, name)
			if !typed {
				continue
			}
			size := 8
			if typeName == "float32" || typeName == "int32" {
				size = 4
			}
			for _, name := range names {
				k.argumentBytes = roundUp(k.argumentBytes, size) + size
				k.parameters[name] = parameter{name, k.argumentBytes - size}
			}
			names = nil
		}
	}
	return k
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// define appends an instruction without side effects; it is eliminated if its result is unused.
func (k *kernel) define(t traits, emit func(*instr), in ...vec) vec {
	out := new(value)
	k.code = append(k.code, &instr{out: out, in: slices.Clone(in), traits: t, emit: emit})
	return out
}

// emitEffect appends an instruction that has a side effect and no result.
func (k *kernel) emitEffect(emit func(*instr), in ...vec) {
	k.code = append(k.code, &instr{in: in, emit: emit})
}

func (k *kernel) newMove(to, from vec) *instr {
	return &instr{out: to, in: []vec{from}, traits: isMove | allowsMemoryOperand, emit: func(i *instr) { k.move(i.out, i.in[0]) }}
}

// newVariable returns a vector that set may reassign, for a loop-carried value.
func (k *kernel) newVariable(initial vec) vec {
	v := &value{mutable: true}
	k.set(v, initial)
	return v
}

func (k *kernel) set(variable, to vec) { k.code = append(k.code, k.newMove(variable, to)) }

func (k *kernel) pattern(bytes [16]byte) vec {
	for _, c := range k.constants {
		if *c.constant == bytes {
			return c
		}
	}
	k.constants = append(k.constants, &value{constant: &bytes})
	return k.constants[len(k.constants)-1]
}

func (k *kernel) word(w uint32) vec {
	return k.pattern([16]byte(slices.Repeat(binary.LittleEndian.AppendUint32(nil, w), 4)))
}

func (k *kernel) bytes(b byte) vec    { return k.word(uint32(b) * 0x01010101) }
func (k *kernel) float(f float32) vec { return k.word(math.Float32bits(f)) }

func (k *kernel) do(o op, in ...vec) vec { return k.apply(k, o, in) }

// shr shifts each lane right by n bits, or left by −n.
func (k *kernel) shr(v vec, n int) vec {
	switch {
	case n > 0:
		return k.shift(k, shiftRight, v, n)
	case n < 0:
		return k.shift(k, shiftLeft, v, -n)
	}
	return v
}

func (k *kernel) shl(v vec, n int) vec { return k.shr(v, -n) }

// reduce combines all lanes and leaves the result in every lane.
func (k *kernel) reduce(o op, v vec) vec { return k.reduceFrom(1, o, v) }

// reduceFrom combines the lanes that are a multiple of distance apart.
func (k *kernel) reduceFrom(distance int, o op, v vec) vec {
	for ; distance < k.lanes; distance *= 2 {
		v = k.do(o, v, k.swap(k, v, distance))
	}
	return v
}

func (k *kernel) newRegister() gpr {
	k.gprs++
	return gpr(k.gprs - 1)
}

func (k *kernel) newRegisters(n int) []gpr {
	all := make([]gpr, n)
	for i := range all {
		all[i] = k.newRegister()
	}
	return all
}

// loadArgument loads an integer or pointer argument into a new register.
func (k *kernel) loadArgument(name string) gpr {
	r := k.newRegister()
	k.reload(r, name)
	return r
}

func (k *kernel) reload(r gpr, name string) { k.applyScalar(moveScalar, r, k.parameters[name]) }

// applyScalar sets r to from, or adds or subtracts from: an int, a gpr, a parameter, or an address to load.
func (k *kernel) applyScalar(o op, r gpr, from any) {
	k.emitEffect(func(*instr) { k.scalar(o, r, from) })
}

func (k *kernel) advance(r gpr, by any) { k.applyScalar(addScalar, r, by) }

func (k *kernel) advanceAll(bytes int, all ...gpr) {
	for _, r := range all {
		k.advance(r, bytes)
	}
}

// broadcastArgument broadcasts a 32-bit argument.
func (k *kernel) broadcastArgument(name string) vec { return k.loadParameter(k, k.parameters[name]) }

func (k *kernel) storeResult(name string, v vec) { k.storeParameter(k, k.parameters[name], v) }

func (k *kernel) prefetch(a address) { k.emitEffect(func(*instr) { k.emitPrefetch(a) }) }

// loop emits do { body; counter -= step } while (counter > 0).
func (k *kernel) loop(counter gpr, step int, body func()) {
	k.labels++
	label := k.labels
	k.code = append(k.code, &instr{nesting: 1, emit: func(*instr) { k.label(label) }})
	body()
	k.code = append(k.code, &instr{nesting: -1, emit: func(*instr) { k.emitLoopBranch(counter, step, label) }})
}

// rowAddressing holds the registers that address consecutive matrix rows, one row per lane.
type rowAddressing struct {
	bases           []gpr // rows 0, 4, 8 and so on
	stride, stride3 gpr
}

// newRowAddressing allocates the registers for count rows. stride names the argument with the row stride
// in bytes. seek must initialize the result.
func (k *kernel) newRowAddressing(count int, stride string) rowAddressing {
	r := rowAddressing{k.newRegisters(count / 4), k.loadArgument(stride), k.loadArgument(stride)}
	k.advance(r.stride3, r.stride)
	k.advance(r.stride3, r.stride)
	return r
}

func (k *kernel) seek(r rowAddressing, first any) {
	k.applyScalar(moveScalar, r.bases[0], first)
	for i, base := range r.bases[1:] {
		k.applyScalar(moveScalar, base, r.bases[i])
		k.advance(base, r.stride3)
		k.advance(base, r.stride)
	}
}

func (r rowAddressing) at(row, offset int) address {
	a := address{base: r.bases[row/4], index: r.stride, scale: row % 4, offset: offset}
	if a.scale == 3 {
		a.index = r.stride3
		a.scale = 1
	}
	return a
}

// loadTransposed loads 16 bytes at offset from every row. Lane i of result j is word j of row i.
func (k *kernel) loadTransposed(r rowAddressing, offset int) [4]vec {
	var v [4]vec
	for j := range v {
		var parts []address
		for row := j; row < k.lanes; row += 4 {
			parts = append(parts, r.at(row, offset))
		}
		v[j] = k.join(k, parts)
	}
	a, b := k.do(zipLow32, v[0], v[1]), k.do(zipHigh32, v[0], v[1])
	c, d := k.do(zipLow32, v[2], v[3]), k.do(zipHigh32, v[2], v[3])
	return [4]vec{k.do(zipLow64, a, c), k.do(zipHigh64, a, c), k.do(zipLow64, b, d), k.do(zipHigh64, b, d)}
}

// sumGroupsOfFour reduces four vectors horizontally: lane j of each 128 bits is the sum of those 128 bits of v[j].
func (k *kernel) sumGroupsOfFour(v []vec) vec {
	fold := func(low, high op, a, b vec) vec { return k.do(add, k.do(low, a, b), k.do(high, a, b)) }
	return fold(zipLow64, zipHigh64, fold(zipLow32, zipHigh32, v[0], v[1]), fold(zipLow32, zipHigh32, v[2], v[3]))
}

// makeVectorTable returns [outer][inner] vectors, each created by f.
func makeVectorTable(outer, inner int, f func() vec) [][]vec {
	table := make([][]vec, outer)
	for i := range table {
		table[i] = makeVectors(inner, func(int) vec { return f() })
	}
	return table
}

func makeVectors(n int, f func(int) vec) []vec {
	all := make([]vec, n)
	for i := range all {
		all[i] = f(i)
	}
	return all
}

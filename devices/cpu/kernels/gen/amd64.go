package main

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// x86 is AVX2 with FMA and F16C at 8 lanes, and AVX-512 (F, BW, DQ, VL and VNNI) at 16.
type x86 struct {
	*build.Context
	machine
	isAVX512 bool
	symbols  map[[16]byte]operand.Mem
}

func newX86(m machine) *x86 {
	return &x86{Context: build.NewContext(), machine: m, isAVX512: m.lanes == 16, symbols: map[[16]byte]operand.Mem{}}
}

var (
	x86Registers = []reg.Register{
		reg.RAX, reg.RBX, reg.RCX, reg.RDX, reg.RSI, reg.RDI, reg.R8, reg.R9, reg.R10, reg.R11, reg.R12, reg.R13, reg.R14,
	}
	// x86Frame points at the spilled vectors, which need more alignment than Go gives a frame.
	x86Frame = reg.R15
	// x86Scratch is for emulateGather. It is the last of x86Registers, which no kernel that gathers reaches.
	x86Scratch = reg.R14
)

func (x *x86) describe() machine { return x.machine }

func sizedRegister(v vec, bytes uint) operand.Op {
	spec := map[uint]reg.Spec{16: reg.S128, 32: reg.S256, 64: reg.S512}[bytes]
	return reg.Vector.Lookup(reg.Index(v.register), spec)
}

func xmm(v vec) operand.Op           { return sizedRegister(v, 16) }
func (x *x86) half(v vec) operand.Op { return sizedRegister(v, uint(x.vectorBytes()/2)) }

func (x *x86) full(v vec) operand.Op {
	switch {
	case !v.inMemory:
		return sizedRegister(v, uint(x.vectorBytes()))
	case v.constant == nil:
		return operand.Mem{Base: x86Frame, Disp: v.slot * x.vectorBytes()}
	}
	return x.symbols[*v.constant]
}

func memoryOperand(a address) operand.Mem {
	m := operand.Mem{Base: x86Registers[a.base], Disp: a.offset}
	if a.scale > 0 {
		m = m.Idx(x86Registers[a.index], uint8(a.scale))
	}
	return m
}

type x86Instruction = func(...operand.Op)

// selectEncoding returns the EVEX form of an instruction on AVX-512, and its three-operand VEX form on AVX2.
func (x *x86) selectEncoding(vex func(a, b, c operand.Op), evex x86Instruction) x86Instruction {
	if x.isAVX512 {
		return evex
	}
	return func(o ...operand.Op) { vex(o[0], o[1], o[2]) }
}

func (x *x86) apply(k *kernel, o op, in []vec) vec {
	switch {
	case o == f16ToF32:
		return k.do(packedF16ToF32, x.packLow16(k, in[0]))
	case o == packedF16ToF32:
		return k.define(0, func(i *instr) { x.VCVTPH2PS(x.half(i.in[0]), x.full(i.out)) }, in[0])
	case o == or && x.isAVX512 && in[1].andOperands != nil:
		return x.emitOrAnd(k, in[0], in[1].andOperands)
	case o == dotWords && !x.isAVX512:
		return k.do(add32, in[0], k.do(mulWords, in[1], in[2]))
	}
	form := map[op]struct {
		emit x86Instruction
		traits
	}{
		and: {x.selectEncoding(x.VPAND, x.VPANDD), commutative}, or: {x.selectEncoding(x.VPOR, x.VPORD), commutative},
		xor: {x.selectEncoding(x.VPXOR, x.VPXORD), commutative}, sign8: {x.selectEncoding(x.VPSIGNB, nil), 0},
		add8: {x.VPADDB, commutative}, add16: {x.VPADDW, commutative}, add32: {x.VPADDD, commutative},
		mul32: {x.VPMULLD, commutative}, max32: {x.VPMAXSD, commutative}, shuffleBytes: {x.VPSHUFB, 0}, abs8: {x.VPABSB, 0},
		zipLow32: {x.VPUNPCKLDQ, 0}, zipHigh32: {x.VPUNPCKHDQ, 0}, zipLow64: {x.VPUNPCKLQDQ, 0}, zipHigh64: {x.VPUNPCKHQDQ, 0},
		mulBytes: {x.VPMADDUBSW, 0}, mulWords: {x.VPMADDWD, commutative},
		dotBytes: {x.VPDPBUSD, tied}, dotWords: {x.VPDPWSSD, tied | commutative},
		add: {x.VADDPS, commutative}, sub: {x.VSUBPS, 0}, mul: {x.VMULPS, commutative}, div: {x.VDIVPS, 0},
		maximum: {x.VMAXPS, 0}, minimum: {x.VMINPS, 0}, sqrt: {x.VSQRTPS, 0}, fma: {x.VFMADD231PS, tied | commutative},
		toFloat: {x.VCVTDQ2PS, 0}, toInt: {x.VCVTPS2DQ, 0},
	}[o]
	result := k.define(form.traits|allowsMemoryOperand, func(i *instr) {
		var operands []operand.Op
		for _, v := range i.in[len(i.in)/3:] { // the first of three is the tied one
			operands = append([]operand.Op{x.full(v)}, operands...)
		}
		form.emit(append(operands, x.full(i.out))...)
	}, in...)
	if o == and {
		result.andOperands = in
	}
	return result
}

// emitOrAnd is a | (b & c) in one instruction.
func (x *x86) emitOrAnd(k *kernel, a vec, andOperands []vec) vec {
	return k.define(tied|allowsMemoryOperand|commutative, func(i *instr) {
		x.VPTERNLOGD(operand.U8(0xf0|0xcc&0xaa), x.full(i.in[2]), x.full(i.in[1]), x.full(i.out))
	}, a, andOperands[0], andOperands[1])
}

// packLow16 packs the low 16 bits of each lane into the low half of a vector.
func (x *x86) packLow16(k *kernel, v vec) vec {
	if x.isAVX512 {
		return k.define(0, func(i *instr) { x.VPMOVDW(x.full(i.in[0]), x.half(i.out)) }, v)
	}
	return x.emitWithImmediate(k, x.VPERMQ, 0x08, k.do(shuffleBytes, v, k.pattern([16]byte{0, 1, 4, 5, 8, 9, 12, 13})))
}

func (x *x86) emitWithImmediate(k *kernel, emit x86Instruction, n int, v vec) vec {
	return k.define(0, func(i *instr) { emit(operand.U8(n), x.full(i.in[0]), x.full(i.out)) }, v)
}

func (x *x86) shift(k *kernel, o op, v vec, bits int) vec {
	shifts := map[op]x86Instruction{shiftLeft: x.VPSLLD, shiftRight: x.VPSRLD, shiftArithmetic: x.VPSRAD, shiftArithmetic16: x.VPSRAW}
	return x.emitWithImmediate(k, shifts[o], bits, v)
}

func (x *x86) swap(k *kernel, v vec, distance int) vec {
	const swapAdjacent, swapPairs = 0xb1, 0x4e
	switch distance {
	case 1:
		return x.emitWithImmediate(k, x.VPSHUFD, swapAdjacent, v)
	case 2:
		return x.emitWithImmediate(k, x.VPSHUFD, swapPairs, v)
	case 4:
		return x.emitWithImmediate(k, x.VPERMQ, swapPairs, v)
	}
	return k.define(0, func(i *instr) { x.VSHUFI32X4(operand.U8(swapPairs), x.full(i.in[0]), x.full(i.in[0]), x.full(i.out)) }, v)
}

func (x *x86) load(k *kernel, l memoryLayout, a address) vec {
	return k.define(0, func(i *instr) {
		from, to := memoryOperand(a), x.full(i.out)
		switch l {
		case fullVector:
			x.VMOVUPS(from, to)
		case broadcast32:
			x.VBROADCASTSS(from, to)
		case broadcastF16:
			x.VPBROADCASTW(from, x.half(i.out))
			x.VCVTPH2PS(x.half(i.out), to)
		case broadcast128:
			if x.isAVX512 {
				x.VBROADCASTI32X4(from, to)
			} else {
				x.VBROADCASTI128(from, to)
			}
		case packedF16:
			x.VCVTPH2PS(from, to)
		case packedUint16:
			x.VPMOVZXWD(from, to)
		case packedInt8:
			x.VPMOVSXBD(from, to)
		case int8ToPackedInt16:
			x.VPMOVSXBW(from, x.half(i.out))
		}
	})
}

func (x *x86) store(k *kernel, l memoryLayout, a address, v vec) {
	if l == packedInt8 && !x.isAVX512 {
		v = k.do(shuffleBytes, v, k.pattern([16]byte{0, 4, 8, 12}))
		v = k.do(zipLow32, v, x.swap(k, v, 4))
	}
	if l == packedUint16 && !x.isAVX512 {
		v = x.packLow16(k, v)
		l = broadcast128
	}
	k.emitEffect(func(i *instr) {
		v, to := i.in[0], memoryOperand(a)
		switch {
		case l == packedUint16:
			x.VPMOVDW(x.full(v), to)
		case l == fullVector:
			x.VMOVUPS(x.full(v), to)
		case l == broadcast32:
			x.VMOVSS(xmm(v), to)
		case l == broadcast128:
			x.VMOVUPS(xmm(v), to)
		case l == packedF16:
			x.VCVTPS2PH(operand.U8(0), x.full(v), to)
		case x.isAVX512:
			x.VPMOVDB(x.full(v), to)
		default:
			x.VMOVQ(xmm(v), to)
		}
	}, v)
}

func (x *x86) join(k *kernel, parts []address) vec {
	return k.define(0, func(i *instr) {
		x.VMOVUPS(memoryOperand(parts[0]), xmm(i.out))
		for j, part := range parts[1:] {
			if v := x.full(i.out); x.isAVX512 {
				x.VINSERTI32X4(operand.U8(j+1), memoryOperand(part), v, v)
			} else {
				x.VINSERTI128(operand.U8(1), memoryOperand(part), v, v)
			}
		}
	})
}

func (x *x86) gather(k *kernel, table gpr, offset int, index func() vec) func() vec {
	entries := memoryOperand(at(table, offset))
	if !x.isAVX512 {
		// VPGATHERDD is microcoded on most AVX2-only processors. Scalar loads are faster, provided
		// that the indices were stored well in advance.
		stored := &value{inMemory: true, slot: k.slots}
		k.slots++
		k.emitEffect(func(i *instr) { x.move(stored, i.in[0]) }, index())
		return func() vec { return x.emulateGather(k, entries, stored) }
	}
	return func() vec {
		return k.define(earlyClobber, func(i *instr) {
			x.KXNORW(reg.K0, reg.K0, reg.K1)
			x.VPXORD(xmm(i.out), xmm(i.out), xmm(i.out)) // breaks the false dependency on the destination
			x.VPGATHERDD(entries.Idx(x.full(i.in[0]).(reg.Register), 4), reg.K1, x.full(i.out))
		}, index())
	}
}

func (x *x86) emulateGather(k *kernel, entries operand.Mem, stored vec) vec {
	var result vec
	for lane := range x.lanes {
		entry := k.define(0, func(i *instr) {
			x.MOVL(x.full(stored).(operand.Mem).Offset(4*lane), x86Scratch.As32())
			x.VPBROADCASTD(entries.Idx(x86Scratch, 4), x.full(i.out))
		})
		if lane > 0 {
			entry = k.define(0, func(i *instr) {
				x.VPBLENDD(operand.U8(1<<lane), x.full(i.in[1]), x.full(i.in[0]), x.full(i.out))
			}, result, entry)
		}
		result = entry
	}
	return result
}

func (x *x86) loadParameter(k *kernel, p parameter) vec {
	return k.define(0, func(i *instr) { x.VBROADCASTSS(operand.NewParamAddr(p.name, p.offset), x.full(i.out)) })
}

func (x *x86) storeParameter(k *kernel, p parameter, v vec) {
	k.emitEffect(func(i *instr) { x.VMOVSS(xmm(i.in[0]), operand.NewParamAddr(p.name, p.offset)) }, v)
}

func (x *x86) begin(k *kernel) {
	for _, c := range k.constants {
		if _, known := x.symbols[*c.constant]; !known {
			x.symbols[*c.constant] = x.StaticGlobal(fmt.Sprintf("c%d", len(x.symbols)))
			x.DataAttributes(attr.RODATA | attr.NOPTR)
			for offset := 0; offset < x.vectorBytes(); offset += 8 {
				x.AppendDatum(operand.U64(binary.LittleEndian.Uint64(c.constant[offset%16:])))
			}
		}
	}
	x.Function(k.name)
	x.SignatureExpr("func" + k.signature)
	if k.slots > 0 {
		x.LEAQ(x.AllocLocal(k.slots*x.vectorBytes()+64).Offset(63), x86Frame)
		x.ANDQ(operand.I8(-64), x86Frame)
	}
}

func (x *x86) move(to, from vec) { x.VMOVUPS(x.full(from), x.full(to)) }

func (x *x86) scalar(o op, r gpr, from any) {
	var source operand.Op
	switch from := from.(type) {
	case int:
		source = operand.I32(from)
	case gpr:
		source = x86Registers[from]
	case parameter:
		source = operand.NewParamAddr(from.name, from.offset)
	case address:
		source = memoryOperand(from)
	}
	map[op]func(a, b operand.Op){moveScalar: x.MOVQ, addScalar: x.ADDQ, subScalar: x.SUBQ}[o](source, x86Registers[r])
}

func (x *x86) emitPrefetch(a address) { x.PREFETCHT1(memoryOperand(a)) }

func (x *x86) label(id int) { x.Label(fmt.Sprint("loop", id)) }

func (x *x86) emitLoopBranch(counter gpr, step, label int) {
	x.SUBQ(operand.I32(step), x86Registers[counter])
	x.JG(operand.LabelRef(fmt.Sprint("loop", label)))
}

func (x *x86) end() {
	x.VZEROUPPER()
	x.RET()
}

func (x *x86) assembly() ([]byte, error) {
	file, err := x.Result()
	if err != nil {
		return nil, err
	}
	if !x.isAVX512 {
		for _, f := range file.Functions() {
			insertJumps(f)
		}
	}
	if err := pass.Concat(pass.Verify, pass.Func(pass.IncludeTextFlagHeader)).Execute(file); err != nil {
		return nil, err
	}
	return printer.NewGoAsm(printer.Config{Name: generator}).Print(file)
}

// insertJumps inserts jumps to the next instruction into a long function. Without them some loops take
// 20% longer on Zen 3, apparently because it re-enters the µop cache only at a taken branch.
func insertJumps(f *ir.Function) {
	const minInstructions, jumpInterval = 1000, 128
	for at := jumpInterval; len(f.Nodes) > minInstructions && at < len(f.Nodes); at += jumpInterval {
		label := fmt.Sprint("next", at)
		jump := &ir.Instruction{Opcode: "JMP", Operands: []operand.Op{operand.LabelRef(label)}, IsBranch: true}
		f.Nodes = slices.Insert[[]ir.Node, ir.Node](f.Nodes, at, jump, ir.Label(label))
	}
}

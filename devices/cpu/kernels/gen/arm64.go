package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"
)

// neon is Advanced SIMD with the dot-product extension. Go's assembler lacks much of it, so vector
// arithmetic is written as instruction words, each with its name in Arm's syntax beside it.
type neon struct{ text bytes.Buffer }

// neonScratch holds addresses that no addressing mode reaches. Kernels get R0 to R15.
const neonScratch = 19

func (n *neon) describe() machine {
	return machine{isa: "neon", lanes: 4, vectorRegs: 32, dot: signedDot}
}

func (n *neon) emitLine(format string, args ...any) { fmt.Fprintf(&n.text, "\t"+format+"\n", args...) }

// encoding is an instruction word with zero register fields, and its syntax for registers d, n and m.
type encoding struct {
	word   uint32
	syntax string
}

func lanewise(word uint32, name, arrangement string) encoding {
	return encoding{word, fmt.Sprintf("%s v%%d.%[2]s, v%%d.%[2]s, v%%d.%[2]s", name, arrangement)}
}

var neonOps = map[op]encoding{
	and: lanewise(0x4e201c00, "and", "16b"), or: lanewise(0x4ea01c00, "orr", "16b"), xor: lanewise(0x6e201c00, "eor", "16b"),
	add8: lanewise(0x4e208400, "add", "16b"), add32: lanewise(0x4ea08400, "add", "4s"),
	mul32: lanewise(0x4ea09c00, "mul", "4s"), max32: lanewise(0x4ea06400, "smax", "4s"),
	zipLow32: lanewise(0x4e803800, "zip1", "4s"), zipHigh32: lanewise(0x4e807800, "zip2", "4s"),
	zipLow64: lanewise(0x4ec03800, "zip1", "2d"), zipHigh64: lanewise(0x4ec07800, "zip2", "2d"),
	add: lanewise(0x4e20d400, "fadd", "4s"), sub: lanewise(0x4ea0d400, "fsub", "4s"),
	mul: lanewise(0x6e20dc00, "fmul", "4s"), div: lanewise(0x6e20fc00, "fdiv", "4s"),
	maximum: lanewise(0x4e20f400, "fmax", "4s"), minimum: lanewise(0x4ea0f400, "fmin", "4s"),
	fma:          lanewise(0x4e20cc00, "fmla", "4s"),
	shuffleBytes: {0x4e000000, "tbl v%d.16b, {v%d.16b}, v%d.16b"},
	dotBytes:     {0x4e809400, "sdot v%d.4s, v%d.16b, v%d.16b"},
	sqrt:         {0x6ea1f800, "fsqrt v%d.4s, v%d.4s"},
	toFloat:      {0x4e21d800, "scvtf v%d.4s, v%d.4s"},
	toInt:        {0x4e21a800, "fcvtns v%d.4s, v%d.4s"},
}

// neonByElement has the by-element forms, whose last operand is lane 0 of a register. They save a broadcast.
var neonByElement = map[op]encoding{
	dotBytes: {0x4f80e000, "sdot v%d.4s, v%d.16b, v%d.4b[0]"},
	fma:      {0x4f801000, "fmla v%d.4s, v%d.4s, v%d.s[0]"},
	mul:      {0x4f809000, "fmul v%d.4s, v%d.4s, v%d.s[0]"},
}

var (
	neonBroadcast = encoding{0x4e040400, "dup v%d.4s, v%d.s[0]"}
	neonF16ToF32  = encoding{0x0e217800, "fcvtl v%d.4s, v%d.4h"}
	neonF32ToF16  = encoding{0x0e216800, "fcvtn v%d.4h, v%d.4s"}
	neonNarrow32  = encoding{0x0e612800, "xtn v%d.4h, v%d.4s"}
	neonNarrow16  = encoding{0x0e212800, "xtn v%d.8b, v%d.8h"}
	neonWiden8    = encoding{0x0f08a400, "sxtl v%d.8h, v%d.8b"}
	neonWiden16   = encoding{0x0f10a400, "sxtl v%d.4s, v%d.4h"}
	neonZeroWiden = encoding{0x2f10a400, "uxtl v%d.4s, v%d.4h"}
)

func (n *neon) encode(k *kernel, e encoding, in ...vec) vec {
	var t traits
	if len(in) == 3 {
		t = tied
	}
	return k.define(t, func(i *instr) {
		word := e.word | uint32(i.out.register)
		registers := []any{i.out.register}
		for j, v := range i.in[len(in)/3:] {
			word |= uint32(v.register) << (5 + 11*j)
			registers = append(registers, v.register)
		}
		n.emitLine("WORD $0x%08x // %s", word, fmt.Sprintf(e.syntax, registers...))
	}, in...)
}

func (n *neon) apply(k *kernel, o op, in []vec) vec {
	last := len(in) - 1
	if e, ok := neonByElement[o]; ok && in[last].lane0 != nil {
		return n.encode(k, e, append(in[:last:last], in[last].lane0)...)
	}
	if o == f16ToF32 {
		return n.encode(k, neonF16ToF32, n.encode(k, neonNarrow32, in[0]))
	}
	if o == packedF16ToF32 {
		return n.encode(k, neonF16ToF32, in[0])
	}
	e, ok := neonOps[o]
	if !ok {
		panic(fmt.Sprint("NEON lacks op ", o))
	}
	return n.encode(k, e, in...)
}

func (n *neon) shift(k *kernel, o op, v vec, count int) vec {
	e := map[op]encoding{
		shiftLeft:       {0x4f005400 | uint32(32+count)<<16, "shl"},
		shiftRight:      {0x6f000400 | uint32(64-count)<<16, "ushr"},
		shiftArithmetic: {0x4f000400 | uint32(64-count)<<16, "sshr"},
	}[o]
	e.syntax += " v%d.4s, v%d.4s, #" + fmt.Sprint(count)
	return n.encode(k, e, v)
}

func (n *neon) swap(k *kernel, v vec, distance int) vec {
	if distance == 1 {
		return n.encode(k, encoding{0x4ea00800, "rev64 v%d.4s, v%d.4s"}, v)
	}
	return n.encode(k, encoding{0x6e004000, "ext v%d.16b, v%d.16b, v%d.16b, #8"}, v, v)
}

// emitAddress emits any address arithmetic that a needs, and returns the memory operand.
func (n *neon) emitAddress(a address) string {
	if a.scale == 0 {
		return fmt.Sprintf("%d(R%d)", a.offset, a.base)
	}
	n.emitLine("ADD R%d<<%d, R%d, R%d", a.index, bits.TrailingZeros(uint(a.scale)), a.base, neonScratch)
	return fmt.Sprintf("%d(R%d)", a.offset, neonScratch)
}

func (n *neon) emitLoad(k *kernel, instruction string, a address) vec {
	return k.define(0, func(i *instr) { n.emitLine("%s %s, F%d", instruction, n.emitAddress(a), i.out.register) })
}

func (n *neon) broadcast(k *kernel, scalar vec) vec {
	v := n.encode(k, neonBroadcast, scalar)
	v.lane0 = scalar
	return v
}

func (n *neon) load(k *kernel, l memoryLayout, a address) vec {
	switch l {
	case broadcast32:
		return n.broadcast(k, n.emitLoad(k, "FMOVS", a))
	case broadcastF16:
		return n.broadcast(k, n.encode(k, neonF16ToF32, k.define(0, func(i *instr) {
			n.emitLine("MOVHU %s, R%d", n.emitAddress(a), neonScratch)
			n.emitLine("FMOVS R%d, F%d", neonScratch, i.out.register)
		})))
	case packedF16:
		return n.encode(k, neonF16ToF32, n.emitLoad(k, "FMOVD", a))
	case packedUint16:
		return n.encode(k, neonZeroWiden, n.emitLoad(k, "FMOVD", a))
	case packedInt8:
		return n.encode(k, neonWiden16, n.encode(k, neonWiden8, n.emitLoad(k, "FMOVS", a)))
	case int8ToPackedInt16:
		return n.encode(k, neonWiden8, n.emitLoad(k, "FMOVS", a))
	}
	return n.emitLoad(k, "FMOVQ", a)
}

func (n *neon) store(k *kernel, l memoryLayout, a address, v vec) {
	instruction := "FMOVQ"
	switch l {
	case broadcast32:
		instruction = "FMOVS"
	case packedF16:
		instruction = "FMOVD"
		v = n.encode(k, neonF32ToF16, v)
	case packedInt8:
		instruction = "FMOVS"
		v = n.encode(k, neonNarrow16, n.encode(k, neonNarrow32, v))
	}
	k.emitEffect(func(i *instr) { n.emitLine("%s F%d, %s", instruction, i.in[0].register, n.emitAddress(a)) }, v)
}

func (n *neon) join(k *kernel, parts []address) vec { return n.load(k, fullVector, parts[0]) }

func (n *neon) gather(k *kernel, table gpr, offset int, index func() vec) func() vec {
	emit := func(i *instr) {
		for lane := range 4 {
			n.emitLine("VMOV V%d.S[%d], R%d", i.in[0].register, lane, neonScratch)
			n.emitLine("MOVWU %s, R%d", n.emitAddress(address{table, neonScratch, 4, offset}), neonScratch)
			n.emitLine("VMOV R%d, V%d.S[%d]", neonScratch, i.out.register, lane)
		}
	}
	return func() vec { return k.define(earlyClobber, emit, index()) }
}

func (n *neon) loadParameter(k *kernel, p parameter) vec {
	return n.encode(k, neonBroadcast, k.define(0, func(i *instr) { n.emitLine("FMOVS %s+%d(FP), F%d", p.name, p.offset, i.out.register) }))
}

func (n *neon) storeParameter(k *kernel, p parameter, v vec) {
	k.emitEffect(func(i *instr) { n.emitLine("FMOVS F%d, %s+%d(FP)", i.in[0].register, p.name, p.offset) }, v)
}

func (n *neon) begin(k *kernel) {
	frame := 0
	if k.slots > 0 {
		frame = 16*k.slots + 8 // after the link register, 8 bytes of padding align the slots
	}
	fmt.Fprintf(&n.text, "\n// func %s%s\nTEXT ·%[1]s(SB), $%[3]d-%[4]d\n", k.name, k.signature, frame, k.argumentBytes)
}

func (n *neon) move(to, from vec) {
	switch {
	case to.inMemory:
		n.emitLine("FMOVQ F%d, %d(RSP)", from.register, 16+16*to.slot)
	case !from.inMemory:
		n.emitLine("VMOV V%d.B16, V%d.B16", from.register, to.register)
	case from.constant == nil:
		n.emitLine("FMOVQ %d(RSP), F%d", 16+16*from.slot, to.register)
	default:
		n.emitLine("VMOVQ $%#x, $%#x, V%d", binary.LittleEndian.Uint64(from.constant[:]), binary.LittleEndian.Uint64(from.constant[8:]), to.register)
	}
}

func (n *neon) scalar(o op, r gpr, from any) {
	var source string
	inMemory := false
	switch from := from.(type) {
	case int:
		source = fmt.Sprint("$", from)
	case gpr:
		source = fmt.Sprint("R", from)
	case parameter:
		source = fmt.Sprintf("%s+%d(FP)", from.name, from.offset)
		inMemory = true
	case address:
		source = n.emitAddress(from)
		inMemory = true
	}
	switch {
	case o == moveScalar:
		n.emitLine("MOVD %s, R%d", source, r)
	case o == subScalar:
		n.emitLine("SUB %s, R%d", source, r)
	case inMemory:
		n.emitLine("MOVD %s, R%d", source, neonScratch)
		n.emitLine("ADD R%d, R%d", neonScratch, r)
	default:
		n.emitLine("ADD %s, R%d", source, r)
	}
}

func (n *neon) emitPrefetch(a address) { n.emitLine("PRFM %s, PLDL1KEEP", n.emitAddress(a)) }

func (n *neon) label(id int) { fmt.Fprintf(&n.text, "\nloop%d:\n", id) }

func (n *neon) emitLoopBranch(counter gpr, step, label int) {
	n.emitLine("SUBS $%d, R%d", step, counter)
	n.emitLine("BGT loop%d", label)
}

func (n *neon) end() { n.emitLine("RET") }

func (n *neon) assembly() ([]byte, error) {
	return append([]byte(generatedNotice), n.text.Bytes()...), nil
}

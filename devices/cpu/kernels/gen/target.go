package main

// machine holds the properties of an instruction set that kernels depend on.
type machine struct {
	isa        string
	lanes      int
	vectorRegs int
	dot        dotKind
}

func (m machine) vectorBytes() int { return 4 * m.lanes }

// dotKind identifies an instruction set's int8 dot product.
type dotKind int

const (
	pairwiseDot dotKind = iota // u8 × s8, two products per 16-bit sum (VPMADDUBSW): mulBytes
	unsignedDot                // u8 × s8, four products per 32-bit accumulator (VPDPBUSD): dotBytes
	signedDot                  // s8 × s8, four products per 32-bit accumulator (SDOT): dotBytes
)

// op is a vector operation. Shuffles move data only within each 128 bits.
type op int

const (
	and op = iota
	or
	xor
	add8
	add16
	add32
	mul32
	max32
	shuffleBytes // (table, index): a byte of the table for each index byte; 0 for an index of 0x80
	zipLow32
	zipHigh32
	zipLow64
	zipHigh64

	dotBytes // (sum, weights, inputs)
	mulBytes // pairwiseDot only, like the next two
	abs8
	sign8    // (a, b): a, negated where b < 0 and zeroed where b == 0
	mulWords // x86 only, like the next: 16-bit products, two to a lane
	dotWords // (sum, a, b)

	add
	sub
	mul
	div
	maximum // propagates a NaN in the second operand, as does minimum
	minimum
	sqrt
	fma // (sum, a, b)
	toFloat
	toInt          // rounds to nearest
	f16ToF32       // the low 16 bits of each lane
	packedF16ToF32 // the low half of the vector

	shiftLeft
	shiftRight
	shiftArithmetic
	shiftArithmetic16 // x86 only

	moveScalar // of a gpr, like the next two
	addScalar
	subScalar // by another gpr
)

// memoryLayout is the memory representation of a loaded or stored vector.
type memoryLayout int

const (
	fullVector        memoryLayout = iota
	broadcast32                    // one 32-bit word, which a load broadcasts
	broadcastF16                   // load only: one F16, converted to F32 and broadcast
	broadcast128                   // four 32-bit words, which a load broadcasts
	packedF16                      // F16
	packedUint16                   // a load zero-extends; a store is x86 only
	packedInt8                     // a load sign-extends
	int8ToPackedInt16              // load only: a byte for each lane, sign-extended into the low half of the vector
)

// target is the backend of an instruction set. The methods that take a kernel append IR instructions
// to it. The others emit assembly, after register allocation.
type target interface {
	describe() machine

	apply(k *kernel, o op, in []vec) vec
	shift(k *kernel, o op, v vec, bits int) vec
	// swap exchanges lane i with lane i^distance.
	swap(k *kernel, v vec, distance int) vec
	load(k *kernel, l memoryLayout, a address) vec
	store(k *kernel, l memoryLayout, a address, v vec)
	// join concatenates the 16 bytes at each address.
	join(k *kernel, parts []address) vec
	// gather returns a function that loads, in each lane, the 32-bit word at table + offset + 4×index.
	// The target chooses whether to evaluate index now or in that function.
	gather(k *kernel, table gpr, offset int, index func() vec) func() vec
	loadParameter(k *kernel, p parameter) vec
	storeParameter(k *kernel, p parameter, v vec)

	begin(k *kernel)
	move(to, from vec)
	scalar(o op, r gpr, from any)
	emitPrefetch(a address)
	label(id int)
	emitLoopBranch(counter gpr, step, label int)
	end()
	assembly() ([]byte, error)
}

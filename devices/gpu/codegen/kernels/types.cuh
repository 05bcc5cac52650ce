// Types shared by the vendor layers and the kernels. NVRTC and hiprtc provide no headers.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef u32 Half2;  // two packed 16-bit floats, the first in the low bits; F16 unless an OperandType is given

// The element type of an MMA's A and B operands.
enum class OperandType { F16, BF16 };

// A fixed-size array, aligned for vectorized loads and stores.
template <class T, int N>
struct alignas(sizeof(T) * N % 16 == 0 ? 16 : sizeof(T) * N % 8 == 0 ? 8 : sizeof(T)) Array {
  T at[N];
};
typedef Array<u32, 2> Uint2;
typedef Array<u32, 4> Uint4;
typedef Array<float, 4> Float4;

// Lanes per warp, on every vendor. hip.cuh maps warps to wavefronts.
constexpr int WARP = 32;

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// Emulates the compiler builtins that hip.cuh uses, on the CPU. The matrix layouts follow the formulas of AMD's
// Matrix Instruction Calculator.
#include "fibers.h"

#define __device__
#define __global__
#define __shared__
#define __launch_bounds__(threads)
#define always_inline
#define __builtin_assume(fact) ((fact) ? (void)0 : __builtin_trap())

static Block* block;
static Uint4 (*shared_pointer)[];
#define shared_words (*shared_pointer)
inline void enter(Block* b) {
  block = b;
  shared_pointer = (Uint4(*)[])b->shared;
}

struct Dimensions { int x, y; };
#define blockIdx Dimensions{block->x, block->y}
#define gridDim Dimensions{block->width, block->height}

// The lanes that take part in an exchange. Two warps in one wavefront may diverge, so each exchanges separately.
constexpr int EXCHANGE_LANES = ARCH == 940 && USES_MMA ? 64 : 32;

inline u32 __builtin_amdgcn_workitem_id_x() { return block->current; }
inline void __builtin_amdgcn_sched_barrier(int) {}
inline void __syncthreads() { block->sync(); }
inline int atomicAdd(int* p, int x) { return (*p += x) - x; }
inline u64 wall_clock64() { return __builtin_ia32_rdtsc(); }

// ---- Lanes

inline int own_lane() { return block->current % (ARCH == 940 ? 64 : 32); }

ROUTINE u32 read_lane(int lane, u32 x) {
  __builtin_assume(lane / EXCHANGE_LANES == own_lane() / EXCHANGE_LANES);
  return block->exchange(&x, 1)[lane % EXCHANGE_LANES][0];
}

ROUTINE u32 __builtin_amdgcn_update_dpp(u32 old, u32 x, int control, int rows, int banks, bool) {
  const int lane = own_lane();
  const int row = lane & ~15;
  int from = -64;
  if (control <= 0xff) from = (lane & ~3) + (control >> lane % 4 * 2 & 3);                    // quad_perm
  if (control >= 0x121 && control <= 0x12f) from = row + (lane - control & 15);               // row_ror
  if (control >= 0x160 && control <= 0x16f && ARCH >= 1100) from = lane ^ (control & 15);    // row_xmask
  const u32 read = read_lane(from, x);
  return rows >> lane / 16 & banks >> lane / 4 % 4 & 1 ? read : old;
}

ROUTINE u32 __builtin_amdgcn_permlanex16(u32, u32 x, u32 low, u32 high, bool, bool) {
  return read_lane((~own_lane() & 16) + (((u64)high << 32 | low) >> own_lane() % 16 * 4 & 15), x);
}

inline u32 __builtin_amdgcn_ds_bpermute(int address, u32 x) { return read_lane(address / 4, x); }
inline u32 __builtin_amdgcn_readfirstlane(u32 x) { return read_lane(0, x); }

// ---- Arithmetic

inline float __builtin_amdgcn_exp2f(float x) { return exp2f(x); }
inline float __builtin_amdgcn_rcpf(float x) { return 1 / x; }
inline float __builtin_amdgcn_sinf(float iterations) { return sinf(iterations * 6.28318530717958648f); }
inline float __builtin_amdgcn_cosf(float iterations) { return cosf(iterations * 6.28318530717958648f); }

ROUTINE u32 __builtin_amdgcn_perm(u32 high, u32 low, u32 selector) {
  u32 out = 0;
  for (int i = 0; i < 32; i += 8) {
    const u32 which = selector >> i & 0xff;
    auto byte = [&](int n) { return (((u64)high << 32 | low) >> 8 * n) & 0xff; };
    out |= (which < 8 ? byte(which) : which < 12 ? (byte(2 * which - 15) >> 7) * 0xff : which == 12 ? 0 : 0xff) << i;
  }
  return out;
}

typedef _Float16 Pair __attribute__((vector_size(4)));

ROUTINE Pair __builtin_elementwise_fma(Pair a, Pair b, Pair c) {
  const Floats8 x = f16_to_f32(Ints4{(int)a, (int)b, (int)c});
  return Pair{(_Float16)(x[0] * x[2] + x[4]), (_Float16)(x[1] * x[3] + x[5])};
}

ROUTINE float __builtin_amdgcn_fdot2(Pair a, Pair b, float c, bool) {
  const Floats8 x = f16_to_f32(Ints4{(int)a, (int)b});
  return x[0] * x[2] + x[1] * x[3] + c;
}

inline Ints4 __builtin_nontemporal_load(const void* p) {
  __builtin_assume((u64)p % 16 == 0);
  return *(const Ints4*)p;
}

// ---- Matrices: D[i][j] = C[i][j] + the sum of A[i][k] B[k][j]

// The lane and register that hold columns k and k+1 of an operand's row, for even k.
struct Register { int lane, number; };

template <class Halves, class Floats, class Locate, class Row>
ROUTINE Floats multiply_fragments(Halves a, Halves b, Floats c, Locate locate, Row result_row) {
  constexpr int WORDS = sizeof(Halves) / 4;
  const struct { Halves a, b; } own = {a, b};
  const LaneWords* all = block->exchange((const unsigned*)&own, 2 * WORDS);
  const int lane = own_lane();
  // RDNA 3 requires the same operands in both halves of the wavefront.
  if (WORDS == 8) __builtin_assume(__builtin_memcmp(all[lane], all[lane ^ 16], sizeof(LaneWords)) == 0);
  auto eight = [&](int operand, int row, int first) {
    Ints4 words;
    _Pragma("GCC unroll 4") for (int i = 0; i < 4; i++) words[i] = all[locate(row, first + 2 * i).lane][operand * WORDS + locate(row, first + 2 * i).number];
    return f16_to_f32(words);
  };
  const Floats8 low = eight(1, lane % 16, 0);
  const Floats8 high = eight(1, lane % 16, 8);
  for (int r = 0; r < sizeof(Floats) / 4; r++) c[r] += horizontal_sum(eight(0, result_row(lane, r), 0) * low + eight(0, result_row(lane, r), 8) * high);
  return c;
}

#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) \
  multiply_fragments(a, b, c, [](int i, int k) { return Register{i, k / 2}; }, [](int lane, int r) { return 2 * r + lane / 16; })
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c) \
  multiply_fragments(a, b, c, [](int i, int k) { return Register{16 * (k / 4 % 2) + i, 2 * (k / 8) + k / 2 % 2}; }, [](int lane, int r) { return 8 * (lane / 16) + r; })
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) \
  (__builtin_assume(EXCHANGE_LANES == 64), multiply_fragments(a, b, c, [](int i, int k) { return Register{16 * (k / 4) + i, k / 2 % 2}; }, [](int lane, int r) { return 4 * (lane / 16) + r; }))

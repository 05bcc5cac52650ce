// Primitives for AMD GPUs; cuda.cuh documents them. ARCH is 1100 for RDNA 3 and 3.5, 1200 for RDNA 4, and 940 for CDNA 3.
//
// On RDNA a warp is one wavefront. A CDNA wavefront has 64 lanes and runs two warps, except in a kernel that
// USES_MMA: MFMA uses the whole wavefront regardless of the execution mask, so there a wavefront is one
// warp, and its upper 32 lanes duplicate the lower ones in everything but the MMA fragments.

#define DEVICE __device__ inline __attribute__((always_inline))
#define CONSTEXPR __device__ constexpr
#define TABLE __device__ const
#define KERNEL(name, threads, blocks_per_sm) extern "C" __global__ __launch_bounds__(threads * WARP_LANES / WARP) void name

constexpr int WAVEFRONT = ARCH == 940 ? 64 : 32;
constexpr int WARP_LANES = USES_MMA ? WAVEFRONT : WARP;  // hardware lanes per warp

typedef _Float16 HalfPair __attribute__((vector_size(4)));
typedef u32 WordVector __attribute__((vector_size(16), may_alias));

// ---- Threads

DEVICE int assume_below(u32 x, u32 limit) {
  __builtin_assume(x < limit);
  return x;
}

DEVICE int wave_lane() { return __builtin_amdgcn_workitem_id_x() % WAVEFRONT; }
DEVICE int thread_idx_x() {
  const u32 item = __builtin_amdgcn_workitem_id_x();
  return WARP_LANES == WARP ? item : item / WARP_LANES * WARP + item % WARP;
}
DEVICE int block_idx_x() { return assume_below(blockIdx.x, 1u << 31); }
DEVICE int block_idx_y() { return blockIdx.y; }
DEVICE int grid_dim_x() { return gridDim.x; }
DEVICE int grid_dim_y() { return gridDim.y; }
DEVICE void sync_block() { __syncthreads(); }

DEVICE int atomic_add(int* p, int x) {
  if (WARP_LANES != WARP) __builtin_trap();  // a duplicate lane would add twice
  return atomicAdd(p, x);
}

// A DPP move: reads x from another lane in the same row of 16. A lane whose bank of 4 is not in BANKS returns old.
template <int CONTROL, int BANKS = 0xf>
DEVICE u32 dpp_move(u32 old, u32 x) { return __builtin_amdgcn_update_dpp(old, x, CONTROL, 0xf, BANKS, BANKS == 0xf); }
constexpr int SWAP_ADJACENT = 0xb1, SWAP_PAIRS = 0x4e, ROTATE_ROW = 0x120, XOR_ROW = 0x160;

DEVICE u32 shuffle_xor(u32 x, int mask) {
  if (mask == 1) return dpp_move<SWAP_ADJACENT>(0, x);
  if (mask == 2) return dpp_move<SWAP_PAIRS>(0, x);
  if (mask == 8) return dpp_move<ROTATE_ROW + 8>(0, x);
#if ARCH >= 1100
  if (mask == 4) return dpp_move<XOR_ROW + 4>(0, x);
  if (mask == 16) return __builtin_amdgcn_permlanex16(x, x, 0x76543210, 0xfedcba98, false, false);
#endif
  return __builtin_amdgcn_ds_bpermute(4 * (wave_lane() ^ mask), x);
}

DEVICE u32 warp_max(u32 x) {
  UNROLL for (int mask = WARP / 2; mask > 0; mask /= 2) {
    const u32 other = shuffle_xor(x, mask);
    x = other > x ? other : x;
  }
  return x;
}

DEVICE int warp_uniform(int x) { return WARP_LANES == WAVEFRONT ? __builtin_amdgcn_readfirstlane(x) : x; }

extern __shared__ Uint4 shared_words[];
DEVICE char* shared_memory() { return (char*)shared_words; }

DEVICE u64 read_timer_ns() { return 10 * wall_clock64(); }  // a 100 MHz counter

// HIP has no programmatic dependent launch: a kernel starts after the previous one completes.
DEVICE void grid_dependency_wait() {}

// ---- Arithmetic

DEVICE float as_float(u32 x) { return __builtin_bit_cast(float, x); }
DEVICE u32 as_bits(float x) { return __builtin_bit_cast(u32, x); }
DEVICE int popcount(u32 x) { return __builtin_popcount(x); }
DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float fast_rcp(float x) { return __builtin_amdgcn_rcpf(x); }

// v_sin and v_cos take revolutions.
constexpr float REVOLUTIONS_PER_RADIAN = 0.159154943091895336f;
DEVICE float fast_sin(float x) { return __builtin_amdgcn_sinf(x * REVOLUTIONS_PER_RADIAN); }
DEVICE float fast_cos(float x) { return __builtin_amdgcn_cosf(x * REVOLUTIONS_PER_RADIAN); }

// Moves each of the low four nibbles to the low half of a byte.
DEVICE u32 spread_nibbles(u32 x) {
  const u32 pairs = __builtin_amdgcn_perm(0, x, 0x0c010c00);  // 0x0c selects a zero
  return pairs | pairs << 4;
}

DEVICE u32 byte_perm(u32 a, u32 b, u32 selector) { return __builtin_amdgcn_perm(b, a, spread_nibbles(selector) & 0x07070707); }

DEVICE u32 byte_perm_or_zero(u32 a, u32 b, u32 selector) {
  const u32 bytes = spread_nibbles(selector) & 0x0f0f0f0f;
  return __builtin_amdgcn_perm(b, a, bytes & ~(bytes >> 1 & 0x04040404));  // selectors 8 to 11 replicate a sign bit
}

DEVICE u32 and_or(u32 x, u32 mask, u32 bits) { return (x & mask) | bits; }

DEVICE HalfPair as_pair(Half2 h) { return __builtin_bit_cast(HalfPair, h); }
DEVICE float from_half(u16 h) { return __builtin_bit_cast(_Float16, h); }
DEVICE Half2 to_half2(float low, float high) { return __builtin_bit_cast(Half2, HalfPair{(_Float16)low, (_Float16)high}); }
DEVICE Half2 half2_sub(Half2 a, Half2 b) { return __builtin_bit_cast(Half2, as_pair(a) - as_pair(b)); }

template <OperandType TYPE>
DEVICE Half2 pack_operands(float low, float high) {
  static_assert(TYPE == OperandType::F16, "only F16 operands are implemented for AMD GPUs");
  return to_half2(low, high);
}

DEVICE Half2 half2_fma(Half2 a, Half2 b, Half2 c) {
  return __builtin_bit_cast(Half2, __builtin_elementwise_fma(as_pair(a), as_pair(b), as_pair(c)));
}

DEVICE float half2_dot(Half2 a, Half2 b, float sum) { return __builtin_amdgcn_fdot2(as_pair(a), as_pair(b), sum, false); }

// ---- Memory

// A non-temporal load, except in batched kernels, where the blocks of other M tiles reuse the cached weights.
DEVICE Uint4 load_streaming(const Uint4* p) {
  return USES_MMA ? *p : __builtin_bit_cast(Uint4, __builtin_nontemporal_load((const WordVector*)p));
}

// These GPUs have no prefetch instruction for vector memory.
DEVICE void prefetch(const void*, int) {}

// Copies to shared memory are staged through registers, in batches of this many 16-byte loads per thread.
constexpr int REGISTER_COPY_BATCH = 8;

// A synchronous copy. from is read even if valid is false: without a branch, several loads are in flight together.
DEVICE void cp_async(void* to, const void* from, bool valid = true) {
  const WordVector words = *(const WordVector*)from;
  *(WordVector*)to = valid ? words : WordVector{};
}

DEVICE void cp_async_wait_all() {}
DEVICE void cp_async_commit_group() {}
template <int PENDING>
DEVICE void cp_async_wait_group() {}

// No load is scheduled across this point. Otherwise the compiler issues too many loads and spills, or only one.
DEVICE void load_schedule_barrier() {
  asm volatile("" ::: "memory");
  __builtin_amdgcn_sched_barrier(0);
}

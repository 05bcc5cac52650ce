// Emulates the primitives of cuda.cuh on the CPU. Asynchronous copies complete as late as
// possible, so a kernel that does not wait for them fails.
#include "fibers.h"

#define DEVICE inline
#define CONSTEXPR constexpr
#define TABLE static const
#define KERNEL(name, threads, blocks_per_sm) void name

constexpr int WARP_LANES = WARP;

static Block* block;
inline void enter(Block* b) { block = b; }

inline int assume_below(u32 x, u32 limit) { return x < limit ? x : (__builtin_trap(), 0); }
inline int thread_idx_x() { return block->current; }
inline int block_idx_x() { return block->x; }
inline int block_idx_y() { return block->y; }
inline int grid_dim_x() { return block->width; }
inline int grid_dim_y() { return block->height; }
inline char* shared_memory() { return block->shared; }
inline void sync_block() { block->sync(); }
inline u32 shuffle_xor(u32 x, int mask) { return block->exchange(&x, 1)[thread_idx_x() % WARP ^ mask][0]; }
inline void sync_warp() { shuffle_xor(0, 0); }
static u32 warp_max(u32 x) {
  const auto all = block->exchange(&x, 1);
  for (int lane = 0; lane < WARP; lane++) x = all[lane][0] > x ? all[lane][0] : x;
  return x;
}
inline int atomic_add(int* p, int x) { return (*p += x) - x; }
inline int warp_uniform(int x) { return x; }
inline bool elect_one() { return thread_idx_x() % WARP == 0; }
inline u64 read_timer_ns() { return __builtin_ia32_rdtsc(); }
inline void grid_dependency_wait() {}

inline float as_float(u32 x) { return __builtin_bit_cast(float, x); }
inline u32 as_bits(float x) { return __builtin_bit_cast(u32, x); }
inline int popcount(u32 x) { return __builtin_popcount(x); }
inline float fast_sin(float x) { return sinf(x); }
inline float fast_cos(float x) { return cosf(x); }
inline float fast_exp2(float x) { return exp2f(x); }
inline float fast_rcp(float x) { return 1 / x; }
inline u32 and_or(u32 x, u32 mask, u32 bits) { return (x & mask) | bits; }

ROUTINE u32 byte_perm(u32 a, u32 b, u32 selector) {
  u32 out = 0;
  for (int i = 0; i < 4; i++) out |= (((u64)b << 32 | a) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return out;
}

ROUTINE u32 byte_perm_or_zero(u32 a, u32 b, u32 selector) {
  u32 out = byte_perm(a, b, selector);
  for (int i = 0; i < 4; i++)
    if (selector >> 4 * i & 8) out = (out & ~(0xffu << 8 * i)) | (out >> (8 * i + 7) & 1) * 0xffu << 8 * i;
  return out;
}

ROUTINE float from_half(u16 h) { return __builtin_bit_cast(_Float16, h); }
ROUTINE Half2 to_half2(float low, float high) { return __builtin_bit_cast(Half2, Array<_Float16, 2>{(_Float16)low, (_Float16)high}); }
ROUTINE Half2 half2_fma(Half2 a, Half2 b, Half2 c) {
  const Floats8 x = f16_to_f32(Ints4{(int)a, (int)b, (int)c});
  return to_half2(x[0] * x[2] + x[4], x[1] * x[3] + x[5]);
}
ROUTINE Half2 half2_sub(Half2 a, Half2 b) { return half2_fma(b, 0xbc00bc00, a); }

template <OperandType TYPE>
ROUTINE Half2 pack_operands(float low, float high) {
  auto round_to_bf16 = [](float x) { return (as_bits(x) + 0x7fff + (as_bits(x) >> 16 & 1)) >> 16; };
  return TYPE == OperandType::F16 ? to_half2(low, high) : round_to_bf16(low) | round_to_bf16(high) << 16;
}

// Converts eight operands to F32.
template <OperandType TYPE>
ROUTINE Floats8 unpack_operands(Ints4 words) {
  if (TYPE == OperandType::F16) return f16_to_f32(words);
  Floats8 values;
  for (int i = 0; i < 8; i++) values[i] = as_float((u32)words[i / 2] >> i % 2 * 16 << 16);
  return values;
}

ROUTINE Uint4 load_streaming(const Uint4* p) { return (u64)p % 16 ? __builtin_trap(), Uint4{} : *p; }
inline void prefetch(const void* p, int bytes) {
  load_streaming((const Uint4*)p);
  load_streaming((const Uint4*)((const char*)p + bytes) - 1);
}

constexpr int REGISTER_COPY_BATCH = 0;
inline void load_schedule_barrier() {}

static struct {
  struct { Uint4* to; Uint4 data; int group; } list[1024];
  int count, open_group;
} copies[1024];

ROUTINE void cp_async(void* to, const void* from, bool valid = true) {
  auto& own = copies[thread_idx_x()];
  own.list[own.count++] = {(Uint4*)to, valid ? load_streaming((const Uint4*)from) : Uint4{}, own.open_group};
  load_streaming((Uint4*)to);  // checks the alignment
  *(Uint4*)to = {~0u, ~0u, ~0u, ~0u};
}

inline void cp_async_commit_group() { copies[thread_idx_x()].open_group++; }

template <int PENDING>
ROUTINE void cp_async_wait_group() {
  auto& own = copies[thread_idx_x()];
  int pending_count = 0;
  for (int i = 0; i < own.count; i++) {
    if (own.list[i].group < own.open_group - PENDING) *own.list[i].to = own.list[i].data;
    else own.list[pending_count++] = own.list[i];
  }
  own.count = pending_count;
}

inline void cp_async_wait_all() {
  cp_async_commit_group();
  cp_async_wait_group<0>();
}

template <bool TRANSPOSED>
ROUTINE Uint4 ldmatrix_x4(const void* row) {
  const Uint4 own = load_streaming((const Uint4*)row);
  const auto rows = block->exchange(own.at, 4);
  const int g = thread_idx_x() % WARP / 4;
  const int t = thread_idx_x() % 4;
  Uint4 out;
  for (int m = 0; m < 4; m++) {
    auto element = [&](int r) { return rows[8 * m + r][g / 2] >> g % 2 * 16 & 0xffff; };
    out.at[m] = TRANSPOSED ? element(2 * t) | element(2 * t + 1) << 16 : rows[8 * m + g][t];
  }
  return out;
}

// Accumulates this lane's four elements of a b^T. b(n, t, half) is the register of b that lane 4n+t would hold.
template <OperandType TYPE, class B>
ROUTINE void multiply(Float4& c, const LaneWords* a, B b) {
  const int g = block->current % WARP / 4;
  const int own = block->current % 4;
  for (int i = 0; i < 4; i++) {
    Floats8 sums = {};
    for (int half = 0; half < 2; half++) {
      Ints4 left, right;
      for (int t = 0; t < 4; t++) {
        left[t] = a[4 * g + t][2 * half + i / 2];
        right[t] = b(2 * own + i % 2, t, half);
      }
      sums += unpack_operands<TYPE>(left) * unpack_operands<TYPE>(right);
    }
    c.at[i] += horizontal_sum(sums);
  }
}

template <OperandType TYPE = OperandType::F16>
ROUTINE void mma(Float4& c, const Uint4& a, Half2 b0, Half2 b1) {
  const u32 own[] = {a.at[0], a.at[1], a.at[2], a.at[3], b0, b1};
  const auto all = block->exchange(own, 6);
  multiply<TYPE>(c, all, [&](int n, int t, int half) { return all[4 * n + t][4 + half]; });
}

struct MBarrier {
  u8 arrival_count, pending_count;
  u16 phase_count;
  int pending_bytes;

  void init(int count) { *this = {(u8)count, (u8)count, 0, 0}; }
  void arrive() {
    if (--pending_count > 0) return;
    pending_count = arrival_count;
    phase_count++;
  }
  void wait(int phase) { while (((volatile MBarrier*)this)->phase_count % 2 == phase % 2) block->yield(); }
  void arrive_and_expect_tx(int bytes) { pending_bytes = bytes; }
  void bulk_copy(void* to, const void* from, int bytes) {
    __builtin_memcpy(to, from, bytes);
    pending_bytes -= bytes;
    if (pending_bytes == 0) arrive();
  }
};

inline u32 increment_arrival_counter(int* counter, int count) {
  const int previous = *counter;
  *counter = (previous + 1) % count;
  return previous;
}

inline void wgmma_fence() {}
inline void wgmma_commit_group() {}
template <int PENDING>
inline void wgmma_wait_group() { shuffle_xor(0, 0); }  // every lane has read the shared memory operand
inline void fence_operand(Float4&) {}
inline void fence_proxy_async() {}

inline Uint4 load_swizzled(const void* tile, int row, int vector) { return ((const Uint4*)tile)[8 * row + (vector ^ row % 8)]; }

template <OperandType TYPE, int N, bool TRANSPOSED = false>
ROUTINE void wgmma_rs(Float4* c, const Uint4& a, const void* tile, int k_block, int tile_stride_bytes = 0) {
  const auto all = block->exchange(a.at, 4);
  for (int fragment = 0; fragment < N / 8; fragment++)
    multiply<TYPE>(c[fragment], all, [&](int n, int t, int half) {
      if (!TRANSPOSED) return load_swizzled(tile, 8 * fragment + n, 2 * k_block + half).at[t];
      auto element = [&](int k) { return load_swizzled((const char*)tile + fragment / 8 * tile_stride_bytes, 16 * k_block + 8 * half + k, fragment % 8).at[n / 2] >> n % 2 * 16 & 0xffff; };
      return element(2 * t) | element(2 * t + 1) << 16;
    });
}

template <int N, bool ACCUMULATE>
ROUTINE void wgmma_ss(Float4* c, const void* left, const void* right, int k_block) {
  const int row = thread_idx_x() / WARP % 4 * 16 + thread_idx_x() % WARP / 4;
  Uint4 a;
  for (int m = 0; m < 4; m++) a.at[m] = load_swizzled(left, row + m % 2 * 8, 2 * k_block + m / 2).at[thread_idx_x() % 4];
  for (int fragment = 0; fragment < N / 8 && !ACCUMULATE; fragment++) c[fragment] = {};
  wgmma_rs<OperandType::F16, N>(c, a, right, k_block);
}

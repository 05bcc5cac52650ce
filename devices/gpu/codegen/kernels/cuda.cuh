// Primitives for NVIDIA GPUs, from sm_75. ARCH is the compute capability (10 * major + minor) whose
// instructions may be used. It is lower than the GPU's own under ARCHHOST_CUDA_LEVEL.

#define DEVICE __device__ __forceinline__
#define CONSTEXPR __device__ constexpr
#define TABLE __device__ const
#define KERNEL(name, threads, blocks_per_sm) extern "C" __global__ __launch_bounds__(threads, blocks_per_sm) void name

// ---- Threads

// Returns x, and lets the compiler assume 0 <= x < limit, which simplifies index arithmetic.
DEVICE int assume_below(u32 x, u32 limit) {
  __builtin_assume(x < limit);
  return x;
}

DEVICE int thread_idx_x() { return threadIdx.x; }
DEVICE int block_idx_x() { return assume_below(blockIdx.x, 1u << 31); }
DEVICE int block_idx_y() { return blockIdx.y; }
DEVICE int grid_dim_x() { return gridDim.x; }
DEVICE int grid_dim_y() { return gridDim.y; }
DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp() { __syncwarp(); }
DEVICE u32 shuffle_xor(u32 x, int mask) { return __shfl_xor_sync(~0u, x, mask); }
DEVICE int atomic_add(int* p, int x) { return atomicAdd(p, x); }

DEVICE u32 warp_max(u32 x) {
#if ARCH >= 80
  return __reduce_max_sync(~0u, x);
#else
  UNROLL for (int mask = WARP / 2; mask > 0; mask /= 2) x = max(x, shuffle_xor(x, mask));
  return x;
#endif
}

// Marks x as warp-uniform, so that the compiler can keep it in a uniform register.
DEVICE int warp_uniform(int x) { return __shfl_sync(~0u, x, 0); }

// Returns true in exactly one lane. All lanes of the warp must call it.
DEVICE bool elect_one() {
#if ARCH >= 90
  u32 chosen;  // unlike a test of the lane index, elect.sync lets the compiler keep addresses uniform
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
  return chosen;
#else
  return threadIdx.x % WARP == 0;
#endif
}

DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}

DEVICE u64 read_timer_ns() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Programmatic dependent launch: waits for the previous kernel, then lets the next one launch. Code before this
// call overlaps the previous kernel: it may read the output of older kernels, and write only shared memory.
DEVICE void grid_dependency_wait() {
#if ARCH >= 90
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// ---- Arithmetic

DEVICE float as_float(u32 x) { return __uint_as_float(x); }
DEVICE u32 as_bits(float x) { return __float_as_uint(x); }
DEVICE int popcount(u32 x) { return __popc(x); }
DEVICE float fast_sin(float x) { return __sinf(x); }
DEVICE float fast_cos(float x) { return __cosf(x); }

DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float fast_rcp(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Byte i of the result is the byte of (a, b) indexed by nibble i of selector, in [0, 7].
DEVICE u32 byte_perm(u32 a, u32 b, u32 selector) { return __byte_perm(a, b, selector); }

// byte_perm for bytes below 128. A nibble of 8 or more selects zero.
DEVICE u32 byte_perm_or_zero(u32 a, u32 b, u32 selector) {
  asm("prmt.b32 %0, %1, %2, %0;" : "+r"(selector) : "r"(a), "r"(b));  // such a nibble replicates the sign bit
  return selector;
}

DEVICE u32 and_or(u32 x, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(bits));
  return x;
}

DEVICE float from_half(u16 h) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h));
  return x;
}

DEVICE Half2 to_half2(float low, float high) {
  Half2 h;
#if ARCH >= 80
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(h) : "f"(low), "f"(high));
#else
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}" : "=r"(h) : "f"(low), "f"(high));
#endif
  return h;
}

// Rounds two floats to a packed pair of MMA operands. BF16 requires ARCH >= 80.
template <OperandType TYPE>
DEVICE Half2 pack_operands(float low, float high) {
  if constexpr (TYPE == OperandType::F16) {
    return to_half2(low, high);
  } else {
    Half2 pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
  }
}

DEVICE Half2 half2_sub(Half2 a, Half2 b) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE Half2 half2_fma(Half2 a, Half2 b, Half2 c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// ---- Memory

DEVICE u32 shared_address(const void* p) { return (u32)__cvta_generic_to_shared(p); }

// Loads 16 read-only bytes without allocating in L1.
DEVICE Uint4 load_streaming(const Uint4* p) {
  Uint4 w;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(w.at[0]), "=r"(w.at[1]), "=r"(w.at[2]), "=r"(w.at[3])
               : "l"(p));
  return w;
}

// Prefetches bytes (a multiple of 16) into L2. All lanes of the warp must call it.
DEVICE void prefetch(const void* p, int bytes) {
#if ARCH >= 90
  if (elect_one()) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(p), "r"(bytes));
#else
  for (int at = threadIdx.x % WARP * 64; at < bytes; at += WARP * 64)
    asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)p + at));
#endif
}

// Starts an asynchronous copy of 16 bytes to shared memory. Writes zeros if valid is false.
DEVICE void cp_async(void* to, const void* from, bool valid = true) {
#if ARCH >= 80
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(valid ? 16 : 0) : "memory");
#else
  *(Uint4*)to = valid ? *(const Uint4*)from : Uint4{};
#endif
}

// cp.async does not stage through registers, and the compiler schedules loads well. See hip.cuh.
constexpr int REGISTER_COPY_BATCH = 0;
DEVICE void load_schedule_barrier() {}

// Waits for all cp_async copies of this thread.
DEVICE void cp_async_wait_all() {
#if ARCH >= 80
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Closes a group of this thread's cp_async copies.
DEVICE void cp_async_commit_group() {
#if ARCH >= 80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but the PENDING latest groups.
template <int PENDING>
DEVICE void cp_async_wait_group() {
#if ARCH >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// ---- Warp-level MMA. Lane 4g+t holds elements (g, 2t) and (g, 2t+1) of each 8x8 matrix.

// Loads four 8x8 matrices from shared memory. Lane 8m+r passes the address of row r of matrix m.
template <bool TRANSPOSED>
DEVICE Uint4 ldmatrix_x4(const void* row) {
  Uint4 m;
  if (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3])
                 : "r"(shared_address(row))
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3])
                 : "r"(shared_address(row))
                 : "memory");
  return m;
}

#define MMA_M16N8K16(type)                                                                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c.at[0]), "+f"(c.at[1]), "+f"(c.at[2]), "+f"(c.at[3])                                                               \
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1))

// c[16, 8] += a[16, 16] b[8, 16]^T. a holds its top left, bottom left, top right and bottom right
// 8x8 matrices, b0 and b1 the left and right ones of b, and c its top and bottom ones.
template <OperandType TYPE = OperandType::F16>
DEVICE void mma(Float4& c, const Uint4& a, Half2 b0, Half2 b1) {
#if ARCH >= 80
  if constexpr (TYPE == OperandType::F16) MMA_M16N8K16("f16");
  if constexpr (TYPE == OperandType::BF16) MMA_M16N8K16("bf16");
#else
  static_assert(TYPE == OperandType::F16, "sm_75 has only F16 operands");
  UNROLL for (int half = 0; half < 2; half++)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c.at[0]), "+f"(c.at[1]), "+f"(c.at[2]), "+f"(c.at[3])
        : "r"(a.at[2 * half]), "r"(a.at[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}

// ---- Hopper only: mbarrier, bulk copies (TMA) and WGMMA

#if ARCH == 90
// An mbarrier in shared memory. A phase completes when all arrivals and all expected bytes are in.
struct MBarrier {
  u64 state;

  DEVICE void init(int arrival_count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrival_count) : "memory");
  }
  DEVICE void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory"); }
  // Waits until the phase with the parity of phase has completed.
  DEVICE void wait(int phase) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again;}"
                 ::"r"(shared_address(this)), "r"(phase & 1) : "memory");
  }
  // Arrives, and adds bytes to the transaction count that bulk copies must complete.
  DEVICE void arrive_and_expect_tx(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes) : "memory");
  }
  // Starts a one-dimensional bulk copy from global to shared memory that completes on this barrier.
  DEVICE void bulk_copy(void* to, const void* from, int bytes) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(this)) : "memory");
  }
};

// Atomically increments *counter modulo count, and returns its previous value. The ordering is
// acquire-release at GPU scope, so the last caller sees the earlier callers' writes.
DEVICE u32 increment_arrival_counter(int* counter, int count) {
  u32 previous;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(previous) : "l"(counter), "r"(count - 1) : "memory");
  return previous;
}

// All four warps of a warpgroup call these. The registers of a WGMMA must not be accessed between
// wgmma_fence and a wgmma_wait_group that leaves only later groups PENDING.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
DEVICE void wgmma_wait_group() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// Keeps the compiler from moving accesses to c across this point, as CUTLASS's warpgroup_fence_operand.
DEVICE void fence_operand(Float4& c) { asm volatile("" : "+f"(c.at[0]), "+f"(c.at[1]), "+f"(c.at[2]), "+f"(c.at[3])::"memory"); }

// Makes this thread's shared memory writes, mbarrier initialization included, visible to bulk copies and WGMMA.
DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Returns the WGMMA matrix descriptor of a swizzled tile: [rows, 64] 16-bit elements in shared memory, aligned to
// 1,024 bytes, with the 128-byte swizzle (16-byte vector u of row r is at index u ^ (r % 8)).
// tile_stride_bytes is the distance between tiles, for an operand that spans several.
DEVICE u64 make_smem_descriptor(const void* tile, int offset_bytes, int tile_stride_bytes = 16) {
  constexpr u32 SWIZZLE_128 = 1u << 30;
  constexpr u32 EIGHT_ROW_STRIDE = 1024 >> 4;
  return (u64)(SWIZZLE_128 | EIGHT_ROW_STRIDE) << 32 |
         ((tile_stride_bytes >> 4 << 16) + ((shared_address(tile) & 0x3ffff) >> 4) + (offset_bytes >> 4));
}

#define ACC4(i) "+f"(c[i].at[0]), "+f"(c[i].at[1]), "+f"(c[i].at[2]), "+f"(c[i].at[3])
#define ACC16(i) ACC4(i), ACC4(i + 1), ACC4(i + 2), ACC4(i + 3)
#define ACC32(i) ACC16(i), ACC16(i + 4)
#define REGS16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define REGS32 REGS16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REGS64 REGS32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
                      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA(n, type, accumulators, operands) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" accumulators "}, " operands ";"
#define RS_OPERANDS "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b), "n"((int)TRANSPOSE_B)
#define SS_OPERANDS "l"(a), "l"(b), "n"((int)ACCUMULATE)
#define WGMMA_RS(type)                                                                                                             \
  if constexpr (N == 32) asm volatile(WGMMA(32, type, REGS16, "{%16, %17, %18, %19}, %20, 1, 1, 1, %21") : ACC16(0) : RS_OPERANDS); \
  if constexpr (N == 64) asm volatile(WGMMA(64, type, REGS32, "{%32, %33, %34, %35}, %36, 1, 1, 1, %37") : ACC32(0) : RS_OPERANDS); \
  if constexpr (N == 128) asm volatile(WGMMA(128, type, REGS64, "{%64, %65, %66, %67}, %68, 1, 1, 1, %69") : ACC32(0), ACC32(8) : RS_OPERANDS);

// c[64, N] += a[64, 16] b[N, 16]^T, with a in registers (as for mma) and b in shared memory.
template <OperandType TYPE,         // of a and b
          int N,                    // 32, 64 or 128
          bool TRANSPOSE_B = false  // b is rows [16 k_block, +16) of N / 64 tiles, not those columns of one tile
          >
DEVICE void wgmma_rs(Float4* c /* [N / 8] */, const Uint4& a, const void* b_tile, int k_block, int tile_stride_bytes = 16) {
  const u64 b = make_smem_descriptor(b_tile, k_block * (TRANSPOSE_B ? 2048 : 32), tile_stride_bytes);
  if constexpr (TYPE == OperandType::F16) { WGMMA_RS("f16") }
  if constexpr (TYPE == OperandType::BF16) { WGMMA_RS("bf16") }
}

// The same in F16, with a from 64 rows of a swizzled tile in shared memory.
template <int N,           // 32, 64 or 128
          bool ACCUMULATE  // false overwrites c
          >
DEVICE void wgmma_ss(Float4* c /* [N / 8] */, const void* a_tile, const void* b_tile, int k_block) {
  const u64 a = make_smem_descriptor(a_tile, 32 * k_block);
  const u64 b = make_smem_descriptor(b_tile, 32 * k_block);
  if constexpr (N == 32) asm volatile(WGMMA(32, "f16", REGS16, "%16, %17, %18, 1, 1, 0, 0") : ACC16(0) : SS_OPERANDS);
  if constexpr (N == 64) asm volatile(WGMMA(64, "f16", REGS32, "%32, %33, %34, 1, 1, 0, 0") : ACC32(0) : SS_OPERANDS);
  if constexpr (N == 128) asm volatile(WGMMA(128, "f16", REGS64, "%64, %65, %66, 1, 1, 0, 0") : ACC32(0), ACC32(8) : SS_OPERANDS);
}
#endif

// Shared by GEMV and GEMM: M tiles, the sort by expert, activation packing and weight addressing.
//
// Every matmul is Y[M, N] = X[M, K] W[N, K]^T. M counts activation rows: tokens, times heads or selected experts.
// As in CUTLASS's mixed-input GEMM, the operands are swapped: the weights are the MMA's A operand, so that they
// can be dequantized in registers, and the activations are its B operand.
//
// An activation is split into Terms values of the operand type, as in CUTLASS's 3xTF32: x = high (+ low). Float
// weights use two terms, which makes the result nearly as precise as in F32. Quantized weights use one.
//
// The tiling, from the largest unit to the smallest:
//   M tile       the activation rows of one thread block
//   K tile       TILE_K (256) columns: one main-loop iteration for each term
//   warp tile    16 weight rows: one warp's A operand. It consists of two weight tiles
//   weight tile  8 weight rows of one K tile: the unit of storage (formats.cuh)
//   quarter      64 consecutive columns of a K tile. Four lanes share a weight row, and each loads one quarter
//   group        16 consecutive columns of a quarter, which share a scale: the unit of dequantization
//   k_block      one MMA's K extent of 16: four columns of the same group from each quarter
// The MMAs thus see K permuted, and the activations are packed with the same permutation.

// Activations are multiplied by this before rounding, so that outliers up to 1e6 stay finite in F16.
template <OperandType TYPE>
constexpr float ACTIVATION_SCALE = TYPE == OperandType::F16 ? 1.0f / 16 : 1;

// The activation rows of one block. They all use the same weight matrix.
struct MTile {
  int matrix;  // the expert or head; 0 in a dense matmul
  int count;   // rows; 0 for an unused tile
  int first, stride;
  const int* sorted_rows;  // [count], or null for rows first + i * stride

  // Returns the index in Y of the tile's row i.
  DEVICE int row(int i) const { return sorted_rows ? sorted_rows[i] : first + i * stride; }
  // Returns rows [offset, offset + size) of a tile without sorted_rows.
  DEVICE MTile slice(int offset, int size) const { return {matrix, min_of(size, count - offset), row(offset), stride, nullptr}; }
};

template <int TILE_M>
DEVICE MTile dense_m_tile(int index, int row_count) { return {0, min_of(TILE_M, row_count - index * TILE_M), index * TILE_M, 1, nullptr}; }

// For a matmul with one weight matrix per head. Config is headTiling in matmul.go.
template <class Config>
DEVICE MTile head_m_tile(int index, int token_count) {
  const int head = index % Config::Heads;
  const int token = index / Config::Heads * Config::TileM;
  return {head, min_of(Config::TileM, token_count - token), token * Config::Heads + head, Config::Heads, nullptr};
}

// Returns the position of a row of X in the order of head_m_tile's tiles.
template <class Config>
DEVICE int head_tiled_index(int row) {
  const int token = row / Config::Heads;
  return (token / Config::TileM * Config::Heads + row % Config::Heads) * Config::TileM + token % Config::TileM;
}

// The rows of an MoE matmul, sorted by expert into M tiles, as in vLLM's moe_align_block_size.
template <class Config>  // expertSortConfig in expert_sort.go
struct ExpertSort {
  static constexpr int TILE_M = Config::TileM, MAX_TILES = Config::MaxTiles, EXPERTS = Config::Experts;
  int tile_count;
  struct { int expert, count; } tiles[MAX_TILES];
  int sorted_rows[MAX_TILES * TILE_M];     // sorted index -> row
  int sorted_indices[MAX_TILES * TILE_M];  // row -> sorted index

  DEVICE MTile m_tile(int i) const {
    const auto tile = tiles[min_of(i, MAX_TILES - 1)];  // clamped, so this load does not depend on tile_count
    return {tile.expert, i < tile_count ? tile.count : 0, 0, 0, sorted_rows + i * TILE_M};
  }

  // A counting sort in one block. expert_id(row) is a row's expert.
  template <class ExpertId>
  DEVICE void sort(ExpertId expert_id, int row_count, int* counts /* [EXPERTS] */, int* warp_tile_counts /* [warps] */) {
    block_for<EXPERTS>([&](int expert) { counts[expert] = 0; });
    sync_block();
    for (int row = thread_id(); row < row_count; row += THREADS) atomic_add(&counts[expert_id(row)], 1);
    sync_block();

    // Each thread owns a range of experts. An exclusive prefix sum of tile counts gives its first tile.
    constexpr int EXPERTS_PER_THREAD = ceil_div(EXPERTS, THREADS);
    const int begin = min_of(thread_id() * EXPERTS_PER_THREAD, EXPERTS);
    const int end = min_of(begin + EXPERTS_PER_THREAD, EXPERTS);
    u32 total = 0;
    u32 tile = 0;
    for (int expert = begin; expert < end; expert++) total += ceil_div(counts[expert], TILE_M);
    UNROLL for (int mask = 1; mask < WARP; mask *= 2) {
      const u32 other = shuffle_xor(total, mask);
      tile += lane_id() & mask ? other : 0;
      total += other;
    }
    if (lane_id() == 0) warp_tile_counts[thread_id() / WARP] = total;
    sync_block();
    for (int warp = 0; warp < thread_id() / WARP; warp++) tile += warp_tile_counts[warp];
    for (int expert = begin; expert < end; expert++) {
      int remaining = counts[expert];
      counts[expert] = tile * TILE_M;  // from here on, the expert's next free sorted index
      for (; remaining > 0; remaining -= TILE_M) tiles[tile++] = {expert, min_of(remaining, TILE_M)};
    }
    if (thread_id() == THREADS - 1) tile_count = tile;
    sync_block();

    for (int row = thread_id(); row < row_count; row += THREADS) {
      const int index = atomic_add(&counts[expert_id(row)], 1);
      sorted_rows[index] = row;
      sorted_indices[row] = index;
    }
  }
};

// Returns the next term of four activations, in WeightGroup's order, and leaves the residuals in x.
template <OperandType TYPE>
DEVICE Uint2 extract_term(Float4& x) {
  constexpr float SCALE = ACTIVATION_SCALE<TYPE>;
  Uint2 term;
  UNROLL for (int i = 0; i < 2; i++) {
    term.at[i] = pack_operands<TYPE>(x.at[i] * SCALE, x.at[i + 2] * SCALE);
    x.at[i] -= low_operand<TYPE>(term.at[i]) / SCALE;
    x.at[i + 2] -= high_operand<TYPE>(term.at[i]) / SCALE;
  }
  return term;
}

// The same for eight activations.
template <OperandType TYPE>
DEVICE Uint4 extract_term(Float4 (&x)[2]) {
  const Uint2 low = extract_term<TYPE>(x[0]);
  const Uint2 high = extract_term<TYPE>(x[1]);
  return {low.at[0], low.at[1], high.at[0], high.at[1]};
}

// Activations packed for GEMV.
template <class Layout>  // activationLayout in matmul.go; TileM rows are interleaved, so that a warp's loads are coalesced
struct PackedActivations {
  static constexpr OperandType TYPE = Layout::Operand;
  static constexpr int K = Layout::K, TERMS = Layout::Terms, INTERLEAVE = Layout::TileM;
  static constexpr int K_TILES = ceil_div(K, TILE_K);
  static constexpr int VECTORS_PER_ROW = K_TILES * TILE_K / 8;  // 16-byte vectors, of one term
  Uint4* base;  // [M / INTERLEAVE, K_TILES, TERMS, 8 vectors, INTERLEAVE, 4 quarters]

  DEVICE Uint4* row(int m) const { return base + (u64)(m / INTERLEAVE) * (VECTORS_PER_ROW * TERMS * INTERLEAVE) + m % INTERLEAVE * 4; }
  // Returns the offset from row() of one of a quarter's 8 vectors.
  static DEVICE int offset(int k_tile, int term, int quarter, int vector) { return ((k_tile * TERMS + term) * 8 + vector) * 4 * INTERLEAVE + quarter; }

  // Packs elements [8 index, 8 index + 8) of the padded rows that start at x(start), into the rows
  // from first_row on. Returns the sum of the stored values.
  template <class X>
  DEVICE float pack(int first_row, X x, int start, int index) const {
    const int m = index / VECTORS_PER_ROW;
    const int k = index % VECTORS_PER_ROW * 8;
    Float4 values[2] = {load_float4_padded<K, K_TILES * TILE_K>(x, start + m * K, k), load_float4_padded<K, K_TILES * TILE_K>(x, start + m * K, k + 4)};
    float sum = 0;
    UNROLL for (int term = 0; term < TERMS; term++) {
      const Uint4 packed = extract_term<TYPE>(values);
      row(first_row + m)[offset(k / TILE_K, term, k / 64 % 4, k / 8 % 8)] = packed;
      UNROLL for (int i = 0; i < 4; i++) sum += low_operand<TYPE>(packed.at[i]) + high_operand<TYPE>(packed.at[i]);
    }
    return sum;
  }
};

// One token's activations in shared memory, for batch-1 GEMV.
template <class Config>  // batch1ActivationsConfig in matmul_batch1.go
struct Batch1Activations {
  typedef PackedActivations<typename Config::Layout> Packed;
  static constexpr int ZERO_VECTORS = 32 * Packed::TERMS + 8;
  Uint4 zeros[ZERO_VECTORS];  // one K tile, for LaneDotProducts
  Uint4 values[Config::Rows * Packed::VECTORS_PER_ROW * Packed::TERMS];
  Float4 group_sums[Config::Rows][Packed::K_TILES][4];  // [row, K tile, quarter, group]: for zero points and minimums

  template <class X>
  DEVICE void pack(X x, int start) {
    block_for<ZERO_VECTORS>([&](int i) { zeros[i] = {}; });
    block_for<Config::Rows * Packed::VECTORS_PER_ROW>([&](int i) {
      const float sum = warp_reduce<Sum, 2>(Packed{values}.pack(0, x, start, i));
      if (i % 2 == 0) ((float*)group_sums)[i / 2] = sum;
    });
  }
};

// Activations packed for GEMM, in global memory, already in the swizzled layout that WGMMA reads, so that
// a one-dimensional bulk copy loads a tile. Tile g of a K tile holds group g (16 columns) of each quarter.
template <class Layout>  // activationLayout in matmul.go
struct SwizzledActivations {
  static constexpr int K = Layout::K, TERMS = Layout::Terms, TILE_M = Layout::TileM;
  static constexpr int K_TILES = ceil_div(K, TILE_K);
  static constexpr int TILES_PER_M_TILE = K_TILES * TERMS * 4;
  static constexpr int TILE_BYTES = TILE_M * 128;
  char* base;  // [M tiles, K_TILES, TERMS, 4 groups] swizzled tiles of [TILE_M, 64]

  DEVICE char* tile(int m_tile, int i) const { return base + ((u64)m_tile * TILES_PER_M_TILE + i) * TILE_BYTES; }

  // Packs one MMA's 16 columns (4 from each quarter) of the row at x(start), as row tiled_index.
  // index is in [0, padded K / 16).
  template <class X>
  DEVICE void pack(int tiled_index, X x, int start, int index) const {
    const int k_tile = index / 16;
    const int group = index / 4 % 4;
    const int k_block = index % 4;
    const int row = tiled_index % TILE_M;
    Float4 values[4];
    UNROLL for (int quarter = 0; quarter < 4; quarter++)
      values[quarter] = load_float4_padded<K, K_TILES * TILE_K>(x, start, k_tile * TILE_K + 64 * quarter + index % 16 * 4);
    UNROLL for (int term = 0; term < TERMS; term++) {
      Uint4 left, right;
      UNROLL for (int quarter = 0; quarter < 4; quarter++) {
        const Uint2 packed = extract_term<Layout::Operand>(values[quarter]);
        left.at[quarter] = packed.at[0];
        right.at[quarter] = packed.at[1];
      }
      Uint4* destination = (Uint4*)tile(tiled_index / TILE_M, (k_tile * TERMS + term) * 4 + group) + 8 * row;
      destination[2 * k_block ^ row % 8] = left;
      destination[(2 * k_block + 1) ^ row % 8] = right;
    }
  }
};

// Addresses repacked weights. A warp tile is the two [8, TILE_K] weight tiles of one MMA: 16 rows of one weight,
// or the same 8 rows of two fused weights (gate and up), so that one thread's epilogue has both results.
template <class Layout>  // weightLayout in matmul.go
struct PackedWeights {
  typedef typename Layout::Format Format;
  static constexpr int N = Layout::N, FUSED = Layout::FusedCount;
  static constexpr int WARP_TILE_N = 16 / FUSED;  // rows of each weight in a warp tile
  static constexpr int WARP_TILES = ceil_div(N, WARP_TILE_N);
  static constexpr int K_TILES = ceil_div(Layout::K, TILE_K);
  static constexpr int TILE_BYTES = TILE_HEIGHT * Format::BYTES;
  static constexpr int WARP_TILE_BYTES = 2 / FUSED * K_TILES * TILE_BYTES;  // of one weight, over all of K; contiguous
  const char* weights[FUSED];  // each [matrices, round_up(N, 16) / 8, K_TILES] weight tiles

  // half selects one of the warp tile's two weight tiles.
  DEVICE const char* tile(int half, int matrix, int warp_tile, int k_tile) const {
    const u32 row_of_tiles = matrix * (round_up(N, 16) / 8) + (FUSED == 2 ? warp_tile : 2 * warp_tile + half);
    return (half ? weights[FUSED - 1] : weights[0]) + (u64)(row_of_tiles * K_TILES + k_tile) * TILE_BYTES;
  }
  DEVICE void load(Format (&rows)[2], int matrix, int warp_tile, int k_tile) const {
    UNROLL for (int half = 0; half < 2; half++) rows[half].load({tile(half, matrix, warp_tile, k_tile), tile_row()});
  }
  DEVICE const char* warp_tile_address(int weight, int matrix, int warp_tile) const { return tile(weight, matrix, warp_tile, 0); }
  DEVICE void prefetch(int matrix, int warp_tile, int k_tile) const {
    UNROLL for (int half = 0; half < 2; half++) ::prefetch(tile(half, matrix, warp_tile, k_tile), TILE_BYTES);
  }
};

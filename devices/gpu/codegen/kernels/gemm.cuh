// GEMM on Hopper: the compute-bound, mixed-input matmul. matmul.cuh defines the tiling and its vocabulary. Each warp
// dequantizes one warp tile of weights into registers, as the A operand of WGMMA. The activations, its B operand,
// arrive by one-dimensional TMA (cp.async.bulk) through a multi-stage pipeline in shared memory. There is no warp
// specialization: every warp is a consumer, and the producer role rotates among them.
//
// M and N always refer to the problem Y[M, N]. The operands are swapped, so the problem's M is the instruction's N.

// One row of an activation tile: 64 16-bit operands, the width of the 128-byte swizzle.
constexpr int SWIZZLE_ROW_BYTES = 128;

// A compile-time integer, as cute::Int.
template <int N>
struct Int {
  static constexpr int VALUE = N;
};

// A pipeline of swizzled activation tiles, with a full and an empty mbarrier for each stage, as CUTLASS's
// PipelineTmaAsync. load_index counts stage fills from 0, as PipelineState::count: load_index % STAGES is the stage,
// and load_index / STAGES the barriers' phase. When the MMAs cover only mma_m of the TILE_M rows, a stage holds
// several consecutive tiles, up to the four of one main-loop iteration.
template <int STAGES,      // pipeline depth
          int TILE_M,      // rows of 128 bytes per stage
          class TileSource // (i) -> the global address of tile i
          >
struct Pipeline {
  char* stages;              // [STAGES, TILE_M, 128 bytes], shared
  MBarrier* full_barriers;   // [STAGES]: the stage's copies are complete
  MBarrier* empty_barriers;  // [STAGES]: every warp has released the stage
  TileSource tile_source;
  u32 tile_count;
  int row_count;  // rows to copy of each tile

  static CONSTEXPR int tiles_per_stage(int mma_m) { return min_of(TILE_M / mma_m, 4); }
  DEVICE char* tile(u32 load_index, int tile_in_stage, int mma_m) const { return stages + (load_index % STAGES * TILE_M + tile_in_stage * mma_m) * SWIZZLE_ROW_BYTES; }

  DEVICE void consumer_wait(u32 load_index) const { full_barriers[load_index % STAGES].wait(load_index / STAGES); }
  DEVICE void consumer_release(u32 load_index) const {
    if (elect_one()) empty_barriers[load_index % STAGES].arrive();
  }

  // Waits for load_index's stage to be empty (producer_acquire), and starts its TMA copies. One warp calls it.
  DEVICE void produce(u32 load_index, int mma_m) const {
    if (load_index * tiles_per_stage(mma_m) >= tile_count) return;
    if (load_index >= STAGES) empty_barriers[load_index % STAGES].wait(load_index / STAGES - 1);
    if (!elect_one()) return;
    full_barriers[load_index % STAGES].arrive_and_expect_tx(tiles_per_stage(mma_m) * row_count * SWIZZLE_ROW_BYTES);
    for (int i = 0; i < tiles_per_stage(mma_m); i++)
      full_barriers[load_index % STAGES].bulk_copy(tile(load_index, i, mma_m), tile_source(load_index * tiles_per_stage(mma_m) + i),
                                                   row_count * SWIZZLE_ROW_BYTES);
  }

  // Initializes the barriers and fills every stage.
  DEVICE void prologue(int mma_m) const {
    static_assert(STAGES <= THREADS / WARP, "one warp initializes each stage");
    const int stage = warp_id();
    if (stage < STAGES) {
      if (elect_one()) {
        full_barriers[stage].init(1);
        empty_barriers[stage].init(THREADS / WARP);
        fence_proxy_async();
      }
      produce(stage, mma_m);
    }
    sync_block();
  }
};

// The K range of a block without split-K.
struct NoSplitK {
  static CONSTEXPR int first_k_tile(int) { return 0; }
  static CONSTEXPR int k_tile_count(int k_tiles) { return k_tiles; }
  template <class Accumulators>
  static DEVICE bool reduce(Accumulators&, int) { return true; }
};

// Split-K for the last wave only, against wave quantization: each output tile of the last, partial wave is
// computed by several consecutive blocks. The earlier waves are data-parallel.
template <int WAVE_SIZE>  // blocks that the GPU runs concurrently
struct SplitK {
  int output_tile;  // this block's x index in a grid without split-K
  int split, split_count;
  int first_slot;         // the workspace slot of this output tile's split 0
  Float4* workspace;      // [WAVE_SIZE slots, fragments, THREADS]
  int* arrival_counters;  // [WAVE_SIZE slots, warps]; zero between kernels

  DEVICE SplitK(int last_wave_splits, void* workspace, void* arrival_counters) : workspace((Float4*)workspace), arrival_counters((int*)arrival_counters) {
    const int last_wave_begin = (grid_dim_x() - 1) / WAVE_SIZE * WAVE_SIZE;
    const int index_in_last_wave = block_idx_x() - last_wave_begin;  // negative in earlier waves
    split_count = index_in_last_wave < 0 ? 1 : last_wave_splits;
    split = index_in_last_wave < 0 ? 0 : index_in_last_wave % split_count;
    output_tile = last_wave_begin + index_in_last_wave / split_count;
    first_slot = block_idx_y() * grid_dim_x() + index_in_last_wave - split;
  }

  DEVICE int first_k_tile(int k_tiles) const { return k_tiles * split / split_count; }
  DEVICE int k_tile_count(int k_tiles) const { return k_tiles * (split + 1) / split_count - first_k_tile(k_tiles); }

  // The split-K reduction (Stream-K's fixup), without waiting: each warp writes its partial sums to the workspace.
  // Returns true in the last warp to arrive for its warp tile, whose accumulators then hold the sum of all splits.
  // The splits are added in index order, so the result is deterministic.
  template <int FRAGMENTS>
  DEVICE bool reduce(Float4 (&accumulators)[FRAGMENTS], int row_count) const {
    if (split_count == 1) return true;
    auto partials = [&](int split_index) { return workspace + (first_slot + split_index) * FRAGMENTS * THREADS + thread_id(); };
    auto for_each_fragment = [&](auto f) {
      constexpr int BATCH = 8;  // fragments per bounds check
      UNROLL for (int first = 0; first < FRAGMENTS; first += BATCH)
        if (8 * first < row_count) UNROLL for (int fragment = first; fragment < first + BATCH; fragment++) f(fragment);
    };
    for_each_fragment([&](int fragment) {
      partials(split)[fragment * THREADS] = accumulators[fragment];
      accumulators[fragment] = {};
    });

    int* counter = arrival_counters + first_slot * (THREADS / WARP) + warp_id();
    sync_warp();
    const u32 earlier_arrivals = warp_max(lane_id() == 0 ? increment_arrival_counter(counter, split_count) : 0);
    if (earlier_arrivals != split_count - 1) return false;
    sync_warp();
    NO_UNROLL for (int split_index = 0; split_index < split_count; split_index++)
      for_each_fragment([&](int fragment) {
        const Float4 partial = partials(split_index)[fragment * THREADS];
        UNROLL for (int i = 0; i < 4; i++) accumulators[fragment].at[i] += partial.at[i];
      });
    return true;
  }
};

// Runs the fused epilogue on one warp tile. compute(m, n, products) returns the results that store(m, n, results)
// writes; products has one accumulator for each fused weight (gate and up). They are separate so that a batch of
// the epilogue's loads is issued before any of its stores.
template <class Config,   // gemmConfig in gemm.go
          int FRAGMENTS,  // accumulator fragments, each of 8 activation rows
          class Compute, class Store>
DEVICE void gemm_epilogue(const Float4 (&accumulators)[FRAGMENTS], int warp_tile, MTile m_tile, Compute compute, Store store) {
  constexpr int N = Config::Weights::N, FUSED = Config::Weights::FusedCount;
  constexpr int BATCH = 4;  // fragments
  constexpr int N_PER_LANE = 2 / FUSED;
  // WGMMA's accumulator layout: element e of a fragment is weight row lane / 4 + 8 (e / 2) of the warp tile, and
  // activation row 2 (lane % 4) + e % 2 of the fragment.
  const int n = warp_tile * 8 * N_PER_LANE + lane_id() / 4;
  UNROLL for (int first = 0; first < FRAGMENTS; first += BATCH) {
    if (8 * first >= m_tile.count) break;
    int rows[2 * BATCH];
    decltype(compute(0, 0, Array<float, FUSED>{})) results[2 * BATCH][N_PER_LANE];
    auto m_in_tile = [&](int i) { return 8 * (first + i / 2) + lane_id() % 4 * 2 + i % 2; };
    // Out-of-bounds m and n are clamped, so the loads need no predicate. Only the stores have one.
    UNROLL for (int i = 0; i < 2 * BATCH; i++) rows[i] = m_tile.row(min_of(m_in_tile(i), m_tile.count - 1));
    UNROLL for (int i = 0; i < 2 * BATCH; i++)
      UNROLL for (int j = 0; j < N_PER_LANE; j++) {
        Array<float, FUSED> products;
        UNROLL for (int w = 0; w < FUSED; w++) products.at[w] = accumulators[first + i / 2].at[2 * (j + w) + i % 2] / ACTIVATION_SCALE<Config::Operand>;
        results[i][j] = compute(rows[i], N % 16 == 0 ? n + 8 * j : min_of(n + 8 * j, N - 1), products);
      }
    UNROLL for (int i = 0; i < 2 * BATCH; i++)
      UNROLL for (int j = 0; j < N_PER_LANE; j++)
        if (m_in_tile(i) < m_tile.count && (N % 16 == 0 || n + 8 * j < N)) store(rows[i], n + 8 * j, results[i][j]);
  }
}

// Computes one [TileShape::M, TileShape::N] output tile. Each warp takes WARP_TILES_PER_WARP warp tiles in sequence.
template <class Config,         // gemmConfig in gemm.go
          class KPartition,     // SplitK, which requires WARP_TILES_PER_WARP == 1, or NoSplitK
          class WaitForInputs,  // () waits for the previous kernel (programmatic dependent launch)
          class Compute,        // see gemm_epilogue
          class Store>
DEVICE void gemm(PackedWeights<typename Config::Weights> weights,
                 SwizzledActivations<typename Config::Activations> x,
                 int n_tile,
                 int m_tile_index,
                 int m_offset,  // of m_tile's first row in x's tile, when the grid's y dimension subdivides M tiles
                 MTile m_tile,
                 KPartition k_partition,
                 char* stages,        // [Stages, TileShape::M, 128 bytes], shared
                 MBarrier* barriers,  // [2, Stages], shared: full, then empty
                 WaitForInputs wait_for_inputs, Compute compute, Store store) {
  typedef typename Config::Weights::Format Format;
  constexpr OperandType OPERAND = Config::Operand;
  constexpr int WARPS = THREADS / WARP;
  constexpr int TILE_M = Config::TileShape::M, STAGES = Config::Stages, TERMS = Config::Activations::Terms;
  constexpr int WARP_TILES_PER_WARP = Config::TileShape::N / (WARPS * decltype(weights)::WARP_TILE_N);
  constexpr int PREFETCH_DISTANCE = 2 * TERMS;  // of the weights into L2, in main-loop iterations
  constexpr int PRODUCER_LAG = 2;               // stages by which one warpgroup may trail the other without stalling it
  const int warp = warp_id();
  // The activation rows that the MMAs cover. A partial M tile uses a smaller instruction shape.
  // Only MoE kernels (sorted_rows), whose experts often have few rows, get a main loop for 32 rows.
  const int mma_m = m_tile.sorted_rows && m_tile.count <= 32 ? 32 : m_tile.count <= 64 ? 64 : m_tile.count <= 128 ? 128 : TILE_M;

  // A main-loop iteration multiplies one K tile by one activation term. Iterations are numbered across warp tiles.
  const u32 first_iteration = k_partition.first_k_tile(x.K_TILES) * TERMS;
  const u32 k_iterations = k_partition.k_tile_count(x.K_TILES) * TERMS;  // per warp tile
  auto warp_tile = [&](int warp_tile_index) { return (n_tile * WARP_TILES_PER_WARP + warp_tile_index) * WARPS + warp; };
  auto clamped_warp_tile = [&](u32 iteration) { return min_of(warp_tile(WARP_TILES_PER_WARP == 1 ? 0 : iteration / k_iterations), weights.WARP_TILES - 1); };
  auto k_tile = [&](u32 iteration) { return (WARP_TILES_PER_WARP == 1 ? first_iteration + iteration : iteration % k_iterations) / TERMS; };
  auto load_weights = [&](Format (&to)[2], u32 iteration) { weights.load(to, m_tile.matrix, clamped_warp_tile(iteration), k_tile(iteration)); };
  auto prefetch_weights = [&](u32 iteration) {
    if (iteration < WARP_TILES_PER_WARP * k_iterations && iteration % TERMS == 0) weights.prefetch(m_tile.matrix, clamped_warp_tile(iteration), k_tile(iteration));
  };

  // The weights do not depend on the previous kernel, so their loads overlap it.
  for (int iteration = 0; iteration < PREFETCH_DISTANCE; iteration++) prefetch_weights(iteration);
  Format quantized[2];  // this lane's quarter of rows lane / 4 and lane / 4 + 8 of the warp tile
  load_weights(quantized, 0);
  wait_for_inputs();

  // Each iteration consumes four activation tiles, one for each weight group.
  auto tile_source = [=](u32 i) {
    return x.tile(m_tile_index, WARP_TILES_PER_WARP == 1 ? 4 * first_iteration + i : i % x.TILES_PER_M_TILE) + m_offset * SWIZZLE_ROW_BYTES;
  };
  typedef Pipeline<STAGES, TILE_M, decltype(tile_source)> MainloopPipeline;
  const MainloopPipeline pipeline = {stages, barriers, barriers + STAGES, tile_source, 4 * WARP_TILES_PER_WARP * k_iterations, m_tile.count};
  pipeline.prologue(mma_m);

  NO_UNROLL for (int warp_tile_index = 0; warp_tile_index < WARP_TILES_PER_WARP; warp_tile_index++) {
    Array<typename Config::ElementAccumulator, 4> accumulators[TILE_M / 8] = {};
    auto main_loop = [&](auto static_mma_m) {
      constexpr int MMA_M = decltype(static_mma_m)::VALUE;
      constexpr int WGMMA_N = min_of(MMA_M, 128);  // the instruction's N is the problem's M
      constexpr int TILES_PER_STAGE = MainloopPipeline::tiles_per_stage(MMA_M);
      // If the accumulators leave enough registers, the weights are loaded a whole iteration ahead.
      constexpr int ACCUMULATOR_REGISTERS = MMA_M / 2, WEIGHT_REGISTERS = sizeof(quantized) / 4;
      constexpr int OTHER_REGISTERS = 48;  // an estimate: A fragments, addresses and temporaries
      constexpr bool DOUBLE_BUFFER = ACCUMULATOR_REGISTERS + 2 * WEIGHT_REGISTERS + OTHER_REGISTERS <= Config::RegistersPerThread;
      Uint4 a_fragments[4];
      dequantize<OPERAND>(a_fragments, quantized, 0);
      NO_UNROLL for (u32 iteration = warp_tile_index * k_iterations; iteration < (warp_tile_index + 1) * k_iterations; iteration++) {
        const u32 next_iteration = min_of(iteration + 1, WARP_TILES_PER_WARP * k_iterations - 1);
        Format next_quantized[2];
        if (DOUBLE_BUFFER) load_weights(next_quantized, next_iteration);
        UNROLL for (int group = 0; group < 4; group++) {
          const u32 load_index = iteration * (4 / TILES_PER_STAGE) + group / TILES_PER_STAGE;
          if (group % TILES_PER_STAGE == 0) pipeline.consumer_wait(load_index);
          wgmma_fence();
          UNROLL for (int k_block = 0; k_block < 4; k_block++)
            UNROLL for (int m = 0; m < MMA_M; m += WGMMA_N)
              wgmma_rs<OPERAND, WGMMA_N>(accumulators + m / 8, a_fragments[k_block],
                                         pipeline.tile(load_index, group % TILES_PER_STAGE, MMA_M) + m * SWIZZLE_ROW_BYTES, k_block);
          wgmma_commit_group();

          // While the WGMMAs run, one warp refills the stage of an earlier load.
          if (group % TILES_PER_STAGE == 0 && load_index >= PRODUCER_LAG && load_index % WARPS == warp) pipeline.produce(load_index - PRODUCER_LAG + STAGES, MMA_M);
          if (group == 1) prefetch_weights(iteration + PREFETCH_DISTANCE);
          wgmma_wait_group<0>();
          if (group % TILES_PER_STAGE == TILES_PER_STAGE - 1) pipeline.consumer_release(load_index);

          dequantize<OPERAND>(a_fragments, quantized, (group + 1) % 4);
          // The K tile's last group is now dequantized, so its registers can take the next K tile.
          if (group == 2 && DOUBLE_BUFFER) {
            quantized[0] = next_quantized[0];
            quantized[1] = next_quantized[1];
          }
          if (group == 2 && !DOUBLE_BUFFER) load_weights(quantized, next_iteration);
        }
      }
      UNROLL for (int fragment = 0; fragment < MMA_M / 8; fragment++) fence_operand(accumulators[fragment]);
    };
    if (mma_m == 32)
      main_loop(Int<32>{});
    else if (mma_m == 64)
      main_loop(Int<64>{});
    else if (TILE_M > 128 && mma_m == 128)
      main_loop(Int<128>{});
    else
      main_loop(Int<TILE_M>{});

    // warp_uniform is a shuffle. It keeps the compiler from hoisting the epilogue's indices, which
    // would occupy registers in the main loop.
    if (WARP_TILES_PER_WARP > 1) m_tile.count = warp_uniform(m_tile.count);
    if (warp_tile(warp_tile_index) < weights.WARP_TILES && k_partition.reduce(accumulators, m_tile.count))
      gemm_epilogue<Config>(accumulators, warp_tile(warp_tile_index), m_tile, compute, store);
  }
}

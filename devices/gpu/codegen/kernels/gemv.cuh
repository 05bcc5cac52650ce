// GEMV: the memory-bound matmul, for few activation rows. matmul.cuh defines the tiling and its vocabulary. A block
// takes consecutive warp tiles of one matrix. Each warp tile is partitioned along K into slices (sliced-K); the warps
// take slices round-robin and write partial sums to shared memory, which the epilogue reduces.
//
// A warp-level operator multiplies one warp tile by one K tile. Each has:
//   Fragment      the weights that a lane loads
//   Accumulators  a lane's accumulators
//   OUTPUTS       weight rows in a warp tile, over all fused weights
//   OUTPUT_SCALE  the inverse of the activations' scale
//   multiply      accumulates; x_row(i) is the row of x for row i of the M tile
//   store         writes the accumulators to partial[TILE_M, OUTPUTS]
// Config is gemvConfig in gemv.go.

// For an M tile of 8 or 32: dequantizes to the operand type, then uses MMA.
template <class Config>
struct BatchedWarpOp : PackedWeights<typename Config::Weights> {
  typedef WarpTileAccumulator<Config::Operand, Config::TileShape::M> Accumulators;
  typedef typename Config::Weights::Format Fragment[2];
  static constexpr int OUTPUTS = 16;
  static constexpr float OUTPUT_SCALE = 1 / ACTIVATION_SCALE<Config::Operand>;

  template <class X, class XRow>
  static DEVICE void multiply(Accumulators& accumulators, const Fragment& weights, int k_tile, X x /* PackedActivations */, XRow x_row) {
    const Uint4* rows[Accumulators::FRAGMENTS];
    UNROLL for (int fragment = 0; fragment < Accumulators::FRAGMENTS; fragment++)
      rows[fragment] = x.row(x_row(Accumulators::lane_m(fragment))) + x.offset(k_tile, 0, Accumulators::lane_quarter(), 0);
    UNROLL for (int g = 0; g < 4; g++) {
      Uint4 a[4];
      dequantize<Config::Operand>(a, weights, g);
      UNROLL for (int term = 0; term < X::TERMS; term++)
        UNROLL for (int half = 0; half < 2; half++) accumulators.accumulate(a[2 * half], a[2 * half + 1], rows, x.offset(0, term, 0, 2 * g + half));
    }
  }

  static DEVICE void store(const Accumulators& accumulators, float* partial) { accumulators.store(partial); }
};

// For one activation row: multiplies the codes with their magic-number bias (see WeightGroup),
// and applies each group's zero point, scale and minimum to the F32 result.
// That takes half the instructions of dequantizing first.
template <class Config>
struct Batch1WarpOp : PackedWeights<typename Config::Weights> {
  static_assert(Config::Operand == OperandType::F16, "WeightGroup's biased codes are F16");
  struct Accumulators { float at[2]; };
  typedef typename Config::Weights::Format Fragment[2];
  static constexpr int OUTPUTS = 16;
  static constexpr float OUTPUT_SCALE = 1 / ACTIVATION_SCALE<Config::Operand>;

  template <class X, class XRow>
  static DEVICE void multiply(Accumulators& accumulators, const Fragment& weights, int k_tile, const X* x /* Batch1Activations */, XRow x_row) {
    typedef typename X::Packed Packed;
    const Float4 group_sums = x->group_sums[x_row(0)][k_tile][quarter()];
    const Uint4* values = x->values + x_row(0) * Packed::VECTORS_PER_ROW * Packed::TERMS + Packed::offset(k_tile, 0, quarter(), 0);
    // The zeros are offset by 64 bytes, into the banks that the activations do not use.
    const Uint4* source = LaneDotProducts::select_source(values, x->zeros + 4);
    UNROLL for (int g = 0; g < 4; g++) {
      const WeightGroup row0 = weights[0].group(g);
      const WeightGroup row1 = weights[1].group(g);
      LaneDotProducts dots(-row0.zero * group_sums.at[g]);
      UNROLL for (int term = 0; term < Packed::TERMS; term++)
        UNROLL for (int half = 0; half < 2; half++)
          dots.accumulate(row0.codes + 4 * half, row1.codes + 4 * half, source[Packed::offset(0, term, 0, 2 * g + half)]);
      accumulators.at[0] += row0.scale * dots.result(0);
      accumulators.at[1] += row1.scale * dots.result(1);
      if (row0.has_minimum) {
        accumulators.at[0] -= row0.minimum * group_sums.at[g];
        accumulators.at[1] -= row1.minimum * group_sums.at[g];
      }
    }
  }

  // Reduces both rows over the four quarters with two shuffles.
  static DEVICE void store(const Accumulators& accumulators, float* partial) {
    const bool odd = quarter() % 2;
    const float pair = (odd ? accumulators.at[1] : accumulators.at[0]) + shuffle_xor(odd ? accumulators.at[0] : accumulators.at[1], QUARTER_LANE_STRIDE);
    const float sum = pair + shuffle_xor(pair, 2 * QUARTER_LANE_STRIDE);
    if (quarter() < 2) partial[8 * quarter() + tile_row()] = sum;
  }
};

// For F32 weights: F32 FMAs, with four columns of each K tile per lane.
template <class Config>
struct F32WarpOp {
  static constexpr int N = Config::Weights::N, K = Config::Weights::K, FUSED = Config::Weights::FusedCount;
  static constexpr int TILE_M = Config::TileShape::M, K_TILE_SIZE = 4 * WARP;
  static constexpr int WARP_TILE_N = Config::WarpTileN;
  static constexpr int WARP_TILES = ceil_div(N, WARP_TILE_N);
  static constexpr int K_TILES = ceil_div(K, K_TILE_SIZE);
  static constexpr int WARP_TILE_BYTES = WARP_TILE_N * K_TILES * K_TILE_SIZE * 4;
  static constexpr int OUTPUTS = WARP_TILE_N * FUSED;
  static constexpr float OUTPUT_SCALE = 1;
  typedef Uint4 Fragment[OUTPUTS];
  struct Accumulators { float at[TILE_M][OUTPUTS]; };
  const char* weights[FUSED];  // each [matrices, round_up(N, 16), K_TILES * K_TILE_SIZE] floats

  DEVICE const Uint4* address(int output, int matrix, int warp_tile, int k_tile) const {
    const u64 row = (u64)matrix * round_up(N, 16) + warp_tile * WARP_TILE_N + output % WARP_TILE_N;
    return (const Uint4*)(output >= WARP_TILE_N ? weights[FUSED - 1] : weights[0]) + (row * K_TILES + k_tile) * WARP;
  }
  DEVICE void load(Fragment& fragment, int matrix, int warp_tile, int k_tile) const {
    UNROLL for (int output = 0; output < OUTPUTS; output++) fragment[output] = load_streaming(address(output, matrix, warp_tile, k_tile) + lane_id());
  }
  DEVICE const char* warp_tile_address(int weight, int matrix, int warp_tile) const { return (const char*)address(weight * WARP_TILE_N, matrix, warp_tile, 0); }

  template <class X, class XRow>
  static DEVICE void multiply(Accumulators& accumulators, const Fragment& fragment, int k_tile, X x /* a matrix reader */, XRow x_row) {
    UNROLL for (int m = 0; m < TILE_M; m++) {
      const Float4 values = load_float4_padded<K, K_TILES * K_TILE_SIZE>(x(x_row(m)), 0, k_tile * K_TILE_SIZE + 4 * lane_id());
      UNROLL for (int output = 0; output < OUTPUTS; output++)
        UNROLL for (int i = 0; i < 4; i++) accumulators.at[m][output] += as_float(fragment[output].at[i]) * values.at[i];
    }
  }

  static DEVICE void store(const Accumulators& accumulators, float* partial) {
    UNROLL for (int m = 0; m < TILE_M; m++)
      UNROLL for (int output = 0; output < OUTPUTS; output++) {
        const float sum = warp_reduce<Sum>(accumulators.at[m][output]);
        if (lane_id() == 0) partial[m * OUTPUTS + output] = sum;
      }
  }
};

// One block of a GEMV. Call start_loads, wait for the previous kernel, then call main_loop and epilogue.
template <template <class> class WarpOpTemplate,  // one of the operators above
          class Config                            // gemvConfig in gemv.go
          >
struct Gemv {
  typedef WarpOpTemplate<Config> WarpOp;
  typedef typename Config::ElementAccumulator ElementAccumulator;
  static constexpr int WARPS = THREADS / WARP;
  static constexpr int N = Config::Weights::N, FUSED = Config::Weights::FusedCount;
  static constexpr int TILE_M = Config::TileShape::M, TILE_N = Config::TileShape::N;
  static constexpr int BLOCK_WARP_TILES = TILE_N / WarpOp::WARP_TILE_N;
  static constexpr int MATRICES = Config::MatricesPerBlock;     // 1, or a token's experts if their reduction is fused
  static constexpr int SLICE_K_TILES = Config::KTilesPerSlice;
  static constexpr int K_SLICES = ceil_div(WarpOp::K_TILES, SLICE_K_TILES);  // per warp tile
  static constexpr int PARTIAL_SIZE = TILE_M * WarpOp::OUTPUTS;
  const WarpOp op;
  const int first_warp_tile, warp;
  typename WarpOp::Fragment fragment;

  DEVICE Gemv(WarpOp op, int n_tile) : op(op), first_warp_tile(n_tile * BLOCK_WARP_TILES), warp(warp_id()) {}

  // What this warp multiplies in one main-loop iteration.
  struct Work {
    int slice;  // index in [BLOCK_WARP_TILES, MATRICES, K_SLICES]
    int warp_tile, matrix, k_tile;
    bool slice_valid, k_tile_valid;
  };
  DEVICE Work get_work(u32 iteration) const {
    const u32 slice = warp + iteration / SLICE_K_TILES * WARPS;
    const int warp_tile = first_warp_tile + slice / (K_SLICES * MATRICES);
    const int k_tile = slice % K_SLICES * SLICE_K_TILES + iteration % SLICE_K_TILES;
    const bool slice_valid = slice < BLOCK_WARP_TILES * MATRICES * K_SLICES && (WarpOp::WARP_TILES % BLOCK_WARP_TILES == 0 || warp_tile < WarpOp::WARP_TILES);
    return {(int)slice, warp_tile, (int)(slice / K_SLICES % MATRICES), k_tile, slice_valid,
            slice_valid && (WarpOp::K_TILES % SLICE_K_TILES == 0 || k_tile < WarpOp::K_TILES)};
  }

  // matrix_index(i) is the index in the weight tensor of the block's matrix i.
  template <class MatrixIndex>
  DEVICE void load_weights(Work work, MatrixIndex matrix_index) {
    if (work.k_tile_valid) op.load(fragment, matrix_index(work.matrix), work.warp_tile, work.k_tile);
  }

  // Loads the first iteration's weights, and with PrefetchL2 prefetches the rest. It reads no activations.
  template <class MatrixIndex>
  DEVICE void start_loads(MatrixIndex matrix_index) {
    load_weights(get_work(0), matrix_index);
    if (!Config::PrefetchL2 || BLOCK_WARP_TILES * MATRICES * WarpOp::K_TILES <= WARPS) return;
    constexpr int RANGES = FUSED * MATRICES;  // of contiguous bytes
    constexpr int PARTS = max_of(WARPS / RANGES, 1), PART_BYTES = round_up(ceil_div(BLOCK_WARP_TILES * WarpOp::WARP_TILE_BYTES, PARTS), 128);
    const int end = min_of(BLOCK_WARP_TILES, WarpOp::WARP_TILES - first_warp_tile) * WarpOp::WARP_TILE_BYTES;
    for (int part = warp; part < RANGES * PARTS; part += WARPS) {
      const char* range = op.warp_tile_address(part % FUSED, matrix_index(part % RANGES / FUSED), first_warp_tile);
      const int offset = part / RANGES * PART_BYTES;
      if (offset < end) prefetch(range + offset, min_of(PART_BYTES, end - offset));
    }
  }

  // copy_to_shared for a [SIZE / N, N] input of the epilogue, of which it copies only the block's columns.
  template <int SIZE>
  DEVICE void copy_columns(float* to, const float* from) const {
    constexpr int VECTORS_PER_ROW = TILE_N / 4;
    block_for<SIZE / N * VECTORS_PER_ROW>([&](int i) {
      const int n = first_warp_tile * WarpOp::WARP_TILE_N + i % VECTORS_PER_ROW * 4;
      const int offset = i / VECTORS_PER_ROW * N + n;
      if (n < N) cp_async(to + offset, from + offset);
    });
  }

  // x_row(matrix, i) is the row of x that the block's matrix multiplies for row i of the M tile.
  template <class MatrixIndex, class X, class XRow>
  DEVICE void main_loop(ElementAccumulator* partials /* [BLOCK_WARP_TILES, MATRICES, K_SLICES, TILE_M, OUTPUTS], shared */,
                        MatrixIndex matrix_index, X x, XRow x_row) {
    typename WarpOp::Accumulators accumulators = {};
    Work work = get_work(0);
    auto multiply = [&](const typename WarpOp::Fragment& weights) {
      if (work.k_tile_valid) WarpOp::multiply(accumulators, weights, work.k_tile, x, [&](int i) { return x_row(work.matrix, i); });
    };
    constexpr int ITERATIONS = ceil_div(BLOCK_WARP_TILES * MATRICES * K_SLICES, WARPS) * SLICE_K_TILES;
    NO_UNROLL for (u32 next_iteration = 1; work.slice_valid; next_iteration++) {
      const Work next = get_work(next_iteration);
      if constexpr (Config::DoubleBuffer && ITERATIONS > 1) {
        typename WarpOp::Fragment current = {fragment[0], fragment[1]};
        load_weights(next, matrix_index);
        multiply(current);
      } else {
        multiply(fragment);
      }
      if (next_iteration % SLICE_K_TILES == 0) {
        WarpOp::store(accumulators, partials + work.slice * PARTIAL_SIZE);
        accumulators = {};
      }
      if (ITERATIONS == 1 || !next.slice_valid) break;
      work = next;
      if (!Config::DoubleBuffer) load_weights(work, matrix_index);
    }
    cp_async_wait_all();  // for the epilogue's inputs
    sync_block();
  }

  // Calls f(m, n, reduce) for each m in [0, row_count) and each of the block's n.
  // reduce(matrix) sums the K slices, and returns one result for each fused weight.
  template <class F>
  DEVICE void epilogue(const ElementAccumulator* partials, int row_count, F f) const {
    block_for<TILE_N * TILE_M>([&](int i) {
      const int m = i / TILE_N;
      const int warp_tile = i % TILE_N / WarpOp::WARP_TILE_N;
      const int output = i % WarpOp::WARP_TILE_N;
      const int n = first_warp_tile * WarpOp::WARP_TILE_N + i % TILE_N;
      if (m >= row_count || n >= N) return;
      f(m, n, [&](int matrix) {
        Array<ElementAccumulator, FUSED> sums = {};
        const ElementAccumulator* first = partials + (warp_tile * MATRICES + matrix) * K_SLICES * PARTIAL_SIZE + m * WarpOp::OUTPUTS + output;
        UNROLL for (int w = 0; w < FUSED; w++) {
          _Pragma("unroll 16") for (int slice = 0; slice < K_SLICES; slice++) sums.at[w] += first[slice * PARTIAL_SIZE + w * WarpOp::WARP_TILE_N];
          sums.at[w] *= WarpOp::OUTPUT_SCALE;
        }
        return sums;
      });
    });
  }
};

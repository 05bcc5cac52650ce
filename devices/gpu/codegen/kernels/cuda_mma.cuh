// Warp-level MMA fragments on NVIDIA GPUs. hip_mma.cuh implements the same interface.

DEVICE int mma_lane() { return (u32)thread_idx_x() % WARP; }

// ---- Weight tiles [8, TILE_K]: each lane owns one quarter (64 columns) of one row

constexpr int QUARTER_LANE_STRIDE = 1;  // lane distance between adjacent quarters of a row

DEVICE int quarter() { return mma_lane() % 4; }
DEVICE int tile_row() { return mma_lane() / 4; }

// For batch-1 GEMV: each lane's dot products of two weight rows with its own quarter of the activations.
// With one activation row, the columns of the B operand are free to separate the quarters: column 2t
// holds only the activations of quarter t, so lane t receives that quarter's result.
struct LaneDotProducts {
  Float4 accumulators;

  // Returns the address from which this lane loads the x argument of accumulate.
  static DEVICE const Uint4* select_source(const Uint4* activations, const Uint4* zeros) { return tile_row() == 2 * quarter() ? activations : zeros; }

  DEVICE LaneDotProducts(float initial) : accumulators{initial, 0, initial, 0} {}
  DEVICE float result(int row) const { return accumulators.at[2 * row]; }

  // Accumulates 8 columns.
  DEVICE void accumulate(const Half2* row0 /* [4] */, const Half2* row1 /* [4] */, Uint4 x) {
    UNROLL for (int i = 0; i < 4; i += 2) mma(accumulators, {row0[i], row1[i], row0[i + 1], row1[i + 1]}, x.at[i], x.at[i + 1]);
  }
};

// For batched GEMV: the accumulators of a warp tile of 16 weight rows.
template <OperandType TYPE,  // of the weights and activations
          int TILE_M         // activation rows, a multiple of 8
          >
struct WarpTileAccumulator {
  static constexpr int FRAGMENTS = TILE_M / 8;
  static constexpr int CHAINS = FRAGMENTS == 1 ? 2 : 1;  // independent accumulators, to hide the MMA's latency
  Float4 accumulators[FRAGMENTS][CHAINS];

  // The activation row that this lane loads for a fragment, and the quarter of it that x points at.
  static DEVICE int lane_m(int fragment) { return 8 * fragment + tile_row(); }
  static DEVICE int lane_quarter() { return quarter(); }

  // Accumulates 8 columns of each quarter: two A fragments from dequantize, times x[fragment][offset].
  DEVICE void accumulate(const Uint4& a0, const Uint4& a1, const Uint4* const (&x)[FRAGMENTS], int offset) {
    UNROLL for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
      const Uint4 b = x[fragment][offset];
      mma<TYPE>(accumulators[fragment][0], a0, b.at[0], b.at[1]);
      mma<TYPE>(accumulators[fragment][CHAINS - 1], a1, b.at[2], b.at[3]);
    }
  }

  DEVICE void store(float* out /* [TILE_M, 16] */) const {
    UNROLL for (int fragment = 0; fragment < FRAGMENTS; fragment++)
      UNROLL for (int i = 0; i < 4; i++) {
        const int m = 8 * fragment + quarter() * 2 + i % 2;
        out[m * 16 + i / 2 * 8 + tile_row()] = accumulators[fragment][0].at[i] + (CHAINS == 2 ? accumulators[fragment][CHAINS - 1].at[i] : 0);
      }
  }
};

// ---- 16x16 fragments, for attention and the delta rule

typedef Uint4 OperandFragment;  // F16

// An F32 accumulator fragment. A lane holds COLUMNS elements of each of ROWS rows. The lanes that
// share a row differ in the lane index bits from FIRST_MASK to LAST_MASK.
struct AccumFragment {
  static constexpr int ROWS = 2, COLUMNS = 4, FIRST_MASK = 1, LAST_MASK = 2;
  Float4 halves[2];  // columns [0, 8) and [8, 16)

  // The coordinates in the fragment of this lane's element (r, c).
  static DEVICE int row(int r) { return 8 * r + mma_lane() / 4; }
  static DEVICE int column(int c) { return c / 2 * 8 + mma_lane() % 4 * 2 + c % 2; }
  DEVICE float& at(int r, int c) { return halves[c / 2].at[2 * r + c % 2]; }

  // Adds a b^T.
  DEVICE void accumulate(const OperandFragment& a, const OperandFragment& b) {
    mma(halves[0], a, b.at[0], b.at[1]);
    mma(halves[1], a, b.at[2], b.at[3]);
  }

  // Rounds to an A operand, whose B operand must come from load_b_transposed.
  DEVICE OperandFragment to_operand() const {
    OperandFragment a;
    UNROLL for (int i = 0; i < 4; i++) a.at[i] = to_half2(halves[i / 2].at[i % 2 * 2], halves[i / 2].at[i % 2 * 2 + 1]);
    return a;
  }

  // Stores this lane's elements of its row r.
  DEVICE void store_row(int r, float* out /* [16] */) const {
    UNROLL for (int h = 0; h < 2; h++) *(Array<float, 2>*)(out + column(2 * h)) = {halves[h].at[2 * r], halves[h].at[2 * r + 1]};
  }
};

// A row-major F16 tile in shared memory. Each load returns the 16x16 fragment that starts at the
// given row and at the given 16-byte vector of that row.
template <int STRIDE>  // row stride, in 16-byte vectors
struct SmemTile {
  const Uint4* base;

  // This lane's ldmatrix address, for four 8x8 matrices in column-major or row-major order.
  DEVICE const Uint4* column_major_address() const { return base + mma_lane() % 16 * STRIDE + mma_lane() / 16; }
  DEVICE const Uint4* row_major_address() const { return base + (mma_lane() / 16 * 8 + mma_lane() % 8) * STRIDE + mma_lane() / 8 % 2; }

  DEVICE OperandFragment load_a(int row, int vector) const { return ldmatrix_x4<false>(column_major_address() + (row * STRIDE + vector)); }
  DEVICE OperandFragment load_b(int row, int vector) const { return ldmatrix_x4<false>(row_major_address() + (row * STRIDE + vector)); }
  DEVICE OperandFragment load_b_transposed(int row, int vector) const { return ldmatrix_x4<true>(column_major_address() + (row * STRIDE + vector)); }
};

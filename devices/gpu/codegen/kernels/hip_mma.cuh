// Warp-level MMA fragments on AMD GPUs. cuda_mma.cuh documents the interface.
//
// WMMA and MFMA multiply 16x16 matrices. In all three generations, lane 16b+i of the wavefront holds
// row i of both operands and part of row i of the result. They differ in what lane group b holds:
//
//           of an operand's row         of the result's row
//   RDNA 3  all 16 columns              columns b, b+2 ... b+14
//   RDNA 4  8 columns                   columns 8b to 8b+7
//   CDNA 3  4 columns                   columns 4b to 4b+3
//
// The reduction is order-independent, so any assignment of operand columns to lane groups is valid
// if both operands use the same one.

constexpr int LANE_GROUPS = WAVEFRONT / 16;

DEVICE int lane_group() { return wave_lane() / 16; }
DEVICE int matrix_row() { return wave_lane() % 16; }

// ---- 16x16 fragments

constexpr int FRAGMENT_WORDS = ARCH == 1100 ? 8 : 8 / LANE_GROUPS;
typedef Array<Half2, FRAGMENT_WORDS> OperandFragment;

// Loads the fragment whose row is the 8 elements at row[0] followed by the 8 at row[stride].
DEVICE OperandFragment load_fragment(const Uint4* row, int stride) {
#if ARCH == 1100
  return __builtin_bit_cast(OperandFragment, Array<Uint4, 2>{row[0], row[stride]});
#else
  return ((const OperandFragment*)(row + lane_group() % 2 * stride))[lane_group() / 2];
#endif
}

// Builds a fragment when lanes [0, 16) hold the first 8 elements of each row and the other lanes the last 8.
DEVICE OperandFragment gather_fragment(const Uint4& own) {
  OperandFragment f;
#if ARCH == 1100
  UNROLL for (int i = 0; i < 4; i++) {
    const Half2 other = shuffle_xor(own.at[i], 16);
    f.at[i] = lane_group() ? other : own.at[i];
    f.at[4 + i] = lane_group() ? own.at[i] : other;
  }
#else
  UNROLL for (int i = 0; i < FRAGMENT_WORDS; i++) {
    // Select between values: selecting between addresses would force own into scratch memory.
    const Half2 low = own.at[i];
    const Half2 high = own.at[4 - FRAGMENT_WORDS + i];
    f.at[i] = lane_group() < 2 ? low : high;
  }
#endif
  return f;
}

struct AccumFragment {
  static constexpr int ROWS = 1, COLUMNS = 16 / LANE_GROUPS, FIRST_MASK = 16, LAST_MASK = WAVEFRONT / 2;
  Array<float, COLUMNS> accumulators;

  static DEVICE int row(int) { return matrix_row(); }
  static DEVICE int column(int c) { return ARCH == 1100 ? 2 * c + lane_group() : COLUMNS * lane_group() + c; }
  DEVICE float& at(int, int c) { return accumulators.at[c]; }

  // The instructions give each lane a column of the result, so the operands are swapped to compute the transpose.
  DEVICE void accumulate(const OperandFragment& left, const OperandFragment& right) {
    typedef _Float16 Halves __attribute__((vector_size(sizeof(OperandFragment))));
    typedef float Floats __attribute__((vector_size(4 * COLUMNS)));
    const Halves a = __builtin_bit_cast(Halves, right);
    const Halves b = __builtin_bit_cast(Halves, left);
    Floats c = __builtin_bit_cast(Floats, accumulators);
#if ARCH == 1100
    c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c);
#elif ARCH == 1200
    c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c);
#else
    c = __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0);
#endif
    UNROLL for (int i = 0; i < COLUMNS; i++) accumulators.at[i] = c[i];
  }

  DEVICE OperandFragment to_operand() const {
    Array<Half2, COLUMNS / 2> own;
    UNROLL for (int i = 0; i < COLUMNS / 2; i++) own.at[i] = to_half2(accumulators.at[2 * i], accumulators.at[2 * i + 1]);
#if ARCH == 1100
    return gather_fragment(own);
#else
    return own;
#endif
  }
  // The column that to_operand puts in a lane's element i.
  static DEVICE int operand_column(int i) { return ARCH == 1100 ? i % 8 * 2 + i / 8 : column(i); }

  DEVICE void store_row(int, float* out) const { UNROLL for (int c = 0; c < COLUMNS; c++) out[column(c)] = accumulators.at[c]; }
};

template <int STRIDE>
struct SmemTile {
  const Uint4* first;

  DEVICE OperandFragment load_a(int row, int vector) const { return load_fragment(first + matrix_row() * STRIDE + (row * STRIDE + vector), 1); }
  DEVICE OperandFragment load_b(int row, int vector) const { return load_a(row, vector); }

  DEVICE OperandFragment load_b_transposed(int row, int vector) const {
    const _Float16* column = (const _Float16*)(first + (row * STRIDE + vector)) + matrix_row();
    auto half = [=](int i) { return column[AccumFragment::operand_column(i) * 8 * STRIDE]; };
    OperandFragment f;
    UNROLL for (int i = 0; i < FRAGMENT_WORDS; i++) f.at[i] = __builtin_bit_cast(Half2, HalfPair{half(2 * i), half(2 * i + 1)});
    return f;
  }
};

// ---- Weight tiles. Eight adjacent lanes load one cache line.

constexpr int QUARTER_LANE_STRIDE = 8;

DEVICE int quarter() { return wave_lane() / 8 % 4; }
DEVICE int tile_row() { return wave_lane() % 8; }

struct LaneDotProducts {
  float accumulators[2];

  static DEVICE const Uint4* select_source(const Uint4* own, const Uint4*) { return own; }

  DEVICE LaneDotProducts(float start) : accumulators{start, start} {}
  DEVICE float result(int row) const { return accumulators[row]; }

  DEVICE void accumulate(const Half2* row0, const Half2* row1, Uint4 x) {
    UNROLL for (int i = 0; i < 4; i++) {
      accumulators[0] = half2_dot(row0[i], x.at[i], accumulators[0]);
      accumulators[1] = half2_dot(row1[i], x.at[i], accumulators[1]);
    }
  }
};

template <OperandType TYPE, int TILE_M>
struct WarpTileAccumulator {
  static_assert(TYPE == OperandType::F16, "only F16 operands are implemented for AMD GPUs");
  static constexpr int FRAGMENTS = (TILE_M + 15) / 16;
  AccumFragment accumulators[FRAGMENTS];

  static DEVICE int lane_m(int fragment) { return (16 * fragment + matrix_row()) % TILE_M; }
  static DEVICE int lane_quarter() { return 0; }

  // Each lane holds one quarter of two rows. An exchange with the lane 8 away gives it two quarters
  // of one row: the even quarter goes into one MMA, and the odd quarter into another.
  DEVICE void accumulate(const Uint4& first, const Uint4& second, const Uint4* const (&x)[FRAGMENTS], int offset) {
    constexpr int LOW_EIGHT = 0x3, HIGH_EIGHT = 0xc;
    Uint4 quarters[2];
    UNROLL for (int i = 0; i < 4; i++) {
      const Uint4& step = i < 2 ? first : second;
      const Half2 top = step.at[i % 2 * 2];
      const Half2 bottom = step.at[i % 2 * 2 + 1];
      quarters[0].at[i] = dpp_move<ROTATE_ROW + 8, HIGH_EIGHT>(top, bottom);
      quarters[1].at[i] = dpp_move<ROTATE_ROW + 8, LOW_EIGHT>(bottom, top);
    }
    UNROLL for (int odd = 0; odd < 2; odd++) {
      const OperandFragment weights = gather_fragment(quarters[odd]);
      UNROLL for (int fragment = 0; fragment < FRAGMENTS; fragment++) accumulators[fragment].accumulate(weights, load_fragment(x[fragment] + offset + odd, 2));
    }
    load_schedule_barrier();
  }

  DEVICE void store(float* out) const {
    UNROLL for (int fragment = 0; fragment < FRAGMENTS; fragment++)
      UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++)
        if (const int m = 16 * fragment + AccumFragment::column(c); m < TILE_M) out[m * 16 + matrix_row()] = accumulators[fragment].accumulators.at[c];
  }
};

// Included in every kernel: step accessors, block-wide loops and reductions.
// step.go prints PAGE_TOKENS, StepHeader, Token, Sequence, Output and ArgumentsHeader before this file.

constexpr float LOG2E = 1.44269504088896341f;

CONSTEXPR int ceil_div(int a, int b) { return (a + b - 1) / b; }
CONSTEXPR int round_up(int a, int b) { return ceil_div(a, b) * b; }
CONSTEXPR int min_of(int a, int b) { return a < b ? a : b; }
CONSTEXPR int max_of(int a, int b) { return a > b ? a : b; }

DEVICE float minus_infinity() { return as_float(0xff800000); }
DEVICE int thread_id() { return assume_below(thread_idx_x(), THREADS); }
DEVICE int lane_id() { return (u32)thread_id() % WARP; }
DEVICE int warp_id() { return assume_below(warp_uniform(thread_id() / WARP), THREADS / WARP); }
DEVICE float low_half(Half2 h) { return from_half(h); }
DEVICE float high_half(Half2 h) { return from_half(h >> 16); }
DEVICE float shuffle_xor(float x, int mask) { return as_float(shuffle_xor(as_bits(x), mask)); }
DEVICE u64 shuffle_xor(u64 x, int mask) { return (u64)shuffle_xor((u32)(x >> 32), mask) << 32 | shuffle_xor((u32)x, mask); }

// The inverses of pack_operands.
template <OperandType TYPE>
DEVICE float low_operand(Half2 pair) { return TYPE == OperandType::F16 ? low_half(pair) : as_float(pair << 16); }
template <OperandType TYPE>
DEVICE float high_operand(Half2 pair) { return TYPE == OperandType::F16 ? high_half(pair) : as_float(pair & ~0xffffu); }

// Asserts 16-byte alignment, so that the compiler can vectorize loads and stores.
template <class T>
DEVICE T* aligned(void* p) { return (T*)__builtin_assume_aligned(p, 16); }

// ---- Readers. A reader is a function from an element index to the element, and a matrix reader is a
// function from a row index to that row's reader. Fused producers are passed to kernels as readers.

template <class T>
DEVICE auto array_reader(const T* p) { return [p](int i) { return p[i]; }; }

template <class T, int SIZE>
DEVICE T* row_pointer(void* base /* [rows, SIZE] */, int row) {
  T* p = (T*)base + (u64)row * SIZE;
  return SIZE % 4 == 0 ? aligned<T>(p) : p;
}

// The reader of a row in memory. It is a distinct type so that load_float4 can vectorize.
template <class T, int SIZE>
struct RowReader {
  const T* data;  // [SIZE]
  DEVICE T operator()(int i) const { return data[i]; }
};

template <class T, int SIZE>
DEVICE auto matrix_reader(void* base /* [rows, SIZE] */) {
  return [base](int row) { return RowReader<T, SIZE>{row_pointer<T, SIZE>(base, row)}; };
}

// Returns a function that gives x for every index.
template <class X>
DEVICE auto broadcast(X x) { return [x](int) { return x; }; }

// ---- The step: the batch's metadata, in the layout that step.go declares

struct Step : StepHeader {
  DEVICE const int* words(int offset) const { return (const int*)this + offset; }
  DEVICE Token token(int row) const { return ((const Token*)(this + 1))[row]; }
  DEVICE Sequence sequence(int i) const { return ((const Sequence*)words(sequences_offset))[i]; }
  DEVICE int page(const Sequence& sequence, int page_table, int position) const {
    return words(sequence.page_table_offsets[page_table])[(u32)position / PAGE_TOKENS];
  }
  DEVICE Output output(int row) const { return ((const Output*)words(outputs_offset))[row]; }
};

// A kernel's only parameter.
template <int POINTER_COUNT>
struct Arguments {
  ArgumentsHeader header;
  char* pointers[POINTER_COUNT];

  // Waits for the previous kernel (grid_dependency_wait), and records the time when profiling.
  DEVICE void wait_for_inputs() const {
    grid_dependency_wait();
    if (header.timestamp && thread_id() + block_idx_x() + block_idx_y() == 0) *header.timestamp = read_timer_ns();
  }
};

// A tile of one sequence's rows in a ragged batch.
struct SequenceTile {
  Sequence sequence;
  int start;  // the first row, relative to the sequence; negative if the tile does not exist
};

// Partitions each sequence's rows into tiles, and returns the tile with the given index.
template <int ROWS_PER_TOKEN,  // for attention, the query heads that share a KV head
          int TILE_ROWS        // rows per tile
          >
DEVICE SequenceTile find_sequence_tile(const Step& step, int index) {
  constexpr int TILES_PER_TOKEN = ceil_div(ROWS_PER_TOKEN, TILE_ROWS);
  if (step.token_count == step.sequence_count) {  // decode: one token per sequence
    const int i = index / TILES_PER_TOKEN;
    if (i < step.sequence_count) return {step.sequence(i), index % TILES_PER_TOKEN * TILE_ROWS};
  } else {
    for (int i = 0; i < step.sequence_count; i++) {
      const Sequence sequence = step.sequence(i);
      const int tile_count = ceil_div(sequence.token_count * ROWS_PER_TOKEN, TILE_ROWS);
      if (index < tile_count) return {sequence, index * TILE_ROWS};
      index -= tile_count;
    }
  }
  return {{}, -1};
}

// ---- Loops

// A block-stride loop: calls f(i) for each i in [0, N).
template <int N, class F>
DEVICE void block_for(F f) {
  constexpr int ITERATIONS = N / THREADS;
  _Pragma("unroll 4") for (int iteration = 0; iteration < ITERATIONS; iteration++) f(iteration * THREADS + thread_id());
  if (thread_id() < N % THREADS) f(ITERATIONS * THREADS + thread_id());
}

// The same over all blocks with this x index and a y index of at least FIRST_Y.
template <int N, int FIRST_Y, class F>
DEVICE void grid_y_for(F f) {
  for (int i = (block_idx_y() - FIRST_Y) * THREADS + thread_id(); i < N; i += (grid_dim_y() - FIRST_Y) * THREADS) f(i);
}

// Copies N 16-byte vectors to shared memory. load(i, to) starts the copy of vector i, and destination(i) is its
// address. Without cp.async, a batch of loads is issued to registers before the first is stored.
template <int N, class Destination, class Load>
DEVICE void block_copy(Destination destination, Load load) {
  if constexpr (REGISTER_COPY_BATCH == 0) {
    block_for<N>([&](int i) { load(i, destination(i)); });
  } else {
    constexpr int ITERATIONS = ceil_div(N, THREADS);
    constexpr int BATCH = ceil_div(ITERATIONS, ceil_div(ITERATIONS, max_of(REGISTER_COPY_BATCH, 1)));
    NO_UNROLL for (int iteration = 0; iteration < ITERATIONS; iteration += BATCH) {
      Uint4 staged[BATCH];
      auto index = [&](int b) { return (iteration + b) * THREADS + thread_id(); };
      UNROLL for (int b = 0; b < BATCH; b++) load(min_of(index(b), N - 1), staged + b);
      load_schedule_barrier();
      UNROLL for (int b = 0; b < BATCH; b++)
        if (N % (BATCH * THREADS) == 0 || index(b) < N) cp_async(destination(index(b)), staged + b);
    }
  }
}

// Starts copying WORDS 32-bit words to shared memory. Both buffers are padded to a multiple of 16 bytes.
template <int WORDS>
DEVICE void copy_to_shared(void* to, const void* from) {
  block_copy<ceil_div(WORDS, 4)>([&](int i) { return (Uint4*)to + i; }, [&](int i, Uint4* address) { cp_async(address, (const Uint4*)from + i); });
}

// Calls f(element, column) for this lane's elements of its row r in a [16, 16 N] accumulator tile.
template <int N, class F>
DEVICE void for_each_in_row(AccumFragment (&fragments)[N], int r, F f) {
  UNROLL for (int n = 0; n < N; n++)
    UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++) f(fragments[n].at(r, c), 16 * n + AccumFragment::column(c));
}

// Returns elements [i, i + 4), where i is a multiple of 4. From a row in memory this is one load.
template <class X>
DEVICE Float4 load_float4(X x, int i) { return {x(i), x(i + 1), x(i + 2), x(i + 3)}; }
template <int SIZE>
DEVICE Float4 load_float4(RowReader<float, SIZE> x, int i) {
  if constexpr (SIZE % 4 == 0) return *(const Float4*)(x.data + i);
  return {x(i), x(i + 1), x(i + 2), x(i + 3)};
}

// Returns elements [k, k + 4) of the vector that starts at x(start), with zeros past its end.
template <int K,         // the vector's length; start is a multiple of it
          int PADDED_K,  // the exclusive bound on k
          class X>
DEVICE Float4 load_float4_padded(X x, int start, int k) {
  Float4 values = {};
  if (K % 4 == 0) {
    if (K == PADDED_K || k < K) values = load_float4(x, start + k);
  } else {
    UNROLL for (int i = 0; i < 4; i++) if (k + i < K) values.at[i] = x(start + k + i);
  }
  return values;
}

// ---- Reductions

struct Sum {
  typedef float Value;
  static DEVICE float identity() { return 0; }
  static DEVICE float apply(float a, float b) { return a + b; }
};

struct Max {
  typedef float Value;
  static DEVICE float identity() { return minus_infinity(); }
  static DEVICE float apply(float a, float b) { return fmaxf(a, b); }
};

struct MaxKey {
  typedef u64 Value;
  static DEVICE u64 identity() { return 0; }
  static DEVICE u64 apply(u64 a, u64 b) { return a > b ? a : b; }
};

// A butterfly all-reduce over each group of LANES adjacent lanes.
template <class Op, int LANES = WARP>
DEVICE typename Op::Value warp_reduce(typename Op::Value x) {
  UNROLL for (int mask = LANES / 2; mask > 0; mask /= 2) x = Op::apply(x, shuffle_xor(x, mask));
  return x;
}

// An all-reduce over the lanes that share a row of an AccumFragment.
template <class Op>
DEVICE float fragment_row_reduce(float x) {
  UNROLL for (int mask = AccumFragment::LAST_MASK; mask >= AccumFragment::FIRST_MASK; mask /= 2) x = Op::apply(x, shuffle_xor(x, mask));
  return x;
}

// An all-reduce over the block. scratch is in use until the next sync_block.
template <class Op>
DEVICE typename Op::Value block_reduce(typename Op::Value x, typename Op::Value* scratch /* [warps] */) {
  x = warp_reduce<Op>(x);
  if (lane_id() == 0) scratch[thread_id() / WARP] = x;
  sync_block();
  x = scratch[0];
  UNROLL for (int warp = 1; warp < THREADS / WARP; warp++) x = Op::apply(x, scratch[warp]);
  return x;
}

// Maps a float to an unsigned integer with the same order. NaN sorts as minus infinity, and -0 equals +0.
DEVICE u32 sort_key(float x) {
  const u32 bits = as_bits(fmaxf(x, minus_infinity()) + 0.0f);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

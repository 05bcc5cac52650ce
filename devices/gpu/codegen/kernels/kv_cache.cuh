// The paged KV cache.

enum class KVType { F32, F16, Q8_0 };

// A page, and a position within it.
struct KVSlot {
  u32 index;
  static DEVICE KVSlot at(int page, int position) { return {(u32)page * PAGE_TOKENS + (u32)position % PAGE_TOKENS}; }
  DEVICE int page() const { return index / PAGE_TOKENS; }
  DEVICE int position() const { return index % PAGE_TOKENS; }
};

// One layer's keys or values. Each page holds [Heads, PAGE_ROWS, HeadDim] elements of this layer. For Q8_0
// these are the codes, and the F16 scales [Heads, PAGE_ROWS, HeadDim / 32] follow them. A compressed cache
// has one row for BlockTokens tokens, at the position of the last of them.
template <class Layout>  // kvCacheLayout in kv_cache.go
struct PagedKVCache {
  static constexpr KVType TYPE = Layout::Type;
  static constexpr int HEADS = Layout::Heads, HEAD_DIM = Layout::HeadDim;
  static constexpr int BLOCK_TOKENS = Layout::BlockTokens, PAGE_ROWS = max_of(1, PAGE_TOKENS / BLOCK_TOKENS);
  static constexpr int ELEMENT_BYTES = TYPE == KVType::F32 ? 4 : TYPE == KVType::F16 ? 2 : 1;
  static constexpr u64 PAGE_STRIDE = Layout::PageStrideBytes;
  char* base;  // this layer's part of page 0

  static DEVICE int row_index(int head, int position) { return head * PAGE_ROWS + position % PAGE_TOKENS / BLOCK_TOKENS; }
  // Returns the [HEAD_DIM] elements of one head at one position.
  template <class T>
  DEVICE T* row(int page, int head, int position) const {
    return (T*)(base + page * PAGE_STRIDE) + row_index(head, position) * HEAD_DIM;
  }
  // Returns that row's [HEAD_DIM / 32] Q8_0 scales.
  DEVICE u16* scales(int page, int head, int position) const {
    return (u16*)row<char>(page, HEADS, 0) + row_index(head, position) * (HEAD_DIM / 32);
  }

  // Writes one token's keys or values. x reads [HEADS, HEAD_DIM].
  template <class X>
  DEVICE void append(int page, int position, X x) const {
    if ((position + 1) % BLOCK_TOKENS != 0) return;
    block_for<HEADS * HEAD_DIM>([&](int i) {
      const int head = i / HEAD_DIM;
      const int column = i % HEAD_DIM;
      const float value = x(i);
      if constexpr (TYPE == KVType::F32) {
        row<float>(page, head, position)[column] = value;
      } else if constexpr (TYPE == KVType::F16) {
        row<u16>(page, head, position)[column] = to_half2(value, 0);
      } else {
        // fmaxf drops a NaN; the sum of value * 0 propagates it into the scale.
        const float scale = warp_reduce<Max>(fabsf(value)) / 127 + warp_reduce<Sum>(value * 0);
        row<signed char>(page, head, position)[column] = scale > 0 ? (int)roundf(value / scale) : 0;
        if (lane_id() == 0) scales(page, head, position)[column / 32] = to_half2(scale, 0);
      }
    });
  }

  DEVICE float element(int page, int head, int position, int column) const {
    if constexpr (TYPE == KVType::F32) return row<float>(page, head, position)[column];
    if constexpr (TYPE == KVType::F16) return from_half(row<u16>(page, head, position)[column]);
    return row<signed char>(page, head, position)[column] * from_half(scales(page, head, position)[column / 32]);
  }

  // Starts loading columns [column, column + 8) into shared memory as F16, or zeros if valid is false.
  DEVICE void load_vector_async(Uint4* to, int page, int head, int position, int column, bool valid) const {
    if constexpr (TYPE == KVType::F16 && HEAD_DIM % 8 == 0) {
      cp_async(to, row<u16>(page, head, position) + min_of(column, HEAD_DIM - 8), valid);
    } else if constexpr (TYPE == KVType::Q8_0) {
      const Uint2 codes = valid ? *(const Uint2*)(row<char>(page, head, position) + column) : Uint2{};
      const Half2 scale = valid ? scales(page, head, position)[column / 32] * 0x10001u : 0;
      Uint4 values;
      UNROLL for (int i = 0; i < 4; i++) {
        const Half2 biased = byte_perm(codes.at[i / 2] ^ 0x80808080, 0x64646464, i % 2 ? 0x4342 : 0x4140);  // code + 1152
        values.at[i] = half2_fma(half2_sub(biased, 0x64806480), scale, 0);
      }
      *to = values;
    } else {
      auto at = [&](int i) { return valid && column + i < HEAD_DIM ? element(page, head, position, column + i) : 0; };
      *to = {to_half2(at(0), at(1)), to_half2(at(2), at(3)), to_half2(at(4), at(5)), to_half2(at(6), at(7))};
    }
  }

  // Starts loading one head's rows at the KVSlots locate(row) into shared memory as F16. Eight threads share a row.
  template <int ROWS,
            int COLUMNS,  // the padded head dimension
            int STRIDE,   // of destination's rows
            class Locate>
  DEVICE void gather_rows_async(Uint4* destination /* [ROWS, STRIDE] */, int head, Locate locate) const {
    constexpr int PASS_ROWS = THREADS / 8, PASSES = ceil_div(ROWS, PASS_ROWS);
    const int first_row = thread_id() / 8;
    KVSlot slots[PASSES];
    UNROLL for (int pass = 0; pass < PASSES; pass++) slots[pass] = locate(first_row + pass * PASS_ROWS);
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      const int row = first_row + pass * PASS_ROWS;
      if (ROWS % PASS_ROWS != 0 && row >= ROWS) break;
      UNROLL for (int first = 0; first < COLUMNS / 8; first += 8)
        if (const int vector = first + thread_id() % 8; vector < COLUMNS / 8)
          load_vector_async(destination + row * STRIDE + vector, slots[pass].page(), head, slots[pass].position(), 8 * vector, 8 * vector < HEAD_DIM);
      load_schedule_barrier();
    }
  }

  // Prefetches a page's first token_count rows of one head into L2.
  DEVICE void prefetch(int page, int head, int token_count) const {
    if (HEAD_DIM * ELEMENT_BYTES % 16 == 0) ::prefetch(row<Array<char, ELEMENT_BYTES>>(page, head, 0), token_count * HEAD_DIM * ELEMENT_BYTES);
  }
};

// Shared by the paged attention kernels: masking, the online softmax, and the merge of split-KV results.
// A query row is one head of one token. The query heads of a GQA group share a KV head, so they are tiled
// together. Scores are scaled by log2(e), for exp2.

// The initial row maximum. It is finite, so that a fully masked row gives no NaN.
constexpr float INITIAL_MAX = -1e30f;

// How attention finds its KV rows. A kernel iterates over KV indices, which are positions unless it gathers.
enum class KVAccess {
  Dense,
  Masked,      // dense, but only the blocks in each token's bitmask count
  Gathered,    // the tokens of the selected blocks, then those of the query's incomplete block
  Compressed,  // gathered: the sliding window, which ends at the index RECENT_END, then the selected compressed rows
};

// The mask and the logits transform, as in FlashInfer's attention variants.
template <class Config>  // attentionConfig in attention.go
struct AttentionVariant {
  static constexpr int QUERY_HEADS = Config::QueryHeads, KV_HEADS = Config::Keys::Heads, GROUP_SIZE = QUERY_HEADS / KV_HEADS;  // of GQA
  static constexpr int HEAD_DIM_QK = Config::Keys::HeadDim, HEAD_DIM_VO = Config::OutputHeadDim;
  static constexpr int PAGE_TABLE = Config::PageTable, WINDOW = Config::SlidingWindow;
  static constexpr int BIAS_WIDTH = Config::BiasWidth;
  static constexpr bool MASKED = Config::Access == KVAccess::Masked, COMPRESSED = Config::Access == KVAccess::Compressed;
  static constexpr bool GATHERS = COMPRESSED || Config::Access == KVAccess::Gathered;
  static constexpr int SELECTED_BLOCKS = Config::SelectedBlocks, BLOCK_TOKENS = Config::BlockTokens, MASK_WORDS = Config::MaskWords;
  static constexpr int RECENT_END = round_up(WINDOW, 128);  // so that no KV tile spans both caches
  float scale;
  float soft_cap;      // 0 for none
  const float* sinks;  // [QUERY_HEADS] attention sink logits, or null
  const float* bias;   // [QUERY_HEADS, BIAS_WIDTH]; like sinks, it may have a row for each token
  const int* selection;  // [tokens, SELECTED_BLOCKS] block indices, or with MASKED [tokens, MASK_WORDS]

  // A query at position attends to the KV indices [kv_begin, kv_end).
  static DEVICE int kv_begin(int position) {
    if constexpr (COMPRESSED) return RECENT_END - min_of(WINDOW, position + 1);
    if constexpr (Config::Chunked) return position / WINDOW * WINDOW;
    return WINDOW ? max_of(0, position - WINDOW + 1) : 0;
  }
  static DEVICE int kv_end(const Step& step, int token, int position, int kv_length) {
    if constexpr (Config::SeesSpans) return step.token(token).span_end;
    if constexpr (COMPRESSED) return RECENT_END + selected_count(position);
    if constexpr (GATHERS) return selected_count(position) * BLOCK_TOKENS + (position + 1) % BLOCK_TOKENS;
    return Config::Causal ? position + 1 : WINDOW ? min_of(kv_length, position + WINDOW) : kv_length;
  }

  static DEVICE int visible_blocks(int position) { return (u32)(position + 1) / BLOCK_TOKENS; }
  static DEVICE int selected_count(int position) { return SELECTED_BLOCKS ? min_of(SELECTED_BLOCKS, visible_blocks(position)) : visible_blocks(position); }
  // Returns a token's selected block i; the one after the last is its incomplete block. A token that selects
  // every visible block does not read its selection, which the indexer may have skipped.
  static DEVICE int selected_block(const int* selection, int token, int position, int i) {
    if (selected_count(position) == visible_blocks(position)) return i;
    return i < SELECTED_BLOCKS ? selection[(u64)token * SELECTED_BLOCKS + i] : visible_blocks(position);
  }

  // Returns the slot of a query's KV index kv, which is in [kv_begin, kv_end).
  DEVICE KVSlot locate(const Step& step, const Sequence& sequence, int token, int position, u32 kv) const {
    auto slot_at = [&](int page_table, int kv_position) { return KVSlot::at(step.page(sequence, page_table, kv_position), kv_position); };
    if (!GATHERS) return slot_at(PAGE_TABLE, kv);
    if (!COMPRESSED) return slot_at(PAGE_TABLE, selected_block(selection, token, position, kv / BLOCK_TOKENS) * BLOCK_TOKENS + kv % BLOCK_TOKENS);
    if ((int)kv < RECENT_END) return slot_at(PAGE_TABLE, position + 1 + kv - RECENT_END);
    return slot_at(Config::CompressedPageTable, (selected_block(selection, token, position, kv - RECENT_END) + 1) * BLOCK_TOKENS - 1);
  }

  // Calls f(keys, values) with the caches that hold the KV index kv.
  template <class Keys, class Values, class F>
  static DEVICE void with_caches(Keys keys, Values values, int kv, F f) {
    if constexpr (!COMPRESSED) f(keys, values);
    else if (kv < RECENT_END) f(keys, keys);
    else f(values, values);
  }

  // A score is scale_log2() * (logits_transform(q . k) + bias). The factor is positive, so it can be applied after a maximum.
  DEVICE float scale_log2() const { return LOG2E * (BIAS_WIDTH ? 1 : soft_cap ? soft_cap : scale); }
  DEVICE float logits_transform(float dot) const { return BIAS_WIDTH ? dot * scale : soft_cap ? tanhf(dot * scale / soft_cap) : dot; }

  DEVICE float sink_log2(int token, int head) const { return LOG2E * sinks[(u64)token * Config::SinksTokenStride + head]; }

  // One query row's relative position bias.
  struct RowBias {
    const float* values;  // [BIAS_WIDTH]
    int kv_first;         // the KV position of values[0]
    DEVICE bool overlaps(int kv_begin, int kv_end) const { return BIAS_WIDTH && kv_end > kv_first && kv_begin < kv_first + BIAS_WIDTH; }
    DEVICE float at(int kv) const { return overlaps(kv, kv + 1) ? values[kv - kv_first] : 0; }
  };
  DEVICE RowBias row_bias(int token, int head, int position) const {
    return {bias + (u64)token * Config::BiasTokenStride + head * BIAS_WIDTH, position + Config::BiasStart};
  }
};

// Converts one token's selected blocks to the bitmask of KVAccess::Masked.
template <class Variant>  // AttentionVariant
DEVICE void build_selection_mask(const Step& step, int token, const int* selection, int* mask /* [tokens, MASK_WORDS] */, int* words /* [MASK_WORDS], shared */) {
  const int position = step.token(token).position;
  block_for<Variant::MASK_WORDS>([&](int i) { words[i] = 0; });
  sync_block();
  for (int i = thread_id(); i <= Variant::selected_count(position); i += THREADS) {
    const int kv_block = Variant::selected_block(selection, token, position, i);
    atomic_add(words + kv_block / 32, 1u << kv_block % 32);  // the blocks are distinct, so this is a bitwise or
  }
  sync_block();
  block_for<Variant::MASK_WORDS>([&](int i) { mask[(u64)token * Variant::MASK_WORDS + i] = words[i]; });
}

// Returns the error of rounding x to F16.
DEVICE float f16_residual(float x) { return x - low_half(to_half2(x, 0)); }

// Stores a matrix in shared memory as TERMS F16 terms: its rounded elements, then their errors. Rows are padded by one
// vector. load(row, column) returns four elements.
template <int TERMS, int ROWS, int COLUMNS, class Load>
DEVICE void store_operand_terms(Uint4* destination /* [TERMS, ROWS, COLUMNS / 8 + 1] */, Load load) {
  block_for<ROWS * COLUMNS / 4>([&](int i) {
    const int row = i / (COLUMNS / 4);
    const int quad = i % (COLUMNS / 4);
    Float4 x = load(row, 4 * quad);
    UNROLL for (int term = 0; term < TERMS; term++) {
      ((Uint2*)(destination + (term * ROWS + row) * (COLUMNS / 8 + 1)))[quad] = {to_half2(x.at[0], x.at[1]), to_half2(x.at[2], x.at[3])};
      UNROLL for (int j = 0; j < 4; j++) x.at[j] = f16_residual(x.at[j]);
    }
  });
}

// The online softmax state of one output element over a subset of the KV positions (FlashInfer's state_t).
// The result is output / denominator; both are scaled by 2^-max.
struct AttentionState {
  float max = INITIAL_MAX, denominator = 0, output = 0;

  DEVICE void merge(AttentionState other) {
    const float new_max = fmaxf(max, other.max);
    const float own_scale = fast_exp2(max - new_max);
    const float other_scale = fast_exp2(other.max - new_max);
    *this = {new_max, denominator * own_scale + other.denominator * other_scale, output * own_scale + other.output * other_scale};
  }
};

// One block's query tile and KV range. The grid's x index selects the query tile and the KV head. Its y index
// selects the KV split (Flash-Decoding); with several, blocks write partial states for merge_states.
template <class Variant,   // AttentionVariant
          int TILE_Q,      // query rows per block
          int KV_ALIGNMENT // of each split's first position
          >
struct AttentionTile {
  // Tokens gather different rows, so they cannot share a tile.
  static constexpr int TOKEN_ROWS = Variant::GATHERS ? round_up(Variant::GROUP_SIZE, TILE_Q) : Variant::GROUP_SIZE;
  const Step& step;
  SequenceTile queries;   // the sequence, and the tile's first query row in it
  const int* page_table;  // [pages of the sequence]
  int kv_head, row_count, kv_length;
  int kv_begin, kv_end;  // this block's KV indices

  DEVICE AttentionTile(const Step& step) : step(step) {
    // Under a causal mask the last query tiles have the most work, so they are scheduled first.
    queries = find_sequence_tile<TOKEN_ROWS, TILE_Q>(step, (grid_dim_x() - 1 - block_idx_x()) / Variant::KV_HEADS);
    if (is_empty()) return;
    const Sequence& sequence = queries.sequence;
    page_table = step.words(sequence.page_table_offsets[Variant::PAGE_TABLE]);
    kv_head = block_idx_x() % Variant::KV_HEADS;
    row_count = min_of(TILE_Q, Variant::GATHERS ? Variant::GROUP_SIZE - queries.start % TOKEN_ROWS : sequence.token_count * TOKEN_ROWS - queries.start);
    kv_length = sequence.position + sequence.token_count;
    kv_begin = Variant::kv_begin(position(0)) / KV_ALIGNMENT * KV_ALIGNMENT;
    kv_end = Variant::kv_end(step, token(row_count - 1), position(row_count - 1), kv_length);
    const int split_length = ceil_div(ceil_div(kv_end - kv_begin, KV_ALIGNMENT), grid_dim_y()) * KV_ALIGNMENT;
    kv_begin += block_idx_y() * split_length;
    kv_end = min_of(kv_end, kv_begin + split_length);
  }

  DEVICE bool is_empty() const { return queries.start < 0; }
  // A query row's position in its sequence, its token row in the batch, and its query head.
  DEVICE int position(int row) const { return queries.sequence.position + (queries.start + row) / TOKEN_ROWS; }
  DEVICE int token(int row) const { return queries.sequence.first_token + (queries.start + row) / TOKEN_ROWS; }
  DEVICE int head(int row) const { return kv_head * Variant::GROUP_SIZE + (queries.start + row) % TOKEN_ROWS; }

  // Reports whether KV indices are positions, which is known before the previous kernel completes.
  DEVICE bool is_dense() const {
    return !Variant::GATHERS || (!Variant::COMPRESSED && Variant::visible_blocks(position(0)) <= Variant::SELECTED_BLOCKS);
  }

  // For a gathering tile, returns the slot of the KV index kv. An index that is masked reads the nearest visible row.
  DEVICE KVSlot locate(const Variant& variant, int kv) const {
    const int nearest = max_of(Variant::kv_begin(position(0)), min_of(kv, kv_end - 1));
    return variant.locate(step, queries.sequence, token(0), position(0), nearest);
  }

  // The first split accounts for the head's attention sink.
  DEVICE AttentionState initial_state(const Variant& variant, int row) const {
    return variant.sinks && block_idx_y() == 0 ? AttentionState{variant.sink_log2(token(row), head(row)), 1, 0} : AttentionState{};
  }

  // Returns where a row's output goes. In partials, its max and denominator follow it.
  DEVICE float* output_row(int row, float* out /* [tokens, QUERY_HEADS, HEAD_DIM_VO] */,
                           float* partials /* [tokens, QUERY_HEADS, splits, HEAD_DIM_VO + 2] */) const {
    const u64 index = (u64)token(row) * Variant::QUERY_HEADS + head(row);
    return grid_dim_y() == 1 ? out + index * Variant::HEAD_DIM_VO : partials + (index * grid_dim_y() + block_idx_y()) * (Variant::HEAD_DIM_VO + 2);
  }
};

// The online softmax of one warp's 16 query rows. Each array has an element for each of this lane's rows.
template <class Variant>  // AttentionVariant
struct OnlineSoftmax {
  static constexpr int ROWS = AccumFragment::ROWS;
  int kv_begins[ROWS], kv_ends[ROWS];
  int unmasked_begin, unmasked_end;  // positions that every row of the block attends to
  typename Variant::RowBias biases[ROWS];
  const int* masks[ROWS];  // [MASK_WORDS]
  float row_max[ROWS];
  float row_sum[ROWS] = {};  // over this lane's columns only
  float output_scale[ROWS] = {};

  template <class Tile>
  DEVICE OnlineSoftmax(const Variant& variant, const Tile& tile, int first_row)
      : unmasked_begin(Variant::kv_begin(tile.position(tile.row_count - 1))),
        unmasked_end(min_of(tile.kv_end, Variant::kv_end(tile.step, tile.token(0), tile.position(0), tile.kv_length))) {
    UNROLL for (int r = 0; r < ROWS; r++) {
      const int row = min_of(first_row + AccumFragment::row(r), tile.row_count - 1);
      const int position = tile.position(row);
      masks[r] = variant.selection + (u64)tile.token(row) * Variant::MASK_WORDS;
      biases[r] = variant.row_bias(tile.token(row), tile.head(row), position);
      kv_begins[r] = Variant::kv_begin(position);
      kv_ends[r] = min_of(tile.kv_end, Variant::kv_end(tile.step, tile.token(row), position, tile.kv_length));
      row_max[r] = INITIAL_MAX;
    }
  }

  // kv_first is a multiple of 16, so the bits of one fragment are in one word.
  template <int N>
  DEVICE void apply_selection_mask(AccumFragment (&scores)[N], u32 kv_first) const {
    UNROLL for (int r = 0; r < ROWS; r++)
      UNROLL for (int n = 0; n < N; n++) {
        const u32 first_block = (kv_first + 16 * n) / Variant::BLOCK_TOKENS;
        const u32 bits = (u32)masks[r][first_block / 32] >> first_block % 32;
        UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++)
          if (!(bits & 1u << AccumFragment::column(c) / Variant::BLOCK_TOKENS)) scores[n].at(r, c) = minus_infinity();
      }
  }

  // Replaces S = Q K^T, for the 16 N positions from kv_first on, with the unnormalized probabilities P.
  template <int N>
  DEVICE void update(const Variant& variant, AccumFragment (&scores)[N], int kv_first) {
    UNROLL for (int r = 0; r < ROWS; r++) for_each_in_row(scores, r, [&](float& x, int) { x = variant.logits_transform(x); });
    UNROLL for (int r = 0; r < ROWS; r++)
      if (biases[r].overlaps(kv_first, kv_first + 16 * N)) for_each_in_row(scores, r, [&](float& x, int column) { x += biases[r].at(kv_first + column); });
    if constexpr (Variant::MASKED) apply_selection_mask(scores, kv_first);
    if (kv_first < unmasked_begin || kv_first + 16 * N > unmasked_end)
      UNROLL for (int r = 0; r < ROWS; r++)
        for_each_in_row(scores, r, [&](float& x, int column) {
          if (kv_first + column < kv_begins[r] || kv_first + column >= kv_ends[r]) x = minus_infinity();
        });

    UNROLL for (int r = 0; r < ROWS; r++) {
      float new_max = minus_infinity();
      for_each_in_row(scores, r, [&](float& x, int) { new_max = fmaxf(new_max, x); });
      new_max = fmaxf(row_max[r], variant.scale_log2() * fragment_row_reduce<Max>(new_max));
      output_scale[r] = fast_exp2(row_max[r] - new_max);
      row_max[r] = new_max;
      row_sum[r] *= output_scale[r];
      for_each_in_row(scores, r, [&](float& x, int) {
        x = fast_exp2(variant.scale_log2() * x - new_max);
        row_sum[r] += x;
      });
    }
  }

  // Rescales the output accumulators to the maximum of the last update.
  template <int N>
  DEVICE void rescale(AccumFragment (&output)[N]) const {
    UNROLL for (int r = 0; r < ROWS; r++) for_each_in_row(output, r, [&](float& x, int) { x *= output_scale[r]; });
  }
};

// Merges the KV splits of 32 columns of one query row. The block's warps divide the splits.
template <int HEAD_DIM>
DEVICE void merge_states(const float* partials /* [rows, split_count, HEAD_DIM + 2] */, int split_count, float* out /* [rows, HEAD_DIM] */,
                         u64 row, int first_column, AttentionState* scratch /* [THREADS], shared */) {
  constexpr int WARPS = THREADS / WARP;
  const int column = min_of(first_column + lane_id(), HEAD_DIM - 1);
  AttentionState state;
  for (int first = thread_id() / WARP; first < split_count; first += 4 * WARPS) {
    AttentionState batch[4];
    UNROLL for (int i = 0; i < 4; i++) {
      const int split = first + i * WARPS;
      if (split < split_count) {
        const float* partial = partials + (row * split_count + split) * (HEAD_DIM + 2);
        batch[i] = {partial[HEAD_DIM], partial[HEAD_DIM + 1], partial[column]};
      }
    }
    UNROLL for (int i = 0; i < 4; i++) state.merge(batch[i]);
  }
  scratch[thread_id()] = state;
  sync_block();
  if (thread_id() >= WARP || first_column + thread_id() >= HEAD_DIM) return;
  float max = state.max;
  float denominator = 0;
  float output = 0;
  UNROLL for (int warp = 1; warp < WARPS; warp++) max = fmaxf(max, scratch[warp * WARP + thread_id()].max);
  UNROLL for (int warp = 0; warp < WARPS; warp++) {
    const AttentionState other = scratch[warp * WARP + thread_id()];
    denominator += other.denominator * fast_exp2(other.max - max);
    output += other.output * fast_exp2(other.max - max);
  }
  out[row * HEAD_DIM + column] = output / denominator;
}

// merge_states for prefill, with many rows and few splits: one warp merges a whole row.
template <int HEAD_DIM>
DEVICE void merge_states_per_warp(const float* partials, int split_count, float* out, u64 row) {
  AttentionState states[ceil_div(HEAD_DIM, WARP)];
  for (int split = 0; split < split_count; split++) {
    const float* partial = partials + (row * split_count + split) * (HEAD_DIM + 2);
    UNROLL for (int start = 0; start < HEAD_DIM; start += WARP)
      states[start / WARP].merge({partial[HEAD_DIM], partial[HEAD_DIM + 1], partial[min_of(start + lane_id(), HEAD_DIM - 1)]});
  }
  UNROLL for (int start = 0; start < HEAD_DIM; start += WARP)
    if (start + lane_id() < HEAD_DIM) out[row * HEAD_DIM + start + lane_id()] = states[start / WARP].output / states[start / WARP].denominator;
}

// Attention without tensor cores, one warp per query row: for an F32 KV cache, and for heads too large for FlashAttention.
template <class Variant,  // AttentionVariant
          class Keys,     // PagedKVCache
          class Values    // PagedKVCache
          >
DEVICE void attention_f32(Variant variant, Keys keys, Values values, const Step& step,
                          const float* q /* [tokens, QUERY_HEADS, HEAD_DIM_QK] */, float* out /* [tokens, QUERY_HEADS, HEAD_DIM_VO] */) {
  constexpr int HEADS = Variant::QUERY_HEADS, HEAD_DIM_QK = Variant::HEAD_DIM_QK, HEAD_DIM_VO = Variant::HEAD_DIM_VO;
  constexpr int QK_PER_LANE = ceil_div(HEAD_DIM_QK, WARP), VO_PER_LANE = ceil_div(HEAD_DIM_VO, WARP);
  const SequenceTile tile = find_sequence_tile<HEADS, THREADS / WARP>(step, block_idx_x());
  const Sequence& sequence = tile.sequence;
  const int row = tile.start + warp_id();
  if (tile.start < 0 || row >= sequence.token_count * HEADS) return;
  const int head = row % HEADS;
  const int kv_head = head / Variant::GROUP_SIZE;
  const int position = sequence.position + row / HEADS;
  const int token = sequence.first_token + row / HEADS;
  const auto bias = variant.row_bias(token, head, position);
  const u64 batch_row = (u64)sequence.first_token * HEADS + row;

  float query[QK_PER_LANE] = {};
  float output[VO_PER_LANE] = {};
  UNROLL for (int i = 0; i < QK_PER_LANE; i++)
    if (const int column = i * WARP + lane_id(); column < HEAD_DIM_QK) query[i] = q[batch_row * HEAD_DIM_QK + column];
  float max = variant.sinks ? variant.sink_log2(token, head) : INITIAL_MAX;
  float denominator = variant.sinks ? 1 : 0;
  for (int kv = Variant::kv_begin(position), end = Variant::kv_end(step, token, position, sequence.position + sequence.token_count); kv < end; kv++) {
    const KVSlot slot = variant.locate(step, sequence, token, position, kv);
    Variant::with_caches(keys, values, kv, [&](auto key_cache, auto value_cache) {
      float dot = 0;
      UNROLL for (int i = 0; i < QK_PER_LANE; i++)
        if (const int column = i * WARP + lane_id(); column < HEAD_DIM_QK) dot += query[i] * key_cache.element(slot.page(), kv_head, slot.position(), column);
      const float score = variant.scale_log2() * (variant.logits_transform(warp_reduce<Sum>(dot)) + bias.at(kv));
      const float new_max = fmaxf(max, score);
      const float output_scale = fast_exp2(max - new_max);
      const float probability = fast_exp2(score - new_max);
      max = new_max;
      denominator = denominator * output_scale + probability;
      UNROLL for (int i = 0; i < VO_PER_LANE; i++)
        if (const int column = i * WARP + lane_id(); column < HEAD_DIM_VO)
          output[i] = output[i] * output_scale + probability * value_cache.element(slot.page(), kv_head, slot.position(), column);
    });
  }
  UNROLL for (int i = 0; i < VO_PER_LANE; i++)
    if (const int column = i * WARP + lane_id(); column < HEAD_DIM_VO) out[batch_row * HEAD_DIM_VO + column] = output[i] / denominator;
}

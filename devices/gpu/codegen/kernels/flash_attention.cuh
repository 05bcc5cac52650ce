// FlashAttention with warp-level MMA, for decode and for prefill. attention.cuh has the shared parts. KV tiles are
// pipelined through shared memory as F16. The block's warps are arranged as [WarpsKV, WarpsVO, WarpsQ]: each takes
// 16 query rows, a slice of the output columns, and a slice of each KV tile. With Terms == 2, Q and P are each
// multiplied as a high and a low F16 term, so that only the KV cache is rounded.

template <int TERMS>
DEVICE void accumulate_terms(AccumFragment& accumulator, const OperandFragment (&a)[TERMS], const OperandFragment& b) {
  UNROLL for (int term = 0; term < TERMS; term++) accumulator.accumulate(a[term], b);
}

template <class Config>  // flashAttentionConfig in flash_attention.go
struct FlashAttention {
  typedef AttentionVariant<typename Config::Attention> Variant;
  static constexpr int WARPS_Q = Config::WarpsQ, WARPS_VO = Config::WarpsVO, WARPS_KV = Config::WarpsKV, TERMS = Config::Terms;
  static constexpr bool SHARED_KV = Config::SharedKV;  // V is a prefix of K's columns, as in MLA
  static constexpr int TILE_Q = 16 * WARPS_Q, TILE_KV = Config::TileKV, STAGES = Config::Stages;
  static constexpr int INITIAL_TILES = max_of(STAGES - 1, 1);  // that load before the main loop
  static constexpr int PADDED_QK = round_up(Variant::HEAD_DIM_QK, 16), PADDED_VO = round_up(Variant::HEAD_DIM_VO, 16 * WARPS_VO);
  static constexpr int WARP_TILE_KV = TILE_KV / WARPS_KV, WARP_TILE_VO = PADDED_VO / WARPS_VO;
  static constexpr bool Q_IN_REGISTERS = PADDED_QK <= 128 && TERMS == 1 && WARPS_KV == 1;

  // Shared memory, in 16-byte vectors: Q [TERMS, TILE_Q, QK_STRIDE], then STAGES stages of K [TILE_KV, QK_STRIDE]
  // and V [TILE_KV, V_STRIDE]. Rows are padded by one vector, so that ldmatrix has no bank conflicts.
  static constexpr int QK_STRIDE = PADDED_QK / 8 + 1;
  static constexpr int V_STRIDE = SHARED_KV ? QK_STRIDE : PADDED_VO / 8 + 1;
  static constexpr int Q_SIZE = TERMS * TILE_Q * QK_STRIDE;
  static constexpr int STAGE_SIZE = TILE_KV * (QK_STRIDE + (SHARED_KV ? 0 : V_STRIDE));
  // The epilogue reuses it as floats [WARPS_KV, TILE_Q, STATE_STRIDE]: the output, then the max and the denominator.
  static constexpr int STATE_STRIDE = PADDED_VO + 8;

  const Variant variant;
  const PagedKVCache<typename Config::Attention::Keys> keys;
  const PagedKVCache<typename Config::Attention::Values> values;
  const AttentionTile<Variant, TILE_Q, TILE_KV> tile;

  // Starts loading KV that earlier steps wrote. It can run before the previous kernel completes.
  DEVICE void prefetch(Uint4* shared) const {
    UNROLL for (int i = 0; i < INITIAL_TILES; i++)
      if (is_kv_tile_cached(i)) load_kv_tile_async(shared + Q_SIZE + i * STAGE_SIZE, tile.kv_begin + i * TILE_KV);
    const int page = tile.kv_begin / PAGE_TOKENS + warp_id();
    if (WARPS_Q > 1 || !tile.is_dense() || page * PAGE_TOKENS >= tile.kv_end) return;
    keys.prefetch(tile.page_table[page], tile.kv_head, min_of(PAGE_TOKENS, tile.kv_end - page * PAGE_TOKENS));
    if (!SHARED_KV) values.prefetch(tile.page_table[page], tile.kv_head, min_of(PAGE_TOKENS, tile.kv_end - page * PAGE_TOKENS));
  }
  // Reports whether earlier steps wrote all of the block's KV tile i, so that it does not depend on the previous kernel.
  DEVICE bool is_kv_tile_cached(int i) const { return tile.is_dense() && tile.kv_begin + (i + 1) * TILE_KV <= tile.queries.sequence.position; }

  template <int COLUMNS,  // the padded head dimension
            int STRIDE,   // of destination's rows
            class Cache>
  DEVICE void load_rows_async(Cache cache, Uint4* destination /* [TILE_KV, STRIDE] */, int page, int kv_first) const {
    auto address = [&](int i) { return destination + i / (COLUMNS / 8) * STRIDE + i % (COLUMNS / 8); };
    block_copy<TILE_KV * COLUMNS / 8>(address, [&](int i, Uint4* to) {
      const int row = i / (COLUMNS / 8);
      const int vector = i % (COLUMNS / 8);
      cache.load_vector_async(to, page, tile.kv_head, kv_first + row, 8 * vector,
                              kv_first + row < tile.kv_end && (COLUMNS <= Cache::HEAD_DIM || 8 * vector < Cache::HEAD_DIM));
    });
  }

  DEVICE void load_kv_tile_async(Uint4* stage /* [STAGE_SIZE] */, int kv_first) const {
    if (kv_first >= tile.kv_end) return;
    if constexpr (Variant::GATHERS) {
      auto locate = [&](int row) { return tile.locate(variant, kv_first + row); };
      Variant::with_caches(keys, values, kv_first, [&](auto key_cache, auto value_cache) {
        key_cache.template gather_rows_async<TILE_KV, PADDED_QK, QK_STRIDE>(stage, tile.kv_head, locate);
        if (!SHARED_KV) value_cache.template gather_rows_async<TILE_KV, PADDED_VO, V_STRIDE>(stage + TILE_KV * QK_STRIDE, tile.kv_head, locate);
      });
    } else {
      const int page = tile.page_table[kv_first / PAGE_TOKENS];
      load_rows_async<PADDED_QK, QK_STRIDE>(keys, stage, page, kv_first);
      if (!SHARED_KV) load_rows_async<PADDED_VO, V_STRIDE>(values, stage + TILE_KV * QK_STRIDE, page, kv_first);
    }
  }

  // q(token) reads [QUERY_HEADS, HEAD_DIM_QK]. See AttentionTile::output_row for out and partials.
  template <class Q>
  DEVICE void run(Uint4* shared, Q q, float* out, float* partials) const {
    Uint4* q_shared = shared;
    Uint4* stages = shared + Q_SIZE;
    UNROLL for (int i = 0; i < INITIAL_TILES; i++) {
      if (!is_kv_tile_cached(i)) load_kv_tile_async(stages + i * STAGE_SIZE, tile.kv_begin + i * TILE_KV);
      cp_async_commit_group();
    }
    store_operand_terms<TERMS, TILE_Q, PADDED_QK>(q_shared, [&](int row, int column) {
      return row < tile.row_count ? load_float4_padded<Variant::HEAD_DIM_QK, PADDED_QK>(q(tile.token(row)), tile.head(row) * Variant::HEAD_DIM_QK, column)
                                  : Float4{};
    });

    const int warp = warp_id();
    const int first_row = warp % WARPS_Q * 16;
    const int first_column = warp / WARPS_Q % WARPS_VO * WARP_TILE_VO;
    const int warp_kv = warp / (WARPS_Q * WARPS_VO);
    const SmemTile<QK_STRIDE> q_tile = {q_shared + first_row * QK_STRIDE};
    OperandFragment q_registers[Q_IN_REGISTERS ? PADDED_QK / 16 : 1];
    if constexpr (Q_IN_REGISTERS) {
      sync_block();
      UNROLL for (int k = 0; k < PADDED_QK / 16; k++) q_registers[k] = q_tile.load_a(0, 2 * k);
    }
    OnlineSoftmax<Variant> softmax(variant, tile, first_row);
    AccumFragment output[WARP_TILE_VO / 16] = {};
    NO_UNROLL for (int kv_tile = tile.kv_begin, stage = 0; kv_tile < tile.kv_end; kv_tile += TILE_KV, stage = (u32)(stage + 1) % STAGES) {
      if (STAGES == 1 && kv_tile > tile.kv_begin) {
        sync_block();
        load_kv_tile_async(stages, kv_tile);
        cp_async_commit_group();
      }
      cp_async_wait_group<INITIAL_TILES - 1>();
      sync_block();
      if (STAGES > 1) {
        load_kv_tile_async(stages + (u32)(stage + STAGES - 1) % STAGES * STAGE_SIZE, kv_tile + (STAGES - 1) * TILE_KV);
        cp_async_commit_group();
      }
      const int kv_first = kv_tile + warp_kv * WARP_TILE_KV;
      if (kv_first >= tile.kv_end || first_row >= tile.row_count) continue;

      // S = Q K^T
      const SmemTile<QK_STRIDE> k_tile = {stages + stage * STAGE_SIZE + warp_kv * WARP_TILE_KV * QK_STRIDE};
      AccumFragment scores[WARP_TILE_KV / 16] = {};
      UNROLL for (int k = 0; k < PADDED_QK / 16; k++) {
        OperandFragment query[TERMS];
        UNROLL for (int term = 0; term < TERMS; term++) query[term] = Q_IN_REGISTERS ? q_registers[Q_IN_REGISTERS * k] : q_tile.load_a(term * TILE_Q, 2 * k);
        UNROLL for (int n = 0; n < WARP_TILE_KV / 16; n++) accumulate_terms(scores[n], query, k_tile.load_b(16 * n, 2 * k));
      }
      softmax.update(variant, scores, kv_first);
      softmax.rescale(output);

      // O += P V
      const SmemTile<V_STRIDE> v_tile = {stages + stage * STAGE_SIZE + (SHARED_KV ? 0 : TILE_KV * QK_STRIDE) + warp_kv * WARP_TILE_KV * V_STRIDE + first_column / 8};
      UNROLL for (int k = 0; k < WARP_TILE_KV / 16; k++) {
        OperandFragment probabilities[TERMS];
        UNROLL for (int term = 0; term < TERMS; term++) {
          probabilities[term] = scores[k].to_operand();
          UNROLL for (int r = 0; r < AccumFragment::ROWS; r++)
            UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++) scores[k].at(r, c) = f16_residual(scores[k].at(r, c));
        }
        UNROLL for (int n = 0; n < WARP_TILE_VO / 16; n++) accumulate_terms(output[n], probabilities, v_tile.load_b_transposed(16 * k, 2 * n));
      }
    }

    // Epilogue: the warps' states are merged through shared memory.
    sync_block();
    float* states = (float*)shared;
    UNROLL for (int r = 0; r < AccumFragment::ROWS; r++) {
      float* state = states + (warp_kv * TILE_Q + first_row + AccumFragment::row(r)) * STATE_STRIDE;
      UNROLL for (int n = 0; n < WARP_TILE_VO / 16; n++) output[n].store_row(r, state + first_column + 16 * n);
      const float denominator = fragment_row_reduce<Sum>(softmax.row_sum[r]);
      if (first_column == 0 && AccumFragment::column(0) == 0) {
        state[PADDED_VO] = softmax.row_max[r];
        state[PADDED_VO + 1] = denominator;
      }
    }
    sync_block();
    NO_UNROLL for (int row = warp; row < tile.row_count; row += THREADS / WARP) store_row(states + row * STATE_STRIDE, row, out, partials);
  }

  // Merges one row's WARPS_KV states and stores the result. One warp calls it.
  DEVICE void store_row(const float* states, int row, float* out, float* partials) const {
    constexpr int WARP_STRIDE = TILE_Q * STATE_STRIDE;
    AttentionState merged = tile.initial_state(variant, row);
    UNROLL for (int w = 0; w < WARPS_KV; w++) merged.merge({states[w * WARP_STRIDE + PADDED_VO], states[w * WARP_STRIDE + PADDED_VO + 1], 0});
    const bool normalize = grid_dim_y() == 1;  // otherwise merge_states does
    float scales[WARPS_KV];
    UNROLL for (int w = 0; w < WARPS_KV; w++)
      scales[w] = fast_exp2(states[w * WARP_STRIDE + PADDED_VO] - merged.max) * (normalize ? fast_rcp(merged.denominator) : 1);

    float* result = tile.output_row(row, out, partials);
    UNROLL for (int start = 0; start < Variant::HEAD_DIM_VO; start += WARP)
      if (const int column = start + lane_id(); column < Variant::HEAD_DIM_VO) {
        float sum = 0;
        UNROLL for (int w = 0; w < WARPS_KV; w++) sum += scales[w] * states[w * WARP_STRIDE + column];
        result[column] = sum;
      }
    if (!normalize && lane_id() == 0) {
      result[Variant::HEAD_DIM_VO] = merged.max;
      result[Variant::HEAD_DIM_VO + 1] = merged.denominator;
    }
  }
};

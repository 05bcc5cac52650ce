// FlashAttention for prefill on Hopper, with WGMMA. attention.cuh has the shared parts. A block is two warpgroups,
// each with 64 query rows. If the output accumulators would not fit in registers, SplitHeadDim makes the
// warpgroups share 64 rows: each then takes half of the QK head dimension and half of the output columns.
//
// An iteration issues S = Q K^T for one KV tile and O += P V for the previous tile, then runs the softmax.
// Without SplitHeadDim the warpgroups run half an iteration apart (FlashAttention-3's ping-pong schedule), so that
// one's WGMMAs overlap the other's softmax. Warpgroup 0, which leads, then loads the KV tiles for both.
template <class Config>  // wgmmaAttentionConfig in flash_attention_wgmma.go
struct WgmmaAttention {
  typedef AttentionVariant<typename Config::Attention> Variant;
  static constexpr bool SHARED_KV = Config::SharedKV;  // V is a prefix of K's columns, as in MLA
  static constexpr bool SPLIT_DIM = Config::SplitHeadDim;
  static constexpr int TILE_Q = SPLIT_DIM ? 64 : 128, TILE_KV = Config::TileKV;
  static constexpr int LOADER_THREADS = SPLIT_DIM ? THREADS : THREADS / 2;
  // Q, K and V are stored as subtiles of 64 columns, each with the 128-byte swizzle.
  static constexpr int QK_SUBTILES = ceil_div(Variant::HEAD_DIM_QK, 64);
  static constexpr int QK_K_BLOCKS = ceil_div(Variant::HEAD_DIM_QK, 16 << SPLIT_DIM);  // per warpgroup
  static constexpr int O_SUBTILES = ceil_div(Variant::HEAD_DIM_VO, 64 << SPLIT_DIM);   // per warpgroup
  static constexpr int V_SUBTILES = O_SUBTILES << SPLIT_DIM;

  // Shared memory, in 16-byte vectors: Q, the K stages, two V stages, and the score exchange buffer.
  // With SHARED_KV a K tile is read as V one iteration later, so it needs a third stage.
  static constexpr int KV_SUBTILE_SIZE = 8 * TILE_KV;
  static constexpr int K_STAGES = 2 + SHARED_KV;
  static constexpr int K_OFFSET = 8 * TILE_Q * QK_SUBTILES;
  static constexpr int V_OFFSET = K_OFFSET + K_STAGES * QK_SUBTILES * KV_SUBTILE_SIZE;
  static constexpr int EXCHANGE_OFFSET = V_OFFSET + (SHARED_KV ? 0 : 2 * V_SUBTILES * KV_SUBTILE_SIZE);

  const Variant variant;
  const PagedKVCache<typename Config::Attention::Keys> keys;
  const PagedKVCache<typename Config::Attention::Values> values;
  const AttentionTile<Variant, TILE_Q, min_of(TILE_KV, PAGE_TOKENS)> tile;
  static_assert(!Variant::GATHERS || (SPLIT_DIM && TILE_KV <= 64), "each thread gathers at most two rows");

  DEVICE int kv_first(int iteration) const { return tile.kv_begin + iteration * TILE_KV; }
  static DEVICE Uint4* k_stage(Uint4* shared, int iteration) { return shared + K_OFFSET + iteration % K_STAGES * QK_SUBTILES * KV_SUBTILE_SIZE; }
  static DEVICE Uint4* v_stage(Uint4* shared, int iteration) {
    return SHARED_KV ? k_stage(shared, iteration) : shared + V_OFFSET + iteration % 2 * V_SUBTILES * KV_SUBTILE_SIZE;
  }

  // Calls f(row, column, swizzled address) for this thread's 16-byte vectors of a tile.
  template <int SUBTILES,      // of 64 columns
            int ROWS,          // per subtile
            int THREAD_COUNT,  // that share the work
            class F>
  static DEVICE void for_each_vector(Uint4* subtiles /* [SUBTILES, ROWS, 8] */, F f) {
    const int row = thread_id() / 8;
    const int vector = thread_id() % 8;
    UNROLL for (int first = 0; first < ROWS; first += THREAD_COUNT / 8)
      UNROLL for (int subtile = 0; subtile < SUBTILES; subtile++)
        f(first + row, 64 * subtile + 8 * vector, subtiles + 8 * (subtile * ROWS + first) + (8 * row + (vector ^ row % 8)));
  }

  // Returns the first and the last page of a KV tile. When gathering, returns the KVSlot indices of this thread's rows.
  DEVICE Array<int, 2> load_page_ids(int iteration) const {
    if constexpr (Variant::GATHERS) {
      auto slot = [&](int first) { return (int)tile.locate(variant, kv_first(iteration) + first + thread_id() / 8).index; };
      return {slot(0), slot(TILE_KV - THREADS / 8)};
    }
    auto page = [&](int row) { return tile.page_table[(u32)min_of(kv_first(iteration) + row, tile.kv_end - 1) / PAGE_TOKENS]; };
    return {page(0), page(TILE_KV > PAGE_TOKENS ? PAGE_TOKENS : 0)};
  }

  template <int SUBTILES, class Cache>
  DEVICE void load_tile_async(Cache cache, Uint4* stage /* [SUBTILES, TILE_KV, 8] */, int iteration, Array<int, 2> pages) const {
    const int first = kv_first(iteration);
    if (first >= tile.kv_end || warp_id() >= LOADER_THREADS / WARP) return;
    for_each_vector<SUBTILES, TILE_KV, LOADER_THREADS>(stage, [&](int row, int column, Uint4* address) {
      const bool is_in_head = 64 * SUBTILES <= Cache::HEAD_DIM || column < Cache::HEAD_DIM;
      if constexpr (Variant::GATHERS) {
        const KVSlot slot = {(u32)(row < THREADS / 8 ? pages.at[0] : pages.at[1])};
        cache.load_vector_async(address, slot.page(), tile.kv_head, slot.position(), column, is_in_head);
      } else {
        cache.load_vector_async(address, row < PAGE_TOKENS ? pages.at[0] : pages.at[1], tile.kv_head, TILE_KV < PAGE_TOKENS ? first + row : row, column,
                                row < tile.kv_end - first && is_in_head);
      }
    });
  }
  DEVICE void load_keys_async(Uint4* shared, int iteration, Array<int, 2> pages) const {
    Variant::with_caches(keys, values, kv_first(iteration), [&](auto cache, auto) { load_tile_async<QK_SUBTILES>(cache, k_stage(shared, iteration), iteration, pages); });
  }
  DEVICE void load_values_async(Uint4* shared, int iteration, Array<int, 2> pages) const {
    Variant::with_caches(keys, values, kv_first(iteration), [&](auto, auto cache) { load_tile_async<V_SUBTILES>(cache, v_stage(shared, iteration), iteration, pages); });
  }

  template <int N>
  static DEVICE void fence_fragments(AccumFragment (&fragments)[N]) {
    UNROLL for (int n = 0; n < N; n++) {
      fence_operand(fragments[n].halves[0]);
      fence_operand(fragments[n].halves[1]);
    }
  }

  // Issues S = Q K^T.
  DEVICE void issue_qk(AccumFragment (&scores)[TILE_KV / 16], Uint4* shared, int warpgroup, int iteration) const {
    wgmma_fence();
    UNROLL for (int i = 0; i < QK_K_BLOCKS; i++) {
      // With SPLIT_DIM the warpgroups take alternate k blocks.
      const int subtile = (i << SPLIT_DIM) / 4;
      const int k_block = (i << SPLIT_DIM) % 4 + SPLIT_DIM * warpgroup;
      const Uint4* q_tile = shared + 8 * (subtile * TILE_Q + !SPLIT_DIM * warpgroup * 64);
      const Uint4* k_tile = k_stage(shared, iteration) + subtile * KV_SUBTILE_SIZE;
      if (i == 0) wgmma_ss<TILE_KV, false>(scores[0].halves, q_tile, k_tile, k_block);
      if (i > 0) wgmma_ss<TILE_KV, true>(scores[0].halves, q_tile, k_tile, k_block);
    }
    wgmma_commit_group();
  }

  // Issues O += P V.
  DEVICE void issue_pv(AccumFragment (&output)[4 * O_SUBTILES], const OperandFragment (&probabilities)[TILE_KV / 16], Uint4* shared, int warpgroup,
                       int iteration) const {
    constexpr int SUBTILES_PER_MMA = O_SUBTILES % 2 ? 1 : 2;
    const Uint4* v_tile = v_stage(shared, iteration) + SPLIT_DIM * warpgroup * O_SUBTILES * KV_SUBTILE_SIZE;
    fence_fragments(output);
    wgmma_fence();
    UNROLL for (int k_block = 0; k_block < TILE_KV / 16; k_block++)
      UNROLL for (int subtile = 0; subtile < O_SUBTILES; subtile += SUBTILES_PER_MMA)
        wgmma_rs<OperandType::F16, 64 * SUBTILES_PER_MMA, true>(output[4 * subtile].halves, probabilities[k_block], v_tile + subtile * KV_SUBTILE_SIZE,
                                                                k_block, 16 * KV_SUBTILE_SIZE);
    wgmma_commit_group();
  }

  // With SPLIT_DIM, each warpgroup adds the other's partial scores.
  static DEVICE void exchange_scores(AccumFragment (&scores)[TILE_KV / 16], Float4* buffer /* [TILE_KV / 8, THREADS], shared */) {
    UNROLL for (int i = 0; i < TILE_KV / 8; i++) buffer[i * THREADS + thread_id()] = scores[i / 2].halves[i % 2];
    sync_block();
    UNROLL for (int i = 0; i < TILE_KV / 8; i++) {
      const Float4 other = buffer[i * THREADS + (thread_id() ^ THREADS / 2)];
      UNROLL for (int j = 0; j < 4; j++) scores[i / 2].halves[i % 2].at[j] += other.at[j];
    }
  }

  // q(token) reads [QUERY_HEADS, HEAD_DIM_QK]. See AttentionTile::output_row for out and partials.
  template <class Q>
  DEVICE void run(Uint4* shared, Q q, float* out, float* partials) const {
    Array<int, 2> pages = load_page_ids(0);
    Array<int, 2> next_pages = load_page_ids(1);  // loaded one iteration before use
    load_keys_async(shared, 0, pages);
    for_each_vector<QK_SUBTILES, TILE_Q, THREADS>(shared, [&](int row, int column, Uint4* address) {
      const int clamped = min_of(row, tile.row_count - 1);
      UNROLL for (int half = 0; half < 2; half++) {
        const Float4 x =
            load_float4_padded<Variant::HEAD_DIM_QK, 64 * QK_SUBTILES>(q(tile.token(clamped)), tile.head(clamped) * Variant::HEAD_DIM_QK, column + 4 * half);
        ((Uint2*)address)[half] = {to_half2(x.at[0], x.at[1]), to_half2(x.at[2], x.at[3])};
      }
    });

    const int warpgroup = warp_id() / 4;
    const int first_row = 16 * (SPLIT_DIM ? warp_id() % 4 : warp_id());
    OnlineSoftmax<Variant> softmax(variant, tile, first_row);
    AccumFragment output[4 * O_SUBTILES] = {};
    AccumFragment scores[TILE_KV / 16] = {};
    OperandFragment probabilities[TILE_KV / 16];
    // The wait for P V begins the next iteration. If it directly followed the softmax, the compiler would hoist it.
    auto begin_iteration = [&] {
      wgmma_wait_group<0>();
      fence_fragments(output);
      UNROLL for (int k = 0; k < TILE_KV / 16; k++) probabilities[k] = scores[k].to_operand();
      cp_async_wait_all();
      fence_proxy_async();
      sync_block();
    };
    auto run_iteration = [&](int iteration, bool is_first) {
      issue_qk(scores, shared, warpgroup, iteration);
      load_keys_async(shared, iteration + 1, next_pages);
      if (!SHARED_KV) load_values_async(shared, iteration, pages);
      pages = next_pages;
      next_pages = load_page_ids(iteration + 2);
      if (!is_first) {
        softmax.rescale(output);
        issue_pv(output, probabilities, shared, warpgroup, iteration - 1);
      }
      if (SPLIT_DIM && !is_first)
        wgmma_wait_group<1>();
      else
        wgmma_wait_group<0>();
      fence_fragments(scores);
      if (SPLIT_DIM)
        exchange_scores(scores, (Float4*)(shared + EXCHANGE_OFFSET));
      else
        sync_block();
      softmax.update(variant, scores, kv_first(iteration));
    };

    if (tile.kv_begin < tile.kv_end) {
      begin_iteration();
      if (!SPLIT_DIM && warpgroup == 1) sync_block();  // delays it by one barrier, which is half an iteration
      run_iteration(0, true);
      int iteration = 1;
      NO_UNROLL for (; kv_first(iteration) < tile.kv_end; iteration++) {
        begin_iteration();
        run_iteration(iteration, false);
      }
      begin_iteration();
      softmax.rescale(output);
      issue_pv(output, probabilities, shared, warpgroup, iteration - 1);
      wgmma_wait_group<0>();
      fence_fragments(output);
      if (!SPLIT_DIM && warpgroup == 0) sync_block();  // matches warpgroup 1's extra barrier
    }

    // Epilogue
    const int first_column = SPLIT_DIM * warpgroup * 64 * O_SUBTILES;
    UNROLL for (int r = 0; r < AccumFragment::ROWS; r++) {
      const int row = first_row + AccumFragment::row(r);
      const float denominator = fragment_row_reduce<Sum>(softmax.row_sum[r]);
      if (row >= tile.row_count) continue;
      AttentionState merged = tile.initial_state(variant, row);
      merged.merge({softmax.row_max[r], denominator, 0});
      const bool normalize = grid_dim_y() == 1;  // otherwise merge_states does
      const float scale = fast_exp2(softmax.row_max[r] - merged.max) * (normalize ? fast_rcp(merged.denominator) : 1);
      float* result = tile.output_row(row, out, partials);
      for_each_in_row(output, r, [&](float& x, int) { x *= scale; });
      if constexpr (Variant::HEAD_DIM_VO == 64 * V_SUBTILES) {
        UNROLL for (int n = 0; n < 4 * O_SUBTILES; n++) output[n].store_row(r, result + first_column + 16 * n);
      } else {
        for_each_in_row(output, r, [&](float& x, int column) {
          if (first_column + column < Variant::HEAD_DIM_VO) result[first_column + column] = x;
        });
      }
      if (!normalize && first_column + AccumFragment::column(0) == 0) {
        result[Variant::HEAD_DIM_VO] = merged.max;
        result[Variant::HEAD_DIM_VO + 1] = merged.denominator;
      }
    }
  }
};

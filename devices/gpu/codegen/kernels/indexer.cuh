// The select_blocks op, in two kernels: one scores the visible KV blocks of each token, and the other selects the top k.
// A KV block is one row of the indexer's keys. To bound the memory for scores, each pair of launches takes a chunk
// of the step's query tiles, from first_tile on.

// A query tile: up to TileTokens tokens of one sequence.
template <class Config>  // indexerConfig in indexer.go
struct IndexerTile {
  static constexpr int TOKENS = Config::TileTokens, BLOCK_TOKENS = Config::Keys::BlockTokens;
  const SequenceTile queries;
  const int index_in_chunk;

  DEVICE IndexerTile(const Step& step, int first_tile, int index_in_chunk)
      : queries(find_sequence_tile<1, TOKENS>(step, first_tile + index_in_chunk)), index_in_chunk(index_in_chunk) {}

  DEVICE int token_count() const { return queries.start < 0 ? 0 : min_of(TOKENS, queries.sequence.token_count - queries.start); }
  // The token row in the batch, the number of visible KV blocks, and the scores, of the tile's token t.
  DEVICE int token(int t) const { return queries.sequence.first_token + queries.start + t; }
  DEVICE int visible_count(int t) const { return (queries.sequence.position + queries.start + t + 1) / BLOCK_TOKENS; }
  DEVICE float* score_row(float* scores /* [tiles, TOKENS, ScoreStride] */, int t) const {
    return scores + (u64)(index_in_chunk * TOKENS + t) * Config::ScoreStride;
  }

  // The number of KV blocks to score: none if every token selects all that it sees.
  DEVICE int scored_count() const { return visible_count(token_count() - 1) > Config::SelectedBlocks ? visible_count(token_count() - 1) : 0; }
  // The position that locates a KV block in the cache, and its page.
  static DEVICE int last_position(int kv_block) { return (kv_block + 1) * BLOCK_TOKENS - 1; }
  DEVICE int page(const Step& step, int kv_block) const { return step.page(queries.sequence, Config::PageTable, last_position(kv_block)); }
};

// max(0, x) that keeps a NaN.
DEVICE float relu(float x) { return x < 0 ? 0 : x; }

// Scores on the tensor cores. The keys are the rows of the MMA, and the queries its columns: each fragment has
// 16 / TOKENS heads of every token, so that most of the sum over heads is within a lane. The blocks along the grid's
// y axis take turns at the key tiles.
template <class Config>  // indexerMMAConfig in indexer.go
struct IndexerScores {
  typedef typename Config::Indexer Indexer;
  typedef IndexerTile<Indexer> Tile;
  static constexpr int HEADS = Indexer::Heads, HEAD_DIM = Indexer::Keys::HeadDim, TERMS = Config::Terms;
  static constexpr int FRAGMENT_HEADS = 16 / Tile::TOKENS;
  // A warp multiplies WARP_KEY_FRAGMENTS key fragments by WARP_QUERY_FRAGMENTS query fragments at a time.
  static constexpr int WARP_KEY_FRAGMENTS = Config::WarpKeyFragments, WARP_QUERY_FRAGMENTS = Config::WarpQueryFragments;
  static constexpr int QUERY_ROWS = 16 * round_up(ceil_div(HEADS, FRAGMENT_HEADS), WARP_QUERY_FRAGMENTS);
  static constexpr int TILE_KEYS = THREADS / WARP * WARP_KEY_FRAGMENTS * 16;

  // Shared memory, in 16-byte vectors: Q [TERMS, QUERY_ROWS, STRIDE], K [TILE_KEYS, STRIDE] and the F32 weights [QUERY_ROWS].
  static constexpr int PADDED_DIM = round_up(HEAD_DIM, 16), STRIDE = PADDED_DIM / 8 + 1;
  static constexpr int K_OFFSET = TERMS * QUERY_ROWS * STRIDE, WEIGHTS_OFFSET = K_OFFSET + TILE_KEYS * STRIDE;

  const Step& step;
  const PagedKVCache<typename Indexer::Keys> keys;
  const Tile tile;

  static DEVICE int first_key() { return block_idx_y() * TILE_KEYS; }
  // Reports whether earlier steps wrote all of the block's first key tile, so that it does not depend on the previous kernel.
  DEVICE bool first_key_tile_is_cached() const { return Tile::last_position(first_key() + TILE_KEYS - 1) < tile.queries.sequence.position; }
  DEVICE void prefetch(Uint4* shared) const {
    if (first_key_tile_is_cached()) load_keys_async(shared, first_key());
  }

  DEVICE void load_keys_async(Uint4* shared, int first) const {
    const int end = tile.scored_count();
    if (first >= end) return;
    keys.template gather_rows_async<TILE_KEYS, PADDED_DIM, STRIDE>(shared + K_OFFSET, 0, [&](int row) {
      const int kv_block = min_of(first + row, end - 1);
      return KVSlot::at(tile.page(step, kv_block), Tile::last_position(kv_block));
    });
  }

  // q(token) reads [HEADS, HEAD_DIM] and weights(token) reads [HEADS].
  template <class Q, class Weights>
  DEVICE void load_queries(Uint4* shared, Q q, Weights weights) const {
    auto token_of = [&](int row) { return tile.token(min_of(row % 16 / FRAGMENT_HEADS, tile.token_count() - 1)); };
    auto head_of = [](int row) { return row / 16 * FRAGMENT_HEADS + row % FRAGMENT_HEADS; };
    store_operand_terms<TERMS, QUERY_ROWS, PADDED_DIM>(shared, [&](int row, int column) {
      return head_of(row) < HEADS ? load_float4_padded<HEAD_DIM, PADDED_DIM>(q(token_of(row)), head_of(row) * HEAD_DIM, column) : Float4{};
    });
    block_for<QUERY_ROWS>([&](int row) { ((float*)(shared + WEIGHTS_OFFSET))[row] = head_of(row) < HEADS ? weights(token_of(row))(head_of(row)) : 0; });
  }

  // Adds the weighted scores of the query rows from first_row on.
  DEVICE void accumulate_heads(AccumFragment (&sums)[WARP_KEY_FRAGMENTS], const Uint4* shared, int first_row) const {
    const SmemTile<STRIDE> q_tile = {shared + first_row * STRIDE};
    const SmemTile<STRIDE> k_tile = {shared + K_OFFSET + warp_id() * WARP_KEY_FRAGMENTS * 16 * STRIDE};
    AccumFragment dots[WARP_QUERY_FRAGMENTS][WARP_KEY_FRAGMENTS] = {};
    _Pragma("unroll 4") for (int k = 0; k < PADDED_DIM / 16; k++) {
      OperandFragment key[WARP_KEY_FRAGMENTS];
      UNROLL for (int m = 0; m < WARP_KEY_FRAGMENTS; m++) key[m] = k_tile.load_a(16 * m, 2 * k);
      UNROLL for (int n = 0; n < WARP_QUERY_FRAGMENTS; n++)
        UNROLL for (int term = 0; term < TERMS; term++) {
          const OperandFragment query = q_tile.load_b(term * QUERY_ROWS + 16 * n, 2 * k);
          UNROLL for (int m = 0; m < WARP_KEY_FRAGMENTS; m++) dots[n][m].accumulate(key[m], query);
        }
    }
    UNROLL for (int n = 0; n < WARP_QUERY_FRAGMENTS; n++)
      UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++) {
        const float weight = ((const float*)(shared + WEIGHTS_OFFSET))[first_row + 16 * n + AccumFragment::column(c)];
        UNROLL for (int m = 0; m < WARP_KEY_FRAGMENTS; m++)
          UNROLL for (int r = 0; r < AccumFragment::ROWS; r++) sums[m].at(r, c) += weight * relu(dots[n][m].at(r, c));
      }
  }

  // Sums each token's columns, and stores the scores of the 16 KV blocks from first on.
  DEVICE void store_scores(AccumFragment& sums, float* scores, int first) const {
    UNROLL for (int r = 0; r < AccumFragment::ROWS; r++) {
      const int kv_block = first + AccumFragment::row(r);
      auto store = [&](int t, float score) {
        if (kv_block < tile.scored_count()) tile.score_row(scores, t)[kv_block] = score;
      };
      if constexpr (FRAGMENT_HEADS == 1) {
        UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++) store(AccumFragment::column(c), sums.at(r, c));
      } else {
        UNROLL for (int t = 0; t < Tile::TOKENS; t++) {
          float score = 0;
          UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++) score += AccumFragment::column(c) / FRAGMENT_HEADS == t ? sums.at(r, c) : 0;
          score = fragment_row_reduce<Sum>(score);
          if (AccumFragment::column(0) == 0) store(t, score);
        }
      }
    }
  }

  template <class Q, class Weights>
  DEVICE void run(Uint4* shared, Q q, Weights weights, float* scores) const {
    if (first_key() >= tile.scored_count()) return;
    if (!first_key_tile_is_cached()) load_keys_async(shared, first_key());
    load_queries(shared, q, weights);
    NO_UNROLL for (int first = first_key(); first < tile.scored_count(); first += grid_dim_y() * TILE_KEYS) {
      cp_async_wait_all();
      sync_block();
      AccumFragment sums[WARP_KEY_FRAGMENTS] = {};
      NO_UNROLL for (int row = 0; row < QUERY_ROWS; row += 16 * WARP_QUERY_FRAGMENTS) accumulate_heads(sums, shared, row);
      sync_block();
      load_keys_async(shared, first + grid_dim_y() * TILE_KEYS);
      UNROLL for (int m = 0; m < WARP_KEY_FRAGMENTS; m++) store_scores(sums[m], scores, first + 16 * (warp_id() * WARP_KEY_FRAGMENTS + m));
    }
  }
};

// Scores without tensor cores, one warp per KV block: for an F32 KV cache, and for queries too large for IndexerScores.
template <class Config>  // indexerConfig with one token per tile
struct IndexerScoresF32 {
  static constexpr int HEAD_DIM = Config::Keys::HeadDim, WARPS = THREADS / WARP;
  const Step& step;
  const PagedKVCache<typename Config::Keys> keys;
  const IndexerTile<Config> tile;

  DEVICE void prefetch(Uint4*) const {}

  template <class Q, class Weights>
  DEVICE void run(Uint4*, Q q, Weights weights, float* scores) const {
    NO_UNROLL for (int kv_block = block_idx_y() * WARPS + warp_id(); kv_block < tile.scored_count(); kv_block += grid_dim_y() * WARPS) {
      const int page = tile.page(step, kv_block);
      float score = 0;
      NO_UNROLL for (int head = 0; head < Config::Heads; head++) {
        float dot = 0;
        for (int column = lane_id(); column < HEAD_DIM; column += WARP)
          dot += q(tile.token(0))(head * HEAD_DIM + column) * keys.element(page, 0, tile.last_position(kv_block), column);
        score += weights(tile.token(0))(head) * relu(warp_reduce<Sum>(dot));
      }
      if (lane_id() == 0) tile.score_row(scores, 0)[kv_block] = score;
    }
  }
};

// Writes the indices of the top SelectedBlocks scores of the tile's token t, in ascending order.
template <class Config>  // indexerConfig
DEVICE void select_top_blocks(const IndexerTile<Config>& tile, int t, float* scores, int* out /* [tokens, SelectedBlocks] */, RadixSelector* selector) {
  constexpr int K = Config::SelectedBlocks;
  if (t >= tile.token_count()) return;
  const int count = tile.visible_count(t);
  int* selected = out + (u64)tile.token(t) * K;
  if (count <= K) return;  // attention does not read the selection of a token that selects every block

  // Calls f(index, score) for the vectors of four scores that start at first, first + stride and so on, below end.
  const Float4* vectors = (const Float4*)tile.score_row(scores, t);
  auto for_each_score = [&](int first, int end, int stride, auto f) {
    Float4 next = vectors[(u32)min_of(first, count) / 4];
    NO_UNROLL for (int start = first; start < end; start += stride) {
      const Float4 vector = next;
      next = vectors[(u32)min_of(start + stride, count) / 4];
      UNROLL for (int i = 0; i < 4; i++)
        if (start + i < count) f(start + i, vector.at[i]);
    }
  };
  const u64 cutoff = selector->find_cutoff([&](auto f) { for_each_score(4 * thread_id(), count, 4 * THREADS, f); }, 0, K, [](float) { return 1; });

  // Each thread compacts a contiguous range.
  const int range_length = 4 * ceil_div(count, 4 * THREADS);
  auto for_each_selected = [&](auto f) {
    for_each_score(thread_id() * range_length, min_of(count, (thread_id() + 1) * range_length), 4, [&](int index, float score) {
      if (rank_key(index, score) >= cutoff) f(index);
    });
  };
  u32 own_count = 0;
  for_each_selected([&](int) { own_count++; });
  int next = selector->sum_earlier_threads(own_count);
  for_each_selected([&](int index) { selected[next++] = index; });
}

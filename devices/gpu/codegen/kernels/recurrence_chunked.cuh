// A linear recurrence on tensor cores, in chunks of up to 16 tokens (Yang et al., "Gated Delta Networks", 2024;
// Dao and Gu, "Transformers are SSMs", 2024).
//
// Let S be the state before a chunk, g(t) the cumulative decay through token t, and d(t, j) the decay from
// after token j through t. Token t adds u(t) k(t)^T to the state, where
//   u(t) = sum over j of T(t, j) (v(j) - g(j) S k(j))    for the delta rule, whose UT transform is T
//   u(t) = beta(t) v(t)                                 otherwise
//   y(t) = g(t) S q(t) + sum over j of A(t, j) u(j),  A(t, j) = d(t, j) q(t).k(j)
// Neither T nor A depends on S, so the warps are specialized. Each producer warp prepares one chunk of a pipeline
// stage, while each consumer warp advances 16 rows of the state through the previous stage. The state stays
// in F32, and is rounded to F16 only as an MMA operand.
//
// With a decay for each channel, g and d are vectors. The producer then multiplies them into q and k, and the scalars are 1.
template <class Config>  // chunkedRecurrenceConfig in recurrence.go
struct ChunkedRecurrence {
  typedef typename Config::Shape Shape;
  static constexpr int KEY_HEADS = Shape::KeyHeads, KEY_DIM = Shape::KeyDim, HEADS = Shape::ValueHeads, VALUE_DIM = Shape::ValueDim;
  static constexpr int CONSUMER_WARPS = Config::ConsumerWarps, CHUNKS_PER_STAGE = Config::ProducerWarps;
  static constexpr int BLOCKS_PER_HEAD = ceil_div(VALUE_DIM, 16 * CONSUMER_WARPS);
  static constexpr int ROW_SIZE = HEADS * VALUE_DIM;  // of v and of the output
  static constexpr int FRAGMENTS = ceil_div(KEY_DIM, 16);
  static constexpr int STRIDE = 2 * FRAGMENTS + 1;  // of a row of q or k, in 16-byte vectors
  // An additive state is a sum without a bound, so the registers hold a fraction of it, which stays finite in F16.
  static constexpr float STATE_SCALE = Shape::IsDelta ? 1.0f : 1.0f / 16;
  static constexpr bool DECAYS_BY_CHANNEL = Shape::DecayRank == 2;
  struct Chunk {
    Uint4 q[16 * STRIDE];
    Uint4 k[DECAYS_BY_CHANNEL ? 2 : 1][16 * STRIDE];  // the first reads the state, and the last updates it
    Uint4 transform[16 * 3], attention[16 * 3];  // T and A, as [j, t] in F16
    float kk[16][16], qk[16][16];                // dot products, as [t, j]
    float decay[16], beta[16];
    float cumulative_decay[16], decay_to_end[16];  // g(t) and d(15, t)
    int first_token, token_count;
    int checkpoint_slot;  // for the state after the chunk, or negative
    alignas(DECAYS_BY_CHANNEL ? 16 : 4) float channel_decay[DECAYS_BY_CHANNEL ? 16 * FRAGMENTS : 1];  // g(15)
  };

  const Sequence sequence;
  const int head, first_row;
  AccumFragment state[FRAGMENTS] = {};

  DEVICE ChunkedRecurrence(Sequence sequence, int block)
      : sequence(sequence), head(block / BLOCKS_PER_HEAD), first_row(16 * (block % BLOCKS_PER_HEAD * CONSUMER_WARPS + warp_id())) {}

  DEVICE int key_offset() const { return head / Shape::HeadsPerKey % KEY_HEADS * KEY_DIM; }
  DEVICE int end_token() const { return sequence.first_token + sequence.token_count; }

  // Calls f(element, its index in the state) for this thread's elements.
  template <class F>
  DEVICE void for_each_element(F f) {
    UNROLL for (int r = 0; r < AccumFragment::ROWS; r++)
      if (const int row = first_row + AccumFragment::row(r); row < VALUE_DIM)
        for_each_in_row(state, r, [&](float& element, int column) {
          if (KEY_DIM % 16 == 0 || column < KEY_DIM) f(element, (head * VALUE_DIM + row) * KEY_DIM + column);
        });
  }
  DEVICE void store_state(float* to) { for_each_element([&](float& element, int index) { to[index] = element * (1 / STATE_SCALE); }); }

  // Partitions the tokens from next on into one stage's chunks, advances next, and returns this warp's chunk in
  // first and count. A chunk ends at a checkpoint.
  DEVICE void partition_stage(const Step& step, int& next, int& first, int& count) const {
    const int end = end_token();
    u32 has_checkpoint = 0;
    UNROLL for (int i = 0; i < 16 * CHUNKS_PER_STAGE; i += WARP) has_checkpoint |= step.token(min_of(next + i + lane_id(), end - 1)).checkpoint_slot >= 0;
    has_checkpoint = warp_max(has_checkpoint);
    for (int chunk = 0; chunk < CHUNKS_PER_STAGE; chunk++) {
      int length = min_of(16, end - next);
      if (has_checkpoint)
        length = min_of(length, WARP + 1 - (int)warp_max(lane_id() < length && step.token(next + lane_id()).checkpoint_slot >= 0 ? WARP - lane_id() : 0));
      if (chunk == warp_id() - CONSUMER_WARPS) {
        first = next;
        count = length;
      }
      next += length;
    }
  }

  // Converts a chunk's queries or keys to F16. Rows from count on are zero.
  template <class X>
  DEVICE void load_chunk_f16(Uint4* to /* [16, STRIDE] */, X x, int first, int count) const {
    UNROLL for (int start = 0; start < 4 * FRAGMENTS; start += WARP) {
      const int quad = start + lane_id();
      if (quad >= 4 * FRAGMENTS) break;
      UNROLL for (int t = 0; t < 16; t++) {
        const Float4 e = load_float4_padded<KEY_DIM, 16 * FRAGMENTS>(x(first + min_of(t, count - 1)), key_offset(), 4 * quad);
        ((Uint2*)(to + t * STRIDE))[quad] = t < count ? Uint2{to_half2(e.at[0], e.at[1]), to_half2(e.at[2], e.at[3])} : Uint2{};
      }
    }
  }

  static DEVICE void store_dot_products(Chunk& chunk, const AccumFragment& kk, const AccumFragment& qk) {
    UNROLL for (int r = 0; r < AccumFragment::ROWS; r++) {
      if constexpr (Shape::IsDelta) kk.store_row(r, chunk.kk[AccumFragment::row(r)]);
      qk.store_row(r, chunk.qk[AccumFragment::row(r)]);
    }
  }

  // Computes K K^T and Q K^T.
  static DEVICE void compute_dot_products(Chunk& chunk) {
    const SmemTile<STRIDE> queries = {chunk.q}, keys = {chunk.k[0]};
    AccumFragment kk = {}, qk = {};
    UNROLL for (int n = 0; n < FRAGMENTS; n++) {
      const OperandFragment b = keys.load_b(0, 2 * n);
      if constexpr (Shape::IsDelta) kk.accumulate(keys.load_a(0, 2 * n), b);
      qk.accumulate(queries.load_a(0, 2 * n), b);
    }
    store_dot_products(chunk, kk, qk);
  }

  // Adds to the chunk the dot products over 2 WARP channels, for the pairs of tokens whose indices first differ in the
  // bit of value distance. A distance of 0 selects the diagonal.
  static DEVICE void add_dot_products(Chunk& chunk, int first_channel, int distance) {
    const SmemTile<STRIDE> queries = {chunk.q}, later_keys = {chunk.k[0]}, earlier_keys = {chunk.k[1]};
    AccumFragment kk = {}, qk = {};
    sync_warp();
    UNROLL for (int n = 0; n < 2 * WARP / 16; n++) {
      const int vector = first_channel / 8 + 2 * n;
      if (FRAGMENTS % (2 * WARP / 16) != 0 && vector >= 2 * FRAGMENTS) break;
      const OperandFragment b = earlier_keys.load_b(0, vector);
      if (Shape::IsDelta && distance > 0) kk.accumulate(later_keys.load_a(0, vector), b);
      qk.accumulate(queries.load_a(0, vector), b);
    }
    sync_warp();
    UNROLL for (int r = 0; r < AccumFragment::ROWS; r++)
      UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++) {
        const int t = AccumFragment::row(r), j = AccumFragment::column(c);
        if (distance == 0 ? t == j : t > j && (t ^ j) / distance == 1) {
          if (Shape::IsDelta && distance > 0) chunk.kk[t][j] += kk.at(r, c);
          chunk.qk[t][j] += qk.at(r, c);
        }
      }
  }

  // Stores q g, k g and k d(15, t), and the dot products weighted by d(t, j). Writing d(t, j) as g(t) / g(j) would overflow,
  // so it is split where two aligned blocks of tokens meet, into two factors that only decay. The blocks double in length.
  // Each lane takes two channels at a time.
  template <class Q, class K, class Decay>
  DEVICE void apply_channel_decays(Chunk& chunk, Q q, K k, Decay decay, int first, int count) const {
    store_dot_products(chunk, {}, {});
    NO_UNROLL for (int first_channel = 0; first_channel < KEY_DIM; first_channel += 2 * WARP) {
      const int channel = first_channel + 2 * lane_id();
      const bool is_in_tile = FRAGMENTS % (2 * WARP / 16) == 0 || channel < 16 * FRAGMENTS;
      auto store = [&](Uint4* tile, int t, const float (&pair)[2]) {
        if (is_in_tile) ((Half2*)(tile + t * STRIDE))[channel / 2] = to_half2(pair[0], pair[1]);
      };
      // The query and later_key are decayed from the start of their block, and earlier_key to its end.
      // block_decay is valid at the first token of each block.
      float query[16][2], later_key[16][2], earlier_key[16][2], block_decay[16][2];
      UNROLL for (int t = 0; t < 16; t++)
        UNROLL for (int i = 0; i < 2; i++) {
          const bool is_valid = t < count && (KEY_DIM % (2 * WARP) == 0 || channel + i < KEY_DIM);
          query[t][i] = is_valid ? q(first + t)(key_offset() + channel + i) : 0;
          earlier_key[t][i] = is_valid ? k(first + t)(key_offset() + channel + i) : 0;
          block_decay[t][i] = is_valid ? decay(first + t)(head * KEY_DIM + channel + i) : 1;
        }
      UNROLL for (int t = 0; t < 16; t++) {
        store(chunk.q, t, query[t]);
        store(chunk.k[1], t, earlier_key[t]);
      }
      add_dot_products(chunk, first_channel, 0);
      UNROLL for (int t = 0; t < 16; t++)
        UNROLL for (int i = 0; i < 2; i++) {
          query[t][i] *= block_decay[t][i];
          later_key[t][i] = earlier_key[t][i] * block_decay[t][i];
        }

      UNROLL for (int level = 0; level < 4; level++) {
        const int length = 1 << level;
        UNROLL for (int t = 0; t < 16; t++) {
          const int other_block = (t ^ length) & -length;
          if (t & length) {
            store(chunk.q, t, query[t]);
            store(chunk.k[0], t, later_key[t]);
            UNROLL for (int i = 0; i < 2; i++) {
              query[t][i] *= block_decay[other_block][i];
              later_key[t][i] *= block_decay[other_block][i];
            }
          } else {
            store(chunk.k[1], t, earlier_key[t]);
            UNROLL for (int i = 0; i < 2; i++) earlier_key[t][i] *= block_decay[other_block][i];
          }
        }
        UNROLL for (int t = 0; t < 16; t++)
          UNROLL for (int i = 0; i < 2; i++) if (t % (2 * length) == 0) block_decay[t][i] *= block_decay[t + length][i];
        add_dot_products(chunk, first_channel, length);
      }

      UNROLL for (int t = 0; t < 16; t++) {
        store(chunk.q, t, query[t]);
        store(chunk.k[0], t, later_key[t]);
        store(chunk.k[1], t, earlier_key[t]);
      }
      UNROLL for (int i = 0; i < 2; i++) if (is_in_tile) chunk.channel_decay[channel + i] = block_decay[0][i];
    }
  }

  // Computes column j of T by forward substitution, and column j of A. The decays factor out of the substitution.
  static DEVICE void solve_column(Chunk& chunk, int j) {
    float undecayed[16], decays[16];
    float cumulative_decay = 1;
    UNROLL for (int t = 0; t < 16; t++) {
      if constexpr (Shape::IsDelta) {
        float residual = t == j;
        UNROLL for (int i = 0; i < t; i++) residual -= chunk.kk[t][i] * undecayed[i];
        undecayed[t] = chunk.beta[t] * residual;
      }
      decays[t] = t > j ? decays[max_of(t - 1, 0)] * chunk.decay[t] : t == j;
      cumulative_decay *= t <= j ? chunk.decay[t] : 1;
    }
    UNROLL for (int t = 0; t < 16; t += 2) {
      if constexpr (Shape::IsDelta) ((Half2*)(chunk.transform + 3 * j))[t / 2] = to_half2(decays[t] * undecayed[t], decays[t + 1] * undecayed[t + 1]);
      ((Half2*)(chunk.attention + 3 * j))[t / 2] = to_half2(decays[t] * chunk.qk[t][j], decays[t + 1] * chunk.qk[t + 1][j]);
    }
    chunk.cumulative_decay[j] = cumulative_decay;
    chunk.decay_to_end[j] = decays[15];
  }

  // The offset of this lane's first element of a fragment in the chunk's rows of v or of the output.
  DEVICE int lane_offset() const { return AccumFragment::column(0) * ROW_SIZE + head * VALUE_DIM + first_row + AccumFragment::row(0); }

  // Calls f(element, its constant offset from lane_offset) for a fragment whose columns are count tokens.
  template <class F>
  DEVICE void for_each_token_element(AccumFragment& fragment, int count, F f) const {
    UNROLL for (int r = 0; r < AccumFragment::ROWS; r++)
      UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++)
        if (AccumFragment::column(c) < count && (VALUE_DIM % (16 * CONSUMER_WARPS) == 0 || first_row + AccumFragment::row(r) < VALUE_DIM))
          f(fragment.at(r, c), (AccumFragment::column(c) - AccumFragment::column(0)) * ROW_SIZE + AccumFragment::row(r) - AccumFragment::row(0));
  }

  template <class V>
  DEVICE AccumFragment load_values(int first, V v) const {
    const float* const from = v(first).data + lane_offset();
    AccumFragment values = {};
    for_each_token_element(values, end_token() - first, [&](float& x, int offset) { x = from[offset]; });
    return values;
  }

  // Prefetches the block's values of a chunk, a pipeline stage before the consumers load them.
  template <class V>
  DEVICE void prefetch_values(int first, int count, V v) const {
    constexpr int BLOCK_ROWS = 16 * CONSUMER_WARPS;
    if constexpr (VALUE_DIM % BLOCK_ROWS == 0)
      for (int t = 0; t < count; t++) prefetch(v(first + t).data + head * VALUE_DIM + first_row - 16 * warp_id(), 4 * BLOCK_ROWS);
  }

  // Updates the state with one chunk, and stores the chunk's outputs.
  DEVICE void update(const Chunk& chunk, AccumFragment values, float* out) {
    const SmemTile<STRIDE> queries = {chunk.q}, keys = {chunk.k[0]};
    AccumFragment state_k = {}, y = {}, u = {};
    UNROLL for (int n = 0; n < FRAGMENTS; n++) {
      const OperandFragment a = state[n].to_operand();
      if constexpr (Shape::IsDelta) state_k.accumulate(a, keys.load_b(0, 2 * n));
      y.accumulate(a, queries.load_b(0, 2 * n));
    }
    UNROLL for (int r = 0; r < AccumFragment::ROWS; r++)
      UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++) {
        const int t = AccumFragment::column(c);
        const float decay = chunk.cumulative_decay[t];
        const float value = Shape::IsDelta ? values.at(r, c) - decay * state_k.at(r, c) : values.at(r, c) * (chunk.beta[t] * STATE_SCALE);
        values.at(r, c) = t < chunk.token_count ? value : 0;
        y.at(r, c) *= decay;
      }
    if constexpr (Shape::IsDelta) u.accumulate(values.to_operand(), SmemTile<3>{chunk.transform}.load_b_transposed(0, 0));
    else u = values;
    y.accumulate(u.to_operand(), SmemTile<3>{chunk.attention}.load_b_transposed(0, 0));

    UNROLL for (int r = 0; r < AccumFragment::ROWS; r++)
      UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++) u.at(r, c) *= chunk.decay_to_end[AccumFragment::column(c)];
    const OperandFragment decayed_u = u.to_operand();
    const float decay = chunk.cumulative_decay[15];
    UNROLL for (int n = 0; n < FRAGMENTS; n++) {
      UNROLL for (int r = 0; r < AccumFragment::ROWS; r++)
        UNROLL for (int c = 0; c < AccumFragment::COLUMNS; c++)
          state[n].at(r, c) *= DECAYS_BY_CHANNEL ? chunk.channel_decay[16 * n + AccumFragment::column(c)] : decay;
      state[n].accumulate(decayed_u, SmemTile<STRIDE>{chunk.k[DECAYS_BY_CHANNEL]}.load_b_transposed(0, 2 * n));
    }
    float* const outputs = out + (u64)chunk.first_token * ROW_SIZE + lane_offset();
    const int count = chunk.token_count;
    for_each_token_element(y, count, [&](float& x, int offset) { outputs[offset] = x * (1 / STATE_SCALE); });
  }

  template <class Q, class K, class V, class Decay, class Beta>
  DEVICE void run_producer(const Step& step, Chunk* stages, Q q, K k, V v, Decay decay, Beta beta) const {
    NO_UNROLL for (int stage = 0, next = sequence.first_token, first, count; next < end_token(); stage ^= 1) {
      partition_stage(step, next, first, count);
      Chunk& chunk = stages[stage * CHUNKS_PER_STAGE + warp_id() - CONSUMER_WARPS];
      if (lane_id() == 0) {
        chunk.first_token = first;
        chunk.token_count = count;
      }
      if (count > 0) {
        const int t = lane_id();
        const int row = first + min_of(t, count - 1);
        const int checkpoint_slot = step.token(row).checkpoint_slot;
        const float token_decay = DECAYS_BY_CHANNEL ? 1 : decay(row)(head);
        const float token_beta = beta(row)(head);
        prefetch_values(first, count, v);
        if constexpr (DECAYS_BY_CHANNEL) {
          apply_channel_decays(chunk, q, k, decay, first, count);
        } else {
          load_chunk_f16(chunk.q, q, first, count);
          load_chunk_f16(chunk.k[0], k, first, count);
          sync_warp();
          compute_dot_products(chunk);
        }
        if (t < 16) {
          chunk.decay[t] = t < count ? token_decay : 1;
          chunk.beta[t] = t < count ? token_beta : 0;
        }
        if (t == count - 1) chunk.checkpoint_slot = checkpoint_slot;
        sync_warp();
        if (t < 16) solve_column(chunk, t);
      }
      sync_block();
    }
  }

  template <class States, class V>
  DEVICE void run_consumer(const Chunk* stages, States states, V v, float* out) {
    if (sequence.position > 0) for_each_element([&](float& element, int index) { element = states[sequence.slot][index] * STATE_SCALE; });
    AccumFragment next_values = load_values(sequence.first_token, v);
    NO_UNROLL for (int stage = 0, next = sequence.first_token; next < end_token(); stage ^= 1) {
      sync_block();
      NO_UNROLL for (int i = 0; i < CHUNKS_PER_STAGE && next < end_token(); i++) {
        const Chunk& chunk = stages[stage * CHUNKS_PER_STAGE + i];
        const AccumFragment values = next_values;
        next += chunk.token_count;
        next_values = load_values(next, v);
        update(chunk, values, out);
        if (chunk.checkpoint_slot >= 0) store_state(states[chunk.checkpoint_slot]);
      }
    }
    store_state(states[sequence.slot]);
  }

  // The inputs and out are those of SerialRecurrence::run.
  template <class States, class Q, class K, class V, class Decay, class Beta>
  DEVICE void run(const Step& step, Chunk* stages /* [2, CHUNKS_PER_STAGE], shared */, States states, Q q, K k, V v, Decay decay, Beta beta, float* out) {
    if (warp_id() < CONSUMER_WARPS) return run_consumer(stages, states, v, out);
    run_producer(step, stages, q, k, v, decay, beta);
  }
};

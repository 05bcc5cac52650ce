// A linear recurrence (selective scan or delta rule), one token after another. The state is [ValueHeads, ValueDim, KeyDim].
// Its rows are independent, so each stays in the registers of LANES_PER_ROW lanes for the whole step. Inputs pass through
// shared memory, TileTokens at a time.
template <class Config>  // serialRecurrenceConfig in recurrence.go
struct SerialRecurrence {
  typedef typename Config::Shape Shape;
  static constexpr int KEY_HEADS = Shape::KeyHeads, KEY_DIM = Shape::KeyDim, HEADS = Shape::ValueHeads, VALUE_DIM = Shape::ValueDim;
  static constexpr int TILE_TOKENS = Config::TileTokens;
  static_assert(TILE_TOKENS <= WARP, "one lane tests each token's checkpoint slot");
  static constexpr int LANES_PER_ROW = Config::LanesPerRow, ROWS = THREADS / LANES_PER_ROW, BLOCKS_PER_HEAD = ceil_div(VALUE_DIM, ROWS);
  static constexpr int VECTORS = ceil_div(KEY_DIM, 4 * LANES_PER_ROW);  // Float4s per lane
  static constexpr int PADDED_KEY_DIM = 4 * LANES_PER_ROW * VECTORS;
  // The vectors of KEY_DIM decays that a block reads for a token: none, one for all of its rows, or one for each.
  static constexpr int DECAY_ROWS = Shape::DecayRank == 3 ? ROWS : Shape::DecayRank - 1;
  struct TokenInputs {
    Float4 vectors[2 + DECAY_ROWS][PADDED_KEY_DIM / 4];  // q, k, and the decays
    float v[ROWS], head_decay, beta;
    int checkpoint_slot;
  };

  const Sequence sequence;
  const int head, first_row, row, lane_in_row;
  Float4 state[VECTORS] = {};

  DEVICE SerialRecurrence(Sequence sequence, int block)
      : sequence(sequence),
        head(block / BLOCKS_PER_HEAD),
        first_row(block % BLOCKS_PER_HEAD * ROWS),
        row(first_row + thread_id() / LANES_PER_ROW),
        lane_in_row(thread_id() % LANES_PER_ROW) {}

  DEVICE int key_offset() const { return head / Shape::HeadsPerKey % KEY_HEADS * KEY_DIM; }

  // Calls f(element, its index in the state) for this thread's elements.
  template <class F>
  DEVICE void for_each_element(F f) {
    if (row < VALUE_DIM)
      UNROLL for (int i = 0; i < 4 * VECTORS; i++)
        if (const int column = (i / 4 * LANES_PER_ROW + lane_in_row) * 4 + i % 4; KEY_DIM == PADDED_KEY_DIM || column < KEY_DIM)
          f(state[i / 4].at[i % 4], (head * VALUE_DIM + row) * KEY_DIM + column);
  }
  DEVICE void store_state(float* to) { for_each_element([&](float& element, int index) { to[index] = element; }); }

  // Only earlier steps wrote the state, so this can run before the previous kernel completes.
  DEVICE void load_state(const float* from) {
    if (sequence.position > 0) for_each_element([&](float& element, int index) { element = from[index]; });
  }

  // Returns the dot product of this thread's state row with x.
  DEVICE float dot(const Float4 (&x)[VECTORS]) const {
    Float4 sums = {};
    UNROLL for (int j = 0; j < VECTORS; j++) UNROLL for (int i = 0; i < 4; i++) sums.at[i] += state[j].at[i] * x[j].at[i];
    return warp_reduce<Sum, LANES_PER_ROW>((sums.at[0] + sums.at[1]) + (sums.at[2] + sums.at[3]));
  }

  // Updates the state with one token, and returns this row's output.
  DEVICE float update(const TokenInputs& in) {
    Float4 query[VECTORS], key[VECTORS];
    UNROLL for (int j = 0; j < VECTORS; j++) {
      const int vector = j * LANES_PER_ROW + lane_in_row;
      query[j] = in.vectors[0][vector];
      key[j] = in.vectors[1][vector];
      if constexpr (DECAY_ROWS > 0) {
        const Float4 decays = in.vectors[2 + (row - first_row) % DECAY_ROWS][vector];
        UNROLL for (int i = 0; i < 4; i++) state[j].at[i] *= decays.at[i];
      }
    }
    const float decay = DECAY_ROWS == 0 ? in.head_decay : 1;
    float delta = in.v[row - first_row];
    if constexpr (Shape::IsDelta) delta -= decay * dot(key);
    delta *= in.beta;
    UNROLL for (int j = 0; j < VECTORS; j++) UNROLL for (int i = 0; i < 4; i++) state[j].at[i] = decay * state[j].at[i] + delta * key[j].at[i];
    return dot(query);
  }

  // For a token, q and k read [KEY_HEADS, KEY_DIM], v reads [HEADS, VALUE_DIM], and beta reads [HEADS].
  // decay reads [HEADS], [HEADS, KEY_DIM] or [HEADS, VALUE_DIM, KEY_DIM].
  template <class States, class Q, class K, class V, class Decay, class Beta>
  DEVICE void run(const Step& step, TokenInputs* inputs /* [TILE_TOKENS], shared */, States states, Q q, K k, V v, Decay decay, Beta beta,
                  float* out /* [tokens, HEADS, VALUE_DIM] */) {
    NO_UNROLL for (int start = 0; start < sequence.token_count; start += TILE_TOKENS) {
      const int first = sequence.first_token + start;
      const int count = min_of(TILE_TOKENS, sequence.token_count - start);
      if (start > 0) sync_block();
      block_for<TILE_TOKENS * PADDED_KEY_DIM / 4>([&](int i) {
        const int t = i / (PADDED_KEY_DIM / 4);
        const int vector = i % (PADDED_KEY_DIM / 4);
        const int token = first + min_of(t, count - 1);
        const Float4 query = load_float4_padded<KEY_DIM, PADDED_KEY_DIM>(q(token), key_offset(), 4 * vector);
        const Float4 key = load_float4_padded<KEY_DIM, PADDED_KEY_DIM>(k(token), key_offset(), 4 * vector);
        inputs[t].vectors[0][vector] = query;
        inputs[t].vectors[1][vector] = key;
      });
      if constexpr (DECAY_ROWS > 0)
        block_for<TILE_TOKENS * DECAY_ROWS * PADDED_KEY_DIM / 4>([&](int i) {
          const int t = i / (DECAY_ROWS * PADDED_KEY_DIM / 4);
          const int decay_row = i / (PADDED_KEY_DIM / 4) % DECAY_ROWS;
          const int vector = i % (PADDED_KEY_DIM / 4);
          const int offset = (DECAY_ROWS == 1 ? head : head * VALUE_DIM + min_of(first_row + decay_row, VALUE_DIM - 1)) * KEY_DIM;
          inputs[t].vectors[2 + decay_row][vector] = load_float4_padded<KEY_DIM, PADDED_KEY_DIM>(decay(first + min_of(t, count - 1)), offset, 4 * vector);
        });
      // Other warps than the first load the values and the scalars, so that in decode all the latencies overlap.
      UNROLL for (int base = 0; base < TILE_TOKENS * ROWS; base += THREADS)
        if (const int i = base + (thread_id() ^ THREADS / 2); i < TILE_TOKENS * ROWS)
          inputs[i / ROWS].v[i % ROWS] = v(first + min_of(i / ROWS, count - 1))(head * VALUE_DIM + min_of(first_row + i % ROWS, VALUE_DIM - 1));
      if (const int t = THREADS - 1 - thread_id(); t < count) {
        const float head_decay = DECAY_ROWS == 0 ? decay(first + t)(head) : 1, head_beta = beta(first + t)(head);
        inputs[t].checkpoint_slot = step.token(first + t).checkpoint_slot;
        inputs[t].head_decay = head_decay;
        inputs[t].beta = head_beta;
      }
      sync_block();

      // The inner loop runs without a branch up to the next checkpoint, so that its loads can overlap.
      for (int t = 0; t < count;) {
        const bool has_checkpoint = lane_id() >= t && lane_id() < count && inputs[lane_id() % TILE_TOKENS].checkpoint_slot >= 0;
        const int last = min_of(WARP - (int)warp_max(has_checkpoint ? WARP - lane_id() : 0), count - 1);
        _Pragma("unroll 4") for (; t <= last; t++) {
          const float y = update(inputs[t]);
          if (lane_in_row == 0 && row < VALUE_DIM) out[((u64)(first + t) * HEADS + head) * VALUE_DIM + row] = y;
        }
        if (inputs[last].checkpoint_slot >= 0) store_state(states[inputs[last].checkpoint_slot]);
      }
    }
    store_state(states[sequence.slot]);
  }
};

// Depthwise causal conv1d. Each thread takes one channel of a tile of TileTokens tokens. The state is the last
// inputs, [KernelSize - 1, Channels], oldest first. A tile is at least as long as the state, so only a sequence's
// first tile reads the state, and that tile can also overwrite it.
template <class Config>  // convConfig in conv.go
struct CausalConv {
  static constexpr int CHANNELS = Config::Channels, KERNEL_SIZE = Config::KernelSize, TILE_TOKENS = Config::TileTokens;
  static_assert(TILE_TOKENS >= KERNEL_SIZE - 1, "later tiles would read the state");
  const Sequence sequence;
  const int start, channel;
  float weights[KERNEL_SIZE];
  float window[KERNEL_SIZE] = {};

  // Only earlier steps wrote the state, so this can run before the previous kernel completes.
  DEVICE CausalConv(SequenceTile tile, int channel, const float* all_weights /* [CHANNELS, KERNEL_SIZE] */, const float* state)
      : sequence(tile.sequence), start(tile.start), channel(channel) {
    if (channel >= CHANNELS) return;
    UNROLL for (int t = 0; t < KERNEL_SIZE; t++) weights[t] = all_weights[channel * KERNEL_SIZE + t];
    if (start == 0 && sequence.position > 0) UNROLL for (int t = 1; t < KERNEL_SIZE; t++) window[t] = state[(t - 1) * CHANNELS + channel];
  }

  // Shifts x into the window, and returns the output.
  DEVICE float advance(float x) {
    float sum = 0;
    UNROLL for (int t = 0; t < KERNEL_SIZE; t++) {
      window[t] = t + 1 < KERNEL_SIZE ? window[(t + 1) % KERNEL_SIZE] : x;
      sum += weights[t] * window[t];
    }
    return sum;
  }

  DEVICE void store_state(float* state) const { UNROLL for (int t = 1; t < KERNEL_SIZE; t++) state[(t - 1) * CHANNELS + channel] = window[t]; }

  // x(token) reads [CHANNELS].
  template <class States, class X>
  DEVICE void run(const Step& step, States states, X x, float* out /* [tokens, CHANNELS] */) {
    if (channel >= CHANNELS) return;
    auto load_window_before = [&](int next) {
      UNROLL for (int t = 1; t < KERNEL_SIZE; t++) window[t] = x(sequence.first_token + next - KERNEL_SIZE + t)(channel);
    };

    if (start > 0) load_window_before(start);
    float inputs[TILE_TOKENS];
    int checkpoint_slots[TILE_TOKENS];
    UNROLL for (int i = 0; i < TILE_TOKENS; i++) {
      const int row = sequence.first_token + start + i;
      if (start + i < sequence.token_count) {
        inputs[i] = x(row)(channel);
        checkpoint_slots[i] = step.token(row).checkpoint_slot;
      }
    }
    UNROLL for (int i = 0; i < TILE_TOKENS; i++) {
      if (start + i >= sequence.token_count) break;
      out[(u64)(sequence.first_token + start + i) * CHANNELS + channel] = advance(inputs[i]);
      if (checkpoint_slots[i] >= 0) store_state(states[checkpoint_slots[i]]);
    }
    if (start > 0) return;
    if (sequence.token_count > TILE_TOKENS) load_window_before(sequence.token_count);
    store_state(states[sequence.slot]);
  }
};

// The convolution of a step of one token, in the epilogue of the GEMV that computes its input.
template <class Config,  // convConfig in conv.go
          class States>
struct FusedConv {
  static constexpr int CHANNELS = Config::Channels, KERNEL_SIZE = Config::KernelSize;
  const States states;
  const float* const weights;  // [CHANNELS, KERNEL_SIZE]
  const Sequence sequence;
  const int checkpoint_slot;

  DEVICE FusedConv(const Step& step, States states, const float* weights)
      : states(states), weights(weights), sequence(only_sequence(step)), checkpoint_slot(step.token(0).checkpoint_slot) {}

  // Prefetches what apply reads for count channels: one warp for each row of the state, and one for the weights.
  DEVICE void prefetch_channels(int first, int count) const {
    if (CHANNELS % 4 != 0 || count % 4 != 0) return;
    const int bytes = 4 * min_of(count, CHANNELS - first);
    if (warp_id() < KERNEL_SIZE - 1) prefetch(states[sequence.slot] + warp_id() * CHANNELS + first, bytes);
    if (warp_id() == KERNEL_SIZE - 1) prefetch(weights + first * KERNEL_SIZE, bytes * KERNEL_SIZE);
  }

  // Returns the output of a channel whose input is x, and updates its state.
  DEVICE float apply(int channel, float x) const {
    CausalConv<Config> conv({sequence, 0}, channel, weights, states[sequence.slot]);
    const float y = conv.advance(x);
    if (checkpoint_slot >= 0) conv.store_state(states[checkpoint_slot]);
    conv.store_state(states[sequence.slot]);
    return y;
  }
};

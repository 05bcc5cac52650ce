// The pool_blocks op. A block is Stride consecutive tokens.

// Pools the Span tokens that end with the given one. Each thread takes some channels, with an online softmax.
template <class Config,  // poolBlocksConfig in pool_blocks.go
          class Values,  // PagedKVCache
          class Scores   // PagedKVCache; not read unless HasScores
          >
DEVICE void pool_blocks(const Step& step, SequenceTile tile, Values values, Scores scores, const float* bias /* [SPAN, CHANNELS], or null */,
                        float* out /* [tokens, CHANNELS] */) {
  constexpr int CHANNELS = Values::HEAD_DIM, STRIDE = Config::Stride, SPAN = Values::HEADS * STRIDE;
  const int end = tile.sequence.position + tile.start + 1;
  auto read = [&](auto cache, int page_table, int i, int channel) {
    const int position = max_of(end - SPAN + i, 0);
    return cache.element(step.page(tile.sequence, page_table, position), i / STRIDE, position, channel);
  };
  NO_UNROLL for (int channel = thread_id(); channel < CHANNELS; channel += THREADS) {
    AttentionState state;
    if (end % STRIDE == 0) {
      _Pragma("unroll 8") for (int i = 0; i < SPAN; i++) {
        const float score = (Config::HasScores ? read(scores, Config::ScoresPageTable, i, channel) : 0) + (Config::HasBias ? bias[i * CHANNELS + channel] : 0);
        const float value = read(values, Config::ValuesPageTable, i, channel);
        state.merge(end - SPAN + i >= 0 ? AttentionState{LOG2E * score, 1, value} : AttentionState{});
      }
    }
    out[(u64)(tile.sequence.first_token + tile.start) * CHANNELS + channel] = end % STRIDE == 0 ? state.output / state.denominator : 0;
  }
}

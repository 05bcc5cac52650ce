// Samples a token from a whole row of logits, for the settings that a short list of candidates cannot serve.
// It follows devices.Sampling. Every filter keeps the tokens whose rank key is at or above a cutoff, so none needs a sort.

template <int VOCABULARY>
struct RowSampler {
  static constexpr float MAX_FLOAT = 3.402823466e38f;
  const Step& step;
  const SamplingRequest request;
  const float* logits;  // [VOCABULARY]
  RadixSelector* selector;

  // Calls f(token, logit) for this thread's share of the allowed tokens, after penalties and biases, in a fixed order.
  template <class F>
  DEVICE void for_each_allowed(F f) const {
    const int* mask = request.mask_offset ? step.words(request.mask_offset) : nullptr;
    scan_partition<VOCABULARY, 2>(logits, mask, thread_id(), 0, 1, [&](int token, float logit, bool allowed) {
      if (allowed) f(token, logit);
    });
    NO_UNROLL for (int i = thread_id(); i < request.adjustment_count; i += THREADS) {
      const Adjustment adjustment = ((const Adjustment*)step.words(request.adjustments_offset))[i];
      float logit = logits[adjustment.token];
      if (logit > 0) logit = op_minimum(logit / adjustment.penalty, MAX_FLOAT);
      if (logit < 0) logit = fmaxf(logit * adjustment.penalty, -MAX_FLOAT);
      logit = op_minimum(logit + adjustment.bias, MAX_FLOAT);
      if (logit > minus_infinity()) f(adjustment.token, logit);
    }
  }

  template <class Op>
  DEVICE typename Op::Value reduce(typename Op::Value x) const {
    static_assert(THREADS == WARP * WARP);
    auto* warp_results = (typename Op::Value*)selector->warp_results;
    x = warp_reduce<Op>(x);
    if (lane_id() == 0) warp_results[thread_id() / WARP] = x;
    sync_block();
    x = warp_reduce<Op>(warp_results[lane_id()]);
    sync_block();
    return x;
  }

  // Returns this thread's sum of value(logit) over the tokens at or above cutoff.
  template <class Value>
  DEVICE float sum_kept(u64 cutoff, Value value) const {
    float sum = 0;
    for_each_allowed([&](int token, float logit) { sum += rank_key(token, logit) >= cutoff ? value(logit) : 0; });
    return sum;
  }

  template <class Weight>
  DEVICE u64 find_cutoff(u64 min_cutoff, int target, Weight weight) const {
    return selector->find_cutoff([&](auto f) { for_each_allowed(f); }, min_cutoff, target, weight);
  }

  // Returns the cutoff of top-n-sigma, top-k, top-p and min-p.
  DEVICE u64 apply_filters(float max_logit) const {
    auto cutoff_at = [](float logit) { return rank_key(RANK_INDEX_MASK, logit); };
    u64 cutoff = 0;
    if (request.top_nsigma > 0) {
      float count = 0, sum = 0, sum_of_squares = 0;
      for_each_allowed([&](int, float logit) {
        const float offset = logit - max_logit;
        count += 1;
        sum += offset;
        sum_of_squares += offset * offset;
      });
      const float inverse_count = fast_rcp(reduce<Sum>(count));
      const float mean = reduce<Sum>(sum) * inverse_count;
      const float variance = fmaxf(reduce<Sum>(sum_of_squares) * inverse_count - mean * mean, 0);
      cutoff = cutoff_at(max_logit - request.top_nsigma * sqrtf(variance));
    }
    if (request.top_k > 0) cutoff = find_cutoff(cutoff, request.top_k, [](float) { return 1; });
    if (request.top_p > 0 && request.top_p < 1) {
      constexpr float FIXED_POINT_ONE = 1 << 30;
      auto exponential = [=](float logit) { return fast_exp2(LOG2E * (logit - max_logit)); };
      const float scale = FIXED_POINT_ONE * fast_rcp(reduce<Sum>(sum_kept(cutoff, exponential)));
      const int target = max_of((int)(request.top_p * FIXED_POINT_ONE), 1);
      cutoff = find_cutoff(cutoff, target, [=](float logit) { return (int)(exponential(logit) * scale + 0.5f); });
    }
    return MaxKey::apply(cutoff, cutoff_at(max_logit + request.log_min_p));
  }

  // Writes the token that request.draw selects by cumulative probability, in the order of the threads.
  DEVICE void draw(u64 cutoff, float max_logit, Candidate* out) const {
    auto weight = [&](float logit) { return fast_exp2(LOG2E * ((logit - max_logit) * request.inverse_temperature)); };
    const float thread_weight = sum_kept(cutoff, weight);
    const float target = request.draw * reduce<Sum>(thread_weight);
    float earlier = selector->sum_earlier_threads(thread_weight);
    if (reduce<Max>(thread_weight > 0 && earlier <= target ? thread_id() : -1) != thread_id()) return;
    int chosen = 0;
    for_each_allowed([&](int token, float logit) {
      const float token_weight = rank_key(token, logit) >= cutoff ? weight(logit) : 0;
      if (token_weight > 0 && earlier <= target) chosen = token;
      earlier += token_weight;
    });
    *out = {chosen, logits[chosen]};
  }

  // Writes the sampled token with its raw logit, or a sampling error.
  DEVICE void sample(Candidate* out) const {
    float nan_if_nonfinite = 0;
    scan_partition<VOCABULARY, 2>(logits, nullptr, thread_id(), 0, 1, [&](int, float logit, bool) { nan_if_nonfinite += logit * 0; });
    u64 best = 0;
    float max_logit = minus_infinity();
    for_each_allowed([&](int token, float logit) {
      best = MaxKey::apply(best, rank_key(token, logit));
      max_logit = fmaxf(max_logit, logit);
    });
    const bool is_finite = reduce<Sum>(nan_if_nonfinite) == 0;
    best = reduce<MaxKey>(best);
    if (!is_finite || best == 0) {
      if (thread_id() == 0) *out = {is_finite ? NONE_ALLOWED : NON_FINITE, 0};
    } else if (request.top_k == 1) {
      if (thread_id() == 0) *out = {rank_index(best), logits[rank_index(best)]};
    } else {
      max_logit = reduce<Max>(max_logit);
      draw(apply_filters(max_logit), max_logit, out);
    }
  }
};

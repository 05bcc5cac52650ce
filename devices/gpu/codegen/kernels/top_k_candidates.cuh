// Reduces a row of logits to a superset of its top-k allowed tokens, so that the host samples from some dozens of
// candidates and not from the vocabulary. top_k_candidates.go prints Candidate and CandidateList before this file.

// Calls f(token, logit, allowed) for the strided partition of thread owner, which worker_count threads scan together.
template <int VOCABULARY,
          int BATCH,  // the vector loads in flight
          class F>
DEVICE void scan_partition(const float* logits, const int* mask /* or null */, int owner, int worker, int worker_count, F f) {
  constexpr int PADDED = round_up(VOCABULARY, 4);
  NO_UNROLL for (int first = 4 * (owner + worker * THREADS); first < VOCABULARY; first += 4 * THREADS * worker_count * BATCH) {
    Float4 values[BATCH];
    u32 allowed[BATCH];
    UNROLL for (int b = 0; b < BATCH; b++) {
      const int index = min_of(first + 4 * THREADS * worker_count * b, PADDED - 4);
      values[b] = load_float4_padded<VOCABULARY, PADDED>(RowReader<float, VOCABULARY>{logits}, 0, index / 4 * 4);
      allowed[b] = mask ? (u32)mask[index / 32] >> index % 32 : 15;
    }
    UNROLL for (int i = 0; i < 4 * BATCH; i++)
      if (const int token = first + 4 * THREADS * worker_count * (i / 4) + i % 4; token < VOCABULARY)
        f(token, values[i / 4].at[i % 4], allowed[i / 4] >> i % 4 & 1);
  }
}

// Each thread finds the maximum of its strided partition of the row. At least k tokens are at or above the kth
// largest of those maxima, and few more are.
template <int VOCABULARY>
DEVICE void top_k_candidates(const Step& step, Output request, const float* logits /* [VOCABULARY] */, CandidateList* out /* pinned host memory */,
                             float* thread_maxima /* [THREADS], shared */, float* scratch /* [3, warps], shared */, int* count /* shared */) {
  constexpr int WARPS = THREADS / WARP;
  constexpr int CAPACITY = sizeof(out->candidates) / sizeof(Candidate);
  const int* mask = request.mask_offset ? step.words(request.mask_offset) : nullptr;
  auto for_each_in_partition = [&](int owner, int worker, int worker_count, auto f) {
    scan_partition<VOCABULARY, 8>(logits, mask, owner, worker, worker_count, f);
  };

  float max_allowed = minus_infinity();
  float max_logit = minus_infinity();
  float nan_if_nonfinite = 0;
  for_each_in_partition(thread_id(), 0, 1, [&](int, float logit, bool allowed) {
    max_logit = fmaxf(max_logit, logit);
    max_allowed = allowed ? fmaxf(max_allowed, logit) : max_allowed;
    nan_if_nonfinite += logit * 0;
  });
  thread_maxima[thread_id()] = max_allowed;
  if (thread_id() == 0) *count = request.adjusted_count;
  max_logit = block_reduce<Max>(max_logit, scratch);
  nan_if_nonfinite = block_reduce<Sum>(nan_if_nonfinite, scratch + WARPS);
  float sum_exp = 0;
  if (request.needs_sum_exp) {
    for_each_in_partition(thread_id(), 0, 1, [&](int, float logit, bool) { sum_exp += fast_exp2(LOG2E * (logit - max_logit)); });
    sum_exp = block_reduce<Sum>(sum_exp, scratch + 2 * WARPS);
  }

  // Every warp finds the same threshold, by a binary search over the 20 high bits of the sort keys.
  u32 keys[WARPS];
  u32 threshold = 0;
  UNROLL for (int i = 0; i < WARPS; i++) keys[i] = sort_key(thread_maxima[i * WARP + lane_id()]);
  NO_UNROLL for (int bit = 31; bit >= 12; bit--) {
    int above_count = 0;
    UNROLL for (int i = 0; i < WARPS; i++) above_count += keys[i] >= (threshold | 1u << bit);
    if (warp_reduce<Sum>(above_count) >= request.candidate_count) threshold |= 1u << bit;
  }

  for (int owner = thread_id() / WARP; owner < THREADS; owner += WARPS)
    if (thread_maxima[owner] > minus_infinity() && sort_key(thread_maxima[owner]) >= threshold)
      for_each_in_partition(owner, lane_id(), WARP, [&](int token, float logit, bool allowed) {
        if (allowed && sort_key(logit) >= threshold) {
          const int index = atomic_add(count, 1);
          if (index < CAPACITY) out->candidates[index] = {token, logit};
        }
      });
  // Tokens with a penalty or a bias come first, regardless of their logits.
  for (int i = thread_id(); i < request.adjusted_count; i += THREADS) {
    const int token = step.words(request.adjusted_offset)[i];
    out->candidates[i] = {token, logits[token]};
  }
  sync_block();
  if (thread_id() == 0) {
    out->count = *count;
    out->finite = nan_if_nonfinite == 0;
    out->max_logit = max_logit;
    out->sum_exp = sum_exp;
  }
}

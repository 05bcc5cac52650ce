// Block-wide top-k selection by a radix select, without a sort.

// An element's rank key orders by value, and then by descending index.
constexpr int RANK_INDEX_BITS = 28, RANK_BITS = 32 + RANK_INDEX_BITS;
constexpr u32 RANK_INDEX_MASK = (1u << RANK_INDEX_BITS) - 1;
DEVICE u64 rank_key(int index, float value) { return (u64)sort_key(value) << RANK_INDEX_BITS | (~(u32)index & RANK_INDEX_MASK); }
DEVICE int rank_index(u64 key) { return ~(u32)key & RANK_INDEX_MASK; }

struct RadixSelector {  // in shared memory
  static constexpr int DIGIT_BITS = 12, BINS = 1 << DIGIT_BITS;
  int weights[BINS], counts[BINS];  // histograms of one digit of the rank keys
  u64 warp_results[THREADS / WARP];
  int boundary_bin, weight_above;

  // Returns the sum of x over the threads before this one.
  template <class T>
  DEVICE T sum_earlier_threads(T x) {
    T* warp_totals = (T*)warp_results;
    T earlier = 0;
    UNROLL for (int mask = 1; mask < WARP; mask *= 2) {
      const T other = shuffle_xor(x, mask);
      earlier += lane_id() & mask ? other : 0;
      x += other;
    }
    if (lane_id() == 0) warp_totals[thread_id() / WARP] = x;
    sync_block();
    T earlier_warps = lane_id() < thread_id() / WARP ? warp_totals[lane_id()] : 0;
    UNROLL for (int mask = 1; mask < WARP; mask *= 2) earlier_warps += shuffle_xor(earlier_warps, mask);
    sync_block();
    return earlier_warps + earlier;
  }

  // Returns the highest cutoff, not below min_cutoff, at which the kept elements' weights reach target.
  // The weights are integers, so that the result does not depend on the order of the atomic additions.
  // for_each(f) calls f(index, value) for this thread's elements.
  template <class ForEach, class Weight>
  DEVICE u64 find_cutoff(ForEach for_each, u64 min_cutoff, int target, Weight weight) {
    constexpr int BINS_PER_THREAD = BINS / THREADS;
    u64 prefix = 0;
    NO_UNROLL for (int shift = RANK_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
      // The first digit's few bins are contended and rarely hold one element, so its elements are not counted.
      const bool counts_elements = shift < RANK_BITS - DIGIT_BITS;
      block_for<BINS>([&](int bin) { weights[bin] = counts[bin] = 0; });
      if (thread_id() == 0) boundary_bin = -1;
      sync_block();
      for_each([&](int index, float value) {
        const u64 key = rank_key(index, value);
        const u64 bin = (key ^ prefix) >> shift;
        if (bin >= BINS || key < min_cutoff) return;
        if (const int element_weight = weight(value); element_weight > 0) atomic_add(&weights[bin], element_weight);
        if (counts_elements) atomic_add(&counts[bin], 1);
      });
      sync_block();

      const int top_bin = BINS - 1 - thread_id() * BINS_PER_THREAD;
      u32 thread_weight = 0;
      UNROLL for (int i = 0; i < BINS_PER_THREAD; i++) thread_weight += weights[top_bin - i];
      int above = sum_earlier_threads(thread_weight);
      UNROLL for (int i = 0; i < BINS_PER_THREAD; i++) {
        const int through = above + weights[top_bin - i];
        if (above < target && target <= through) {
          boundary_bin = top_bin - i;
          weight_above = above;
        }
        above = through;
      }
      sync_block();
      const int bin = boundary_bin;
      const bool is_final = bin < 0 || counts[bin] == 1;
      if (bin >= 0) {  // otherwise all the weights together are below target
        prefix |= (u64)bin << shift;
        target -= weight_above;
      }
      sync_block();
      if (is_final) break;
    }
    return MaxKey::apply(prefix, min_cutoff);
  }
};

// Elementwise and row-wise ops on one row, run by one block. Each takes and returns readers (functions from
// an element index to the element), so chains of ops fuse by inlining, and only reductions use shared memory.
// The Config and Shape parameters are the structs of row_ops.go. A row is Count vectors of Width elements.

// ---- Elementwise ops, named as in the op table

DEVICE float op_add(float a, float b) { return a + b; }
DEVICE float op_sub(float a, float b) { return a - b; }
DEVICE float op_mul(float a, float b) { return a * b; }
DEVICE float op_div(float a, float b) { return a / b; }
DEVICE float op_maximum(float a, float b) { return a > b || a != a ? a : b; }
DEVICE float op_minimum(float a, float b) { return a < b || a != a ? a : b; }
DEVICE int to_index(float x, int count) { return x >= count ? count - 1 : x > 0 ? (int)x : 0; }
DEVICE float op_select(float condition, float a, float b) { return condition > 0 ? a : b; }
DEVICE float op_exp(float x) { return expf(x); }
DEVICE float op_log(float x) { return logf(x); }
DEVICE float op_sqrt(float x) { return sqrtf(x); }
DEVICE float op_tanh(float x) { return tanhf(x); }
DEVICE float op_sigmoid(float x) { return fast_rcp(1 + fast_exp2(-LOG2E * x)); }
DEVICE float op_silu(float x) { return x * op_sigmoid(x); }
DEVICE float op_softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }
DEVICE float op_gelu(float x) { return 0.5f * x * (1 + erff(0.70710678118654752f * x)); }
DEVICE float op_gelu_tanh(float x) { return x * op_sigmoid(1.59576912160573071f * (x + 0.044715f * x * x * x)); }

// ---- Reductions

// Returns the number of lanes that reduce one of count vectors: as many as keep the block busy.
CONSTEXPR int lanes_per_vector(int count, int width) {
  int lanes = WARP;
  while (lanes > 1 && (lanes * count > THREADS || lanes >= 2 * width)) lanes /= 2;
  return lanes;
}

// Returns one thread's part of the reduction of vector v, which STRIDE threads share. Where it can, a thread reads
// four consecutive elements, which the compiler merges into one load.
template <class Op, int WIDTH, int STRIDE, class X>
DEVICE float reduce_strided(X x, int v, int thread) {
  constexpr int RUN = WIDTH % 4 == 0 && WIDTH >= 4 * STRIDE ? 4 : 1;
  float total = Op::identity();
  _Pragma("unroll 4") for (int first = 0; first < WIDTH; first += RUN * STRIDE) {
    const int start = first + RUN * thread;
    if (WIDTH % (RUN * STRIDE) != 0 && start >= WIDTH) break;
    UNROLL for (int i = 0; i < RUN; i++) total = Op::apply(total, x(v, start + i));
  }
  return total;
}

// Reduces x(v, i) over i in [0, WIDTH) for each of COUNT vectors v, applies finish, and returns a reader
// of the results. scratch is [max(COUNT, warps)].
template <class Op, int COUNT, int WIDTH, class X, class Finish>
DEVICE auto reduce(float* scratch, X x, Finish finish) {
  constexpr int WARPS_PER_VECTOR = min_of(THREADS / WARP / COUNT, WIDTH / (16 * WARP));
  if constexpr (COUNT == 1) {
    float total;
    if constexpr (WIDTH <= 4 * WARP) total = warp_reduce<Op>(reduce_strided<Op, WIDTH, WARP>(x, 0, lane_id()));
    else total = block_reduce<Op>(reduce_strided<Op, WIDTH, THREADS>(x, 0, thread_id()), scratch);
    return [result = finish(total)](int) { return result; };
  } else if constexpr (WARPS_PER_VECTOR > 1) {
    constexpr int STRIDE = WARPS_PER_VECTOR * WARP;
    if (thread_id() < COUNT * STRIDE) {
      const float total = warp_reduce<Op>(reduce_strided<Op, WIDTH, STRIDE>(x, thread_id() / STRIDE, thread_id() % STRIDE));
      if (lane_id() == 0) scratch[thread_id() / WARP] = total;
    }
    sync_block();
    if (thread_id() < COUNT) {
      float* partials = scratch + thread_id() * WARPS_PER_VECTOR;
      float total = partials[0];
      UNROLL for (int i = 1; i < WARPS_PER_VECTOR; i++) total = Op::apply(total, partials[i]);
      partials[0] = finish(total);
    }
    sync_block();
    return [=](int v) { return scratch[v * WARPS_PER_VECTOR]; };
  } else {
    constexpr int LANES = lanes_per_vector(COUNT, WIDTH);
    block_for<round_up(COUNT * LANES, WARP)>([&](int thread) {
      const int v = thread / LANES;
      float total = Op::identity();
      if (v < COUNT && LANES >= 8 && WIDTH % (4 * LANES) == 0) {
        total = reduce_strided<Op, WIDTH, LANES>(x, v, thread % LANES);
      } else if (v < COUNT) {
        // Each vector starts at a different element, which avoids shared memory bank conflicts.
        _Pragma("unroll 8") for (int i = 0; i < WIDTH; i += LANES) {
          const int at = WIDTH % WARP == 0 ? (i + thread % WARP) % WIDTH : i + thread % LANES;
          if (at < WIDTH) total = Op::apply(total, x(v, at));
        }
      }
      total = warp_reduce<Op, LANES>(total);
      if (v < COUNT && thread % LANES == 0) scratch[v] = finish(total);
    });
    sync_block();
    return array_reader(scratch);
  }
}

template <int COUNT, int WIDTH, class X, class Finish>
DEVICE auto scale_by_squares(float* scratch, X x, Finish finish) {
  auto squares = [=](int v, int i) {
    const float e = x(v * WIDTH + i);
    return e * e;
  };
  auto scale = reduce<Sum, COUNT, WIDTH>(scratch, squares, finish);
  return [=](int i) { return x(i) * scale(i / WIDTH); };
}

template <class Shape, class X>
DEVICE auto op_rms_norm(float* scratch, float epsilon, X x) {
  return scale_by_squares<Shape::Count, Shape::Width>(scratch, x, [=](float sum) { return rsqrtf(sum * (1.0f / Shape::Width) + epsilon); });
}

template <class Shape, class X>
DEVICE auto op_l2_norm(float* scratch, float epsilon, X x) {
  return scale_by_squares<Shape::Count, Shape::Width>(scratch, x, [=](float sum) { return fast_rcp(fmaxf(sqrtf(sum), epsilon)); });
}

template <class Shape, class X>
DEVICE auto op_layer_norm(float* mean_scratch, float* variance_scratch, float epsilon, X x) {
  constexpr int COUNT = Shape::Count, WIDTH = Shape::Width;
  auto mean = reduce<Sum, COUNT, WIDTH>(mean_scratch, [=](int v, int i) { return x(v * WIDTH + i); }, [](float sum) { return sum / WIDTH; });
  return op_rms_norm<Shape>(variance_scratch, epsilon, [=](int i) { return x(i) - mean(i / WIDTH); });
}

template <class Shape, class X>
DEVICE auto op_softmax(float* max_scratch, float* sum_scratch, X x) {
  constexpr int COUNT = Shape::Count, WIDTH = Shape::Width;
  auto maximum = reduce<Max, COUNT, WIDTH>(max_scratch, [=](int v, int i) { return x(v * WIDTH + i); }, [](float result) { return result; });
  auto exponential = [=](int v, int i) { return fast_exp2(LOG2E * (x(v * WIDTH + i) - maximum(v))); };
  auto scale = reduce<Sum, COUNT, WIDTH>(sum_scratch, exponential, [](float sum) { return fast_rcp(sum); });
  return [=](int i) { return exponential(i / WIDTH, i % WIDTH) * scale(i / WIDTH); };
}

// Returns the index in [Outer, Length, Inner] of element i along the middle axis, for result v in [Outer, Inner].
template <int LENGTH, int INNER>
DEVICE int along_axis(int v, int i) { return (v / INNER * LENGTH + i) * INNER + v % INNER; }

template <class Config, class X>
DEVICE auto reduce_axis(float* scratch, X x) {
  auto element = [=](int v, int i) { return x(along_axis<Config::Length, Config::Inner>(v, i)); };
  return reduce<typename Config::Op, Config::Outer * Config::Inner, Config::Length>(scratch, element, [](float total) { return total; });
}

// The same for a short axis, which each reader reduces serially.
template <class Config, class X>
DEVICE auto reduce_short_axis(X x) {
  typedef typename Config::Op Op;
  constexpr int LENGTH = Config::Length, INNER = Config::Inner;
  return [=](int v) {
    float total = x(along_axis<LENGTH, INNER>(v, 0));
    UNROLL for (int i = 1; i < LENGTH; i++) total = Op::apply(total, x(along_axis<LENGTH, INNER>(v, i)));
    return total;
  };
}

// Lane i keeps column i of the matrix in registers, so a column sum is local and a row sum is a warp reduction.
template <class Config, class X>
DEVICE auto op_sinkhorn(float* result /* [Size, Size] */, float epsilon, X x) {
  constexpr int SIZE = Config::Size, LANES = SIZE <= 4 ? 4 : 8;
  if (warp_id() == 0) {
    const bool has_column = lane_id() < SIZE;
    float column[SIZE];
    UNROLL for (int i = 0; i < SIZE; i++) column[i] = has_column ? x(i * SIZE + lane_id()) : 0;
    NO_UNROLL for (int step = 0; step < Config::Steps; step++) {
      float column_sum = 0;
      UNROLL for (int i = 0; i < SIZE; i++) column_sum += column[i];
      UNROLL for (int i = 0; i < SIZE; i++) {
        const float sum = step % 2 ? warp_reduce<Sum, LANES>(column[i]) : column_sum;
        column[i] = has_column ? column[i] * fast_rcp(sum + epsilon) : 0;
      }
    }
    UNROLL for (int i = 0; i < SIZE; i++) if (has_column) result[i * SIZE + lane_id()] = column[i];
  }
  sync_block();
  return array_reader(result);
}

// ---- Selection

template <class Config, class X>
DEVICE auto op_top_k(int* chosen /* [Count, K] */, u64* scratch /* [warps] */, X x) {
  constexpr int COUNT = Config::Count, WIDTH = Config::Width, K = Config::K;
  if constexpr (WIDTH <= 1024) {
    // A warp keeps a vector's sort keys in registers, and extracts the maximum K times.
    constexpr int KEYS_PER_LANE = ceil_div(WIDTH, WARP);
    for (int v = warp_id(); v < COUNT; v += THREADS / WARP) {
      u32 keys[KEYS_PER_LANE];
      UNROLL for (int i = 0; i < KEYS_PER_LANE; i++) keys[i] = i * WARP + lane_id() < WIDTH ? sort_key(x(v * WIDTH + i * WARP + lane_id())) : 0;
      NO_UNROLL for (int k = 0; k < K; k++) {
        u32 best = 0;
        u32 index = 0;  // complemented, so that the maximum selects the lowest index
        UNROLL for (int i = 0; i < KEYS_PER_LANE; i++) best = keys[i] > best ? keys[i] : best;
        best = warp_max(best);
        UNROLL for (int i = KEYS_PER_LANE - 1; i >= 0; i--) index = keys[i] == best ? ~(i * WARP + lane_id()) : index;
        index = ~warp_max(index);
        UNROLL for (int i = 0; i < KEYS_PER_LANE; i++) keys[i] = index == i * WARP + lane_id() ? 0 : keys[i];
        if (lane_id() == 0) chosen[v * K + k] = index;
      }
    }
    sync_block();
  } else {
    u64 last = 0;
    NO_UNROLL for (int n = 0; n < COUNT * K; n++) {
      u64 best = 0;
      block_for<WIDTH>([&](int i) {
        const u64 key = (u64)sort_key(x(n / K * WIDTH + i)) << 32 | ~(u32)i;
        if (n % K == 0 || key < last) best = MaxKey::apply(best, key);
      });
      last = block_reduce<MaxKey>(best, scratch);
      if (thread_id() == 0) chosen[n] = ~(u32)last;
      sync_block();
    }
  }
  return array_reader(chosen);
}

template <class Config, class X, class Index>
DEVICE auto op_take(X x, Index index) {
  return [=](int i) { return x(i / Config::K * Config::Width + index(i)); };
}

template <class Config, class Index>
DEVICE auto op_indicator(Index index) {
  constexpr int WIDTH = Config::Width, K = Config::K;
  return [=](int i) {
    bool selected = false;
    for (int k = 0; k < K; k++) selected |= index(i / WIDTH * K + k) == i % WIDTH;
    return selected ? 1.0f : 0.0f;
  };
}

// ---- RoPE

// A token's positions for rope_axes. The two low bits of a pair's frequency select its axis.
struct Coordinates {
  int time, row, column;
  DEVICE Coordinates(const int* c) : time(c[0]), row(c[1]), column(c[2]) {}
};
DEVICE u64 rope_angle(u64 frequency, int position) { return frequency * (u32)position; }
DEVICE u64 rope_angle(u64 frequency, Coordinates c) { return frequency * (u64)(long long)(frequency & 2 ? c.column : frequency & 1 ? c.row : c.time); }

// frequencies[j] is pair j's inverse frequency in units of 2^-64 revolutions, so the angle wraps exactly at any position.
template <class Config, class Position /* int or Coordinates */, class X>
DEVICE auto op_rope(const u64* frequencies /* [Pairs] */, Position position, float scale, X x) {
  constexpr int PAIRS = Config::Pairs;
  constexpr bool NEOX = Config::NeoXStyle;
  return [=](int i) {
    const int column = i % Config::HeadDim;
    if (column >= 2 * PAIRS) return x(i);
    const int pair = NEOX ? column % PAIRS : column / 2;
    const int pair_stride = NEOX ? PAIRS : 1;
    const bool second = NEOX ? column >= PAIRS : column % 2;
    const float angle = (int)(rope_angle(frequencies[pair], position) >> 32) * (3.14159265358979324f / 2147483648.0f);
    const float other = x(second ? i - pair_stride : i + pair_stride);
    return scale * (x(i) * fast_cos(angle) + (second ? other : -other) * fast_sin(angle));
  };
}

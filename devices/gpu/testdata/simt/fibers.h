// Runs a block's threads as fibers on one CPU thread. A fiber runs until it blocks, and blocks alternate
// between ascending and descending scheduling order, so a missing barrier gives a wrong result.
#pragma once

typedef unsigned LaneWords[16];

struct Block {
  int x, y, width, height, threads;
  int current;  // thread
  char* shared;
  // Every lane of the current warp contributes count words, and receives the array of all lanes' words.
  const LaneWords* (*exchange)(const unsigned* words, int count);
  void (*sync)();
  void (*yield)();
};

struct Function {
  void (*run)(Block*, const void* argument);
  int argument_bytes, threads;
  int warp_lanes;  // lanes that never diverge at an exchange: 32 or 64
};

typedef float Floats8 __attribute__((vector_size(32)));
typedef int Ints4 __attribute__((vector_size(16)));
typedef short Shorts8 __attribute__((vector_size(16)));

// Converts eight F16 values.
inline Floats8 f16_to_f32(Ints4 words) { return __builtin_ia32_vcvtph2ps256((Shorts8)words); }
inline float horizontal_sum(Floats8 x) { return x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7]; }

// The library functions that kernels call. Their header would take longer to compile than the kernels.
extern "C" float expf(float), exp2f(float), logf(float), log1pf(float), sqrtf(float), tanhf(float), erff(float), sinf(float),
    cosf(float), roundf(float), fabsf(float), fmaxf(float, float);
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

#define ROUTINE static __attribute__((noinline, optimize("O2")))


// Weight formats, as record_layout.go declares them. A weight tile is [8, TILE_K]. Each lane loads one
// quarter (64 weights) of one row into a format struct, and decodes it as four WeightGroups of 16.
// GEMV, GEMM and gather share these definitions. A format struct has:
//   BYTES     the size of one row of a tile
//   load(r)   loads this lane's quarter from a RowRecord
//   group(g)  returns weights [16 g, 16 g + 16) of that quarter
// Offsets and sizes come from the generated NAME_Layout structs, whose RecordFields have ggml's field names.

// One row's bytes in a weight tile. The 8 rows are interleaved in 16-byte vectors, so that a warp's
// loads are coalesced. The remaining BYTES % 16 bytes of each row follow as a tail.
template <int BYTES>
struct RowRecord {
  static constexpr int VECTOR = RECORD_VECTOR_BYTES, BODY = BYTES / VECTOR * VECTOR;
  const char* tile;
  int row;

  template <class T>
  DEVICE const T* address(u32 offset) const { return (const T*)(tile + (offset / VECTOR * (TILE_HEIGHT * VECTOR) + row * VECTOR + offset % VECTOR)); }

  // Loads this lane's quarter of a field.
  template <class Field, class T>
  DEVICE T load_quarter() const {
    static_assert(4 * sizeof(T) == Field::BYTES, "T must be a quarter of the field");
    return get<Field, T>((int)sizeof(T) * quarter());
  }
  // Loads a field that the row's four lanes share.
  template <class Field, class T>
  DEVICE T load_whole() const {
    static_assert(sizeof(T) == Field::BYTES, "T must have the field's size");
    return get<Field, T>(0);
  }
  // Loads the element of a field of one, two or four that applies to this lane's quarter.
  template <class Field, class T>
  DEVICE T load_element() const { return get<Field, T>((int)sizeof(T) * (quarter() * (Field::BYTES / (int)sizeof(T)) / 4)); }

  // The same with load_streaming, for whole vectors.
  template <class Field, int N>
  DEVICE void stream_quarter(Uint4 (&to)[N]) const {
    static_assert(Field::OFFSET % VECTOR == 0 && Field::BYTES == 4 * N * VECTOR, "the field must be 4 N aligned vectors");
    const Uint4* first = address<Uint4>(Field::OFFSET + VECTOR * N * quarter());
    UNROLL for (int i = 0; i < N; i++) to[i] = load_streaming(first + TILE_HEIGHT * i);
  }
  template <class Field>
  DEVICE Uint4 stream_quarter() const {
    static_assert(Field::OFFSET % VECTOR == 0 && Field::BYTES == 4 * VECTOR, "the field must be 4 aligned vectors");
    return stream_vector(Field::OFFSET / VECTOR + quarter());
  }
  template <class Field>
  DEVICE Uint4 stream_whole() const {
    static_assert(Field::OFFSET % VECTOR == 0 && Field::OFFSET < BODY && Field::BYTES <= VECTOR, "the field must be in one aligned vector");
    return stream_vector(Field::OFFSET / VECTOR);
  }

  DEVICE Uint4 stream_vector(int i) const { return load_streaming(address<Uint4>(VECTOR * i)); }
  template <class Field, class T>
  DEVICE T get(int offset) const {
    if constexpr (Field::OFFSET < BODY) return *address<T>(Field::OFFSET + offset);
    else return *(const T*)(tile + TILE_HEIGHT * BODY + row * (BYTES - BODY) + (Field::OFFSET - BODY + offset));
  }
};

// The ratio of an E2M1 number to the F16 whose lowest two exponent bits and highest mantissa bit are its bits.
constexpr float E2M1_FACTOR = 16384;

// 16 weights, each scale * (code - zero) - minimum. Each run of four codes is in the order 0, 2, 1, 3, in which
// masks extract them from a word; activations are packed to match. A code is converted to F16 by
// setting a fixed exponent above its bits (the magic-number conversion); zero includes that bias.
struct WeightGroup {
  Half2 codes[8];
  float scale, minimum;
  bool has_minimum;
  int zero;
  bool has_small_codes;  // the codes are E2M1_FACTOR times too small, and scale is as much too large

  // Sets a run from four unsigned bytes. With the exponent of 1024, the lowest mantissa bit is worth 1.
  DEVICE void set_bytes(int run, u32 bytes, int zero_code) {
    codes[2 * run] = byte_perm(bytes, 0x64646464, 0x4240);
    codes[2 * run + 1] = byte_perm(bytes, 0x64646464, 0x4341);
    zero = 1024 + zero_code;
  }

  DEVICE void set_signed_bytes(int run, u32 bytes) { set_bytes(run, bytes ^ 0x80808080, 128); }

  // Sets a run from the low or high nibbles of four bytes. With the exponent of 64, bit 4 is worth 1.
  DEVICE void set_nibbles(int run, u32 bytes, bool high, int zero_code) {
    const u32 mask = high ? 0x00f000f0 : 0x000f000f;
    const u32 exponent = high ? 0x54005400 : 0x64006400;
    codes[2 * run] = and_or(bytes, mask, exponent);
    codes[2 * run + 1] = and_or(bytes >> 8, mask, exponent);
    zero = (high ? 64 : 1024) + zero_code;
  }

  // Sets pair i from the five bits at position in each half of word.
  DEVICE void set_five_bits(int i, u32 word, int position, int zero_code) {
    codes[i] = and_or(word, 0x001f001f << position, (25 - position) * 0x04000400);
    zero = (1024 >> position) + zero_code;
  }

  // Sets a run from four magnitudes and the four low bits of signs.
  DEVICE void set_magnitudes(int run, u32 bytes, u32 signs) {
    set_bytes(run, bytes, 0);
    UNROLL for (int i = 0; i < 2; i++)
      codes[2 * run + i] = centered(2 * run + i) ^ ((signs >> i & 5) * (1u << 15 | 1u << 29) & 0x80008000);
    zero = 0;
  }

  // Returns pair i of the codes minus zero, which is exact in F16.
  DEVICE Half2 centered(int i) const {
    if (zero == 0) return codes[i];
    const int position = zero >= 1024 ? 0 : zero >= 512 ? 1 : zero >= 64 ? 4 : 5;  // of the mantissa bit that is worth 1
    return half2_sub(codes[i], ((24 - position << 10) + (zero << position)) * 0x10001u);
  }

  DEVICE float weight(int i) const {
    const Half2 pair = centered(i / 4 * 2 + i % 2);
    return scale * (i % 4 < 2 ? low_half(pair) : high_half(pair)) - minimum;
  }
};

DEVICE u32 bit_field(u32 word, int at, int bits) { return word >> at & ((1u << bits) - 1); }
DEVICE u32 shift(u32 word, int left) { return left >= 0 ? word << left : word >> -left; }

// ---- Formats whose codes are split into bit planes of 4, 2 and 1 bits, least significant first

template <class Layout>
struct BitPlanes {
  static constexpr bool HAS_4_BITS = Layout::plane4::BYTES > 0, HAS_2_BITS = Layout::plane2::BYTES > 0, HAS_1_BIT = Layout::plane1::BYTES > 0;
  static constexpr int ZERO = Layout::ZERO_POINT;  // 0 for a format with minimums
  Uint4 nibbles[2];  // byte i has weights i and i+32
  Uint4 bit_pairs;   // word g, byte b, field r has weight 16g + 4r + b
  Uint2 bits;        // word h, byte b, bit r has weight 32h + 4r + b

  template <class R>
  DEVICE void load(R record) {
    if constexpr (HAS_4_BITS) record.template stream_quarter<typename Layout::plane4>(nibbles);
    if constexpr (HAS_2_BITS) bit_pairs = record.template stream_quarter<typename Layout::plane2>();
    if constexpr (HAS_1_BIT) bits = record.template load_quarter<typename Layout::plane1, decltype(bits)>();
  }

  // Five-bit codes are not split, since a whole field takes one instruction to decode. Each half of the ten words has
  // fields at bits 0, 5 and 11, and a spare bit 10. Word i < 8 has pair i of groups 0, 1 and 2. Group 3 has
  // its pairs 0 to 5 in the last two words, and its last two pairs in the spare bits of five words each.
  DEVICE void set_five_bit_codes(WeightGroup& out, int g) const {
    auto word = [&](int i) { return i < 8 ? nibbles[i / 4].at[i % 4] : bits.at[i % 2]; };
    UNROLL for (int i = 0; i < 8; i++) {
      if (g < 2) out.set_five_bits(i, word(i), 5 * g, ZERO);
      else if (g == 2) out.set_five_bits(i, word(i) >> 10, 1, ZERO);
      else if (i < 6) out.set_five_bits(i, shift(word(8 + i % 2), i < 2 ? 5 : i < 4 ? 0 : -6), 5, ZERO);
      else {
        out.codes[i] = 0x50005000;  // the exponent for position 5
        UNROLL for (int bit = 0; bit < 5; bit++)
          out.codes[i] = and_or(word(5 * (i - 6) + bit) >> 10 << 5 + bit, 0x00200020 << bit, out.codes[i]);
      }
    }
  }

  DEVICE WeightGroup group(int g, float scale, float minimum = 0) const {
    WeightGroup out = {{}, scale, minimum, ZERO == 0};
    if constexpr (HAS_4_BITS && HAS_1_BIT) {
      set_five_bit_codes(out, g);
      return out;
    }
    constexpr int PAIR_SHIFT = Layout::ZERO_BITS + 4 * HAS_4_BITS, BIT_SHIFT = PAIR_SHIFT + 2 * HAS_2_BITS;
    UNROLL for (int run = 0; run < 4; run++) {
      if (!HAS_2_BITS && !HAS_1_BIT) {
        out.set_nibbles(run, nibbles[g % 2].at[run], g / 2, ZERO);
        continue;
      }
      u32 bytes = HAS_4_BITS ? nibbles[g % 2].at[run] >> g / 2 * 4 & 0x0f0f0f0f : 0;
      if (HAS_2_BITS) bytes |= shift(bit_pairs.at[g], PAIR_SHIFT - 2 * run) & 0x03030303 << PAIR_SHIFT;
      if (HAS_1_BIT) bytes |= shift(bits.at[g / 2], BIT_SHIFT - g % 2 * 4 - run) & 0x01010101 << BIT_SHIFT;
      out.set_bytes(run, bytes, ZERO);
    }
    return out;
  }
};

// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, or a scale and an offset, for each 32 weights.
template <class Layout>
struct LegacyQuant {
  static constexpr int BYTES = Layout::BYTES;
  static constexpr bool OFFSET = Layout::ZERO_POINT == 0;  // blocks have an offset, m
  BitPlanes<Layout> codes;
  Array<Half2, 1 + OFFSET> scales;

  DEVICE void load(RowRecord<BYTES> record) {
    codes.load(record);
    if constexpr (OFFSET) scales = record.template load_quarter<typename Layout::d_m, decltype(scales)>();
    else scales = record.template load_quarter<typename Layout::d, decltype(scales)>();
  }
  DEVICE WeightGroup group(int g) const {
    if constexpr (OFFSET) return codes.group(g, low_half(scales.at[g / 2]), -high_half(scales.at[g / 2]));
    return codes.group(g, from_half(scales.at[0] >> g / 2 * 16));
  }
};
typedef LegacyQuant<Q4_0_Layout> Q4_0;
typedef LegacyQuant<Q4_1_Layout> Q4_1;
typedef LegacyQuant<Q5_0_Layout> Q5_0;
typedef LegacyQuant<Q5_1_Layout> Q5_1;

// The binary and ternary formats: a scale for each 64 weights or more.
template <class Layout>
struct LowBitQuant {
  static constexpr int BYTES = Layout::BYTES;
  BitPlanes<Layout> codes;
  u16 d;

  DEVICE void load(RowRecord<BYTES> record) {
    codes.load(record);
    d = record.template load_element<typename Layout::d, u16>();
  }
  DEVICE WeightGroup group(int g) const { return codes.group(g, from_half(d)); }
};
typedef LowBitQuant<Q1_0_Layout> Q1_0;
typedef LowBitQuant<Q2_0_Layout> Q2_0;
typedef LowBitQuant<TQ1_0_Layout> TQ1_0;
typedef LowBitQuant<TQ2_0_Layout> TQ2_0;
typedef LowBitQuant<PTQ1_0_Layout> PTQ1_0;

struct Q4_B128 {
  typedef Q4_B128_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  BitPlanes<Layout> codes;
  Uint2 header;  // d and m

  DEVICE void load(RowRecord<BYTES> record) {
    codes.load(record);
    header = record.load_element<Layout::d_m, decltype(header)>();
  }
  DEVICE WeightGroup group(int g) const { return codes.group(g, as_float(header.at[0]), -as_float(header.at[1])); }
};

// Q4_K and Q5_K: d, dmin, then for each quarter 24 bits: two 6-bit scales and two minimums.
template <class Layout>
struct KQuantWithMin {
  static constexpr int BYTES = Layout::BYTES;
  BitPlanes<Layout> codes;
  Uint4 header;

  DEVICE void load(RowRecord<BYTES> record) {
    codes.load(record);
    header = record.template stream_whole<typename Layout::d_dmin_scales>();
  }
  DEVICE WeightGroup group(int g) const {
    // Byte q of each of the last three words belongs to quarter q.
    const u32 own = byte_perm(byte_perm(header.at[1], header.at[2], 0x40 + 0x11 * quarter()), header.at[3], 0x410 + 0x100 * quarter());
    const int at = g / 2 * 12;
    return codes.group(g, low_half(header.at[0]) * bit_field(own, at, 6), high_half(header.at[0]) * bit_field(own, at + 6, 6));
  }
};
typedef KQuantWithMin<Q4_K_Layout> Q4_K;
typedef KQuantWithMin<Q5_K_Layout> Q5_K;

struct Q6_K {
  typedef Q6_K_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  BitPlanes<Layout> codes;
  u32 scales;
  u16 d;

  DEVICE void load(RowRecord<BYTES> record) {
    codes.load(record);
    scales = record.load_quarter<Layout::scales, decltype(scales)>();
    d = record.load_whole<Layout::d, decltype(d)>();
  }
  DEVICE WeightGroup group(int g) const { return codes.group(g, from_half(d) * ((int)(scales << (24 - 8 * g)) >> 24)); }
};

struct Q3_K {
  typedef Q3_K_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  BitPlanes<Layout> codes;
  Uint4 header;  // the scales' low nibbles [8] and high bits [4], d

  DEVICE void load(RowRecord<BYTES> record) {
    codes.load(record);
    header = record.stream_whole<Layout::scales_d>();
  }
  DEVICE WeightGroup group(int g) const {
    const u32 low = bit_field(quarter() % 2 ? header.at[1] : header.at[0], 8 * g + quarter() / 2 * 4, 4);
    return codes.group(g, low_half(header.at[3]) * ((int)(low | bit_field(header.at[2], 8 * g + 2 * quarter(), 2) << 4) - 32));
  }
};

struct Q2_K {
  typedef Q2_K_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  BitPlanes<Layout> codes;
  u32 scales;
  Half2 d;

  DEVICE void load(RowRecord<BYTES> record) {
    codes.load(record);
    scales = record.load_quarter<Layout::scales, decltype(scales)>();
    d = record.load_whole<Layout::d_dmin, decltype(d)>();
  }
  DEVICE WeightGroup group(int g) const {
    return codes.group(g, low_half(d) * bit_field(scales, 8 * g, 4), high_half(d) * bit_field(scales, 8 * g + 4, 4));
  }
};

struct Q8_0 {
  typedef Q8_0_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  Uint4 codes[4];
  Half2 scales;

  DEVICE void load(RowRecord<BYTES> record) {
    record.stream_quarter<Layout::qs>(codes);
    scales = record.load_quarter<Layout::d, decltype(scales)>();
  }
  DEVICE WeightGroup group(int g) const {
    WeightGroup out = {{}, from_half(scales >> g / 2 * 16), 0};
    UNROLL for (int run = 0; run < 4; run++) out.set_signed_bytes(run, codes[g].at[run]);
    return out;
  }
};

// ---- FP4

// Each word has four pairs of E2M1 codes, one code in each half. Their magnitudes are at bits 9, 6, 3 and 0, and
// their signs at bits 15, 12, 14 and 13. Multiplications, which unlike masks and right shifts do not
// occupy the integer ALU, move them to bits 9 and 15 of an F16.
template <class Layout>
struct E2M1Codes {
  Uint4 words[2];

  template <class R>
  DEVICE void load(R record) { record.template stream_quarter<typename Layout::qs>(words); }
  DEVICE WeightGroup group(int g, float scale /* times E2M1_FACTOR */) const {
    constexpr u32 MASK = 0x8e008e00;
    WeightGroup out = {{}, scale, 0, false, 0, true};
    UNROLL for (int i = 0; i < 2; i++) {
      const u32 word = words[g / 2].at[g % 2 * 2 + i];
      out.codes[4 * i] = word & MASK;
      out.codes[4 * i + 1] = word << 3 & MASK;
      out.codes[4 * i + 2] = (word & 0x40384038) * (1 << 6 | 1 << 1) & MASK;
      out.codes[4 * i + 3] = (word & 0x20072007) * (1 << 9 | 1 << 2) & MASK;
    }
    return out;
  }
};

struct MXFP4 {
  typedef MXFP4_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  E2M1Codes<Layout> codes;
  u16 exponents;

  DEVICE void load(RowRecord<BYTES> record) {
    codes.load(record);
    exponents = record.load_quarter<Layout::e, decltype(exponents)>();
  }
  DEVICE WeightGroup group(int g) const {
    const float scale = as_float((u32)exponents << (23 - g / 2 * 8) & 0x7f800000) * E2M1_FACTOR;
    return codes.group(g, fmaxf(scale, 0x1p-113f));  // the bound is the scale for the exponent 0
  }
};

struct NVFP4 {
  typedef NVFP4_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  E2M1Codes<Layout> codes;
  u32 scales;  // see scaleNVFP4 in package quant

  DEVICE void load(RowRecord<BYTES> record) {
    codes.load(record);
    scales = record.load_quarter<Layout::d, decltype(scales)>();
  }
  DEVICE WeightGroup group(int g) const {
    const u32 valid = scales + (((scales & 0x7f7f7f7f) + 0x01010101 & ~scales & 0x80808080) >> 7);  // 0x7f becomes 0x80
    const Half2 pair = shift(valid, 7 - g % 2 * 8) & 0x3f803f80;  // as in e4m3_group
    return codes.group(g, 256 * E2M1_FACTOR * (g < 2 ? low_half(pair) : high_half(pair)));
  }
};

// ---- FP8

// Returns 16 E4M3 numbers times scale. Their bits are moved into F16s, which are then 256 times smaller.
DEVICE WeightGroup e4m3_group(const Uint4& bytes, float scale) {
  WeightGroup out = {{}, 256 * scale, 0};
  UNROLL for (int i = 0; i < 8; i++) {
    const u32 high_bytes = bytes.at[i / 2] << (i % 2 ? 0 : 8);
    out.codes[i] = and_or(high_bytes, 0x80008000, high_bytes >> 1 & 0x3f803f80);
  }
  return out;
}

struct F8_E4M3 {
  static constexpr int BYTES = F8_E4M3_Layout::BYTES;
  Uint4 codes[4];

  DEVICE void load(RowRecord<BYTES> record) { record.stream_quarter<F8_E4M3_Layout::value>(codes); }
  DEVICE WeightGroup group(int g) const { return e4m3_group(codes[g], 1); }
};

template <class Layout, int SCALES /* in a quarter */>
struct BlockScaledF8 {
  static constexpr int BYTES = Layout::BYTES;
  Uint4 codes[4];
  Array<u32, SCALES> scales;

  DEVICE void load(RowRecord<BYTES> record) {
    record.template stream_quarter<typename Layout::qs>(codes);
    scales = record.template load_element<typename Layout::d, decltype(scales)>();
  }
  DEVICE WeightGroup group(int g) const { return e4m3_group(codes[g], as_float(scales.at[g * SCALES / 4])); }
};
typedef BlockScaledF8<F8_B32_Layout, 2> F8_B32;
typedef BlockScaledF8<F8_B128_Layout, 1> F8_B128;

// ---- 16-bit floats. A whole quarter would take too many registers, so each group loads its own weights.

template <class Layout, OperandType STORED /* the type in memory */>
struct FloatWeights {
  static constexpr int BYTES = Layout::BYTES;
  const Uint4* first;

  DEVICE void load(RowRecord<BYTES> record) { first = record.template address<Uint4>(BYTES / 4 * quarter()); }

  template <OperandType TYPE = OperandType::F16>  // of the returned codes
  DEVICE WeightGroup group(int g) const {
    WeightGroup out = {{}, 1, 0};
    UNROLL for (int half = 0; half < 2; half++) {
      const Uint4 eight = first[TILE_HEIGHT * (2 * g + half)];
      UNROLL for (int i = 0; i < 4; i += 2) {
        const u32 a = eight.at[i];
        const u32 b = eight.at[i + 1];
        Half2* codes = out.codes + 4 * half + i;
        codes[0] = STORED == TYPE ? byte_perm(a, b, 0x5410) : pack_operands<TYPE>(low_operand<STORED>(a), low_operand<STORED>(b));
        codes[1] = STORED == TYPE ? byte_perm(a, b, 0x7632) : pack_operands<TYPE>(high_operand<STORED>(a), high_operand<STORED>(b));
      }
    }
    return out;
  }
};
typedef FloatWeights<F16_Layout, OperandType::F16> F16;
typedef FloatWeights<BF16_Layout, OperandType::BF16> BF16;

// Dequantizes group g of two rows into the A fragments of four MMAs.
template <OperandType TYPE, class Format>
DEVICE void dequantize(Uint4 (&fragments)[4], const Format (&rows)[2], int g) {
  UNROLL for (int row = 0; row < 2; row++) {
    auto pair = [&](int i) -> Half2& { return fragments[i / 2].at[i % 2 * 2 + row]; };
    if constexpr (Format::BYTES == F16::BYTES) {
      const WeightGroup group = rows[row].template group<TYPE>(g);
      UNROLL for (int i = 0; i < 8; i++) pair(i) = group.codes[i];
    } else if constexpr (TYPE == OperandType::F16) {
      const WeightGroup group = rows[row].group(g);
      const float factor = group.has_small_codes ? E2M1_FACTOR : 1;  // moved to the codes, or the scale could overflow F16
      const Half2 scale = to_half2(group.scale / factor, group.scale / factor);
      const Half2 offset = to_half2(-group.minimum, -group.minimum);
      UNROLL for (int i = 0; i < 8; i++)
        pair(i) = half2_fma(group.has_small_codes ? half2_fma(group.codes[i], 0x74007400 /* factor */, 0) : group.centered(i), scale, offset);
    } else {
      const WeightGroup group = rows[row].group(g);
      UNROLL for (int i = 0; i < 8; i++) pair(i) = pack_operands<TYPE>(group.weight(i / 2 * 4 + i % 2), group.weight(i / 2 * 4 + i % 2 + 2));
    }
  }
}

// Copies the rows of an F32 table at index(0) to index(Count - 1) to out. Config is gatherConfig in row_ops.go.
template <class Config, class Index>
DEVICE auto gather_f32(float* out /* [Count, Width] */, const float* table /* [rows, PaddedWidth] */, Index index) {
  constexpr int K = Config::Width;
  block_for<Config::Count * K>([&](int i) { out[i] = table[(u64)index(i / K) * Config::PaddedWidth + i % K]; });
  sync_block();
  return array_reader(out);
}

// The same for a table in the weight format Config::Format.
template <class Config, class Index>
DEVICE auto op_gather(float* out /* [Count, Width] */, const char* table /* [rows / 8, K_TILES] weight tiles */, Index index) {
  typedef typename Config::Format Format;
  constexpr int COUNT = Config::Count, K = Config::Width;
  constexpr int K_TILES = ceil_div(K, TILE_K), QUARTERS = 4 * K_TILES;
  block_for<round_up(COUNT * QUARTERS, WARP)>([&](int thread) {
    const int e = thread - lane_id() + 4 * tile_row() + quarter();
    if (e >= COUNT * QUARTERS) return;
    const int row = index(e / QUARTERS);
    const int part = e % QUARTERS;
    Format raw;
    raw.load({table + ((u64)(row / TILE_HEIGHT) * K_TILES + part / 4) * TILE_HEIGHT * Format::BYTES, row % TILE_HEIGHT});
    UNROLL for (int g = 0; g < 4; g++) {
      const WeightGroup group = raw.group(g);
      UNROLL for (int i = 0; i < 16; i++)
        if (const int k = 64 * part + 16 * g + i; K % TILE_K == 0 || k < K) out[e / QUARTERS * K + k] = group.weight(i);
    }
  });
  sync_block();
  return array_reader(out);
}

// Weight formats whose codes index a codebook. library.go prints the codebooks from package quant.

// Each 16 bytes hold 32 weights: a nibble each, in order.
template <class Layout>
struct Nibbles {
  typedef CodesIQ4 Table;
  Uint4 blocks[2];

  template <class R>
  DEVICE void load(R record) { record.template stream_quarter<typename Layout::qs>(blocks); }
  // Returns 128 plus the codebook's values at the four low nibbles of indices. The codebook stores
  // magnitudes, and its first half is negative. flipped is indices with bit 3 of each nibble inverted.
  static DEVICE u32 lookup(u32 indices, u32 flipped) {
    const u32 low = byte_perm_or_zero(Table::A, Table::B, indices);
    const u32 high = byte_perm_or_zero(Table::C, Table::D, flipped);
    return 0x80808080 + high - low;
  }
  DEVICE WeightGroup group(int g, float scale) const {
    WeightGroup out = {{}, scale, 0};
    UNROLL for (int run = 0; run < 4; run++) {
      const u32 word = blocks[g / 2].at[g % 2 * 2 + run / 2];
      const u32 at = run % 2 * 16;
      out.set_bytes(run, lookup(word >> at, (word ^ 0x88888888) >> at), 128);
    }
    return out;
  }
};

struct IQ4_NL {
  typedef IQ4_NL_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  Nibbles<Layout> codes;
  Half2 scales;

  DEVICE void load(RowRecord<BYTES> record) {
    codes.load(record);
    scales = record.load_quarter<Layout::d, decltype(scales)>();
  }
  DEVICE WeightGroup group(int g) const { return codes.group(g, from_half(scales >> g / 2 * 16)); }
};

struct IQ4_XS {
  typedef IQ4_XS_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  Nibbles<Layout> codes;
  Uint2 header;  // d, the scales' high bits, their low nibbles

  DEVICE void load(RowRecord<BYTES> record) {
    codes.load(record);
    header = record.load_whole<Layout::d_scalesH_scalesL, decltype(header)>();
  }
  DEVICE WeightGroup group(int g) const {
    const int n = 2 * quarter() + g / 2;
    return codes.group(g, low_half(header.at[0]) * ((int)(bit_field(header.at[1], 4 * n, 4) | bit_field(header.at[0], 16 + 2 * n, 2) << 4) - 32));
  }
};

// ---- Lattice codebooks. A quarter has 8 grid points of 8 weights; group g has points 2g and 2g+1.

DEVICE float odd_scale(u32 n) { return 2 * n + 1; }
DEVICE u32 even_signs(u32 seven) { return seven | popcount(seven) << 7; }
template <int N>
DEVICE u32 byte_of(const Array<u32, N>& words, int i) { return bit_field(words.at[i / 4], i % 4 * 8, 8); }

struct GridPoint {
  u64 magnitudes;
  u32 signs;
};

template <class F>
DEVICE WeightGroup signed_points(int g, float scale, F point) {
  WeightGroup out = {{}, scale, 0};
  UNROLL for (int i = 0; i < 2; i++) {
    const GridPoint p = point(2 * g + i);
    out.set_magnitudes(2 * i, p.magnitudes, p.signs);
    out.set_magnitudes(2 * i + 1, p.magnitudes >> 32, p.signs >> 4);
  }
  return out;
}

struct IQ3_S {
  typedef IQ3_S_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  Uint4 indices;
  Uint2 signs;
  u16 index_high_bits, d;
  u8 scales;

  DEVICE void load(RowRecord<BYTES> record) {
    indices = record.stream_quarter<Layout::qs>();
    signs = record.load_quarter<Layout::signs, decltype(signs)>();
    index_high_bits = record.load_quarter<Layout::qh, decltype(index_high_bits)>();
    scales = record.load_quarter<Layout::scales, decltype(scales)>();
    d = record.load_whole<Layout::d, decltype(d)>();
  }
  DEVICE WeightGroup group(int g) const {
    auto four = [&](int i) -> u64 { return GRID_IQ3_S[byte_of(indices, i) | bit_field(index_high_bits, i, 1) << 8]; };
    return signed_points(g, from_half(d) * odd_scale(bit_field(scales, g / 2 * 4, 4)),
                         [&](int p) { return GridPoint{four(2 * p) | four(2 * p + 1) << 32, byte_of(signs, p)}; });
  }
};

struct IQ3_XXS {
  typedef IQ3_XXS_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  Uint4 indices;
  Uint2 words;  // four sign patterns and a scale each
  u16 d;

  DEVICE void load(RowRecord<BYTES> record) {
    indices = record.stream_quarter<Layout::qs>();
    words = record.load_quarter<Layout::scalesAndSigns, decltype(words)>();
    d = record.load_whole<Layout::d, decltype(d)>();
  }
  DEVICE WeightGroup group(int g) const {
    const u32 word = words.at[g / 2];
    auto four = [&](int i) -> u64 { return GRID_IQ3_XXS[byte_of(indices, i)]; };
    return signed_points(g, from_half(d) * odd_scale(word >> 28) / 4,
                         [&](int p) { return GridPoint{four(2 * p) | four(2 * p + 1) << 32, even_signs(bit_field(word, p % 4 * 7, 7))}; });
  }
};

struct IQ2_S {
  typedef IQ2_S_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  Uint2 indices, signs;
  u16 high, scales, d;

  DEVICE void load(RowRecord<BYTES> record) {
    indices = record.load_quarter<Layout::qs, decltype(indices)>();
    signs = record.load_quarter<Layout::signs, decltype(signs)>();
    high = record.load_quarter<Layout::qh, decltype(high)>();
    scales = record.load_quarter<Layout::scales, decltype(scales)>();
    d = record.load_whole<Layout::d, decltype(d)>();
  }
  DEVICE WeightGroup group(int g) const {
    return signed_points(g, from_half(d) * odd_scale(bit_field(scales, 4 * g, 4)) / 8,
                         [&](int p) { return GridPoint{GRID_IQ2_S[byte_of(indices, p) | bit_field(high, 2 * p, 2) << 8], byte_of(signs, p)}; });
  }
};

struct IQ2_XS {
  typedef IQ2_XS_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  Uint4 points;  // a 9-bit index and a sign pattern each
  u16 scales, d;

  DEVICE void load(RowRecord<BYTES> record) {
    points = record.stream_quarter<Layout::qs>();
    scales = record.load_quarter<Layout::scales, decltype(scales)>();
    d = record.load_whole<Layout::d, decltype(d)>();
  }
  DEVICE WeightGroup group(int g) const {
    return signed_points(g, from_half(d) * odd_scale(bit_field(scales, 4 * g, 4)) / 8, [&](int p) {
      return GridPoint{GRID_IQ2_XS[bit_field(points.at[g], p % 2 * 16, 9)], even_signs(bit_field(points.at[g], p % 2 * 16 + 9, 7))};
    });
  }
};

struct IQ2_XXS {
  typedef IQ2_XXS_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  Uint4 words;  // twice: four indices, then four sign patterns and a scale
  u16 d;

  DEVICE void load(RowRecord<BYTES> record) {
    words = record.stream_quarter<Layout::qs>();
    d = record.load_whole<Layout::d, decltype(d)>();
  }
  DEVICE WeightGroup group(int g) const {
    const u32 indices = words.at[g / 2 * 2];
    const u32 word = words.at[g / 2 * 2 + 1];
    return signed_points(g, from_half(d) * odd_scale(word >> 28) / 8,
                         [&](int p) { return GridPoint{GRID_IQ2_XXS[bit_field(indices, p % 4 * 8, 8)], even_signs(bit_field(word, p % 4 * 7, 7))}; });
  }
};

// Sets point i of a group to a ternary grid point plus or minus (if down) 1/8, in units of 1/8.
DEVICE void set_ternary(WeightGroup& out, int i, u64 point, bool down) {
  UNROLL for (int half = 0; half < 2; half++) {
    const u32 from_zero = ((u32)(point >> 32 * half) & 0x03030303) + 0x01010101 & 0x03030303;
    out.set_bytes(2 * i + half, 8 * from_zero + (down ? 0 : 0x02020202), 9);
  }
}

struct IQ1_S {
  typedef IQ1_S_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  Uint2 indices;
  u32 words;  // twice: four indices' high bits, a scale, the shift's sign
  u16 d;

  DEVICE void load(RowRecord<BYTES> record) {
    indices = record.load_quarter<Layout::qs, decltype(indices)>();
    words = record.load_quarter<Layout::qh, decltype(words)>();
    d = record.load_whole<Layout::d, decltype(d)>();
  }
  DEVICE WeightGroup group(int g) const {
    const u32 word = bit_field(words, g / 2 * 16, 16);
    WeightGroup out = {{}, from_half(d) * odd_scale(bit_field(word, 12, 3)) / 8, 0};
    UNROLL for (int p = 2 * g; p < 2 * g + 2; p++)
      set_ternary(out, p % 2, GRID_IQ1[byte_of(indices, p) | bit_field(word, p % 4 * 3, 3) << 8], word >> 15);
    return out;
  }
};

struct IQ1_M {
  typedef IQ1_M_Layout Layout;
  static constexpr int BYTES = Layout::BYTES;
  Uint2 indices;
  u32 high;    // for each point, three index bits and the shift's sign
  u64 scales;  // for each quarter, four scales and a nibble of d

  DEVICE void load(RowRecord<BYTES> record) {
    indices = record.load_quarter<Layout::qs, decltype(indices)>();
    high = record.load_quarter<Layout::qh, decltype(high)>();
    scales = record.load_whole<Layout::scales, decltype(scales)>();
  }
  DEVICE WeightGroup group(int g) const {
    const u16 d = (scales >> 12 & 0xf) | (scales >> 24 & 0xf0) | (scales >> 36 & 0xf00) | (scales >> 48 & 0xf000);
    WeightGroup out = {{}, from_half(d) * odd_scale(bit_field(scales >> 16 * quarter(), 3 * g, 3)) / 8, 0};
    UNROLL for (int p = 2 * g; p < 2 * g + 2; p++)
      set_ternary(out, p % 2, GRID_IQ1[byte_of(indices, p) | bit_field(high, 4 * p, 3) << 8], bit_field(high, 4 * p + 3, 1));
    return out;
  }
};

#include "weft/kernels/cpu/simd/routines.h"
#include "weft/kernels/cpu/simd/targets.h"

// Highway compiles the rest of this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/products.cc"
#include <hwy/foreach_target.h>

#include "weft/kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::kernels::simd::HWY_NAMESPACE {
namespace {

// A tile of c lives in registers: up to 6 rows of this many vectors, with room left for b.
constexpr int kTileVectors = HWY_REGISTERS >= 32 ? 4 : 2;

constexpr int64_t kLineBytes = 64;

template <int kRows, int kVectors, typename T, typename Step>
HWY_NOINLINE void Tile(const Product<T>& p, int64_t row, int64_t column, Step step) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kWidth = hn::MaxLanes(d);
  hn::Vec<decltype(d)> sums[kRows][kVectors];
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = p.start == nullptr
                       ? hn::Zero(d)
                       : step.Load(d, p.start + (row + r) * p.start_row + column + v * kWidth);
    }
  }
  const T* a = p.a + row * p.a_row;
  const T* b = static_cast<const T*>(p.b) + column;
  HWY_UNROLL(4)
  for (int64_t k = p.k; k > 0; --k, a += p.a_column, b += p.b_row) {
    hn::Vec<decltype(d)> right[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) right[v] = step.Load(d, b + v * kWidth);
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      const auto left = hn::Set(d, a[r * p.a_row]);
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
    }
  }
  T* const c = p.c + row * p.c_row + column;
  const int64_t c_row = p.c_row;
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) step.Store(d, sums[r][v], c + r * c_row + v * kWidth);
  }
}

// Calls `before(row)` ahead of each tile.
template <int kVectors, typename T, typename Step, typename Before>
HWY_INLINE void ColumnOfTiles(const Product<T>& p, int64_t column, Step step, Before& before) {
  int64_t row = 0;
  // Two tiles of 4 rows are quicker than one of 6 and one of 2.
  for (; row + 6 <= p.m && row + 8 != p.m; row += 6) {
    before(row);
    Tile<6, kVectors>(p, row, column, step);
  }
  for (; row + 4 <= p.m; row += 4) {
    before(row);
    Tile<4, kVectors>(p, row, column, step);
  }
  for (; row < p.m; ++row) Tile<1, kVectors>(p, row, column, step);
}

template <typename T, typename Before>
HWY_INLINE void AllTiles(const Product<T>& p, Before before) {
  constexpr int64_t kWidth = hn::MaxLanes(hn::ScalableTag<T>());
  int64_t column = 0;
  for (; column + kTileVectors * kWidth <= p.n; column += kTileVectors * kWidth) {
    ColumnOfTiles<kTileVectors>(p, column, WholeVector{}, before);
  }
  for (; column + 2 * kWidth <= p.n; column += 2 * kWidth) {
    ColumnOfTiles<2>(p, column, WholeVector{}, before);
  }
  for (; column < p.n; column += kWidth) {
    const FirstLanes lanes = {static_cast<size_t>(HWY_MIN(kWidth, p.n - column))};
    ColumnOfTiles<1>(p, column, lanes, before);
  }
}

template <typename T>
void Tiled(const Product<T>& p) {
  AllTiles(p, [](int64_t) {});
}

// Into L2, since L1 holds the panel at work. The stretch need not be aligned.
HWY_INLINE void PrefetchBytes(const void* first, int64_t length) {
  const auto* const bytes = static_cast<const std::byte*>(first);
  for (int64_t i = 0; i < length; i += kLineBytes) __builtin_prefetch(bytes + i, 0, 2);
  __builtin_prefetch(bytes + length - 1, 0, 2);
}

template <typename T>
void Panel(const Product<T>& p, const Lookahead& next) {
  const int64_t share = next.runs / (p.m / 6 + 1) + 1;
  int64_t run = 0;
  AllTiles(p, [&](int64_t row) {
    // The tile below, or from the last one the top of the next panel.
    const T* const c = row + 6 < p.m ? p.c + (row + 6) * p.c_row : p.c + p.n;
    for (int r = 0; r < 6; ++r) PrefetchBytes(c + r * p.c_row, p.n * sizeof(T));
    for (const int64_t end = HWY_MIN(run + share, next.runs); run < end; ++run) {
      PrefetchBytes(next.first + run * next.stride, next.length);
    }
  });
}

// A tile whose rows of a come from memory, and are used where they lie.
template <int kRows, int kVectors>
HWY_NOINLINE void StripTile(const Product<float>& p, int64_t row, int64_t column,
                            const Lookahead& next) {
  constexpr int64_t kLineFloats = kLineBytes / sizeof(float);
  V sums[kRows][kVectors];
  HWY_UNROLL(12)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(2)
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] =
          p.start == nullptr
              ? Splat(0)
              : hn::LoadU(kFloats, p.start + (row + r) * p.start_row + column + v * kLanes);
    }
  }
  const float* a = p.a + row * p.a_row;
  const float* b = static_cast<const float*>(p.b) + column;
  const int64_t a_row = p.a_row, b_row = p.b_row, stride = next.stride;
  const auto add_next = [&]() HWY_ATTR __attribute__((always_inline)) {
    V right[kVectors];
    HWY_UNROLL(2)
    for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(kFloats, b + v * kLanes);
    HWY_UNROLL(12)
    for (int r = 0; r < kRows; ++r) {
      const V factor = Splat(a[r * a_row]);
      HWY_UNROLL(2)
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, right[v], sums[r][v]);
    }
    ++a;
    b += b_row;
  };
  // The runs have floats or 16-bit numbers. Only the first column's tiles get on with them.
  const int64_t step = column > 0 ? 0 : next.length == 2 * p.k ? kLineBytes / 2 : kLineBytes;
  const std::byte* ahead = next.first + row * stride;
  for (int64_t lines = p.k / kLineFloats; lines > 0; --lines, ahead += step) {
    HWY_UNROLL(12)
    for (int r = 0; r < kRows; ++r) __builtin_prefetch(ahead + r * stride, 0, 2);
    HWY_UNROLL(4)
    for (int k = 0; k < kLineFloats; ++k) add_next();
  }
  for (int64_t k = p.k % kLineFloats; k > 0; --k) add_next();
  HWY_UNROLL(12)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(2)
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(sums[r][v], kFloats, p.c + (row + r) * p.c_row + column + v * kLanes);
    }
  }
}

template <int kVectors>
HWY_INLINE void StripTiles(const Product<float>& p, int64_t column, const Lookahead& next) {
  constexpr int kRows = kStripRows / kVectors;
  int64_t row = 0;
  for (; row + kRows <= p.m; row += kRows) StripTile<kRows, kVectors>(p, row, column, next);
  for (; row + 4 <= p.m; row += 4) StripTile<4, kVectors>(p, row, column, next);
  for (; row < p.m; ++row) StripTile<1, kVectors>(p, row, column, next);
}

void Strip(const Product<float>& p, const Lookahead& next) {
  constexpr auto kPair = static_cast<int64_t>(2 * kLanes);
  int64_t column = 0;
  for (; column + kPair <= p.n; column += kPair) StripTiles<2>(p, column, next);
  if (column < p.n) StripTiles<1>(p, column, next);
}

// One core keeps the most reads in flight when it follows several long, separate streams. So both
// streamed products cut b's rows into this many bands, and take one row from each at a time.
constexpr int kStreams = 4;

// Reads b for a streamed product, and prefetches what each stream needs next.
template <typename W>
class Streams {
 public:
  // Rows have `length` elements.
  Streams(const Product<float>& p, int64_t length)
      : b_(static_cast<const W*>(p.b)),
        b_row_(p.b_row),
        // Short rows may lie far apart, as one head's keys do, so the distance is in whole rows.
        ahead_(length >= kAhead ? kAhead : kAhead / HWY_MAX(length, 1) * p.b_row) {}

  template <typename Step>
  HWY_INLINE V Read(Step step, int64_t row, int64_t column) const {
    const W* const from = b_ + row * b_row_ + column;
    __builtin_prefetch(from + ahead_);
    return Get(step, from);
  }

 private:
  static constexpr int64_t kAhead = 2048 / sizeof(W);

  const W* b_;
  int64_t b_row_, ahead_;
};

// Adds rows first, first + band, ... of b to kRows rows of c, weighted by those columns of a.
template <int kRows, int kCount, typename W>
HWY_INLINE void AddWeightedRows(const Product<float>& p, Streams<W> b, int64_t row, int64_t first,
                                int64_t band) {
  V factors[kRows][kCount];
  HWY_UNROLL(4)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int s = 0; s < kCount; ++s) {
      factors[r][s] = Splat(p.a[(row + r) * p.a_row + first + s * band]);
    }
  }
  float* const c = p.c + row * p.c_row;
  const int64_t c_row = p.c_row;
  ForVectors(p.n, [&](int64_t j, auto step) HWY_ATTR {
    V weights[kCount];
    HWY_UNROLL(4)
    for (int s = 0; s < kCount; ++s) weights[s] = b.Read(step, first + s * band, j);
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      V sum = Get(step, c + r * c_row + j);
      HWY_UNROLL(4)
      for (int s = 0; s < kCount; ++s) sum = hn::MulAdd(factors[r][s], weights[s], sum);
      Put(step, sum, c + r * c_row + j);
    }
  });
}

template <typename W>
void StreamRows(const Product<float>& p) {
  for (int64_t r = 0; r < p.m; ++r) {
    ForVectors(p.n, [&](int64_t j, auto step) HWY_ATTR {
      const V start = p.start == nullptr ? Splat(0) : Get(step, p.start + r * p.start_row + j);
      Put(step, start, p.c + r * p.c_row + j);
    });
  }
  const Streams<W> b(p, p.n);
  const int64_t band = p.k / kStreams;
  for (int64_t k = 0; k < band; ++k) {
    int64_t row = 0;
    for (; row + 4 <= p.m; row += 4) AddWeightedRows<4, kStreams>(p, b, row, k, band);
    for (; row < p.m; ++row) AddWeightedRows<1, kStreams>(p, b, row, k, band);
  }
  for (int64_t k = band * kStreams; k < p.k; ++k) {
    for (int64_t row = 0; row < p.m; ++row) AddWeightedRows<1, 1>(p, b, row, k, 0);
  }
}

// The dot products of kRows rows of a with rows first, first + band, ... of b.
template <int kRows, int kCount, typename W>
HWY_INLINE void DotRows(const Product<float>& p, Streams<W> b, int64_t row, int64_t first,
                        int64_t band) {
  V sums[kRows][kCount];
  HWY_UNROLL(4)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int s = 0; s < kCount; ++s) sums[r][s] = Splat(0);
  }
  ForVectors(p.k, [&](int64_t k, auto step) HWY_ATTR {
    HWY_UNROLL(4)
    for (int s = 0; s < kCount; ++s) {
      const V weight = b.Read(step, first + s * band, k);
      HWY_UNROLL(4)
      for (int r = 0; r < kRows; ++r) {
        sums[r][s] = hn::MulAdd(Get(step, p.a + (row + r) * p.a_row + k), weight, sums[r][s]);
      }
    }
  });
  HWY_UNROLL(4)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int s = 0; s < kCount; ++s) {
      const int64_t column = first + s * band;
      const float start = p.start == nullptr ? 0 : p.start[(row + r) * p.start_row + column];
      p.c[(row + r) * p.c_row + column] = start + hn::ReduceSum(kFloats, sums[r][s]);
    }
  }
}

template <typename W>
void StreamDots(const Product<float>& p) {
  const Streams<W> b(p, p.k);
  const int64_t band = p.n / kStreams;
  for (int64_t column = 0; column < band; ++column) {
    int64_t row = 0;
    for (; row + 2 <= p.m; row += 2) DotRows<2, kStreams>(p, b, row, column, band);
    if (row < p.m) DotRows<1, kStreams>(p, b, row, column, band);
  }
  for (int64_t column = band * kStreams; column < p.n; ++column) {
    for (int64_t row = 0; row < p.m; ++row) DotRows<1, 1>(p, b, row, column, 0);
  }
}

void Streamed(const Product<float>& p, DType dtype) {
  if (dtype == DType::kF32) return StreamRows<float>(p);
  return dtype == DType::kBF16 ? StreamRows<BFloat16>(p) : StreamRows<Float16>(p);
}

void StreamedTransposed(const Product<float>& p, DType dtype) {
  if (dtype == DType::kF32) return StreamDots<float>(p);
  return dtype == DType::kBF16 ? StreamDots<BFloat16>(p) : StreamDots<Float16>(p);
}

const Products* Table() {
  static constexpr Products kTable = {
      .lanes = kLanes,
      .tile_bytes = kTileVectors * kLanes * sizeof(float),
      .beats_onednn = HWY_TARGET == HWY_AVX2,
      .tiled_f32 = Tiled<float>,
      .tiled_f64 = Tiled<double>,
      .panel_f32 = Panel<float>,
      .panel_f64 = Panel<double>,
      .strip = Strip,
      .streamed = Streamed,
      .streamed_transposed = StreamedTransposed,
  };
  return &kTable;
}

}  // namespace
}  // namespace weft::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::kernels::simd {

HWY_EXPORT(Table);
const Products& BestProducts() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace weft::kernels::simd
#endif

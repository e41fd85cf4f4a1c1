#include "weft/kernels/cpu/simd/routines.h"
#include "weft/kernels/cpu/simd/targets.h"

// Highway compiles the rest of this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/maps.cc"
#include <hwy/foreach_target.h>

#include "weft/kernels/cpu/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::kernels::simd::HWY_NAMESPACE {
namespace {

void FillLoop(float value, float* out, int64_t n) {
  ForVectors(n, [&](int64_t i, auto step) HWY_ATTR { Put(step, Splat(value), out + i); });
}

template <typename T>
void CopyRowsOf(const void* x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows,
                int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) {
    const T* const from = static_cast<const T*>(x) + r * x_stride;
    float* const to = out + r * out_stride;
    ForVectors(columns,
               [&](int64_t i, auto step) HWY_ATTR { Put(step, Get(step, from + i), to + i); });
  }
}

void CopyRows(DType dtype, const void* x, int64_t x_stride, float* out, int64_t out_stride,
              int64_t rows, int64_t columns) {
  const auto copy = dtype == DType::kF32    ? CopyRowsOf<float>
                    : dtype == DType::kBF16 ? CopyRowsOf<BFloat16>
                                            : CopyRowsOf<Float16>;
  copy(x, x_stride, out, out_stride, rows, columns);
}

// Rounds as BFloat16's constructor does.
HWY_INLINE auto BFloat16Bits(V x) {
  const auto word = hn::BitCast(kWords, x);
  const auto odd = hn::And(hn::ShiftRight<16>(word), hn::Set(kWords, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(word, odd), hn::Set(kWords, 0x7fff)));
  const auto is_nan = hn::RebindMask(kWords, hn::IsNaN(x));
  return hn::TruncateTo(kHalves, hn::IfThenElse(is_nan, hn::Set(kWords, 0x7fc0), rounded));
}

void Narrow(DType dtype, const float* x, void* out, int64_t n) {
  auto* const bits = static_cast<uint16_t*>(out);
  if (dtype == DType::kBool) {
    const hn::Rebind<uint8_t, Floats> bytes;
    ForVectors(n, [&](int64_t i, auto step) HWY_ATTR {
      const auto truth =
          hn::ConvertTo(hn::RebindToSigned<Floats>(), IsUnequal(Get(step, x + i), Splat(0)));
      step.Store(bytes, hn::DemoteTo(bytes, truth), static_cast<uint8_t*>(out) + i);
    });
  } else if (dtype == DType::kBF16) {
    ForVectors(n, [&](int64_t i, auto step)
                      HWY_ATTR { step.Store(kHalves, BFloat16Bits(Get(step, x + i)), bits + i); });
  } else if constexpr (!kConvertsF16) {
    for (int64_t i = 0; i < n; ++i) bits[i] = Float16(x[i]).bits;
  } else {
    ForVectors(n, [&](int64_t i, auto step) HWY_ATTR {
      const auto halves = hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), Get(step, x + i));
      step.Store(kHalves, hn::BitCast(kHalves, halves), bits + i);
    });
  }
}

template <V (*kFn)(V)>
void Map1(const float* x, float* out, int64_t n) {
  ForVectors(n, [&](int64_t i, auto step) HWY_ATTR { Put(step, kFn(Get(step, x + i)), out + i); });
}

template <V (*kFn)(V, V)>
void Map2(const float* a, const float* b, float* out, int64_t n) {
  ForVectors(n, [&](int64_t i, auto step)
                    HWY_ATTR { Put(step, kFn(Get(step, a + i), Get(step, b + i)), out + i); });
}

void Rotate(const float* x, const float* cos, const float* sin, float* out, int64_t half) {
  ForVectors(half, [&](int64_t i, auto step) HWY_ATTR {
    const V low = Get(step, x + i), high = Get(step, x + half + i);
    const V c = Get(step, cos + i), s = Get(step, sin + i);
    Put(step, hn::NegMulAdd(high, s, hn::Mul(low, c)), out + i);
    Put(step, hn::MulAdd(low, s, hn::Mul(high, c)), out + half + i);
  });
}

void Transpose(const float* x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows,
               int64_t columns) {
  int64_t tiled_rows = 0, tiled_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<float> quad;
  tiled_rows = rows & ~3;
  tiled_columns = columns & ~3;
  for (int64_t c = 0; c < tiled_columns; c += 4) {
    for (int64_t r = 0; r < tiled_rows; r += 4) {
      const float* from = x + r * x_stride + c;
      const auto r0 = hn::LoadU(quad, from), r1 = hn::LoadU(quad, from + x_stride);
      const auto r2 = hn::LoadU(quad, from + 2 * x_stride);
      const auto r3 = hn::LoadU(quad, from + 3 * x_stride);
      const auto low02 = hn::InterleaveLower(quad, r0, r2);
      const auto low13 = hn::InterleaveLower(quad, r1, r3);
      const auto high02 = hn::InterleaveUpper(quad, r0, r2);
      const auto high13 = hn::InterleaveUpper(quad, r1, r3);
      float* to = out + c * out_stride + r;
      hn::StoreU(hn::InterleaveLower(quad, low02, low13), quad, to);
      hn::StoreU(hn::InterleaveUpper(quad, low02, low13), quad, to + out_stride);
      hn::StoreU(hn::InterleaveLower(quad, high02, high13), quad, to + 2 * out_stride);
      hn::StoreU(hn::InterleaveUpper(quad, high02, high13), quad, to + 3 * out_stride);
    }
  }
#endif
  for (int64_t c = 0; c < columns; ++c) {
    for (int64_t r = c < tiled_columns ? tiled_rows : 0; r < rows; ++r) {
      hwy::CopyBytes<sizeof(float)>(x + r * x_stride + c, out + c * out_stride + r);
    }
  }
}

void Adam(const AdamStep& constants, const float* grad, float* parameter, float* first,
          float* second, int64_t n) {
  const AdamStep c = constants;  // The stores cannot change a copy, so it stays in registers.
  ForVectors(n, [&](int64_t i, auto step) HWY_ATTR {
    const V g = hn::Mul(Get(step, grad + i), Splat(c.grad_scale));
    const V m =
        hn::MulAdd(Get(step, first + i), Splat(c.beta1), hn::Mul(g, Splat(c.one_minus_beta1)));
    const V v = hn::MulAdd(Get(step, second + i), Splat(c.beta2),
                           hn::Mul(hn::Mul(g, Splat(c.one_minus_beta2)), g));
    const V denominator =
        hn::MulAdd(hn::Sqrt(v), Splat(c.inverse_root_correction), Splat(c.epsilon));
    const V decayed = hn::Mul(Get(step, parameter + i), Splat(c.decay));
    Put(step, m, first + i);
    Put(step, v, second + i);
    Put(step, hn::NegMulAdd(hn::Div(m, denominator), Splat(c.step_size), decayed), parameter + i);
  });
}

void Sgd(const SgdStep& constants, const float* grad, float* parameter, float* velocity,
         int64_t n) {
  const SgdStep c = constants;
  ForVectors(n, [&](int64_t i, auto step) HWY_ATTR {
    const V p = Get(step, parameter + i);
    V change = hn::Mul(Get(step, grad + i), Splat(c.grad_scale));
    if (c.weight_decay != 0) change = hn::MulAdd(p, Splat(c.weight_decay), change);
    if (velocity != nullptr) {
      change = hn::MulAdd(Get(step, velocity + i), Splat(c.momentum), change);
      Put(step, change, velocity + i);
    }
    Put(step, hn::NegMulAdd(change, Splat(c.rate), p), parameter + i);
  });
}

void SoftplusLoop(bool slope, float beta, float threshold, const float* x, float* out, int64_t n) {
  ForVectors(n, [&](int64_t i, auto step) HWY_ATTR {
    const V value = Get(step, x + i);
    Put(step,
        slope ? SoftplusSlope(value, Splat(beta), Splat(threshold))
              : Softplus(value, Splat(beta), Splat(threshold)),
        out + i);
  });
}

const Maps* Table() {
  static constexpr Maps kTable = {
      .fill = FillLoop,
      .narrow = Narrow,
      .copy_rows = CopyRows,
      // In the order of UnaryFn and BinaryFn.
      .unary = {Map1<Negate>, Map1<Magnitude>, Map1<Sign>, Map1<Relu>, Map1<Exponential>,
                Map1<Logarithm>, Map1<Root>, Map1<InverseRoot>, Map1<HyperbolicTangent>,
                Map1<Sigmoid>, Map1<Sine>, Map1<Cosine>, Map1<Gelu>, Map1<GeluTanh>, Map1<Silu>},
      .binary = {Map2<Plus>, Map2<Minus>, Map2<Times>, Map2<Larger>, Map2<Smaller>, nullptr,
                 Map2<Over>, Map2<GeluGrad>, Map2<GeluTanhGrad>, Map2<SiluGrad>, Map2<IsEqual>,
                 Map2<IsUnequal>, Map2<IsLess>, Map2<IsAtMost>, Map2<IsGreater>, Map2<IsAtLeast>},
      .log1p = Map1<LogOnePlus>,
      .expm1 = Map1<ExpMinusOne>,
      .floor = Map1<RoundedDown>,
      .round = Map1<RoundedToEven>,
      .softplus = SoftplusLoop,
      .rotate = Rotate,
      .transpose = Transpose,
      .adam = Adam,
      .sgd = Sgd,
  };
  return &kTable;
}

}  // namespace
}  // namespace weft::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::kernels::simd {

HWY_EXPORT(Table);
const Maps& BestMaps() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace weft::kernels::simd
#endif

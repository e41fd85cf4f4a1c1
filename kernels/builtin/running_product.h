#pragma once

#include <algorithm>

#include "weft/kernels/builtin/scaled_number.h"
#include "weft/kernels/kernel.h"

// Products along a line, and their gradients, as the recurrence y = (y + addend[i]) * x[i]. With no
// addends y starts at 1, and with addends it starts at 0. Nothing is divided, so zeros need no
// special case.
namespace weft::kernels {

enum class ProductResult : uint8_t {
  kInclusive,  // For each i, y after x[i] has multiplied it.
  kExclusive,  // For each i, y just before x[i] multiplies it.
  kLast,       // For each line, the last y.
  kSummary,    // For each line, what it does to any y, as SummaryWords numbers of SummaryDType.
};

constexpr DType SummaryDType(DType dtype) { return IsFloat(dtype) ? DType::kF64 : DType::kI64; }
constexpr int SummaryWords(DType dtype, bool has_addends) {
  return !IsFloat(dtype) ? 1 : has_addends ? 4 : 2;
}

// What a stretch of floats does to y, which is y * factor + addend.
struct FloatStretch {
  using Word = double;

  ScaledNumber factor = {1, 0}, addend = {0, 0};

  WEFT_INLINE static FloatStretch Read(const Word* from, int64_t stride, int words) {
    FloatStretch stretch = {{from[0], from[stride]}};
    if (words == 4) stretch.addend = {from[2 * stride], from[3 * stride]};
    return stretch;
  }
  WEFT_INLINE void Write(Word* to, int64_t stride, int words) const {
    to[0] = factor.fraction;
    to[stride] = factor.exponent;
    if (words != 4) return;
    to[2 * stride] = addend.fraction;
    to[3 * stride] = addend.exponent;
  }

  WEFT_INLINE void Add(double value) { addend = addend + ScaledNumber::Of(value); }
  WEFT_INLINE void Multiply(double value) { Append({ScaledNumber::Of(value)}); }
  WEFT_INLINE void Append(const FloatStretch& next) {
    factor = factor * next.factor;
    addend = addend.fraction == 0 ? next.addend : addend * next.factor + next.addend;
  }
  WEFT_INLINE double Result(bool has_addends, double weight) const {
    return ((has_addends ? addend : factor) * ScaledNumber::Of(weight)).Value();
  }
};

// The same for integers, which wrap around and have no addends.
struct IntegerStretch {
  using Word = int64_t;

  int64_t factor = 1;

  WEFT_INLINE static IntegerStretch Read(const Word* from, int64_t, int) { return {*from}; }
  WEFT_INLINE void Write(Word* to, int64_t, int) const { *to = factor; }

  WEFT_INLINE void Multiply(int64_t value) { factor = Times(factor, value); }
  WEFT_INLINE void Append(const IntegerStretch& next) { Multiply(next.factor); }
  WEFT_INLINE int64_t Result(bool, int64_t weight) const { return Times(factor, weight); }
};

// Each line is cut into segments, so that a few long lines still fill the device. A first pass
// sums up each segment, and a second starts each segment from those before it.
template <typename T>
struct ProductSegments {
  using Stretch = std::conditional_t<kIsFloat<T>, FloatStretch, IntegerStretch>;
  using Word = typename Stretch::Word;

  const T *x, *addends, *weights;
  const Word* carried;
  void* out;
  Stretch* stretches;  // [segments, lines]
  Middle shape;
  int64_t segments, length, carried_count;
  int words;
  bool reverse, first_pass;
  ProductResult result;

  WEFT_INLINE void operator()(int64_t item) const {
    const int64_t lines = shape.outer * shape.inner;
    const int64_t segment = item / lines, line = item % lines;
    const int64_t outer = line / shape.inner, inner = line % shape.inner;
    const bool each = result == ProductResult::kInclusive || result == ProductResult::kExclusive;
    Stretch y;
    if (!first_pass) {
      for (int64_t i = 0; i < carried_count; ++i) {
        const int64_t at = outer * carried_count + (reverse ? carried_count - 1 - i : i);
        y.Append(Stretch::Read(carried + at * words * shape.inner + inner, shape.inner, words));
      }
      for (int64_t i = 0; i < (each ? segment : segments); ++i) {
        y.Append(stretches[i * lines + line]);
      }
    }
    if (first_pass || each) {
      const int64_t end = Least(shape.n, (segment + 1) * length);
      for (int64_t i = segment * length; i < end; ++i) {
        Advance(y, (outer * shape.n + (reverse ? shape.n - 1 - i : i)) * shape.inner + inner);
      }
      if (first_pass) stretches[item] = y;
    } else if (result == ProductResult::kLast) {
      static_cast<T*>(out)[line] = static_cast<T>(y.Result(addends != nullptr, 1));
    } else {
      y.Write(static_cast<Word*>(out) + outer * words * shape.inner + inner, shape.inner, words);
    }
  }

  WEFT_INLINE void Advance(Stretch& y, int64_t at) const {
    if constexpr (kIsFloat<T>) {
      if (addends != nullptr) y.Add(addends[at]);
    }
    const Stretch before = y;
    y.Multiply(x[at]);
    if (first_pass) return;
    const Stretch shown = result == ProductResult::kExclusive ? before : y;
    static_cast<T*>(out)[at] =
        static_cast<T>(shown.Result(addends != nullptr, weights != nullptr ? weights[at] : 1));
  }
};

// Runs the recurrence along the middle dim of [outer, n, inner], from the far end if `reverse`. It
// takes f32, f64 and i64. These three tensors may be undefined:
//
//   addends    It is like `x`, and for floats only.
//   weights    It is like `x`, and multiplies a result for each i before that is rounded.
//   carried    It holds the summaries of stretches that the recurrence passes before it reaches
//              `x`, in the order of their positions, as [outer, count * SummaryWords, inner].
struct RunningProduct {
  static constexpr std::string_view kName = "running_product";

  const Tensor &x, &addends, &weights, &carried;
  bool reverse;
  ProductResult result;
  const Tensor& out;

  Cost cost() const {
    const int inputs = 1 + (addends.defined() ? 1 : 0) + (weights.defined() ? 1 : 0);
    return {.dtype = x.dtype(), .bytes = inputs * x.bytes() + out.bytes()};
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    if (out.elements() == 0) return;
    if (x.dtype() == DType::kF32) return Launch<float>(loops);
    if (x.dtype() == DType::kF64) return Launch<double>(loops);
    if (x.dtype() == DType::kI64) return Launch<int64_t>(loops);
    FailDType(x.dtype());
  }

  template <typename T, typename Loops>
  void Launch(Loops& loops) const {
    using Body = ProductSegments<T>;
    constexpr int64_t kEnoughLines = 1 << 14, kShortestSegment = 256;
    const Middle shape = Middle::Of(x);
    const int64_t lines = shape.outer * shape.inner;
    // With this length, a segment has no more segments before it than it has elements.
    const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(shape.n)));
    const int64_t length = std::max(lines >= kEnoughLines ? shape.n : root, kShortestSegment);
    const int64_t segments = CeilDiv(shape.n, length);
    const bool each = result == ProductResult::kInclusive || result == ProductResult::kExclusive;
    const int64_t summed_up = lines * (each ? segments - 1 : segments);
    const auto stretches = loops.template Scratch<typename Body::Stretch>(summed_up);
    const int words = SummaryWords(x.dtype(), addends.defined());
    Body body = {.x = x.data<T>(),
                 .addends = addends.defined() ? addends.data<T>() : nullptr,
                 .weights = weights.defined() ? weights.data<T>() : nullptr,
                 .carried = carried.defined() ? carried.data<typename Body::Word>() : nullptr,
                 .out = out.data(),
                 .stretches = stretches.get(),
                 .shape = shape,
                 .segments = segments,
                 .length = length,
                 .carried_count = carried.defined() ? carried.size(1) / words : 0,
                 .words = words,
                 .reverse = reverse,
                 .first_pass = true,
                 .result = result};
    const int64_t cost = std::min(length, shape.n);
    loops.ForEach(summed_up, cost, body);
    body.first_pass = false;
    loops.ForEach(each ? lines * segments : lines, each ? cost : segments, body);
  }
};

}  // namespace weft::kernels

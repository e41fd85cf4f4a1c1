#pragma once

#include <optional>

#include "weft/kernels/builtin/box_copy.h"
#include "weft/kernels/grid/gemm.h"
#include "weft/kernels/kernel.h"

namespace weft::kernels {

// A matrix, or a batch of them, with any strides.
struct MatrixView {
  explicit MatrixView(const Tensor& tensor)
      : data(tensor.data()),
        batch_stride(tensor.ndim() == 3 ? tensor.strides()[0] : 0),
        row_stride(tensor.strides()[tensor.ndim() - 2]),
        column_stride(tensor.strides().back()) {}

  const void* data;
  int64_t batch_stride, row_stride, column_stride;
};

// Each thread computes a few neighbours in one row of the result. This is slow, and devices hand
// their float products to a library.
template <typename T, typename Out>
struct PlainMatmul {
  static constexpr int kColumns = 8;

  MatrixView a, b;
  const Out* bias;
  Out* out;
  int64_t m, n, k;
  bool accumulate;

  WEFT_INLINE void operator()(int64_t item) const {
    const int64_t per_row = CeilDiv(n, kColumns);
    const int64_t line = item / per_row;
    const int64_t first = item % per_row * kColumns;
    const int64_t count = Least(n - first, kColumns);
    const T* left = static_cast<const T*>(a.data) + line / m * a.batch_stride;
    left += line % m * a.row_stride;
    const T* right = static_cast<const T*>(b.data) + line / m * b.batch_stride;
    right += first * b.column_stride;
    Wide<T> sums[kColumns] = {};
    for (int64_t l = 0; l < k; ++l) {
      const Wide<T> factor = Widen(left[l * a.column_stride]);
      WEFT_UNROLL
      for (int j = 0; j < kColumns; ++j) {
        if (j >= count) break;
        sums[j] =
            Plus(sums[j], Times(factor, Widen(right[l * b.row_stride + j * b.column_stride])));
      }
    }
    WEFT_UNROLL
    for (int j = 0; j < kColumns; ++j) {
      if (j >= count) break;
      Out& result = out[line * n + first + j];
      if (accumulate) sums[j] = Plus(sums[j], Widen(result));
      result = Round<Out>(bias != nullptr ? Plus(sums[j], Widen(bias[first + j])) : sums[j]);
    }
  }
};

// A factor in a form that BLAS can read. If its strides do not allow that, it is a dense copy.
template <typename Loops>
struct BlasFactor {
  static BlasFactor Of(Loops& loops, const Tensor& x) {
    const std::optional<GemmFactor> form = AsGemmFactor(x.shape(), x.strides());
    auto copy = loops.template Scratch<std::byte>(form ? 0 : x.bytes());
    if (form) return {*form, x.data(), std::move(copy)};
    BoxCopies boxes;
    boxes.Add(MakeLayout(x.shape(), x.strides()), x.dtype(), x.data(), copy.get());
    boxes.Launch(loops);
    return {*AsGemmFactor(x.shape(), ContiguousStrides(x.shape())), copy.get(), std::move(copy)};
  }

  GemmFactor form;
  const void* data;
  typename Loops::template Buffer<std::byte> copy;
};

// Multiplies [m, k] by [k, n] and adds `bias`, which is [n] and may be undefined. `a`, `b` and
// `out` may all have one leading batch dim, and `a` and `b` may have any strides. It takes any
// dtype but bool. If the factors are 16-bit floats, the bias and the result may be f32.
struct Matmul {
  static constexpr std::string_view kName = "matmul";

  const Tensor &a, &b, &bias, &out;
  // Whether the product is added to what `out` holds. There is then no bias.
  bool accumulate = false;

  Cost cost() const {
    return {.dtype = a.dtype(),
            .bytes = BytesOf(a, b, accumulate ? out : bias, out),
            .flops = 2 * out.elements() * a.shape().back()};
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    if (out.elements() == 0) return;
    const int64_t n = out.shape().back();
    const int64_t k = a.shape().back();
    const auto multiply = [&]<typename T, typename Out>(T, Out) {
      using Body = PlainMatmul<T, Out>;
      loops.ForEach(out.elements() / n * CeilDiv(n, Body::kColumns), k * Body::kColumns,
                    Body{MatrixView(a), MatrixView(b), bias.data<Out>(), out.data<Out>(),
                         a.size(a.ndim() - 2), n, k, accumulate});
    };
    if (out.dtype() != a.dtype()) {
      return a.dtype() == DType::kF16 ? multiply(Float16{}, float{})
                                      : multiply(BFloat16{}, float{});
    }
    VisitNumber(out.dtype(), [&](auto element) { multiply(element, element); });
  }

  bool fast_on_cpu() const { return IsFloat(a.dtype()) && a.elements() > 0 && b.elements() > 0; }
  void RunOnCpu(Cpu& cpu) const;

  static GpuBody gpu_body() { return GpuBody::kCublasLt; }
  bool fast_on_gpu() const { return fast_on_cpu(); }
  template <typename Loops>
  void RunOnGpu(Loops& loops) const {
    const auto left = BlasFactor<Loops>::Of(loops, a);
    const auto right = BlasFactor<Loops>::Of(loops, b);
    GemmShape shape = RowMajorGemm(a.dtype(), out.shape(), a.shape().back(), left.form, right.form);
    shape.wide_result = out.dtype() != a.dtype();
    // The library may still turn out to have no algorithm for this product.
    const Gemm gemm = {shape, right.data, left.data, bias.data(), out.data(), accumulate};
    if (!loops.backend().Multiply(gemm)) Portable(loops);
  }
};

}  // namespace weft::kernels

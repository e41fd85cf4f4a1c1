#pragma once

#include "weft/kernels/portable/attention.h"
#include "weft/kernels/portable/attention_grad.h"
#include "weft/kernels/portable/portable_kernels.h"

namespace weft::internal {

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

// A thread takes a few neighbours in a row of the result. Devices bring a library for floats.
template <typename T, typename Out>
struct PlainMatmul {
  static constexpr int kColumns = 8;

  MatrixView a, b;
  const Out* bias;
  Out* out;
  int64_t m, n, k;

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
      out[line * n + first + j] =
          Round<Out>(bias != nullptr ? Plus(sums[j], Widen(bias[first + j])) : sums[j]);
    }
  }
};

template <typename Launcher>
void ProductKernels<Launcher>::Matmul(const Tensor& a, const Tensor& b, const Tensor& bias,
                                      const Tensor& out) {
  if (out.elements() == 0) return;
  const int64_t n = out.shape().back();
  const int64_t k = a.shape().back();
  const auto multiply = [&]<typename T, typename Out>(T, Out) {
    using Body = PlainMatmul<T, Out>;
    this->launcher().ForEach(out.elements() / n * CeilDiv(n, Body::kColumns), k * Body::kColumns,
                             Body{MatrixView(a), MatrixView(b), bias.data<Out>(), out.data<Out>(),
                                  a.size(a.ndim() - 2), n, k});
  };
  if (out.dtype() != a.dtype()) return multiply(Float16{}, float{});
  VisitNumber(out.dtype(), [&](auto element) { multiply(element, element); });
}

template <typename Launcher>
void ProductKernels<Launcher>::Attention(const AttentionArgs& args,
                                         const AttentionTensors& tensors) {
  VisitFloat(tensors.query.dtype(), [&]<typename T>(T) {
    const attention::Problem<T> p(args, tensors, /*gradient=*/false);
    this->launcher().Tiles(p.heads * CeilDiv(p.rows, p.row_tile), p.row_tile * p.keys * p.dim,
                           p.Bytes(false), attention::Forward<T>{p});
  });
}

template <typename Launcher>
void ProductKernels<Launcher>::AttentionGrad(const AttentionArgs& args,
                                             const AttentionTensors& tensors, const Tensor& dout,
                                             const Tensor& dquery, const Tensor& dkey,
                                             const Tensor& dvalue) {
  Launcher& launcher = this->launcher();
  VisitFloat(tensors.query.dtype(), [&]<typename T>(T) {
    const attention::Problem<T> p(args, tensors, /*gradient=*/true);
    const auto means = launcher.template Scratch<Wide<T>>(p.heads * p.rows);
    launcher.Rows(p.heads * p.rows, p.dim,
                  attention::MeanGradient<T>{p.out, dout.data<T>(), means.get(), p.dim});
    const attention::Backward<T> backward = {
        p, dout.data<T>(), means.get(), dquery.data<T>(), dkey.data<T>(), dvalue.data<T>()};
    launcher.Tiles(p.heads * CeilDiv(p.rows, p.row_tile), p.row_tile * p.keys * p.dim,
                   p.Bytes(true), attention::QueryGradient<T>{backward});
    launcher.Tiles(p.heads * CeilDiv(p.keys, p.key_tile), p.key_tile * p.rows * p.dim,
                   p.Bytes(true), attention::KeyGradient<T>{backward});
  });
}

}  // namespace weft::internal

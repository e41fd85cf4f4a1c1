#pragma once

#include <span>

#include "weft/kernels/kernel_args.h"
#include "weft/kernels/tensor.h"

namespace weft::internal {

struct CopyPair {
  Tensor from, to;
};

// One parameter of an optimizer step: contiguous tensors of one size, all of which may be empty.
// `grad` has the parameter's dtype, and the state is Widened. SGD has no `second`, and no `first`
// without momentum.
struct UpdateSlot {
  Tensor parameter, grad, first, second;
  double weight_decay = 0;
};

struct AttentionTensors {
  Tensor query;        // [batch, queries, kv_heads, group, dim]
  Tensor key, value;   // [batch, keys, kv_heads, dim]
  Tensor out;          // Like query.
  Tensor log_sum_exp;  // [batch, queries, kv_heads, group], Widened.
};

// Everything that a device computes. The caller allocates outputs and has checked shapes and
// dtypes. Unless a kernel says otherwise, its tensors are contiguous and of one dtype, and no
// output overlaps an input. Any tensor may be empty. One marked "optional" may be undefined.
// 16-bit floats are computed in f32 and rounded once. Results do not vary from run to run.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // Maps. Tensors may have any strides, inputs broadcast to `out`, and `out` may be an input.

  virtual void Fill(Scalar value, const Tensor& out) = 0;
  // Converts between any dtypes. A float becomes an integer by truncation, and bool by != 0.
  virtual void Copy(const Tensor& x, const Tensor& out) = 0;
  // Copies of equal shape and dtype, in one launch. A source may belong to another Device that
  // this one can read.
  virtual void CopyAll(std::span<const CopyPair> copies) = 0;
  virtual void Unary(UnaryFn fn, const Tensor& x, const Tensor& out) = 0;
  virtual void Binary(BinaryFn fn, const Tensor& a, const Tensor& b, const Tensor& out) = 0;
  // fn(x, scalar), or fn(scalar, x) if `scalar_first`. In arithmetic the scalar is not rounded to
  // a 16-bit dtype; in a comparison it is.
  virtual void BinaryScalar(BinaryFn fn, const Tensor& x, Scalar scalar, bool scalar_first,
                            const Tensor& out) = 0;
  virtual void Where(const Tensor& condition, const Tensor& a, const Tensor& b,
                     const Tensor& out) = 0;
  // out = parts[0] fn parts[1] fn ..., from the left, for kSum, kMax or kMin, on any dtype. All are
  // contiguous, `out` may be a part, and parts may belong to other Devices, as in CopyAll.
  virtual void Combine(ReduceFn fn, std::span<const Tensor> parts, const Tensor& out) = 0;

  // Maps that know an element's position.

  // out[i] = start + (first + i) * step, computed in f64 or i64.
  virtual void Iota(Scalar start, Scalar step, int64_t first, const Tensor& out) = 0;
  // [batch, rows, columns]: keeps elements with column - row <= diagonal and zeroes the others.
  virtual void Tril(const Tensor& x, int64_t diagonal, const Tensor& out) = 0;
  virtual void Random(Distribution distribution, const RandomPlace& place, const Tensor& out) = 0;
  // Zeroes each element with probability p in [0, 1] and divides the others by 1 - p. The mask
  // does not depend on the dtype.
  virtual void Dropout(const Tensor& x, double p, const RandomPlace& place, const Tensor& out) = 0;
  // [batch, positions, heads, dim]: turns each pair (i, i + dim / 2) by the angle
  // (first + position) * frequencies[i], or back if `inverse`. Frequencies are Widened.
  virtual void Rotary(const Tensor& x, const Tensor& frequencies, int64_t first, bool inverse,
                      const Tensor& out) = 0;

  // Along the middle dim of x, which is [outer, n, inner].

  // out is [outer, inner], of x's dtype or Widened. Sums are multiplied by `scale`, which is 1 for
  // integers. Max and min take any dtype, sum any but bool, the others floats.
  virtual void Reduce(ReduceFn fn, const Tensor& x, double scale, const Tensor& out) = 0;
  // The first position of the largest (kMax) or smallest value, NaN winning, plus `first`, as
  // i64; and that value. If n is 0 they are INT64_MAX and Reduce's answer.
  virtual void ArgReduce(ReduceFn fn, const Tensor& x, int64_t first, const Tensor& values,
                         const Tensor& indices) = 0;
  // Inclusive sums, from the far end if `reverse`. Not bool.
  virtual void Cumsum(const Tensor& x, bool reverse, const Tensor& out) = 0;

  // Rows: x is [rows, n].

  // The first k of each row in stable order, NaN being largest; values and i64 indices are
  // [rows, k], k <= n.
  virtual void Sort(const Tensor& x, bool descending, const Tensor& values,
                    const Tensor& indices) = 0;
  virtual void Softmax(const Tensor& x, bool log, const Tensor& out) = 0;
  // From Softmax's output y.
  virtual void SoftmaxGrad(const Tensor& y, const Tensor& dy, bool log, const Tensor& dx) = 0;
  // weight and bias are [n] and optional.
  virtual void Norm(const NormArgs& args, const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const Tensor& out) = 0;
  virtual void NormGrad(const NormArgs& args, const Tensor& x, const Tensor& weight,
                        const Tensor& dy, const Tensor& dx) = 0;
  virtual void NormWeightGrad(const NormArgs& args, const Tensor& x, const Tensor& dy,
                              const Tensor& dweight) = 0;
  // dx[r, c] = (exp(x[r, c] - log_sum_exp[r]) - (first + c == target[r])) * scale[r], and 0 where
  // scale[r] is 0. target is i64; log_sum_exp and scale are Widened.
  virtual void CrossEntropyGrad(const Tensor& x, const Tensor& log_sum_exp, const Tensor& target,
                                const Tensor& scale, int64_t first, const Tensor& dx) = 0;

  // Indexing the middle dim of [outer, n, inner], by i64 indices. The adds take any dtype but bool.

  // out[o, j, i] = x[o, index[j], i].
  virtual void IndexSelect(const Tensor& x, const Tensor& index, const IndexRange& range,
                           const Tensor& out) = 0;
  // out[o, index[j], i] += source[o, j, i].
  virtual void IndexAdd(const Tensor& source, const Tensor& index, const IndexRange& range,
                        const Tensor& out) = 0;
  // out[o, j, i] = x[o, index[o, j, i], i].
  virtual void Gather(const Tensor& x, const Tensor& index, const IndexRange& range,
                      const Tensor& out) = 0;
  // out[o, index[o, j, i], i] += source[o, j, i].
  virtual void ScatterAdd(const Tensor& source, const Tensor& index, const IndexRange& range,
                          const Tensor& out) = 0;

  // Products.

  // [m, k] times [k, n], or all three with one leading batch dim; plus `bias`, which is [n] and
  // optional. a and b may have any strides. Not bool. If they are f16, bias and out may be f32.
  virtual void Matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) = 0;
  // Writes out and log_sum_exp, in memory linear in the sequence. query, key and value may have
  // any strides but a last of 1. A query that sees no key gets zeros.
  virtual void Attention(const AttentionArgs& args, const AttentionTensors& tensors) = 0;
  virtual void AttentionGrad(const AttentionArgs& args, const AttentionTensors& tensors,
                             const Tensor& dout, const Tensor& dquery, const Tensor& dkey,
                             const Tensor& dvalue) = 0;

  // Many float tensors, of any mix of dtypes, in one pass.

  // out, an f64 scalar, becomes the sum of the squares of all their elements.
  virtual void SumSquaresAll(std::span<const Tensor> tensors, const Tensor& out) = 0;
  // Gradients are read times `grad_scale`, an optional f64 scalar on the device.
  virtual void AdamW(const AdamArgs& args, std::span<const UpdateSlot> slots,
                     const Tensor& grad_scale) = 0;
  virtual void Sgd(const SgdArgs& args, std::span<const UpdateSlot> slots,
                   const Tensor& grad_scale) = 0;
};

}  // namespace weft::internal

#include "weft/dtensor/autograd/sparse_gradient.h"

#include "weft/dtensor/autograd/gradient_layout.h"
#include "weft/dtensor/context.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/row_updates.h"

namespace weft::internal {
namespace {

Tensor JoinRows(const std::vector<GradientRows>& parts, Tensor GradientRows::* field) {
  const Tensor& first = parts[0].*field;
  if (parts.size() == 1) return first;
  int64_t count = 0, start = 0;
  for (const GradientRows& part : parts) count += part.ids.size(0);
  Tensor joined = Tensor::Empty(first.device(), first.shape().With(0, count), first.dtype());
  for (const GradientRows& part : parts) {
    joined.device().Run(kernels::Copy{part.*field, joined.Narrow(0, start, part.ids.size(0))});
    start += part.ids.size(0);
  }
  return joined;
}

GradientRows& MergedRows(const DTensor& table, Node& leaf) {
  std::vector<GradientRows>& parts = leaf.grad_rows;
  if (parts.size() == 1 && parts[0].merged) return parts[0];
  const Tensor ids = JoinRows(parts, &GradientRows::ids);
  const Tensor values = JoinRows(parts, &GradientRows::values);
  Device& device = values.device();
  parts = {{Tensor::Empty(device, ids.shape(), ids.dtype()),
            Tensor::Empty(device, values.shape(), values.dtype()), /*merged=*/true}};
  const Box box = table.box();
  device.Run(
      kernels::MergeRows{ids, values, box.offset[0], box.shape[0], parts[0].ids, parts[0].values});
  return parts[0];
}

}  // namespace

bool HasGradient(const DTensor& tensor) {
  const Node* leaf = FindLeaf(tensor).get();
  return leaf != nullptr && (leaf->grad.defined() || !leaf->grad_rows.empty());
}

GradientRows* SparseGradientOf(const DTensor& table) {
  Node* leaf = FindLeaf(table).get();
  if (leaf == nullptr || leaf->grad_rows.empty() || leaf->grad.defined()) return nullptr;
  return &MergedRows(table, *leaf);
}

void MakeGradientDense(const DTensor& table, Node& leaf) {
  if (leaf.grad_rows.empty()) return;
  const GradientRows& rows = MergedRows(table, leaf);
  const DTensor dense = Context::Of(table).Empty(table.spec());
  Device& device = dense.local().device();
  device.Run(kernels::Fill{0, dense.local()});
  // A step of SGD at a rate of -1 adds the gradient.
  device.Run(kernels::SgdOnRows{
      -1, {dense.local(), {}, rows.ids, rows.values, table.box().offset[0]}, Tensor()});
  leaf.grad_rows.clear();
  AccumulateGrad(leaf.grad, dense);
}

}  // namespace weft::internal

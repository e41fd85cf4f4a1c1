#include "weft/dtensor/ops/counting.h"

#include <string>
#include <vector>

#include "weft/base/error.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/indexing.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/indexing.h"

namespace weft {
namespace {

void RequireIndices(const Spec& indices) {
  if (!IsInteger(indices.dtype())) Fail("the indices must be i64 or i32");
}

struct OneHotOp {
  int64_t classes;

  static constexpr std::string_view kName = "one_hot";

  Rule MakeRule(Specs in) const {
    RequireIndices(in[0]);
    if (classes < 1) Fail("give the number of classes, which must be positive, not {}", classes);
    if (in[0].ndim() == kMaxDims) Fail("the result would have over {} dims", kMaxDims);
    const Shape shape = in[0].shape().Then({classes});
    CheckShape(shape);
    const std::string factors = Rule::Factors(in[0].ndim());
    return Rule({factors}, std::vector{factors + '_'}).OutputShape(shape).OutputDType(DType::kI64);
  }

  void Run(const Shards& shards) const {
    Device& device = shards.device();
    const Shape each = {shards.in(0).elements(), 1, 1};
    device.Run(kernels::Fill{0, shards.out()});
    device.Run(kernels::ScatterAdd{Tensor::Full(device, each, 1, DType::kI64),
                                   shards.in(0).Cast(DType::kI64).Contiguous().Reshape(each),
                                   {0, classes, "one_hot"},
                                   shards.out().Reshape(each.With(1, classes))});
  }
};

// Its inputs are the indices and, if there are any, their weights.
struct BincountOp {
  int64_t bins;

  static constexpr std::string_view kName = "bincount";

  Rule MakeRule(Specs in) const {
    RequireIndices(in[0]);
    if (in[0].ndim() != 1) Fail("the indices must be a vector");
    if (bins < 0) Fail("the number of bins must not be negative, but is {}", bins);
    CheckShape({bins});
    if (in.size() == 1) {
      return Rule("i->_").Reduces("i").OutputShape({bins}).OutputDType(DType::kI64);
    }
    if (in[1].shape() != in[0].shape()) Fail("there must be one weight for each index");
    return Rule("i,i->_").Reduces("i").Linear({1}).OutputShape({bins}).OutputDType(in[1].dtype());
  }

  void Run(const Shards& shards) const {
    Device& device = shards.device();
    const Shape each = {1, shards.in(0).elements(), 1};
    const Tensor weights = shards.input_count() == 2 ? shards.in(1).Contiguous().Reshape(each)
                                                     : Tensor::Full(device, each, 1, DType::kI64);
    device.Run(kernels::Fill{0, shards.out()});
    device.Run(kernels::IndexAdd{weights,
                                 shards.in(0).Cast(DType::kI64).Contiguous(),
                                 {0, bins, "bincount"},
                                 shards.out().Reshape({1, bins, 1})});
  }

  Saves saves() const { return Saves::Input(0); }
  DTensors Grad(const GradCall& call) const { return {{}, IndexSelect(call.dy(), 0, call.in(0))}; }
};

}  // namespace

DTensor OneHot(const DTensor& indices, int64_t classes) {
  return Apply(OneHotOp{classes}, indices);
}

DTensor Bincount(const DTensor& indices, int64_t bins, const DTensor& weights) {
  if (!weights.defined()) return Apply(BincountOp{bins}, indices);
  const DType dtype = weights.dtype() == DType::kF32 ? DType::kF32 : DType::kF64;
  return Apply(BincountOp{bins}, indices, Cast(weights, dtype));
}

}  // namespace weft

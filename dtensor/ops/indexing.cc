#include "weft/dtensor/ops/indexing.h"

#include <array>
#include <optional>
#include <string>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/dim_arguments.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/indexing.h"

namespace weft {
namespace {

using internal::AroundDim;
using internal::AroundDims;
using internal::CheckDim;

// How an index tensor picks from one dim of x.
struct Indexing {
  std::string_view op;  // It views a string literal.
  int dim;
  // If this is true, there is an index for each picked element, as in gather. Otherwise each index
  // picks a whole slice, and the index's dims take the place of `dim`.
  bool per_element;
  int64_t padding = -1;  // A position of `dim` to which nothing is added, or -1.

  friend bool operator==(const Indexing&, const Indexing&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Indexing& how) {
    return H::combine(std::move(state), how.op, how.dim, how.per_element, how.padding);
  }
};

struct IndexFactors {
  std::string x, index, picked;
  std::string positions;  // The factors of the index that x lacks.
};

IndexFactors FactorsOf(const Indexing& how, const Spec& x, const Spec& index) {
  if (!IsInteger(index.dtype())) Fail("the index must be i64 or i32");
  IndexFactors factors;
  factors.x = Rule::Factors(x.ndim());
  factors.positions = std::string("IJKLMNOP").substr(0, how.per_element ? 1 : index.ndim());
  factors.picked = std::string(factors.x).replace(how.dim, 1, factors.positions);
  factors.index = how.per_element ? factors.picked : factors.positions;
  if (factors.picked.size() > kMaxDims) Fail("the result would have over {} dims", kMaxDims);
  return factors;
}

// The kernels' arguments, where x is input 0 and the index is input 1.
struct IndexArguments {
  IndexArguments(const Indexing& how, const Shards& shards, const Tensor& picked_shard)
      : range{shards.in_box(0).offset[how.dim], shards.in_spec(0).shape()[how.dim], how.op.data()},
        index(shards.in(1).Cast(DType::kI64).Contiguous()),
        picked(AroundDims(picked_shard, how.dim, how.dim + (how.per_element ? 1 : index.ndim()))) {
    index = index.Reshape(how.per_element ? picked.shape() : Shape{index.elements()});
  }

  kernels::IndexRange range;
  Tensor index, picked;
};

// Its inputs are x and an index. If the indexed dim is split, a rank reads zeros at the positions
// that other ranks hold.
struct PickOp {
  Indexing how;

  std::string_view name() const { return how.op; }

  Rule MakeRule(Specs in) const {
    const IndexFactors factors = FactorsOf(how, in[0], in[1]);
    return Rule({factors.x, factors.index}, {factors.picked})
        .Reduces(factors.x.substr(how.dim, 1),
                 in[0].dtype() == DType::kBool ? ReduceOp::kMax : ReduceOp::kSum)
        .Moves({0});
  }

  void Run(const Shards& shards) const {
    const IndexArguments args(how, shards, shards.out());
    const Tensor x = AroundDim(shards.in(0), how.dim);
    if (how.per_element) {
      shards.device().Run(kernels::Gather{x, args.index, args.range, args.picked});
    } else {
      shards.device().Run(kernels::IndexSelect{x, args.index, args.range, args.picked});
    }
  }

  Saves saves() const { return Saves::Input(1); }
  DTensors Grad(const GradCall& call) const;
};

// Its inputs are x, an index, and the values to add at the index's positions.
struct AddAtOp {
  Indexing how;

  static constexpr bool kLinewise = true;
  std::string_view name() const { return how.op; }

  Rule MakeRule(Specs in) const {
    const IndexFactors factors = FactorsOf(how, in[0], in[1]);
    if (in[0].dtype() == DType::kBool) Fail("it is not defined for bool");
    if (in[0].dtype() != in[2].dtype()) Fail("the source must have the tensor's dtype");
    return Rule({factors.x, factors.index, factors.picked}, {factors.x})
        .Reduces(factors.positions)
        .Linear({0, 2})
        .Addend(0);
  }

  void Run(const Shards& shards) const {
    const IndexArguments args(how, shards, shards.in(2));
    if (!shards.in_place()) shards.device().Run(kernels::Copy{shards.in(0), shards.out()});
    const Tensor out = AroundDim(shards.out(), how.dim);
    // Putting the padding's slice back needs no mask, so it works alike in every layout.
    const int64_t padding = how.padding - shards.in_box(0).offset[how.dim];
    const Tensor kept =
        padding >= 0 && padding < out.size(1) ? out.Narrow(1, padding, 1).Clone() : Tensor();
    if (how.per_element) {
      shards.device().Run(kernels::ScatterAdd{args.picked, args.index, args.range, out});
    } else {
      shards.device().Run(kernels::IndexAdd{args.picked, args.index, args.range, out});
    }
    if (kept.defined()) shards.device().Run(kernels::Copy{kept, out.Narrow(1, padding, 1)});
  }

  // The length of the slices chooses the kernel's body, and so the order of its sums.
  DTensors Exact(Inputs in, Specs) const {
    DTensors whole(in.begin(), in.end());
    for (int dim = how.dim + 1; !how.per_element && dim < in[0].ndim(); ++dim) {
      whole[0] = internal::Unsplit(whole[0], dim);
      whole[2] = internal::Unsplit(whole[2], dim + in[2].ndim() - in[0].ndim());
    }
    return whole[0].spec() != in[0].spec() ? ApplyAll(*this, whole) : DTensors();
  }

  Saves saves() const { return Saves::Input(1); }

  DTensors Grad(const GradCall& call) const {
    return {call.dy(), {}, call.wanted(2) ? Apply(PickOp{how}, call.dy(), call.in(1)) : DTensor()};
  }
};

DTensors PickOp::Grad(const GradCall& call) const {
  const DTensor zeros = internal::ZeroGrad(call.dy(), call.in_spec(0));
  return {Apply(AddAtOp{how}, zeros, call.in(1), call.dy())};
}

DTensor AsVectorIfScalar(const DTensor& x) { return x.ndim() == 0 ? Unsqueeze(x, 0) : x; }

// Gives a result that was computed on AsVectorIfScalar(x) the dims of x.
DTensor WithDimsOf(const DTensor& x, const DTensor& result) {
  return x.ndim() == 0 ? Squeeze(result, 0) : result;
}

DTensor IndexVector(std::string_view op, const DTensor& index) {
  if (index.ndim() > 1) Fail("{}: the index must be a vector, not {}", op, index.spec());
  return AsVectorIfScalar(index);
}

// Returns the first elements of x, as many as `index` has in every dim but `free_dim`.
DTensor TrimTo(std::string_view op, DTensor x, const DTensor& index, int free_dim) {
  bool fits = x.ndim() == index.ndim();
  for (int dim = 0; fits && dim < x.ndim(); ++dim) {
    fits = dim == free_dim || index.size(dim) <= x.size(dim);
  }
  if (!fits) Fail("{}: the index, {}, does not fit within {}", op, index.spec(), x.spec());
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (dim != free_dim && index.size(dim) < x.size(dim)) x = Slice(x, dim, 0, index.size(dim));
  }
  return x;
}

DTensor LookUpRows(const DTensor& weight, const DTensor& ids, std::optional<int64_t> padding_row) {
  if (weight.ndim() != 2) Fail("embedding: the weight must have 2 dims, not {}", weight.spec());
  Indexing how = {"embedding", 0, false};
  if (padding_row) {
    if (*padding_row < -weight.size(0) || *padding_row >= weight.size(0)) {
      Fail("embedding: the padding row {} is outside the weight, {}", *padding_row, weight.spec());
    }
    how.padding = *padding_row + (*padding_row < 0 ? weight.size(0) : 0);
  }
  DTensor rows = Apply(PickOp{how}, weight, ids);
  if (rows.requires_grad()) {
    // A tied head or an earlier microbatch has given the table a gradient, and a second one would
    // be mostly zeros.
    internal::StateOf(rows).edge.node->add_to_sum = [how, ids = ids.Detach()](DTensor& sum,
                                                                              const DTensor& grad) {
      return internal::TryApplyInPlace(AddAtOp{how}, sum, ids, grad);
    };
  }
  return rows;
}

}  // namespace

DTensor Embedding(const DTensor& weight, const DTensor& ids) {
  return LookUpRows(weight, ids, std::nullopt);
}

DTensor Embedding(const DTensor& weight, const DTensor& ids, int64_t padding_row) {
  return LookUpRows(weight, ids, padding_row);
}

DTensor IndexSelect(const DTensor& x, int dim, const DTensor& index) {
  const DTensor input = AsVectorIfScalar(x);
  const Indexing how = {"index_select", CheckDim("index_select", input, dim), false};
  return WithDimsOf(x, Apply(PickOp{how}, input, IndexVector(how.op, index)));
}

DTensor IndexAdd(const DTensor& x, int dim, const DTensor& index, const DTensor& source) {
  const DTensor input = AsVectorIfScalar(x);
  const Indexing how = {"index_add", CheckDim("index_add", input, dim), false};
  return WithDimsOf(
      x, Apply(AddAtOp{how}, input, IndexVector(how.op, index), AsVectorIfScalar(source)));
}

DTensor Gather(const DTensor& x, int dim, const DTensor& index) {
  const DTensor input = AsVectorIfScalar(x), positions = AsVectorIfScalar(index);
  const Indexing how = {"gather", CheckDim("gather", input, dim), true};
  return WithDimsOf(index,
                    Apply(PickOp{how}, TrimTo(how.op, input, positions, how.dim), positions));
}

DTensor ScatterAdd(const DTensor& x, int dim, const DTensor& index, const DTensor& source) {
  const DTensor input = AsVectorIfScalar(x), positions = AsVectorIfScalar(index);
  const Indexing how = {"scatter_add", CheckDim("scatter_add", input, dim), true};
  const DTensor reached = TrimTo(how.op, input, positions, how.dim);
  const DTensor values = TrimTo(how.op, AsVectorIfScalar(source), positions, /*free_dim=*/-1);
  if (reached.shape() == input.shape()) {
    return WithDimsOf(x, Apply(AddAtOp{how}, input, positions, values));
  }
  std::vector<int64_t> pad;
  for (int i = x.ndim() - 1; i >= 0; --i) pad.insert(pad.end(), {0, x.size(i) - reached.size(i)});
  return x +
         Pad(Apply(AddAtOp{how}, internal::ZeroGrad(x, reached.spec()), positions, values), pad);
}

}  // namespace weft

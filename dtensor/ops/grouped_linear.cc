#include <fmt/ranges.h>

#include <algorithm>
#include <memory>

#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/products.h"
#include "weft/dtensor/ops/row_statistics.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/matmul.h"

namespace weft {
namespace {

// The row at which each group starts, and then the number of rows.
using GroupStarts = Runtime<std::shared_ptr<const std::vector<int64_t>>>;

// Returns the rows of one group that a shard holds. `box` is where the shard lies.
Tensor RowsOfGroup(const GroupStarts& starts, int64_t group, const Tensor& shard, const Box& box) {
  const auto local = [&](int64_t i) {
    return std::clamp<int64_t>((**starts)[i] - box.offset[0], 0, box.shape[0]);
  };
  return shard.Narrow(0, local(group), local(group + 1) - local(group));
}

Tensor MatrixOfGroup(const Tensor& weight, int64_t index) {
  return weight.Narrow(0, index, 1).Reshape(weight.shape().Without(0));
}

DTensor RowsOfGroup(const GroupStarts& starts, int64_t group, const DTensor& x) {
  return Slice(x, 0, (**starts)[group], (**starts)[group + 1]);
}

// Its inputs are the rows and their gradient.
struct GroupedWeightGradOp {
  static constexpr std::string_view kName = "grouped_linear_backward";
  static constexpr int kNarrowInputs = 2;
  int64_t groups;
  GroupStarts starts;

  Rule MakeRule(Specs in) const {
    return Rule("rk,rn->_nk")
        .Reduces("r")
        .Linear({0})
        .Linear({1})
        .OutputShape({groups, in[1].shape()[1], in[0].shape()[1]});
  }

  void Run(const Shards& s) const {
    for (int64_t group = 0; group < groups; ++group) {
      const Tensor x = RowsOfGroup(starts, group, s.in(0), s.in_box(0));
      const Tensor dy = RowsOfGroup(starts, group, s.in(1), s.in_box(1));
      const Tensor out = MatrixOfGroup(s.out(), group);
      if (x.size(0) == 0) {
        s.device().Run(kernels::Fill{0, out});
      } else {
        s.device().Run(kernels::Matmul{dy.Transpose(0, 1), x, {}, out});
      }
    }
  }

  DTensors Exact(Inputs in, Specs out) const {
    DTensors grads;
    for (int64_t group = 0; group < groups; ++group) {
      grads.push_back(Matmul(Transpose(RowsOfGroup(starts, group, in[1]), 0, 1),
                             RowsOfGroup(starts, group, in[0])));
    }
    return {groups > 0 ? Stack(grads) : internal::ZeroGrad(in[0], out[0])};
  }
};

// It runs one product for each group that has rows.
struct GroupedLinearOp {
  static constexpr std::string_view kName = "grouped_linear";
  static constexpr int kNarrowInputs = 2;
  static constexpr bool kCostly = true;
  bool backward;  // Whether it contracts the weight's `out`, as the gradient of x does.
  GroupStarts starts;

  Rule MakeRule(Specs in) const {
    internal::RequireFloats(in);
    return Rule(backward ? "rk,gkn->rn" : "rk,gnk->rn").Reduces("gk").Linear({0}).Linear({1});
  }

  void Run(const Shards& s) const {
    const int64_t first = s.in_box(1).offset[0], groups = s.in(1).size(0);
    if (groups < s.in_spec(1).shape()[0]) s.device().Run(kernels::Fill{0, s.out()});
    for (int64_t i = 0; i < groups; ++i) {
      const Tensor x = RowsOfGroup(starts, first + i, s.in(0), s.in_box(0));
      if (x.size(0) == 0) continue;
      const Tensor weight = MatrixOfGroup(s.in(1), i);
      s.device().Run(kernels::Matmul{x,
                                     backward ? weight : weight.Transpose(0, 1),
                                     {},
                                     RowsOfGroup(starts, first + i, s.out(), s.out_box())});
    }
  }

  DTensors Exact(Inputs in, Specs out) const {
    DTensors parts;
    for (int64_t group = 0; group < in[1].size(0); ++group) {
      const DTensor x = RowsOfGroup(starts, group, in[0]);
      if (x.size(0) > 0 || group == 0)
        parts.push_back(Linear(x, Select(in[1], 0, group), {}, {.inputs_first = backward}));
    }
    return {parts.empty() ? internal::ZeroGrad(in[0], out[0]) : Cat(parts)};
  }

  DTensors Grad(const GradCall& call) const {
    DTensors grads(2);
    if (call.wanted(0)) grads[0] = Apply(GroupedLinearOp{true, starts}, call.dy(), call.in(1));
    if (call.wanted(1)) {
      grads[1] =
          Apply(GroupedWeightGradOp{call.in_spec(1).shape()[0], starts}, call.in(0), call.dy());
    }
    return grads;
  }
};

}  // namespace

DTensor GroupedLinear(const DTensor& x, const DTensor& weight, const std::vector<int64_t>& counts) {
  if (x.ndim() != 2 || weight.ndim() != 3 || weight.size(0) != std::ssize(counts)) {
    Fail("grouped_linear: {} counts need x of [rows,in] and a weight of [{},out,in], not {} and {}",
         counts.size(), counts.size(), x.spec(), weight.spec());
  }
  std::vector<int64_t> starts = {0};
  for (const int64_t count : counts) {
    if (count < 0 || count > x.size(0) - starts.back()) break;
    starts.push_back(starts.back() + count);
  }
  if (starts.size() <= counts.size() || starts.back() != x.size(0)) {
    Fail("grouped_linear: the counts [{}] must be 0 or more and add up to the rows of {}",
         fmt::to_string(fmt::join(counts, ",")), x.spec());
  }
  return Apply(
      GroupedLinearOp{false, {std::make_shared<const std::vector<int64_t>>(std::move(starts))}}, x,
      weight);
}

}  // namespace weft

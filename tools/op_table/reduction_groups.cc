#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/tools/op_table/groups.h"

namespace weft::op_table {
namespace {

constexpr std::string_view kDimKeys = "dim|dims|axis=None keepdim|keepdims=False";

DTensors Both(const ValuesAndIndices& result) { return {result.values, result.indices}; }

template <DTensor (*kFn)(const DTensor&, const Dims&, bool)>
constexpr Op ReductionOp(std::string_view names) {
  return {names, "input", kDimKeys, [](Inputs in, const Settings& s) {
            return DTensors{kFn(in[0], s.DimList(), s.Flag("keepdim"))};
          }};
}

template <DTensor (*kFn)(const DTensor&, std::optional<int>, bool)>
constexpr Op PositionOp(std::string_view names) {
  return {names, "input", kDimKeys, [](Inputs in, const Settings& s) {
            return DTensors{kFn(in[0], s.OptionalDim(), s.Flag("keepdim"))};
          }};
}

// PyTorch's three meanings of max and min.
template <bool kLargest>
DTensors CallExtreme(Inputs in, const Settings& s) {
  if (in.size() == 2) {
    if (s.Has("dim")) s.Refuse("dim", "left out when there are two inputs");
    return {(kLargest ? Maximum : Minimum)(in[0], in[1])};
  }
  if (!s.Has("dim")) return {(kLargest ? Amax : Amin)(in[0], {}, s.Flag("keepdim"))};
  return Both((kLargest ? Max : Min)(in[0], s.Dim(), s.Flag("keepdim")));
}

constexpr std::string_view kVarKeys =
    "dim|dims|axis=None keepdim|keepdims=False correction=1 unbiased=True";

DTensors CallVar(Inputs in, const Settings& s) {
  const double correction = s.Has("correction") ? s.Real("correction") : 1;
  return {Var(in[0], s.DimList(), s.Flag("keepdim"), s.Flag("unbiased") ? correction : 0)};
}

DTensors CallNorm(Inputs in, const Settings& s) {
  const double p = !s.Has("p") || s.Text("p") == "fro" ? 2 : s.Real("p");
  return {Norm(in[0], p, s.DimList(), s.Flag("keepdim"))};
}

constexpr Op kReductions[] = {
    ReductionOp<Sum>("sum"),   ReductionOp<Mean>("mean"), ReductionOp<Amax>("amax"),
    ReductionOp<Amin>("amin"), ReductionOp<Any>("any"),   ReductionOp<All>("all"),
};

constexpr Op kStatistics[] = {
    {"var", "input", kVarKeys, CallVar},
    {"norm vector_norm", "input", "p|ord=2 dim|dims|axis=None keepdim|keepdims=False", CallNorm},
    ReductionOp<LogSumExp>("logsumexp"),
    ReductionOp<Prod>("prod"),
    PositionOp<ArgMax>("argmax"),
    PositionOp<ArgMin>("argmin"),
    {"max", "input [other]", kDimKeys, CallExtreme<true>},
    {"min", "input [other]", kDimKeys, CallExtreme<false>},
    {"cumsum", "input", "dim|axis",
     [](Inputs in, const Settings& s) { return DTensors{Cumsum(in[0], s.Dim())}; }},
    {"cumprod", "input", "dim|axis",
     [](Inputs in, const Settings& s) { return DTensors{Cumprod(in[0], s.Dim())}; }},
    {"topk", "input", "k dim|axis=-1 largest=True sorted=True",
     [](Inputs in, const Settings& s) {
       return Both(TopK(in[0], s.Integer("k"), s.Dim(), s.Flag("largest")));
     }},
    {"sort", "input", "dim|axis=-1 descending=False stable=True",
     [](Inputs in, const Settings& s) { return Both(Sort(in[0], s.Dim(), s.Flag("descending"))); }},
    {"argsort", "input", "dim|axis=-1 descending=False stable=True",
     [](Inputs in, const Settings& s) {
       return DTensors{Sort(in[0], s.Dim(), s.Flag("descending")).indices};
     }},
};

}  // namespace

std::vector<OpGroup> ReductionGroups() {
  return {
      {"Reductions",
       "Reducing a split dim leaves a `Partial` of the op's kind, with no traffic. A `Partial` of "
       "that kind passes through.",
       kReductions},
      {"Statistics and order",
       "Over a split dim, ranks exchange a few numbers for each result (`topk`: k each). `sort` "
       "needs its dim whole. A pending sum passes through `cumsum` only.",
       kStatistics},
  };
}

}  // namespace weft::op_table

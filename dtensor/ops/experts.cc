#include "weft/dtensor/ops/experts.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>

#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/autograd/saved_tensor.h"
#include "weft/dtensor/exact/gradients.h"
#include "weft/dtensor/exact/layouts.h"
#include "weft/dtensor/ops/row_statistics.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/ops/token_exchange.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/token_rows.h"

namespace weft {
namespace internal {
namespace {

constexpr std::string_view kExpertsOp = "experts";

// What each axis of the mesh does in a call. The layouts of all results and gradients follow from
// it, so ranks agree on them however many rows each has.
class ExpertAxes {
 public:
  ExpertAxes(const Spec& x, const DTensors& weights) : tokens_(Unsplit(x.Reduced(), x.ndim() - 1)) {
    const Context& context = Context::Of(weights[0]);
    const std::span<const int> cuts = weights[0].spec().AxesOf(0);
    experts_.assign(cuts.begin(), cuts.end());
    for (int axis = 0; axis < x.mesh().ndim(); ++axis) {
      const auto splits_inside = [&](const DTensor& weight) {
        const Placement& placement = weight.spec().placement(axis);
        return placement.is_shard() && placement.dim() > 0;
      };
      if (std::ranges::count(experts_, axis) > 0) {
        (SplitsTokens(axis) ? exchanging_ : selecting_).push_back(axis);
      } else if (!SplitsTokens(axis)) {
        inner_.push_back(axis);
        if (std::ranges::any_of(weights, splits_inside) && !context.is_exact())
          summing_.push_back(axis);
      }
    }
    const exact::AxisSet rows = exact::RowAxes(context, x.mesh());
    const auto others =
        std::ranges::stable_partition(exchanging_, std::bind_front(exact::InSet, rows));
    for (auto axis = exchanging_.begin(); axis != others.begin(); ++axis)
      blocks_ *= x.mesh().size(*axis);
  }

  // The axes that split both the tokens and the experts.
  const std::vector<int>& exchanging() const { return exchanging_; }
  // In exact mode, how many rows of a microbatch send tokens to one expert. Otherwise it is 1.
  int64_t blocks() const { return blocks_; }

  // Returns `spec` with the layout that the tokens have.
  Spec LikeTokens(const Spec& spec) const { return spec.With(tokens_.placements()); }
  // Returns the layout of what each rank adds up for its tokens. Where an axis splits the experts
  // and no tokens, a rank has only its own experts' share.
  Spec SumOnRank(const Spec& spec) const { return PartialOn(selecting_, Sum(spec)); }
  // Returns that layout once those shares are added.
  Spec Sum(const Spec& spec) const { return PartialOn(summing_, LikeTokens(spec)); }

  Spec Weight(const Spec& weight) const {
    Spec spec = weight.Reduced();
    for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
      if (SplitsTokens(axis) && std::ranges::count(experts_, axis) == 0) {
        spec = spec.With(axis, Replicate());
      }
    }
    return SplitBy(spec, 0, experts_);
  }
  Spec WeightGrad(const Spec& weight) const {
    Spec spec = weight;
    for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
      const bool differs = SplitsTokens(axis) || std::ranges::count(summing_, axis) > 0;
      if (differs && spec.placement(axis).is_replicate()) spec = spec.With(axis, Partial());
    }
    return spec;
  }

  // The ExpertFunction's mesh has the inner axes, which split neither tokens nor experts.
  DeviceMesh InnerMesh(int rank) const {
    std::vector<std::string> names;
    for (const int axis : inner_) names.push_back(tokens_.mesh().axes()[axis].name);
    return tokens_.mesh().Slice(names, rank);
  }
  // Returns a spec on that mesh with the placements that `outer` has there.
  Spec Inner(const DeviceMesh& mesh, const Spec& outer, const Shape& shape) const {
    Placements placements;
    for (const int axis : inner_) placements.push_back(outer.placement(axis));
    return {mesh, shape, std::move(placements), outer.dtype(), outer.device()};
  }

 private:
  bool SplitsTokens(int axis) const { return tokens_.placement(axis).is_shard(); }
  static Spec PartialOn(const std::vector<int>& axes, Spec spec) {
    for (const int axis : axes) spec = spec.With(axis, Partial());
    return spec;
  }

  Spec tokens_;
  std::vector<int> experts_, exchanging_, selecting_, inner_;
  std::vector<int> summing_;  // The inner axes on which the experts leave a sum pending.
  int64_t blocks_ = 1;
};

// One call on a rank of the mesh. Each of its three steps is a node of the graph, and the
// ExpertFunction's ops lie between them, so weights' gradients can be put off like any other's.
class ExpertsCall : public std::enable_shared_from_this<ExpertsCall> {
 public:
  ExpertsCall(ExpertAxes axes, const DTensor& x, const DTensor& choices, const Spec& weight)
      : context_(Context::Of(x)),
        axes_(std::move(axes)),
        x_(x.spec()),
        mesh_(axes_.InnerMesh(context_.rank())),
        exchange_(choices, weight, axes_.exchanging(), axes_.blocks()) {}

  const std::vector<int64_t>& counts() const { return exchange_.counts(); }

  DTensor Dispatch(const DTensor& x) const {
    DTensor rows = Ragged(exchange_.ToExperts(Spread(AsRows(x.Detach().local()), {})));
    if (!NeedsRecording({&x, 1})) return rows;
    Record("dispatch_tokens", {&x, 1}, {&rows, 1},
           [call = shared_from_this()](const std::vector<bool>&, Inputs grads) {
             const Tensor parts = Reshard(grads[0], call->RowSums(grads[0].spec())).local();
             const DTensor grad = call->SumByToken(call->exchange_.ToTokens(parts), {});
             return DTensors{Reshard(grad, call->axes_.Sum(grad.spec()))};
           });
    return rows;
  }

  DTensor OwnExperts(const DTensor& weight) const {
    const Shape shape = weight.shape().With(0, weight.box().shape[0]);
    DTensor own = context_.Make(axes_.Inner(mesh_, weight.spec(), shape), weight.Detach().local());
    StateOf(own).reload = StateOf(weight).reload;
    if (!NeedsRecording({&weight, 1})) return own;
    const Spec layout = axes_.WeightGrad(weight.spec());
    Record("own_experts", {&weight, 1}, {&own, 1},
           [layout, inner = axes_.Inner(mesh_, layout, shape)](const std::vector<bool>&,
                                                               Inputs grads) {
             return DTensors{Context::Of(grads[0]).Make(layout, Reshard(grads[0], inner).local())};
           });
    return own;
  }

  DTensors OwnExperts(DTensors weights) const {
    for (DTensor& weight : weights) weight = OwnExperts(weight);
    return weights;
  }

  DTensor Combine(const DTensor& results, const DTensor& gates) const {
    const DTensors inputs = {ReshardForOp(results, RowSums(results.spec()), ""), gates};
    const DTensor rows = Ragged(exchange_.ToTokens(inputs[0].local()));
    DTensor sum = SumByToken(rows.local(), AsRows(gates.local()));
    if (NeedsRecording(inputs)) {
      const SavedTensor saved_rows = gates.requires_grad() ? SavedTensor(rows) : SavedTensor();
      Record("combine_tokens", inputs, {&sum, 1},
             [call = shared_from_this(), saved_rows, saved_gates = SavedTensor(gates)](
                 const std::vector<bool>& wanted, Inputs grads) {
               return call->CombineGrad(wanted, grads[0], saved_gates.Get(), saved_rows);
             });
    }
    return sum.Redistribute(axes_.Sum(x_));
  }

 private:
  // Wraps rows that are equal on all ranks of the inner mesh, or that stand for such a spec.
  DTensor Ragged(const Tensor& rows) const {
    return context_.Make(axes_.Inner(mesh_, x_, rows.shape()), rows);
  }
  // Returns the layout in which the experts' results, and their input's gradient, travel.
  Spec RowSums(const Spec& rows) const { return axes_.Inner(mesh_, axes_.Sum(x_), rows.shape()); }

  Tensor Spread(const Tensor& tokens, const Tensor& weights) const {
    const Tensor& places = exchange_.places();
    Tensor rows =
        Tensor::Empty(tokens.device(), {places.elements(), tokens.size(1)}, tokens.dtype());
    rows.device().Run(kernels::SpreadTokens{tokens, places, weights, rows});
    return rows;
  }
  DTensor SumByToken(const Tensor& rows, const Tensor& weights) const {
    DTensor sum = context_.Empty(axes_.SumOnRank(x_));
    rows.device().Run(
        kernels::SumTokenRows{rows, exchange_.places(), weights, AsRows(sum.local())});
    return sum;
  }

  DTensors CombineGrad(const std::vector<bool>& wanted, const DTensor& grad, const DTensor& gates,
                       const SavedTensor& rows) const {
    const Tensor dy = AsRows(Reshard(grad, x_).local());
    DTensors grads(2);
    if (wanted[0]) grads[0] = Ragged(exchange_.ToExperts(Spread(dy, AsRows(gates.local()))));
    if (wanted[1]) {
      const DTensor dots = context_.Empty(axes_.SumOnRank(gates.spec()));
      dy.device().Run(
          kernels::DotTokenRows{dy, rows.Get().local(), exchange_.places(), AsRows(dots.local())});
      // These few numbers are added here, so that the router's backward pass needs no traffic.
      grads[1] = Reshard(dots, gates.spec());
    }
    return grads;
  }

  Context& context_;
  ExpertAxes axes_;
  Spec x_;
  DeviceMesh mesh_;
  TokenExchange exchange_;
};

// A rank outside the mesh gets the specs that the others get, in both directions.
DTensor ExpertsOutsideMesh(const ExpertAxes& axes, const DTensor& x, const DTensor& gates,
                           DTensors inputs) {
  Context& context = Context::Of(x);
  DTensors grads;
  for (const DTensor& weight : inputs)
    grads.push_back(context.Make(axes.WeightGrad(weight.spec()), {}));
  inputs.insert(inputs.end(), {x, gates});
  grads.insert(grads.end(), {context.Make(axes.Sum(x.spec()), {}), context.Make(gates.spec(), {})});
  DTensor result = context.Make(axes.Sum(x.spec()), {});
  if (NeedsRecording(inputs)) {
    Record(kExpertsOp, inputs, {&result, 1},
           [grads](const std::vector<bool>&, Inputs) { return grads; });
  }
  return result;
}

void CheckExperts(const DTensor& x, const DTensor& choices, const DTensor& gates,
                  const DTensors& weights) {
  if (x.ndim() == 0 || choices.ndim() != x.ndim() || choices.size(-1) == 0 ||
      choices.shape() != x.shape().With(x.ndim() - 1, choices.size(-1)) ||
      gates.shape() != choices.shape() || !IsFloat(x.dtype()) || !IsInteger(choices.dtype()) ||
      !IsFloat(gates.dtype())) {
    Fail(
        "experts: it takes floats of [tokens...,width], integer choices of [tokens...,k] and float "
        "gates of the same shape, not {}, {} and {}",
        x.spec(), choices.spec(), gates.spec());
  }
  if (weights.empty()) Fail("experts: it needs a weight, whose dim 0 counts the experts");
  for (const DTensor& weight : weights) {
    if (weight.ndim() == 0 || weight.size(0) == 0 || weight.size(0) != weights[0].size(0)) {
      Fail("experts: dim 0 of each weight must count the experts, but they include {} and {}",
           weights[0].spec(), weight.spec());
    }
  }
  DTensors others = weights;
  others.insert(others.end(), {choices, gates});
  for (const DTensor& other : others) {
    if (other.mesh() != x.mesh() || other.spec().device() != x.spec().device()) {
      Fail("experts: {} and {} lie in different places", x.spec(), other.spec());
    }
  }
}

// Calls the experts for each row of a microbatch, so that each gives the weights a gradient of its
// own.
DTensor RunByBlocks(const ExpertsCall& call, int64_t blocks, const DTensor& rows,
                    const DTensors& weights, const ExpertFunction& experts) {
  const Context& context = Context::Of(rows);
  const exact::GradientBins* const bins = context.gradient_bins;
  for (const DTensor& weight : weights) {
    if (context.recomputing || !NeedsRecording({&weight, 1}) ||
        (bins != nullptr && bins->Reaches(weight)))
      continue;
    Fail("experts: in exact mode the weight {} must be a parameter, and not computed from one",
         weight.spec());
  }
  const int64_t held = std::ssize(call.counts()) / blocks;
  DTensors results;
  for (int64_t block = 0, start = 0; block < blocks; ++block) {
    const std::vector<int64_t> counts(call.counts().begin() + block * held,
                                      call.counts().begin() + (block + 1) * held);
    const int64_t end = std::reduce(counts.begin(), counts.end(), start);
    results.push_back(
        experts(Slice(rows, 0, std::exchange(start, end), end), counts, call.OwnExperts(weights)));
  }
  return Cat(results);
}

DTensor RouteThrough(const DTensor& given, const DTensor& given_choices, const DTensor& given_gates,
                     DTensors weights, const ExpertFunction& experts) {
  const ExpertAxes axes(given.spec(), weights);
  const auto like_tokens = [&](const DTensor& tensor) {
    return ReshardForOp(tensor, axes.LikeTokens(tensor.spec()), kExpertsOp);
  };
  const DTensor x = like_tokens(given);
  const DTensor choices = like_tokens(Cast(given_choices, DType::kI64));
  const DTensor gates = like_tokens(Cast(given_gates, Widened(x.dtype())));
  for (DTensor& weight : weights)
    weight = ReshardForOp(weight, axes.Weight(weight.spec()), kExpertsOp);
  if (!x.mesh().Contains(Context::Of(x).rank())) return ExpertsOutsideMesh(axes, x, gates, weights);

  const auto call = std::make_shared<ExpertsCall>(axes, x, choices, weights[0].spec());
  const DTensor rows = call->Dispatch(x);

  const ScopedValue<bool> ragged(Context::Of(x).ragged, true);
  const DTensor results = axes.blocks() > 1
                              ? RunByBlocks(*call, axes.blocks(), rows, weights, experts)
                              : experts(rows, call->counts(), call->OwnExperts(weights));
  if (results.shape() != rows.shape() || results.dtype() != rows.dtype() ||
      results.mesh() != rows.mesh()) {
    FailRun("experts: the function was given the rows {}, and returned {}", rows.spec(),
            results.spec());
  }
  return call->Combine(results, gates);
}

}  // namespace
}  // namespace internal

DTensor ThroughExperts(const DTensor& x, const DTensor& choices, const DTensor& gates,
                       const std::vector<DTensor>& weights, const ExpertFunction& experts) {
  internal::CheckExperts(x, choices, gates, weights);
  if (!x.world().exact()) return internal::RouteThrough(x, choices, gates, weights, experts);
  const auto [tokens, placed] = internal::exact::PlaceForExperts(x, weights);
  const StrictScope lenient(x.world(), false);
  return internal::RouteThrough(tokens, choices, gates, placed, experts)
      .Redistribute(internal::Unsplit(x.spec().Reduced(), x.ndim() - 1));
}

}  // namespace weft

#include "weft/dtensor/reshard.h"

#include <absl/hash/hash.h>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/exact/gradients.h"
#include "weft/dtensor/exact/layouts.h"
#include "weft/dtensor/routed_step.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/trace.h"

namespace weft::internal {
namespace {

// The cached plan of a redistribution or, if it has a shift, of a Paste. If it has mirrored dims,
// it is the plan of a MirroredShard.
class ReshardPlan : public PlanCache::Entry {
 public:
  static std::shared_ptr<const ReshardPlan> Get(Context& context, const Spec& from, const Spec& to,
                                                const std::optional<Dims>& shift = {},
                                                uint32_t mirrored = 0) {
    const size_t hash = absl::HashOf(from, to, shift, mirrored);
    const auto matches = [&](const ReshardPlan& plan) {
      return plan.from_ == from && plan.to_ == to && plan.shift_ == shift &&
             plan.mirrored_ == mirrored;
    };
    if (ReshardPlan* plan = context.plans.Find<ReshardPlan>(&kKind, hash, matches)) {
      return {plan->shared_from_this(), plan};
    }
    auto plan = std::make_shared<ReshardPlan>(context, from, to, shift, mirrored);
    context.plans.Insert(hash, plan);
    return plan;
  }

  ReshardPlan(Context& context, const Spec& from, const Spec& to, const std::optional<Dims>& shift,
              uint32_t mirrored)
      : Entry(&kKind),
        context_(context),
        from_(from),
        to_(to),
        shift_(shift),
        mirrored_(mirrored),
        steps_(mirrored != 0 ? std::vector{PlanMirror(from, mirrored)}
               : shift       ? std::vector{PlanMove(from, to, *shift)}
                             : PlanRedistribution(from, to)),
        holds_source_(from.mesh().Contains(context.rank())) {
    if (to.mesh() != from.mesh()) context.CheckMesh(to.mesh());
    for (const Step& step : steps_) {
      routed_.emplace_back(context, step);
      communicates_ |= step.communicates();
    }
  }

  const Spec& to() const { return to_; }
  const std::vector<RoutedStep>& routed() const { return routed_; }
  bool communicates() const { return communicates_; }

  // Tells the strict scope, the tracer and the observer that the plan is about to run.
  void Announce(std::string_view op) const {
    if (!op.empty() && communicates_) {
      if (context_.strict) Fail("{}; a strict scope forbids implicit traffic", Describe(op));
      if (Tracer* tracer = context_.world().tracer()) {
        tracer->NoteReshard(Describe(op), std::ranges::count_if(steps_, &Step::communicates));
      }
    }
    if (context_.observer != nullptr) context_.observer->OnSteps(op, steps_);
  }

  // Announces the plan, and returns the shard to start from.
  Tensor Begin(const DTensor& source, std::string_view op) const {
    Announce(op);
    return holds_source_ ? source.local() : Tensor();
  }

  Tensor Run(Tensor local) const {
    for (const RoutedStep& step : routed_) local = step.Run(local);
    return local;
  }

 private:
  static constexpr char kKind = 0;

  std::string Describe(std::string_view op) const {
    std::string text = fmt::format("{} needs {} to be {}:", op, from_, ToString(to_.placements()));
    for (const Step& step : steps_) {
      if (step.communicates())
        text += fmt::format(" {} ({} elements),", step, step.elements_received);
    }
    text.pop_back();
    return text;
  }

  Context& context_;
  Spec from_, to_;
  std::optional<Dims> shift_;
  uint32_t mirrored_;
  std::vector<Step> steps_;
  bool holds_source_;
  std::vector<RoutedStep> routed_;
  bool communicates_ = false;
};

}  // namespace

DTensor Reshard(const DTensor& given, const Spec& to, std::string_view op) {
  Context& context = Context::Of(given);
  const DTensor prepared = context.is_exact() ? exact::PrepareReshard(given, to, op) : DTensor();
  const DTensor& tensor = prepared.defined() ? prepared : given;
  if (tensor.spec() == to) return tensor.Detach();
  const auto plan = ReshardPlan::Get(context, tensor.spec(), to);
  Tensor shard = plan->Run(plan->Begin(tensor, op));
  if (shard.defined() && shard.wrapped()) shard = shard.Clone();  // See Detach.
  DTensor result = context.Make(plan->to(), std::move(shard));
  // If backward can reload the source, it can reshard it again, so the graph need not keep the
  // copy.
  if (const auto& reload = StateOf(tensor).reload; reload != nullptr && !plan->communicates()) {
    StateOf(result).reload =
        std::make_shared<const Reload>(Reload{[plan, reload] { return plan->Run(reload->load()); },
                                              reload->of_parameter, reload->depth + 1});
  }
  return result;
}

DTensor ReshardForOp(const DTensor& tensor, const Spec& to, std::string_view op) {
  if (tensor.spec() == to) return tensor;
  DTensor result = Reshard(tensor, to, op);
  if (NeedsRecording({&tensor, 1})) {
    // The backward pass brings every gradient into its tensor's layout, which is all there is to
    // do.
    Record("reshard", {&tensor, 1}, {&result, 1},
           [](const std::vector<bool>&, std::span<const DTensor> grads) {
             return std::vector{grads[0]};
           });
    exact::NoteOrigin(result, tensor);
  }
  return result;
}

std::shared_ptr<const std::vector<RoutedStep>> ReshardSteps(Context& context, const Spec& from,
                                                            const Spec& to) {
  const auto plan = ReshardPlan::Get(context, from, to);
  plan->Announce("");
  return {plan, &plan->routed()};
}

void Paste(const DTensor& source, const Dims& shift, const DTensor& target) {
  const auto plan = ReshardPlan::Get(Context::Of(source), source.spec(), target.spec(), shift);
  const RoutedStep& step = plan->routed()[0];
  // The source is taken first, so that it keeps its old values if it is also the target.
  const Tensor from = plan->Begin(source, "");
  if (!target.has_local()) {
    step.Run(from);
  } else if (target.local().wrapped()) {
    step.Run(from.defined() ? from.Clone() : from, target.local());
  } else {
    step.Run(from, MutableLocal(target));
  }
}

Tensor MirroredShard(const DTensor& tensor, uint32_t dims) {
  const auto plan = ReshardPlan::Get(Context::Of(tensor), tensor.spec(), tensor.spec(), {}, dims);
  return plan->Run(plan->Begin(tensor, ""));
}

void Assign(const DTensor& target, const DTensor& value, std::string_view op) {
  Context& context = Context::Of(target);
  context.Touch(target);
  TensorState& state = StateOf(target);
  if (value.shape() != target.shape() || value.dtype() != target.dtype() ||
      value.mesh() != target.mesh() || value.spec().device() != state.spec.device()) {
    Fail("{}: the result, {}, cannot be written into {}", op, value.spec(), state.spec);
  }
  if (context.grad_enabled && target.requires_grad() && state.edge.node->is_leaf()) {
    Fail("{}: {} is a leaf that needs a gradient; write to it under a NoGradScope", op, state.spec);
  }
  const DTensor placed = ReshardForOp(value, state.spec, op);
  // Under a SpecsOnlyScope, a tensor that has values keeps them.
  if (target.has_local() && !state.spec.mesh().Contains(context.rank())) return;
  state.BeginWrite();
  const Tensor& local = StateOf(placed).local;
  if (state.local.defined() && state.local.wrapped()) {
    state.local.device().Run(kernels::Copy{local.Clone(), state.local});
  } else {
    // Someone else's buffer may change, so it is never adopted.
    state.local = local.defined() && local.wrapped() ? local.Clone() : local;
  }
  if (context.grad_enabled) state.edge = StateOf(placed).edge;
}

}  // namespace weft::internal

#include "weft/dtensor/reshard.h"

#include <absl/hash/hash.h>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/routed_step.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/trace.h"

namespace weft::internal {

// A cached redistribution or, with a shift, a cached Paste.
class ReshardPlan : public PlanCache::Entry {
 public:
  static std::shared_ptr<const ReshardPlan> Get(Context& context, const Spec& from, const Spec& to,
                                                const std::optional<Dims>& shift = {}) {
    const size_t hash = absl::HashOf(from, to, shift);
    const auto matches = [&](const ReshardPlan& plan) {
      return plan.from_ == from && plan.to_ == to && plan.shift_ == shift;
    };
    if (ReshardPlan* plan = context.plans.Find<ReshardPlan>(&kKind, hash, matches)) {
      return {plan->shared_from_this(), plan};
    }
    auto plan = std::make_shared<ReshardPlan>(context, from, to, shift);
    context.plans.Insert(hash, plan);
    return plan;
  }

  ReshardPlan(Context& context, const Spec& from, const Spec& to, const std::optional<Dims>& shift)
      : Entry(&kKind),
        context_(context),
        from_(from),
        to_(to),
        shift_(shift),
        steps_(shift ? std::vector{PlanMove(from, to, *shift)} : PlanRedistribution(from, to)),
        holds_source_(from.mesh().Contains(context.rank())) {
    if (to.mesh() != from.mesh()) context.CheckMesh(to.mesh());
    for (const Step& step : steps_) {
      routed_.emplace_back(context, step);
      if (step.communicates()) last_collective_ = size() - 1;
    }
  }

  const Spec& to() const { return to_; }
  int size() const { return static_cast<int>(routed_.size()); }
  const RoutedStep& operator[](int i) const { return routed_[i]; }
  // -1 if there is no traffic.
  int last_collective() const { return last_collective_; }

  // Tells those who watch, and returns the shard to start from.
  Tensor Begin(const DTensor& source, std::string_view op) const {
    if (!op.empty() && last_collective_ >= 0) {
      if (context_.strict) Fail("{}; a strict scope forbids implicit traffic", Describe(op));
      if (Tracer* tracer = context_.world().tracer()) tracer->NoteReshard(Describe(op));
    }
    if (context_.observer != nullptr) context_.observer->OnSteps(op, steps_);
    return holds_source_ ? source.local() : Tensor();
  }

  Tensor Run(Tensor local, int first, int end) const {
    for (int i = first; i < end; ++i) local = routed_[i].Run(local);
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
  std::vector<Step> steps_;
  bool holds_source_;
  std::vector<RoutedStep> routed_;
  int last_collective_ = -1;
};

DTensor Reshard(const DTensor& tensor, const Spec& to, std::string_view op) {
  Context& context = Context::Of(tensor);
  if (tensor.spec() == to) return tensor.Detach();
  const auto plan = ReshardPlan::Get(context, tensor.spec(), to);
  Tensor shard = plan->Run(plan->Begin(tensor, op), 0, plan->size());
  if (shard.defined() && shard.wrapped()) shard = shard.Clone();  // See Detach.
  DTensor result = context.Make(plan->to(), std::move(shard));
  // What can be loaded again can be resharded again, so the graph need not hold the copy either.
  if (tensor.state().reload != nullptr && plan->last_collective() < 0) {
    result.state().reload = std::make_shared<const std::function<Tensor()>>(
        [plan, reload = tensor.state().reload] { return plan->Run((*reload)(), 0, plan->size()); });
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
  }
  return result;
}

PendingReshard::PendingReshard(const DTensor& tensor, const Spec& to)
    : context_(&Context::Of(tensor)), plan_(ReshardPlan::Get(*context_, tensor.spec(), to)) {
  const int last = plan_->last_collective();
  local_ = plan_->Run(plan_->Begin(tensor, ""), 0, last);
  if (last >= 0) local_ = (*plan_)[last].Run(local_, {}, &work_);
}

DTensor PendingReshard::Wait() {
  const int last = plan_->last_collective();
  work_.Wait();
  if (last >= 0) (*plan_)[last].Finish(local_);
  return context_->Make(plan_->to(),
                        plan_->Run(std::exchange(local_, {}), last + 1, plan_->size()));
}

void Paste(const DTensor& source, const Dims& shift, const DTensor& target) {
  const auto plan = ReshardPlan::Get(Context::Of(source), source.spec(), target.spec(), shift);
  // Taken first, so that a source which is also the target is read from before the write.
  const Tensor from = plan->Begin(source, "");
  if (!target.has_local()) {
    (*plan)[0].Run(from);
  } else if (target.local().wrapped()) {
    (*plan)[0].Run(from.defined() ? from.Clone() : from, target.local());
  } else {
    (*plan)[0].Run(from, MutableLocal(target));
  }
}

void Assign(const DTensor& target, const DTensor& value, std::string_view op) {
  Context& context = Context::Of(target);
  context.Touch(target);
  TensorState& state = target.state();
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
  const Tensor& local = placed.state().local;
  if (state.local.defined() && state.local.wrapped()) {
    state.local.device().Run(kernels::Copy{local.Clone(), state.local});
  } else {
    // Someone else's buffer may change, so it is never adopted.
    state.local = local.defined() && local.wrapped() ? local.Clone() : local;
  }
  if (context.grad_enabled) state.edge = placed.state().edge;
}

}  // namespace weft::internal

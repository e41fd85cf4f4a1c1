#include "weft/dtensor/parallel/parameter_gatherer.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <list>
#include <optional>
#include <utility>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/gradients.h"
#include "weft/dtensor/ops/row_statistics.h"
#include "weft/dtensor/parallel/bucketed_reshard.h"
#include "weft/dtensor/reshard.h"

namespace weft::internal {
namespace {

// Returns the spec that a gradient moves to when it leaves a call. It is split where the gradient
// layout is, and stays Partial on the other axes.
Spec ScatteredSpec(const DTensor& gradient, const Spec& layout) {
  const Spec& grad = gradient.spec();
  Placements placements = layout.placements();
  for (int axis = 0; axis < layout.mesh().ndim(); ++axis) {
    if (placements[axis].is_replicate()) placements[axis] = grad.placement(axis);
  }
  // The parts of a sum may overflow f16 although the sum does not.
  if (layout.dtype() == DType::kF16 && grad.has_partial()) {
    return layout.With(std::move(placements)).With(DType::kF32);
  }
  const bool narrow = placements != grad.placements() && grad.has_partial() &&
                      GradientSumDType(Context::Of(gradient), layout.dtype()) == DType::kBF16;
  return layout.With(std::move(placements)).With(narrow ? DType::kBF16 : layout.dtype());
}

// Returns the copy that an earlier call made of the tensor's present value, if there is one.
DTensor KeptCopyOf(const DTensor& source, const Spec& spec) {
  const TensorState& state = StateOf(source);
  if (state.training == nullptr) return {};
  const auto& kept = state.training->kept_copy;
  if (!kept || kept->spec != spec || kept->writes != state.writes) return {};
  return state.context->Make(spec, kept->local);
}

void KeepCopy(const DTensor& source, int64_t writes, const DTensor& whole) {
  if (!whole.has_local()) return;
  StateOf(source).EnsureTraining().kept_copy = {whole.spec(), whole.local(), writes};
}

// Passes a module's write to its copy of a parameter on to the tensor that was copied.
void WriteBack(const nn::Parameter& parameter, const ComputeCopy& copy) {
  if (copy.tensor.dtype() != copy.source.dtype()) {
    Fail("parameter {} is stored as {}, so a write to its {} copy would round it: write to value()",
         parameter.name(), copy.source.dtype(), copy.tensor.dtype());
  }
  const ScopedValue<bool> no_grad(Context::Of(copy.source).grad_enabled, false);
  Assign(copy.source, copy.tensor.Redistribute(copy.source.spec()), "copy");
}

}  // namespace

// One call of a unit, from its prefetch until its backward pass. It keeps the shards that the call
// saw, so that backward gathers the same weights again even if the optimizer has run since.
class ParameterGatherer::UnitCall : public std::enable_shared_from_this<UnitCall> {
 public:
  struct Slot {
    DTensor shard;
    Spec compute_spec;
    bool tied, kept;
    DTensor whole;
    int64_t savers = 0;     // How many nodes saved it for backward.
    bool reloaded = false;  // Whether backward has read `whole`.

    bool saved() const { return savers > 0; }
    void Free() {
      if (!kept) whole = {};
    }
  };

  UnitCall(int unit, std::vector<Source> sources) : unit(unit), sources_(std::move(sources)) {
    for (const auto& [parameter, copy] : sources_) {
      ParameterState& state = ParameterState::Of(*parameter);
      const Spec spec = state.layouts.Compute(copy.source.spec());
      slots.push_back({copy.source.Detach(), spec, parameter->tied(),
                       state.layouts.keep_compute_copy, KeptCopyOf(copy.source, spec)});
      if (const std::shared_ptr<Node> leaf = FindLeaf(state.value)) {
        leaf->outputs[0] = state.layouts.Gradient(state.value.spec());
      }
    }
    StartGather([](const Slot&) { return true; });
    RecordWait();
  }

  // Whether this call, which was prefetched, has what the unit needs now.
  bool IsFor(int wanted_unit, const std::vector<Source>& sources) const {
    const auto matches = [](const Source& own, const Source& wanted) {
      return own.copy.Matches(wanted.copy.source);
    };
    return unit == wanted_unit && std::ranges::equal(sources_, sources, matches);
  }

  // Starts to gather the wanted slots that are not whole, unless a gather is under way.
  void StartGather(const std::function<bool(const Slot&)>& wanted) {
    if (gather_) return;
    std::vector<BucketedReshard::Move> moves;
    for (const Slot& slot : slots) {
      const bool gathers = wanted(slot) && !slot.whole.defined();
      moves.push_back({gathers ? slot.shard : DTensor(), slot.compute_spec});
    }
    gather_.emplace(std::move(moves));
  }

  void FinishGather() {
    if (!gather_) return;
    const std::vector<DTensor> wholes = std::exchange(gather_, {})->Wait();
    for (size_t i = 0; i < wholes.size(); ++i) {
      if (wholes[i].defined()) slots[i].whole = wholes[i];
    }
  }

  const DTensor& Whole(size_t index) {
    FinishGather();
    const Slot& slot = slots[index];
    if (!slot.whole.defined()) StartGather([&](const Slot& other) { return &other == &slot; });
    FinishGather();
    return slot.whole;
  }

  // Records the later node, which makes the copies part of the graph.
  void RecordScatter(const std::vector<Source>& sources) {
    // Grad mode may have changed since the prefetch.
    if (trained_ != Trained()) RecordWait();
    sources_.clear();
    if (trained_.empty()) return;
    std::vector<DTensor> outputs;
    std::vector<Spec> layouts;
    std::vector<std::shared_ptr<Node>> leaves;
    for (const size_t slot : trained_) {
      outputs.push_back(sources[slot].copy.tensor);
      const Edge& edge = StateOf(sources[slot].copy.source).edge;
      layouts.push_back(edge.node->outputs[edge.output]);
      const bool only_cast = layouts.back().placements() == outputs.back().placements();
      leaves.push_back(only_cast && edge.node->is_leaf() ? edge.node : nullptr);
    }
    Record("scatter_gradients", {&token_, 1}, outputs,
           [call = weak_from_this(), layouts, scatter = scatter_, token_grad = token_.Detach()](
               const std::vector<bool>&, std::span<const DTensor> grads) {
             if (const std::shared_ptr<UnitCall> held = call.lock()) held->Release();
             std::vector<BucketedReshard::Move> moves;
             for (size_t i = 0; i < grads.size(); ++i) {
               // A parameter that nothing used has no gradient.
               moves.push_back({grads[i], grads[i].defined() ? ScatteredSpec(grads[i], layouts[i])
                                                             : layouts[i]});
             }
             scatter->emplace(std::move(moves));
             return std::vector{token_grad};
           });
    StateOf(outputs[0]).edge.node->reusable = true;
    StateOf(outputs[0]).edge.node->leaves_behind = std::move(leaves);
    for (const size_t slot : trained_)
      exact::NoteOrigin(sources[slot].copy.tensor, sources[slot].copy.source);
    token_ = {};
  }

  void Release() {
    gather_.reset();
    for (Slot& slot : slots) {
      slot.Free();
      slot.reloaded = false;
    }
    in_backward = false;
  }

  const int unit;
  std::vector<Slot> slots;
  std::shared_ptr<UnitCall> previous;  // The block that backward will gather after this one.
  bool in_backward = false;            // Whether backward has gathered it since it was released.

 private:
  std::vector<size_t> Trained() const {
    std::vector<size_t> trained;
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (NeedsRecording({&sources_[i].copy.source, 1})) trained.push_back(i);
    }
    return trained;
  }

  // Records the earlier node.
  void RecordWait() {
    trained_ = Trained();
    if (trained_.empty()) return;
    std::vector<DTensor> inputs;
    std::vector<DType> dtypes;
    for (const size_t slot : trained_) {
      dtypes.push_back(inputs.emplace_back(sources_[slot].copy.source).dtype());
    }
    token_ = Context::Of(inputs[0]).Make(inputs[0].spec(), {});
    Record("wait_for_gradients", inputs, {&token_, 1},
           [scatter = scatter_, dtypes](const std::vector<bool>&, std::span<const DTensor>) {
             std::vector<DTensor> grads;
             if (*scatter) grads = std::exchange(*scatter, {})->Wait();
             for (size_t i = 0; i < grads.size(); ++i) {
               if (!grads[i].defined()) continue;
               // Widening loses nothing, so a sum that is still pending stays so.
               const bool widens = SizeOf(dtypes[i]) > SizeOf(grads[i].dtype());
               grads[i] = widens ? CastShard(grads[i], dtypes[i]) : Narrowed(grads[i], dtypes[i]);
             }
             return grads;
           });
    StateOf(token_).edge.node->reusable = true;
  }

  std::optional<BucketedReshard> gather_;
  // The two nodes share the reduce-scatter.
  std::shared_ptr<std::optional<BucketedReshard>> scatter_ =
      std::make_shared<std::optional<BucketedReshard>>();

  // These last until RecordScatter.
  std::vector<Source> sources_;
  std::vector<size_t> trained_;  // The slots that need gradients.
  DTensor token_;                // The earlier node's output, which is the later node's input.
};

void ParameterGatherer::GatherKept(const std::vector<nn::Parameter*>& parameters) {
  DTensors sources;
  std::vector<BucketedReshard::Move> moves;
  for (const nn::Parameter* parameter : parameters) {
    const ParameterLayouts& layouts = ParameterState::Of(*parameter).layouts;
    const DTensor& value = parameter->value();
    if (!layouts.keep_compute_copy || !value.has_local() || layouts.IsCompute(value.spec()))
      continue;
    const Spec spec = layouts.Compute(value.spec());
    if (!KeptCopyOf(value, spec).defined()) moves.push_back({sources.emplace_back(value), spec});
  }
  const DTensors wholes = BucketedReshard(std::move(moves)).Wait();
  for (size_t i = 0; i < wholes.size(); ++i)
    KeepCopy(sources[i], StateOf(sources[i]).writes, wholes[i]);
}

int ParameterGatherer::AddUnit(std::vector<nn::Parameter*> parameters, bool is_block) {
  const int unit = static_cast<int>(units_.size());
  units_.push_back({std::move(parameters)});
  if (is_block) units_[std::exchange(last_added_block_, unit)].next = unit;
  return unit;
}

nn::Module::Tensors ParameterGatherer::Call(int unit, const nn::Module::Tensors& inputs,
                                            const nn::Module::Call& next) {
  std::vector<Source> sources = SourcesOf(unit);
  if (sources.empty() && unit != kRoot) return next(inputs);
  std::shared_ptr<UnitCall> call = std::exchange(prefetched_, nullptr);
  if (call == nullptr || !call->IsFor(unit, sources)) {
    ReleaseBlocksBut(nullptr);
    call = Open(unit, sources);
  }
  if (inside_root_) units_[last_called_].next = unit;
  last_called_ = unit;
  const ScopedValue<bool> inside(inside_root_, inside_root_ || unit == kRoot);
  const absl::Cleanup close = [&] { Close(call); };

  std::list<nn::Substitution> substitutions;
  std::list<ScopedValue<const ComputeCopy*>> in_use;
  for (size_t i = 0; i < sources.size(); ++i) {
    auto& [parameter, copy] = sources[i];
    ParameterState& state = ParameterState::Of(*parameter);
    const DTensor& whole = call->Whole(i);
    if (call->slots[i].kept) KeepCopy(copy.source, copy.writes, whole);
    copy.tensor = whole.Detach();
    StateOf(copy.tensor).reload = MakeReload(call, i);
    substitutions.emplace_back(*parameter, copy.tensor);
    in_use.emplace_back(state.copy_in_use, &copy);
  }
  call->RecordScatter(sources);
  if (const int ahead = units_[unit].next; inside_root_ && ahead != kNone && ahead != unit) {
    prefetched_ = Open(ahead, SourcesOf(ahead));
  }
  nn::Module::Tensors outputs = next(inputs);
  for (size_t i = 0; i < sources.size(); ++i) {
    // A write to a tensor clears its `reload`. Otherwise each node that saved it holds a reference.
    if (const auto& reload = StateOf(sources[i].copy.tensor).reload; reload == nullptr) {
      WriteBack(*sources[i].parameter, sources[i].copy);
    } else {
      call->slots[i].savers = reload.use_count() - 1;
    }
  }
  return outputs;
}

std::vector<ParameterGatherer::Source> ParameterGatherer::SourcesOf(int unit) const {
  std::vector<Source> sources;
  for (nn::Parameter* parameter : units_[unit].parameters) {
    const DTensor tensor = ParameterState::Current(*parameter);
    if (!ParameterState::Of(*parameter).layouts.IsCompute(tensor.spec())) {
      sources.push_back({parameter, {tensor, StateOf(tensor).writes}});
    }
  }
  return sources;
}

std::shared_ptr<ParameterGatherer::UnitCall> ParameterGatherer::Open(int unit,
                                                                     std::vector<Source> sources) {
  if (const std::shared_ptr<UnitCall> root = held_root_.lock(); root != nullptr && unit == kRoot) {
    root->Release();
  }
  auto call = std::make_shared<UnitCall>(unit, std::move(sources));
  (unit == kRoot ? held_root_ : held_blocks_.emplace_back()) = call;
  return call;
}

void ParameterGatherer::Close(const std::shared_ptr<UnitCall>& call) {
  if (call->unit != kRoot) {
    call->Release();
    if (inside_root_ && std::ranges::any_of(call->slots, &UnitCall::Slot::saved)) {
      call->previous = std::exchange(last_saved_, call);
    }
    return;
  }
  units_[last_called_].next = kNone;
  prefetched_ = last_saved_ = nullptr;
  ReleaseBlocksBut(nullptr);
  // Backward begins where the root ends, so the root keeps the parameters that backward will read.
  for (UnitCall::Slot& slot : call->slots) {
    if (!slot.saved()) slot.Free();
  }
}

// Makes the function through which backward reads a slot. The nodes that saved the parameter own
// the function, so the gathered parameter is freed when the last of them has run.
std::shared_ptr<const Reload> ParameterGatherer::MakeReload(std::shared_ptr<UnitCall> call,
                                                            size_t slot) {
  UnitCall::Slot& used = call->slots[slot];
  const auto load = [self = shared_from_this(), call = std::move(call), slot, &used] {
    self->GatherForBackward(call);
    Tensor whole = StateOf(call->Whole(slot)).local;
    used.reloaded = true;
    // A tied head is large, so its only reader frees it before it makes an equally large gradient.
    if (used.tied && used.savers == 1) used.Free();
    return whole;
  };
  return {new Reload{load, /*of_parameter=*/true}, [&used](const Reload* reload) {
            if (std::exchange(used.reloaded, false)) used.Free();
            delete reload;
          }};
}

void ParameterGatherer::GatherForBackward(const std::shared_ptr<UnitCall>& call) {
  if (std::exchange(call->in_backward, true)) return;
  if (call->unit == kRoot) {
    const std::shared_ptr<UnitCall> other = std::exchange(held_root_, call).lock();
    if (other != nullptr && other != call) other->Release();
  } else {
    ReleaseBlocksBut(call.get(), call->previous.get());
    held_blocks_ = {call, call->previous};
  }
  // The call's buffer is unpacked and freed before the prefetch allocates another.
  call->StartGather(&UnitCall::Slot::saved);
  call->FinishGather();
  if (call->previous != nullptr) call->previous->StartGather(&UnitCall::Slot::saved);
}

void ParameterGatherer::ReleaseBlocksBut(const UnitCall* kept, const UnitCall* also_kept) {
  for (const std::weak_ptr<UnitCall>& held : std::exchange(held_blocks_, {})) {
    const std::shared_ptr<UnitCall> block = held.lock();
    if (block != nullptr && block.get() != kept && block.get() != also_kept) block->Release();
  }
}

}  // namespace weft::internal

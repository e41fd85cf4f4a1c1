#include "weft/dtensor/parallel/parameter_gatherer.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <utility>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/row_statistics.h"
#include "weft/dtensor/reshard.h"

namespace weft::internal {
namespace {

// Starts to bring a whole gradient into the layout of `stored`. It stays Partial where that needs
// no reduce-scatter.
PendingReshard StartScatter(const DTensor& whole, Spec stored) {
  // Parts may overflow f16 where their sum does not.
  if (stored.dtype() == DType::kF16 && whole.spec().has_partial())
    stored = stored.With(DType::kF32);
  const DTensor grad = CastShard(whole, stored.dtype());
  Placements placements = stored.placements();
  bool reduces = false;
  for (size_t axis = 0; axis < placements.size(); ++axis) {
    if (placements[axis].is_replicate()) placements[axis] = grad.placements()[axis];
    reduces |= placements[axis].is_shard() && grad.placements()[axis].is_partial();
  }
  const Spec scattered = stored.With(std::move(placements));
  if (reduces || scattered == grad.spec() || !grad.has_local()) return {grad, scattered};
  // The shard is a view, which would keep the whole gradient alive.
  return {Context::Of(grad).Make(scattered, Reshard(grad, scattered).local().Clone()), scattered};
}

// A module has written to the tensor that stood for `stored`.
void WriteBack(const nn::Parameter& parameter, const DTensor& stand_in, const DTensor& stored) {
  if (stand_in.dtype() != stored.dtype()) {
    Fail("parameter {} is stored as {}, so a write to its {} copy would round it: write to value()",
         parameter.name(), stored.dtype(), stand_in.dtype());
  }
  const ScopedValue<bool> no_grad(Context::Of(stored).grad_enabled, false);
  const DTensor placed = Reshard(stand_in, stored.spec());
  // The shard is a view, which would keep the whole alive.
  const Tensor shard = placed.has_local() ? placed.local().Clone() : Tensor();
  Assign(stored, Context::Of(stored).Make(stored.spec(), shard), "copy");
}

}  // namespace

class ParameterGatherer::Visit : public std::enable_shared_from_this<Visit> {
 public:
  struct Slot {
    DTensor shard;
    Spec whole_spec;
    bool tied;
    std::optional<PendingReshard> pending;
    DTensor whole;
    int64_t savers = 0;     // How many nodes kept it for backward.
    bool reloaded = false;  // Whether backward has read `whole`.

    void StartGather() {
      if (!pending && !whole.defined()) {
        pending.emplace(CastShard(shard, whole_spec.dtype()), whole_spec);
      }
    }
    const DTensor& Whole() {
      StartGather();
      if (pending) whole = std::exchange(pending, {})->Wait();
      return whole;
    }
  };

  Visit(int unit, std::vector<Source> sources) : unit(unit), sources_(std::move(sources)) {
    slots.reserve(sources_.size());
    for (const auto& [parameter, tensor, writes] : sources_) {
      slots.push_back(
          {tensor.Detach(), parameter->compute_layout().Of(tensor.spec()), parameter->tied()});
      slots.back().StartGather();
    }
    RecordWait();
  }

  bool IsFor(int wanted_unit, const std::vector<Source>& sources) const {
    const auto state = [](const Source& source) {
      return std::pair(&source.tensor.state(), source.writes);
    };
    return unit == wanted_unit && std::ranges::equal(sources_, sources, {}, state, state);
  }

  // Gives the stand-ins, one for each slot, their place in the graph.
  void Connect(const std::vector<DTensor>& stand_ins) {
    // Grad mode may have changed since the gathers were started.
    if (trained_ != Trained()) RecordWait();
    std::vector<DTensor> outputs;
    std::vector<Spec> stored;
    for (const size_t slot : trained_) {
      outputs.push_back(stand_ins[slot]);
      stored.push_back(slots[slot].shard.spec());
    }
    sources_.clear();
    if (outputs.empty()) return;
    Record("scatter_gradients", {&token_, 1}, outputs,
           [visit = weak_from_this(), stored, scatters = scatters_, token_grad = token_.Detach()](
               const std::vector<bool>&, std::span<const DTensor> grads) {
             if (const std::shared_ptr<Visit> held = visit.lock()) held->Release();
             *scatters = std::vector<std::optional<PendingReshard>>(grads.size());
             for (size_t i = 0; i < grads.size(); ++i) {
               if (grads[i].defined()) (*scatters)[i] = StartScatter(grads[i], stored[i]);
             }
             return std::vector{token_grad};
           });
    outputs[0].state().edge.node->reusable = true;
    token_ = {};
  }

  void Release() {
    for (Slot& slot : slots) {
      slot.pending.reset();
      slot.whole = {};
      slot.reloaded = false;
    }
    reloading = false;
  }

  const int unit;
  std::vector<Slot> slots;
  std::shared_ptr<Visit> previous;  // The block that backward will reload next.
  bool reloading = false;

 private:
  std::vector<size_t> Trained() const {
    std::vector<size_t> trained;
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (NeedsRecording({&sources_[i].tensor, 1})) trained.push_back(i);
    }
    return trained;
  }

  void RecordWait() {
    trained_ = Trained();
    if (trained_.empty()) return;
    std::vector<DTensor> inputs;
    std::vector<DType> dtypes;
    for (const size_t slot : trained_) {
      dtypes.push_back(inputs.emplace_back(sources_[slot].tensor).dtype());
    }
    token_ = Context::Of(inputs[0]).Make(inputs[0].spec(), {});
    Record(
        "wait_for_gradients", inputs, {&token_, 1},
        [scatters = scatters_, dtypes](const std::vector<bool>&, std::span<const DTensor>) {
          std::vector<DTensor> grads;
          for (auto& scatter : std::exchange(*scatters, {})) {
            grads.push_back(scatter ? Narrowed(scatter->Wait(), dtypes[grads.size()]) : DTensor());
          }
          return grads;
        });
    token_.state().edge.node->reusable = true;
  }

  // These last until Connect.
  std::vector<Source> sources_;
  std::vector<size_t> trained_;  // The slots that need gradients.
  DTensor token_;                // The earlier node's output.
  // What the two nodes share. A parameter that nothing used has no gradient to scatter.
  std::shared_ptr<std::vector<std::optional<PendingReshard>>> scatters_ =
      std::make_shared<std::vector<std::optional<PendingReshard>>>();
};

int ParameterGatherer::AddUnit(std::vector<nn::Parameter*> parameters, bool is_block) {
  const int unit = static_cast<int>(units_.size());
  units_.push_back({std::move(parameters)});
  if (is_block) units_[std::exchange(last_block_, unit)].next = unit;
  return unit;
}

nn::Module::Tensors ParameterGatherer::Call(int unit, const nn::Module::Tensors& inputs,
                                            const nn::Module::Call& next) {
  const std::vector<Source> sources = SourcesOf(unit);
  if (sources.empty() && unit != kRoot) return next(inputs);
  std::shared_ptr<Visit> visit = std::exchange(prefetched_, nullptr);
  if (visit == nullptr || !visit->IsFor(unit, sources)) {
    ReleaseBlocksBut(nullptr);
    visit = Open(unit, sources);
  }
  if (inside_root_) units_[last_called_].next = unit;
  last_called_ = unit;
  const ScopedValue<bool> inside(inside_root_, inside_root_ || unit == kRoot);
  const absl::Cleanup close = [&] { Close(visit); };

  std::vector<DTensor> stand_ins;
  for (size_t i = 0; i < sources.size(); ++i) {
    stand_ins.push_back(visit->slots[i].Whole().Detach());
    stand_ins.back().state().reload = MakeReload(visit, i);
  }
  visit->Connect(stand_ins);
  std::vector<nn::Substitution> substitutions;
  substitutions.reserve(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    substitutions.emplace_back(*sources[i].parameter, stand_ins[i]);
  }
  if (const int ahead = units_[unit].next; inside_root_ && ahead != kNone && ahead != unit) {
    prefetched_ = Open(ahead, SourcesOf(ahead));
  }
  nn::Module::Tensors outputs = next(inputs);
  for (size_t i = 0; i < sources.size(); ++i) {
    // A write drops the stand-in's way to load it again.
    if (stand_ins[i].state().reload == nullptr) {
      WriteBack(*sources[i].parameter, stand_ins[i], sources[i].tensor);
    } else {
      visit->slots[i].savers = stand_ins[i].state().reload.use_count() - 1;
    }
  }
  return outputs;
}

std::vector<ParameterGatherer::Source> ParameterGatherer::SourcesOf(int unit) const {
  std::vector<Source> sources;
  for (nn::Parameter* parameter : units_[unit].parameters) {
    const DTensor tensor = parameter->Current();
    if (!parameter->compute_layout().Holds(tensor.spec())) {
      sources.push_back({parameter, tensor, tensor.state().writes});
    }
  }
  return sources;
}

std::shared_ptr<ParameterGatherer::Visit> ParameterGatherer::Open(int unit,
                                                                  std::vector<Source> sources) {
  if (const std::shared_ptr<Visit> root = held_root_.lock(); root != nullptr && unit == kRoot) {
    root->Release();
  }
  auto visit = std::make_shared<Visit>(unit, std::move(sources));
  (unit == kRoot ? held_root_ : held_blocks_.emplace_back()) = visit;
  return visit;
}

void ParameterGatherer::Close(const std::shared_ptr<Visit>& visit) {
  const auto is_saved = [](const Visit::Slot& slot) { return slot.savers > 0; };
  if (visit->unit != kRoot) {
    visit->Release();
    if (inside_root_ && std::ranges::any_of(visit->slots, is_saved)) {
      visit->previous = std::exchange(last_saved_, visit);
    }
    return;
  }
  units_[last_called_].next = kNone;
  prefetched_ = last_saved_ = nullptr;
  ReleaseBlocksBut(nullptr);
  // Backward begins where the root ends, so what it will need stays.
  for (Visit::Slot& slot : visit->slots) {
    if (!is_saved(slot)) slot.whole = {};
  }
}

// The nodes that saved the parameter hold the result, so it is freed when the last of them has run.
std::shared_ptr<const std::function<Tensor()>> ParameterGatherer::MakeReload(
    std::shared_ptr<Visit> visit, size_t slot) {
  Visit::Slot& used = visit->slots[slot];
  return {new std::function<Tensor()>([self = shared_from_this(), visit = std::move(visit), &used] {
            self->PrepareReload(visit);
            Tensor whole = used.Whole().state().local;
            used.reloaded = true;
            // A tied head is large. Its only reader frees it, before it makes a gradient as large.
            if (used.tied && used.savers == 1) used.whole = {};
            return whole;
          }),
          [&used](const std::function<Tensor()>* reload) {
            if (std::exchange(used.reloaded, false)) used.whole = {};
            delete reload;
          }};
}

void ParameterGatherer::PrepareReload(const std::shared_ptr<Visit>& visit) {
  if (visit->unit == kRoot) {
    const std::shared_ptr<Visit> other = std::exchange(held_root_, visit).lock();
    if (other != nullptr && other != visit) other->Release();
    return;
  }
  if (std::exchange(visit->reloading, true)) return;
  ReleaseBlocksBut(visit.get(), visit->previous.get());
  for (const std::shared_ptr<Visit>& block : {visit, visit->previous}) {
    if (block == nullptr) continue;
    held_blocks_.push_back(block);
    for (Visit::Slot& slot : block->slots) {
      if (slot.savers > 0) slot.StartGather();
    }
  }
}

void ParameterGatherer::ReleaseBlocksBut(const Visit* kept, const Visit* also_kept) {
  for (const std::weak_ptr<Visit>& held : std::exchange(held_blocks_, {})) {
    const std::shared_ptr<Visit> block = held.lock();
    if (block != nullptr && block.get() != kept && block.get() != also_kept) block->Release();
  }
}

}  // namespace weft::internal

#include "weft/pipeline/executor.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/backward_pass.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/axes.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/trace.h"
#include "weft/pipeline/batch_loss.h"

namespace weft::internal {
namespace {

// The tensor's place in the graph, without its memory.
DTensor GraphOnly(const DTensor& tensor) {
  const DTensor root = Context::Of(tensor).Make(tensor.spec(), Tensor());
  StateOf(root).edge = StateOf(tensor).edge;
  return root;
}

const Spec& SpecNamed(const Signature& signature, const std::string& name) {
  return std::ranges::find(signature, name, &ValueSpec::name)->spec;
}

class Executor {
 public:
  Executor(const StageList& stages, StageMetadataChannel& channel, StageTransport& transport,
           const ScheduleRun& run)
      : stages_(stages),
        channel_(channel),
        transport_(transport),
        run_(run),
        schedule_(run.schedule),
        context_(Context::Of(stages.world())),
        random_at_start_(context_.random),
        backwards_left_(stages.size(), schedule_.microbatches()) {
    int64_t row = random_at_start_.position.first_row;
    for (const Microbatch& microbatch : run.microbatches) {
      first_rows_.push_back(row);
      row += RowsOf(microbatch.inputs).value_or(0);
    }
    if (run.loss != nullptr) {
      loss_.emplace(stages, channel, run.microbatches);
    } else {
      result_.outputs.resize(run.microbatches.size());
    }
  }

  RunResult Run() && {
    const ScopedValue<bool> grad_mode(context_.grad_enabled, !schedule_.forward_only());
    const ScopedValue<bool> evaluating(
        context_.evaluating,
        context_.evaluating || (schedule_.forward_only() && run_.loss != nullptr));
    for (const auto& step : run_.program) {
      if (const auto* group = std::get_if<HopGroup>(&step)) {
        in_flight_.push_back(Start(*group));
      } else {
        if (&step == &run_.program.back()) run_.before_last_action(std::get<Action>(step).stage);
        RunAction(std::get<Action>(step));
      }
    }
    while (!in_flight_.empty()) CompleteOldest();
    if (loss_) result_.losses = loss_->Finish();
    context_.random = {.position = {.step = random_at_start_.position.step + 1},
                       .path = random_at_start_.path};
    return std::move(result_);
  }

 private:
  // What a stage keeps of one microbatch from its F until its B or W.
  struct Activation {
    Signature inputs_as_sent;
    int64_t rows = 0;
    Values leaves;                                   // Of the inputs that need a gradient.
    Values roots;                                    // What it sent on.
    std::vector<std::pair<DTensor, double>> losses;  // Each with its share of the batch's.
    std::optional<BackwardPass> backward;
  };
  // A hop's tensors at its receiver.
  struct Received {
    StageMetadata metadata;
    Values values;
  };
  struct PendingHops {
    struct Incoming {
      Hop hop;
      StageMetadata metadata;
      size_t first_transfer;
    };
    PendingTransfers pending;
    std::vector<Incoming> incoming;
    int actions_before = 0;
  };

  void RunAction(const Action& action) {
    const std::optional<Hop> in = schedule_.HopInto(action), out = schedule_.HopOutOf(action);
    // A transfer gets one action to overlap with. Then it is waited for, which frees what it sent.
    while (!in_flight_.empty() && in_flight_.front().actions_before < actions_run_)
      CompleteOldest();
    ++actions_run_;
    if (stages_.Runs(action.stage)) {
      while (in && !arrived_.contains(schedule_.SlotOf(*in))) CompleteOldest();
      const std::string name = format_as(action);
      const TraceSpan span(stages_.world().tracer(), name);
      Attributed(action.stage, action.microbatch, name, [&] {
        Received received =
            in ? std::move(arrived_.extract(schedule_.SlotOf(*in)).mapped()) : Received();
        action.pass == Pass::kForward ? Forward(action, std::move(received))
                                      : Backward(action, std::move(received.values));
      });
    }
    if (out && schedule_.RankOf(out->to) == schedule_.RankOf(out->from)) Complete(Start({*out}));
  }

  void Forward(const Action& action, Received received) {
    const auto& [stage, pass, microbatch, paired] = action;
    if (stage == 0) {
      received = {{.microbatches = schedule_.microbatches(),
                   .first_row = first_rows_[microbatch],
                   .rows = RowsOf(run_.microbatches[microbatch].inputs).value_or(0),
                   .draws_by_path = random_at_start_.draws_by_path},
                  run_.microbatches[microbatch].inputs};
    }
    StageMetadata& metadata = received.metadata;
    Activation kept{.inputs_as_sent = std::move(metadata.values), .rows = metadata.rows};
    const exact::MicrobatchScope rows(context_, kept.rows);
    for (const ValueSpec& sent : kept.inputs_as_sent) {
      if (sent.requires_grad) kept.leaves.Add(sent.name, GatherGradOf(received.values[sent.name]));
    }
    context_.random.position.first_row = metadata.first_row;
    context_.random.position.rows = metadata.rows;
    context_.random.draws_by_path = std::move(metadata.draws_by_path);
    const ScopedValue<MeanDivisors*> divisors(context_.mean_divisors,
                                              loss_ ? loss_->Begin(stage, microbatch) : nullptr);
    const Microbatch& given = run_.microbatches[microbatch];
    StageList::Call call = stages_.Run(stage, received.values, given.stage_inputs);

    if (stage < stages_.last()) {
      for (const auto& [name, tensor] : call.onward.entries()) {
        if (tensor.requires_grad()) kept.roots.Add(name, GraphOnly(tensor));
      }
      metadata.values = SignatureOf(call.onward);
      for (ValueSpec& value : metadata.values) value.requires_grad &= context_.grad_enabled;
      metadata.draws_by_path = context_.random.draws_by_path;
      Post({stage, stage + 1, microbatch}, metadata, call.onward,
           [&](const ValueSpec& value) { return stages_.ArrivalSpec(action.stage + 1, value); });
    } else if (!loss_) {
      result_.outputs[microbatch] = std::move(call.outputs);
    } else if (loss_->share(microbatch) > 0 && *run_.loss) {
      call.losses.push_back((*run_.loss)(call.outputs, given.targets));
    }
    for (const DTensor& loss : call.losses) {
      if (!loss_ || loss_->share(microbatch) == 0) break;
      loss_->Add(stage, microbatch, loss);
      if (loss.requires_grad()) kept.losses.emplace_back(GraphOnly(loss), loss_->share(microbatch));
    }
    if (!schedule_.forward_only())
      activations_.emplace(std::pair(stage, microbatch), std::move(kept));
  }

  void Backward(const Action& action, Values grads) {
    const auto& [stage, pass, microbatch, paired] = action;
    const auto found = activations_.find({stage, microbatch});
    Activation& kept = found->second;
    const exact::MicrobatchScope rows(context_, kept.rows);
    if (pass != Pass::kWeightGrad) BeginBackward(kept, std::move(grads));
    if (pass == Pass::kInputGrad) {
      std::vector<DTensor> leaves;
      for (const auto& [name, leaf] : kept.leaves.entries()) leaves.push_back(leaf);
      if (kept.backward) kept.backward->RunFor(leaves);
    } else {
      const auto& announce = stages_[stage].before_last_backward;
      if (--backwards_left_[stage] == 0 && run_.reduces && announce) announce();
      if (kept.backward) kept.backward->Finish();
    }
    if (pass != Pass::kWeightGrad && stage > 0)
      PostInputGrads({stage, stage - 1, microbatch}, kept);
    if (pass != Pass::kInputGrad) activations_.erase(found);
  }

  void BeginBackward(Activation& kept, Values grads) {
    std::vector<DTensor> roots, root_grads;
    for (const auto& [loss, share] : std::exchange(kept.losses, {})) {
      roots.push_back(loss);
      root_grads.push_back(Full(stages_.world(), GradSpec(loss.spec()), share));
    }
    for (const auto& [name, grad] : grads.entries()) {
      roots.push_back(kept.roots[name]);
      root_grads.push_back(grad);
    }
    if (!roots.empty()) kept.backward.emplace(roots, root_grads);
    kept.roots = {};
  }

  // An input that the stage did not use has no gradient, and none is sent.
  void PostInputGrads(const Hop& hop, const Activation& kept) {
    Values grads;
    for (const auto& [name, leaf] : kept.leaves.entries()) {
      if (const DTensor grad = leaf.grad(); grad.defined()) {
        leaf.SetGrad({});
        grads.Add(name, Reshard(grad, grad.spec().Reduced()));
      }
    }
    Post(hop, {SignatureOf(grads)}, grads,
         [&](const ValueSpec& grad) { return SpecNamed(kept.inputs_as_sent, grad.name); });
  }

  // Sends the metadata now. The tensors go when the program reaches the hop.
  template <typename TargetOf>
  void Post(const Hop& hop, const StageMetadata& metadata, const Values& values,
            const TargetOf& target_of) {
    std::vector<StageTransfer>& transfers = posted_[schedule_.SlotOf(hop)];
    for (const ValueSpec& value : metadata.values) {
      transfers.push_back(
          {hop.from, hop.to, value.spec, target_of(value), values[value.name].Detach()});
    }
    channel_.Send(hop.from, hop.to, hop.microbatch, metadata);
  }

  StageMetadata ReceiveMetadata(const Hop& hop) {
    StageMetadata metadata;
    Attributed(hop.to, hop.microbatch, ReceiveName(hop), [&] {
      metadata = channel_.Receive(hop.from, hop.to, hop.microbatch);
      if (hop.forward() && metadata.microbatches != schedule_.microbatches()) {
        Fail("pipeline: this stage was given {} microbatches, but the first one {}",
             schedule_.microbatches(), metadata.microbatches);
      }
    });
    return metadata;
  }

  PendingHops Start(const HopGroup& hops) {
    PendingHops started{.actions_before = actions_run_};
    std::vector<StageTransfer> transfers;
    for (const Hop& hop : hops) {
      if (stages_.Runs(hop.to))
        started.incoming.push_back({hop, ReceiveMetadata(hop), transfers.size()});
      if (stages_.Runs(hop.from)) {
        const auto posted = posted_.extract(schedule_.SlotOf(hop));
        transfers.insert(transfers.end(), posted.mapped().begin(), posted.mapped().end());
      } else if (stages_.Runs(hop.to)) {
        for (const ValueSpec& value : started.incoming.back().metadata.values) {
          const Spec target =
              hop.forward() ? stages_.ArrivalSpec(hop.to, value)
                            : activations_.at({hop.to, hop.microbatch}).roots[value.name].spec();
          transfers.push_back({hop.from, hop.to, value.spec, target});
        }
      }
    }
    started.pending = transport_.Start(transfers);
    return started;
  }

  void Complete(PendingHops started) {
    const std::vector<DTensor> tensors = started.pending.Wait();
    for (auto& [hop, metadata, next] : started.incoming) {
      Values values;
      for (const ValueSpec& value : metadata.values) values.Add(value.name, tensors[next++]);
      arrived_.emplace(schedule_.SlotOf(hop), Received{std::move(metadata), std::move(values)});
    }
  }

  void CompleteOldest() {
    Complete(std::move(in_flight_.front()));
    in_flight_.pop_front();
  }

  const StageList& stages_;
  StageMetadataChannel& channel_;
  StageTransport& transport_;
  const ScheduleRun& run_;
  const Schedule& schedule_;
  Context& context_;
  const RandomState random_at_start_;
  std::vector<int64_t> first_rows_;
  std::optional<BatchLoss> loss_;    // Unset if the outputs are kept instead.
  std::vector<int> backwards_left_;  // By stage.
  int actions_run_ = 0;

  std::map<std::pair<int, int>, Activation> activations_;  // By stage and microbatch.
  std::map<int, std::vector<StageTransfer>> posted_;       // By slot.
  std::deque<PendingHops> in_flight_;
  std::map<int, Received> arrived_;  // By slot.
  RunResult result_;
};

}  // namespace

void Attributed(int stage, int64_t microbatch, std::string_view doing,
                absl::FunctionRef<void()> work) {
  try {
    work();
  } catch (const std::exception& cause) {
    const auto* error = dynamic_cast<const Error*>(&cause);
    throw Error(
        error != nullptr ? error->kind() : Error::Kind::kRunFailed,
        fmt::format("stage {}, microbatch {} ({}): {}", stage, microbatch, doing, cause.what()));
  }
}

DTensor GatherGradOf(const DTensor& input) {
  const DTensor leaf = Context::Of(input).Make(input.spec(), Tensor()).RequireGrad();
  Record("stage input", {&leaf, 1}, {&input, 1},
         [](const std::vector<bool>&, std::span<const DTensor> grads) {
           return std::vector<DTensor>{grads[0]};
         });
  return leaf;
}

RunResult Execute(const StageList& stages, StageMetadataChannel& channel, StageTransport& transport,
                  const ScheduleRun& run) {
  return Executor(stages, channel, transport, run).Run();
}

}  // namespace weft::internal

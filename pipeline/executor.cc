#include "weft/pipeline/executor.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/backward_pass.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/trace.h"
#include "weft/pipeline/batch_loss.h"

namespace weft::internal {
namespace {

// The tensor's place in the graph, without its memory.
DTensor GraphOnly(const DTensor& tensor) {
  const DTensor root = Context::Of(tensor).Make(tensor.spec(), Tensor());
  root.state().edge = tensor.state().edge;
  return root;
}

const Spec& SpecNamed(const Signature& signature, const std::string& name) {
  return std::ranges::find(signature, name, &ValueSpec::name)->spec;
}

// Runs `work`, and puts the stage and microbatch in front of whatever it throws.
template <typename Work>
void Attributed(int stage, int microbatch, std::string_view doing, const Work& work) {
  try {
    work();
  } catch (const std::exception& cause) {
    const auto* error = dynamic_cast<const Error*>(&cause);
    throw Error(
        error != nullptr ? error->kind() : Error::Kind::kRunFailed,
        fmt::format("stage {}, microbatch {} ({}): {}", stage, microbatch, doing, cause.what()));
  }
}

class Executor {
 public:
  Executor(const StageList& stages, Courier& courier, Links& links, const Job& job)
      : stages_(stages),
        courier_(courier),
        links_(links),
        job_(job),
        schedule_(job.schedule),
        context_(Context::Of(stages.world())),
        random_at_start_(context_.random),
        backwards_left_(stages.size(), schedule_.microbatches()) {
    int64_t row = random_at_start_.position.first_row;
    for (const Microbatch& microbatch : job.microbatches) {
      first_rows_.push_back(row);
      row += RowsOf(microbatch.inputs).value_or(0);
    }
    if (job.loss != nullptr) {
      loss_.emplace(stages, courier, job.microbatches);
    } else {
      result_.outputs.resize(job.microbatches.size());
    }
  }

  JobResult Run() && {
    const ScopedValue<bool> grad_mode(context_.grad_enabled, !schedule_.forward_only());
    const ScopedValue<bool> evaluating(context_.evaluating,
                                       schedule_.forward_only() && job_.loss != nullptr);
    for (const auto& step : job_.program) {
      if (const auto* group = std::get_if<HopGroup>(&step)) {
        in_flight_.push_back(Start(*group));
      } else {
        if (&step == &job_.program.back()) job_.before_last_action(std::get<Action>(step).stage);
        RunAction(std::get<Action>(step));
      }
    }
    while (!in_flight_.empty()) LandOldest();
    if (loss_) result_.losses = loss_->Finish();
    context_.random = {.position = {.step = random_at_start_.position.step + 1},
                       .path = random_at_start_.path};
    return std::move(result_);
  }

 private:
  // What a stage keeps of one microbatch from its F until its B or W.
  struct Activation {
    Signature inputs_as_sent;
    Values leaves;                                   // Of the inputs that need a gradient.
    Values roots;                                    // What it sent on.
    std::vector<std::pair<DTensor, double>> losses;  // Each with its share of the batch's.
    std::optional<BackwardPass> backward;
  };
  // A hop's tensors at its receiver.
  struct Parcel {
    Header header;
    Values values;
  };
  struct Flight {
    struct Incoming {
      Hop hop;
      Header header;
      size_t first_transfer;
    };
    Shipment shipment;
    std::vector<Incoming> incoming;
    int actions_before = 0;
  };

  void RunAction(const Action& action) {
    const std::optional<Hop> in = schedule_.HopInto(action), out = schedule_.HopOutOf(action);
    // A transfer gets one action to overlap with. Then it is waited for, which frees what it sent.
    while (!in_flight_.empty() && in_flight_.front().actions_before < actions_run_) LandOldest();
    ++actions_run_;
    if (stages_.Runs(action.stage)) {
      while (in && !arrived_.contains(schedule_.SlotOf(*in))) LandOldest();
      const std::string name = format_as(action);
      const TraceSpan span(stages_.world().tracer(), name);
      Attributed(action.stage, action.microbatch, name, [&] {
        Parcel parcel = in ? std::move(arrived_.extract(schedule_.SlotOf(*in)).mapped()) : Parcel();
        action.pass == Pass::kForward ? Forward(action, std::move(parcel))
                                      : Backward(action, std::move(parcel.values));
      });
    }
    if (out && schedule_.RankOf(out->to) == schedule_.RankOf(out->from)) Land(Start({*out}));
  }

  void Forward(const Action& action, Parcel parcel) {
    const auto& [stage, pass, microbatch, paired] = action;
    if (stage == 0) {
      parcel = {{.microbatches = schedule_.microbatches(),
                 .first_row = first_rows_[microbatch],
                 .rows = RowsOf(job_.microbatches[microbatch].inputs).value_or(0),
                 .draws_by_path = random_at_start_.draws_by_path},
                job_.microbatches[microbatch].inputs};
    }
    Header& header = parcel.header;
    Activation kept{.inputs_as_sent = std::move(header.values)};
    for (const ValueSpec& sent : kept.inputs_as_sent) {
      if (sent.requires_grad) kept.leaves.Add(sent.name, GatherGradOf(parcel.values[sent.name]));
    }
    context_.random.position.first_row = header.first_row;
    context_.random.position.rows = header.rows;
    context_.random.draws_by_path = std::move(header.draws_by_path);
    const ScopedValue<MeanDivisors*> divisors(context_.mean_divisors,
                                              loss_ ? loss_->Begin(stage, microbatch) : nullptr);
    const Microbatch& given = job_.microbatches[microbatch];
    StageList::Call call = stages_.Run(stage, parcel.values, given.stage_inputs);

    if (stage < stages_.last()) {
      for (const auto& [name, tensor] : call.onward.entries()) {
        if (tensor.requires_grad()) kept.roots.Add(name, GraphOnly(tensor));
      }
      header.values = SignatureOf(call.onward);
      for (ValueSpec& value : header.values) value.requires_grad &= context_.grad_enabled;
      header.draws_by_path = context_.random.draws_by_path;
      Post({stage, stage + 1, microbatch}, header, call.onward,
           [&](const ValueSpec& value) { return stages_.ArrivalSpec(action.stage + 1, value); });
    } else if (!loss_) {
      result_.outputs[microbatch] = std::move(call.outputs);
    } else if (loss_->share(microbatch) > 0 && *job_.loss) {
      call.losses.push_back((*job_.loss)(call.outputs, given.targets));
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
    if (pass != Pass::kWeightGrad) BeginBackward(kept, std::move(grads));
    if (pass == Pass::kInputGrad) {
      std::vector<DTensor> leaves;
      for (const auto& [name, leaf] : kept.leaves.entries()) leaves.push_back(leaf);
      if (kept.backward) kept.backward->RunFor(leaves);
    } else {
      const auto& announce = stages_[stage].before_last_backward;
      if (--backwards_left_[stage] == 0 && job_.reduces && announce) announce();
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

  // Sends the header now. The tensors go when the program reaches the hop.
  template <typename TargetOf>
  void Post(const Hop& hop, const Header& header, const Values& values, const TargetOf& target_of) {
    std::vector<StageTransfer>& transfers = outbox_[schedule_.SlotOf(hop)];
    for (const ValueSpec& value : header.values) {
      transfers.push_back(
          {hop.from, hop.to, value.spec, target_of(value), values[value.name].Detach()});
    }
    courier_.Send(hop.from, hop.to, hop.microbatch, header);
  }

  Header Hear(const Hop& hop) {
    Header header;
    Attributed(hop.to, hop.microbatch, ReceiveName(hop), [&] {
      header = courier_.Receive(hop.from, hop.to, hop.microbatch);
      if (hop.forward() && header.microbatches != schedule_.microbatches()) {
        Fail("pipeline: this stage was given {} microbatches, but the first one {}",
             schedule_.microbatches(), header.microbatches);
      }
    });
    return header;
  }

  Flight Start(const HopGroup& hops) {
    Flight flight{.actions_before = actions_run_};
    std::vector<StageTransfer> transfers;
    for (const Hop& hop : hops) {
      if (stages_.Runs(hop.to)) flight.incoming.push_back({hop, Hear(hop), transfers.size()});
      if (stages_.Runs(hop.from)) {
        const auto posted = outbox_.extract(schedule_.SlotOf(hop));
        transfers.insert(transfers.end(), posted.mapped().begin(), posted.mapped().end());
      } else if (stages_.Runs(hop.to)) {
        for (const ValueSpec& value : flight.incoming.back().header.values) {
          const Spec target =
              hop.forward() ? stages_.ArrivalSpec(hop.to, value)
                            : activations_.at({hop.to, hop.microbatch}).roots[value.name].spec();
          transfers.push_back({hop.from, hop.to, value.spec, target});
        }
      }
    }
    flight.shipment = links_.Start(transfers);
    return flight;
  }

  void Land(Flight flight) {
    const std::vector<DTensor> tensors = flight.shipment.Wait();
    for (auto& [hop, header, next] : flight.incoming) {
      Values values;
      for (const ValueSpec& value : header.values) values.Add(value.name, tensors[next++]);
      arrived_.emplace(schedule_.SlotOf(hop), Parcel{std::move(header), std::move(values)});
    }
  }

  void LandOldest() {
    Land(std::move(in_flight_.front()));
    in_flight_.pop_front();
  }

  const StageList& stages_;
  Courier& courier_;
  Links& links_;
  const Job& job_;
  const Schedule& schedule_;
  Context& context_;
  const RandomState random_at_start_;
  std::vector<int64_t> first_rows_;
  std::optional<BatchLoss> loss_;    // Unset if the outputs are kept instead.
  std::vector<int> backwards_left_;  // By stage.
  int actions_run_ = 0;

  std::map<std::pair<int, int>, Activation> activations_;  // By stage and microbatch.
  std::map<int, std::vector<StageTransfer>> outbox_;       // By slot.
  std::deque<Flight> in_flight_;
  std::map<int, Parcel> arrived_;  // By slot.
  JobResult result_;
};

}  // namespace

DTensor GatherGradOf(const DTensor& input) {
  const DTensor leaf = Context::Of(input).Make(input.spec(), Tensor()).RequireGrad();
  Record("stage input", {&leaf, 1}, {&input, 1},
         [](const std::vector<bool>&, std::span<const DTensor> grads) {
           return std::vector<DTensor>{grads[0]};
         });
  return leaf;
}

JobResult Execute(const StageList& stages, Courier& courier, Links& links, const Job& job) {
  return Executor(stages, courier, links, job).Run();
}

}  // namespace weft::internal

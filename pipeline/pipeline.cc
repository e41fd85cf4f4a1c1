#include "weft/pipeline/pipeline.h"

#include <algorithm>
#include <map>
#include <utility>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/gradients.h"
#include "weft/dtensor/parallel/gradient_reducer.h"
#include "weft/dtensor/reshard.h"
#include "weft/pipeline/batch_loss.h"
#include "weft/pipeline/executor.h"
#include "weft/pipeline/microbatch_stream.h"
#include "weft/pipeline/tied_gradients.h"

namespace weft {
namespace {

using internal::StageList;

void CheckTableFits(const Schedule& table, const StageList& stages) {
  if (table.stages() != stages.size()) {
    Fail("pipeline: the schedule has {} stages, but there are {}", table.stages(), stages.size());
  }
  for (int a = 0; a < stages.size(); ++a) {
    for (int b = 0; b < a; ++b) {
      const bool together = stages.rank_of_stage()[a] == stages.rank_of_stage()[b];
      if (together == (table.RankOf(a) == table.RankOf(b))) continue;
      Fail("pipeline: the schedule has stages {} and {} on {}, but their meshes are {} and {}", b,
           a, together ? "different ranks" : "one rank", stages[b].mesh, stages[a].mesh);
    }
  }
}

// Checks all that needs no traffic.
StageList CheckedStages(World& world, std::vector<Stage> list, const PipelineOptions& options) {
  StageList stages(world, std::move(list));
  if (const auto* table = std::get_if<Schedule>(&options.schedule)) {
    CheckTableFits(*table, stages);
  } else {
    MakeSchedule(std::get<ScheduleKind>(options.schedule), stages.rank_of_stage(), 1);
  }
  return stages;
}

}  // namespace

class Pipeline::State {
 public:
  enum class Goal : uint8_t { kOutputs, kLoss, kGradients, kReducedGradients };

  State(World& world, std::vector<Stage> stages, PipelineOptions options)
      : stages_(CheckedStages(world, std::move(stages), options)),
        options_(std::move(options)),
        channel_(stages_),
        transport_(stages_),
        tied_(stages_, channel_, transport_, options_.tied),
        stream_(stages_, channel_, transport_) {}

  internal::RunResult Run(std::span<const Microbatch> microbatches, Goal goal) {
    const bool backward = goal >= Goal::kGradients, reduces = goal == Goal::kReducedGradients;
    const Lowered& lowered = LoweredFor(static_cast<int>(microbatches.size()), backward);
    const bool has_loss =
        options_.loss || stages_.with_loss().size() > 1 || !stages_[stages_.last()].losses.empty();
    if (goal != Goal::kOutputs && stages_.Runs(stages_.last()) && !has_loss) {
      Fail("pipeline: Train and Evaluate need PipelineOptions::loss");
    }
    Begin();
    if (backward) tied_.Reopen();
    std::optional<internal::exact::GradientBins> bins;
    if (backward && stages_.world().exact())
      bins.emplace(internal::Context::Of(stages_.world()), OwnParameters());
    for (const int stage : stages_.own()) {
      if (stages_[stage].prepare) stages_[stage].prepare();
    }
    // A rank's collectives share one queue, so a reduction would hold up any hop that came after
    // it. Only the rank's last action, which no hop follows, overlaps with its stage's reduction.
    std::optional<internal::GradientReducer> overlapped;
    const auto overlap = [&](int index) {
      const Stage& stage = stages_[index];
      if (!reduces || stage.before_last_backward || stage.finish_backward) return;
      if (stages_.Runs(index)) overlapped.emplace(stage.parameters).BeforeLastBackward();
    };
    internal::RunResult result =
        Execute(stages_, channel_, transport_,
                {lowered.schedule, lowered.program, microbatches,
                 goal == Goal::kOutputs ? nullptr : &options_.loss, reduces, overlap});
    if (overlapped) overlapped->Finish();
    if (bins) {
      bins->Finish();
      tied_.Merge(*bins);
      bins->Deliver();
    }
    if (reduces) {
      for (const int stage : stages_.own()) {
        if (stages_[stage].finish_backward) stages_[stage].finish_backward();
      }
      for (const int stage : stages_.own()) internal::ReduceGradients(stages_[stage].parameters);
      if (!bins) tied_.Sum();
    }
    busy_ = false;
    return result;
  }

  DTensor Loss(std::span<const Microbatch> microbatches, Goal goal) {
    std::map<int, Values> own = Run(microbatches, goal).losses;
    std::vector<Values> parts;
    for (const int stage : stages_.with_loss()) {
      if (Values part = Broadcast(stage, own[stage]); !part.empty())
        parts.push_back(std::move(part));
    }
    return internal::TotalLoss(parts);
  }

  std::optional<Values> Advance(const Microbatch* entering) {
    Begin();
    std::optional<Values> leaving = stream_.Advance(entering);
    busy_ = false;
    return leaving;
  }

  int last() const { return stages_.last(); }

  Values Broadcast(int from, const Values& values) {
    Begin();
    const Values sent = stages_.Runs(from) ? Whole(from, values) : Values();
    const Signature signature = channel_.Publish(from, SignatureOf(sent));
    std::vector<internal::StageTransfer> transfers;
    size_t own_part = 0;
    for (const int to : stages_.representatives()) {
      if (!stages_.Runs(from) && !stages_.Runs(to)) continue;
      if (to == stages_.own()[0]) own_part = transfers.size();
      const DeviceMesh& mesh = stages_[to].mesh;
      for (const auto& [name, spec, requires_grad] : signature) {
        const Spec whole(mesh, spec.shape(), Placements(mesh.ndim(), Replicate()), spec.dtype(),
                         stages_.DeviceOf(to));
        transfers.push_back({from, to, spec, whole, sent.empty() ? DTensor() : sent[name]});
      }
    }
    const std::vector<DTensor> tensors = transport_.Start(transfers).Wait();
    Values received;
    for (const ValueSpec& value : signature) received.Add(value.name, tensors[own_part++]);
    busy_ = false;
    return received;
  }

  std::vector<StageShapes> InferShapes(const Values& inputs, const StageInputs& stage_inputs) {
    Begin();
    internal::Context& context = internal::Context::Of(stages_.world());
    const internal::SpecsOnlyScope specs_only(context);
    const internal::ScopedValue<internal::RandomState> random(context.random, context.random);
    std::vector<StageShapes> shapes;
    Signature onward = SignatureOf(inputs);
    StageInputs own;
    for (const auto& [stage, values] : stage_inputs)
      own[stage] = WithoutData(0, SignatureOf(values));
    for (int stage = 0; stage < stages_.size(); ++stage) {
      StageList::Call call;
      if (stages_.Runs(stage)) call = stages_.Run(stage, WithoutData(stage, onward), own);
      shapes.push_back({channel_.Publish(stage, SignatureOf(call.inputs)),
                        channel_.Publish(stage, SignatureOf(call.outputs))});
      onward = channel_.Publish(stage, SignatureOf(call.onward));
    }
    busy_ = false;
    return shapes;
  }

 private:
  struct Lowered {
    Schedule schedule;
    internal::RankProgram program;  // This rank's.
  };
  static constexpr size_t kMaxLowered = 16;

  // A call that throws leaves the flag set, and messages in the channels.
  void Begin() {
    if (std::exchange(busy_, true)) {
      Fail("pipeline: an earlier call has failed or is still running, so it cannot be used");
    }
  }

  NamedTensors OwnParameters() const {
    NamedTensors all;
    for (const int stage : stages_.own()) {
      all.insert(all.end(), stages_[stage].parameters.begin(), stages_[stage].parameters.end());
    }
    return all;
  }

  const Lowered& LoweredFor(int microbatches, bool backward) {
    const std::pair key(microbatches, backward);
    if (const auto found = lowered_.find(key); found != lowered_.end()) return found->second;
    const auto* table = std::get_if<Schedule>(&options_.schedule);
    Schedule schedule = table != nullptr ? *table
                                         : MakeSchedule(std::get<ScheduleKind>(options_.schedule),
                                                        stages_.rank_of_stage(), microbatches);
    if (schedule.microbatches() != microbatches) {
      Fail("pipeline: the schedule is for {} microbatches, but {} were given",
           schedule.microbatches(), microbatches);
    }
    if (backward && schedule.forward_only()) Fail("pipeline: a forward-only schedule cannot train");
    if (!backward) schedule = schedule.WithoutBackward();
    internal::RankProgram program;
    if (!stages_.own().empty()) {
      program = std::move(internal::Lower(schedule)[schedule.RankOf(stages_.own()[0])]);
    }
    if (lowered_.size() >= kMaxLowered) lowered_.clear();
    return lowered_.emplace(key, Lowered{std::move(schedule), std::move(program)}).first->second;
  }

  // Replicated first, so that each receiver needs one sender.
  Values Whole(int stage, const Values& values) const {
    const DeviceMesh& mesh = stages_[stage].mesh;
    Values whole;
    for (const auto& [name, tensor] : values.entries()) {
      if (tensor.mesh() != mesh) {
        Fail("pipeline: Broadcast takes tensors on the last stage's {}, not {}", mesh,
             tensor.spec());
      }
      whole.Add(name, internal::Reshard(tensor.Detach(), tensor.spec().Replicated()));
    }
    return whole;
  }

  // Values as they would arrive at `stage`. At stage 0 they keep their specs.
  Values WithoutData(int stage, const Signature& sent) const {
    Values values;
    for (const ValueSpec& value : sent) {
      const DTensor tensor =
          internal::Context::Of(stages_.world())
              .Make(stage == 0 ? value.spec : stages_.ArrivalSpec(stage, value), {});
      if (value.requires_grad) internal::GatherGradOf(tensor);
      values.Add(value.name, tensor);
    }
    return values;
  }

  StageList stages_;
  PipelineOptions options_;
  internal::StageMetadataChannel channel_;
  internal::StageTransport transport_;
  internal::TiedGradients tied_;
  internal::MicrobatchStream stream_;
  std::map<std::pair<int, bool>, Lowered> lowered_;
  bool busy_ = false;
};

std::vector<DeviceMesh> StageMeshes(const DeviceMesh& mesh, std::string_view axis,
                                    ScheduleKind kind, int stages_per_rank) {
  const Schedule schedule = MakeSchedule(kind, mesh.size(mesh.Axis(axis)), 1, stages_per_rank);
  std::vector<DeviceMesh> meshes;
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    const int rank = schedule.RankOf(stage);
    meshes.push_back(rank == stage ? mesh.Select(axis, rank) : meshes[rank]);
  }
  return meshes;
}

Pipeline::Pipeline(World& world, std::vector<Stage> stages, PipelineOptions options)
    : state_(std::make_unique<State>(world, std::move(stages), std::move(options))) {}
Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

DTensor Pipeline::Train(std::span<const Microbatch> microbatches, bool reduce) {
  return state_->Loss(microbatches,
                      reduce ? State::Goal::kReducedGradients : State::Goal::kGradients);
}

DTensor Pipeline::Evaluate(std::span<const Microbatch> microbatches) {
  return state_->Loss(microbatches, State::Goal::kLoss);
}

std::vector<Values> Pipeline::Forward(std::span<const Microbatch> microbatches) {
  return state_->Run(microbatches, State::Goal::kOutputs).outputs;
}

std::optional<Values> Pipeline::Advance(const Microbatch* entering) {
  return state_->Advance(entering);
}

Values Pipeline::Broadcast(const Values& values) {
  return state_->Broadcast(state_->last(), values);
}

std::vector<StageShapes> Pipeline::InferShapes(const Values& inputs,
                                               const StageInputs& stage_inputs) {
  return state_->InferShapes(inputs, stage_inputs);
}

}  // namespace weft

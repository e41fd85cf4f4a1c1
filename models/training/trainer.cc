#include "weft/models/training/trainer.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "weft/base/error.h"
#include "weft/dtensor/nn/named_parameters.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/neural.h"
#include "weft/dtensor/optim/clipping.h"
#include "weft/dtensor/optim/optimizer.h"
#include "weft/dtensor/parallel/fully_shard.h"
#include "weft/dtensor/scopes.h"
#include "weft/kernels/trace.h"
#include "weft/pipeline/pipeline.h"

namespace weft {
namespace {

constexpr int64_t kMaxBatchTokens = int64_t{1} << 40;

using internal::SizeOfAxis;

std::vector<std::string> BatchAxes(const DeviceMesh& mesh) {
  std::vector<std::string> axes;
  for (const char* name : {"dp", "fsdp"}) {
    if (SizeOfAxis(mesh, name) > 1) axes.emplace_back(name);
  }
  return axes;
}

bool IsPipelined(const DeviceMesh& mesh) { return SizeOfAxis(mesh, "pp") > 1; }

std::vector<DeviceMesh> MeshesOfStages(const DeviceMesh& mesh, const TrainerOptions& options) {
  if (!IsPipelined(mesh)) return {mesh};
  return StageMeshes(mesh, "pp", options.schedule, options.stages_per_rank);
}

std::vector<std::string> TiedNames(nn::Module& model) {
  std::vector<std::string> names;
  for (const nn::Parameter* parameter : model.Parameters()) {
    if (parameter->tied() && std::ranges::count(names, parameter->name()) == 0) {
      names.push_back(parameter->name());
    }
  }
  return names;
}

DTensor MeanTokenLoss(const Values& logits, const Values& targets) {
  return CrossEntropy(logits.tensor(), targets.tensor(), {.dim = -1, .widen = true});
}

// The inputs of a row whose end is ignored. No target that counts depends on them.
void ReplacePadding(std::span<int64_t> inputs, int64_t last_target) {
  const int64_t ignored = CrossEntropyOptions().ignore_index;
  const auto first = std::ranges::find(inputs, ignored);
  if (first == inputs.end()) return;
  if (last_target != ignored || std::count(first, inputs.end(), ignored) != inputs.end() - first) {
    Fail("a row has {} at position {} and tokens after it, which cannot be predicted from that",
         ignored, first - inputs.begin());
  }
  std::fill(first, inputs.end(), 0);
}

}  // namespace

class Trainer::Parts {
 public:
  Parts(World& world, const DeviceMesh& mesh, const ModelConfig& config,
        const TrainerOptions& options)
      : world_(world),
        options_(options),
        model_mesh_{mesh, std::vector<std::string>(IsPipelined(mesh) ? 1 : 0, "pp")},
        stage_meshes_(MeshesOfStages(mesh, options)),
        model_(config, Widened(options.dtype)),
        stages_(Place()),
        parameters_(nn::NamedParameters(model_)),
        tied_(TiedNames(model_)),
        optimizer_(parameters_, {.rate = 0, .weight_decay = options.weight_decay}),
        pipeline_(Connect()) {}

  LanguageModel& model() { return model_; }
  int64_t steps() const { return optimizer_.steps(); }

  StepResult Step(const RowSource& rows) {
    const StrictScope strict(world_);
    SetRandomPosition(world_, {.step = steps()});
    const DTensor loss = pipeline_.Train(Microbatches(rows));

    const TraceSpan span(world_.tracer(), "optimizer");
    const DTensor norm = GradNorm(parameters_, model_mesh_);
    optimizer_.set_rate(options_.rate.At(steps() + 1));
    optimizer_.Step(options_.clip > 0 ? ClipScale(norm, options_.clip) : DTensor());
    optimizer_.ZeroGrad();
    return {loss.ItemOr(0.0), norm.ItemOr(0.0)};
  }

  double Loss(const RowSource& rows) {
    const StrictScope strict(world_);
    SetRandomPosition(world_, {.step = steps()});
    return pipeline_.Evaluate(Microbatches(rows)).ItemOr(0.0);
  }

  NamedTensors State() {
    NamedTensors state = nn::NamedState(model_);
    for (auto& entry : optimizer_.State()) state.push_back(std::move(entry));
    return state;
  }

 private:
  std::vector<std::shared_ptr<nn::Sequential>> Place() {
    const DeviceMesh& mesh = model_mesh_.mesh;
    std::vector<std::shared_ptr<nn::Sequential>> stages = model_.BindStages(world_, stage_meshes_);
    if (SizeOfAxis(mesh, "tp") > 1) model_.Parallelize("tp", options_.sequence_parallel);
    for (const auto& block : model_.blocks()) block->SetRecompute(options_.recompute);
    for (const auto& stage : stages) {
      if (SizeOfAxis(mesh, "fsdp") > 1) {
        FullyShard(*stage, "fsdp", {.compute_dtype = options_.dtype});
      } else if (options_.dtype != Widened(options_.dtype)) {
        MixedPrecision(*stage, options_.dtype);
      }
    }
    return stages;
  }

  Pipeline Connect() {
    PipelineOptions options{.loss = MeanTokenLoss, .tied = tied_};
    if (IsPipelined(model_mesh_.mesh)) options.schedule = options_.schedule;
    std::vector<Stage> stages;
    for (size_t i = 0; i < stages_.size(); ++i) {
      const std::shared_ptr<nn::Sequential>& module = stages_[i];
      Stage& stage = stages.emplace_back(Stage{.mesh = stage_meshes_[i]});
      if (!stage.mesh.Contains(world_.rank())) continue;
      stage.forward = [module](const Values& in) -> Values { return (*module)(in.tensor()); };
      stage.parameters = nn::NamedParameters(*module);
    }
    return {world_, std::move(stages), std::move(options)};
  }

  // Runs of rows, the longer ones first.
  std::vector<Microbatch> Microbatches(const RowSource& rows) {
    const int64_t asked =
        options_.microbatches > 0 ? options_.microbatches : SizeOfAxis(model_mesh_.mesh, "pp");
    const int64_t count = std::min(asked, options_.batch);
    std::vector<Microbatch> microbatches;
    for (int64_t i = 0, first = 0; i < count; ++i) {
      const int64_t size = options_.batch / count + (i < options_.batch % count ? 1 : 0);
      microbatches.push_back({.inputs = Tokens(stage_meshes_.front(), rows, first, size, 0),
                              .targets = Tokens(stage_meshes_.back(), rows, first, size, 1)});
      first += size;
    }
    return microbatches;
  }

  // `count` rows from `first` on, each from its token number `shift`. Empty outside the mesh.
  Values Tokens(const DeviceMesh& mesh, const RowSource& rows, int64_t first, int64_t count,
                int shift) {
    if (!mesh.Contains(world_.rank())) return {};
    Placements placements(mesh.ndim(), Replicate());
    for (const std::string& axis : BatchAxes(mesh)) placements[mesh.Axis(axis)] = Shard(0);
    const int64_t length = options_.sequence;
    const Shape shape = {count, length};
    const Box box = Spec(mesh, shape, placements).BoxOf(world_.rank());
    std::vector<int64_t> tokens(box.elements());
    for (int64_t i = 0; rows != nullptr && i < box.shape[0]; ++i) {
      const std::span<const int64_t> row = rows(first + box.offset[0] + i);
      if (std::ssize(row) != length + 1) {
        Fail("a row of the batch must have {} tokens, not {}", length + 1, row.size());
      }
      std::ranges::copy(row.subspan(shift, length), tokens.begin() + i * length);
      if (shift == 0) ReplacePadding(std::span(tokens).subspan(i * length, length), row.back());
    }
    return DTensor::FromLocal(world_, Tensor::FromVector(world_.device(), tokens, box.shape), mesh,
                              shape, placements);
  }

  World& world_;
  TrainerOptions options_;
  ModelMesh model_mesh_;
  std::vector<DeviceMesh> stage_meshes_;
  LanguageModel model_;
  std::vector<std::shared_ptr<nn::Sequential>> stages_;
  NamedTensors parameters_;  // Of all stages, so that the norm knows which weights are tied.
  std::vector<std::string> tied_;
  AdamW optimizer_;
  Pipeline pipeline_;
};

void Trainer::Check(const DeviceMesh& mesh, const ModelConfig& config,
                    const TrainerOptions& options) {
  for (const auto& [name, size] : mesh.axes()) {
    if (name != "pp" && name != "dp" && name != "fsdp" && name != "tp") {
      Fail("mesh {} has an axis {:?}, but training knows only pp, dp, fsdp and tp", mesh, name);
    }
  }
  if (options.sequence < 1 || options.sequence > config.context) {
    Fail("the sequence length must be from 1 to the model's context of {}, not {}", config.context,
         options.sequence);
  }
  if (options.batch < 1 || options.batch > kMaxBatchTokens / options.sequence) {
    Fail("the batch must have from 1 to {} rows, not {}", kMaxBatchTokens / options.sequence,
         options.batch);
  }
  if (!IsFloat(options.dtype) || options.dtype == DType::kF16) {
    Fail("training computes in f32, bf16 or f64, not {}{}", options.dtype,
         options.dtype == DType::kF16 ? ", whose gradients would underflow" : "");
  }
  options.rate.At(1);
  if (!std::isfinite(options.weight_decay) || options.weight_decay < 0) {
    Fail("the weight decay must be 0 or more, not {}", options.weight_decay);
  }
  if (!(options.clip >= 0)) {
    Fail("the norm to clip at must be positive, or 0 for no clipping, not {}", options.clip);
  }
  if (options.microbatches < 0) Fail("there cannot be {} microbatches", options.microbatches);
  if (options.stages_per_rank < 0) Fail("a rank cannot have {} stages", options.stages_per_rank);
  if (options.schedule == ScheduleKind::kForwardOnly) {
    Fail("the schedule {} has no backward passes, so it cannot train", options.schedule);
  }
  const auto stages = std::ssize(MeshesOfStages(mesh, options));
  if (const int64_t layers = config.blocks + 2; stages > layers) {
    Fail(
        "the schedule {} on {} has {} stages, but the model has only {} layers: its embedding, {} "
        "blocks and its head",
        options.schedule, mesh, stages, layers, config.blocks);
  }
}

Trainer::Trainer(World& world, const DeviceMesh& mesh, const ModelConfig& config,
                 const TrainerOptions& options) {
  Check(mesh, config, options);
  if (!mesh.Contains(world.rank())) Fail("rank {} is not in the mesh {}", world.rank(), mesh);
  parts_ = std::make_unique<Parts>(world, mesh, config, options);
}

Trainer::~Trainer() = default;

LanguageModel& Trainer::model() { return parts_->model(); }
int64_t Trainer::steps() const { return parts_->steps(); }
StepResult Trainer::Step(const RowSource& rows) { return parts_->Step(rows); }
double Trainer::Loss(const RowSource& rows) { return parts_->Loss(rows); }
NamedTensors Trainer::State() { return parts_->State(); }

}  // namespace weft

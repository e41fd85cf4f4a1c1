#include "weft/models/training/trainer.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "weft/base/error.h"
#include "weft/dtensor/nn/mixture_of_experts.h"
#include "weft/dtensor/nn/named_parameters.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/neural.h"
#include "weft/dtensor/optim/clipping.h"
#include "weft/dtensor/optim/optimizer.h"
#include "weft/dtensor/scopes.h"
#include "weft/kernels/trace.h"

namespace weft {
namespace {

constexpr int64_t kMaxBatchTokens = int64_t{1} << 40;

ModelMesh ModelMeshOf(const Job& job) {
  if (!job.pipelined()) return {job.mesh};
  return {job.mesh, {std::string(format_as(AxisRole::kPipeline))}};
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
  Parts(World& world, const Job& job, const ModelConfig& config)
      : world_(world),
        job_(job),
        model_(config),
        pipe_(BuildStages(world, job, model_, model_.Recipe())),
        parameters_(nn::NamedParameters(model_)),
        optimizer_(parameters_, {.rate = 0, .weight_decay = job.options.weight_decay}),
        pipeline_(pipe_.Connect({.schedule = job.Schedule(), .loss = MeanTokenLoss})) {}

  LanguageModel& model() { return model_; }
  int64_t steps() const { return optimizer_.steps(); }

  StepResult Step(const RowSource& rows) {
    const StrictScope strict(world_);
    const ReduceDTypeScope sums(world_, job_.options.reduce_dtype);
    SetRandomPosition(world_, {.step = steps()});
    const DTensor loss = pipeline_.Train(Microbatches(rows));

    const TraceSpan span(world_.tracer(), "optimizer");
    const DTensor norm = GradNorm(parameters_, ModelMeshOf(job_));
    optimizer_.set_rate(job_.options.rate.At(steps() + 1));
    optimizer_.Step(job_.options.clip > 0 ? ClipScale(norm, job_.options.clip) : DTensor());
    optimizer_.ZeroGrad();
    return {loss.ItemOr(0.0), norm.ItemOr(0.0), nn::TakeRoutingImbalance(model_, job_.mesh)};
  }

  double Loss(const RowSource& rows) {
    const StrictScope strict(world_);
    const ReduceDTypeScope sums(world_, job_.options.reduce_dtype);
    SetRandomPosition(world_, {.step = steps()});
    return pipeline_.Evaluate(Microbatches(rows)).ItemOr(0.0);
  }

  NamedTensors State() {
    NamedTensors state = nn::NamedState(model_);
    for (auto& entry : optimizer_.State()) state.push_back(std::move(entry));
    return state;
  }

 private:
  // Runs of rows, the longer ones first.
  std::vector<Microbatch> Microbatches(const RowSource& rows) {
    const int64_t batch = job_.options.batch, count = job_.Microbatches();
    const DeviceMesh &front = pipe_.stages().front()->mesh(), &back = pipe_.stages().back()->mesh();
    std::vector<Microbatch> microbatches;
    for (int64_t i = 0, first = 0; i < count; ++i) {
      const int64_t size = batch / count + (i < batch % count ? 1 : 0);
      microbatches.push_back({.inputs = Tokens(front, rows, first, size, 0),
                              .targets = Tokens(back, rows, first, size, 1)});
      first += size;
    }
    return microbatches;
  }

  // `count` rows from `first` on, each from its token number `shift`. Empty outside the mesh.
  Values Tokens(const DeviceMesh& mesh, const RowSource& rows, int64_t first, int64_t count,
                int shift) {
    if (!mesh.Contains(world_.rank())) return {};
    const Placements placements = Job::RowPlacements(mesh);
    const int64_t length = job_.options.sequence;
    const Shape shape = {count, length};
    const Box box = Spec(mesh, shape, placements).BoxOf(world_.rank());
    std::vector<int64_t> tokens(box.elements()), whole;
    for (int64_t i = 0; rows != nullptr && i < box.shape[0] && !box.empty(); ++i) {
      const std::span<const int64_t> row = rows(first + box.offset[0] + i);
      if (std::ssize(row) != length + 1) {
        Fail("a row of the batch must have {} tokens, not {}", length + 1, row.size());
      }
      whole.assign(row.begin() + shift, row.begin() + shift + length);
      if (shift == 0) ReplacePadding(whole, row.back());
      std::copy_n(whole.begin() + box.offset[1], box.shape[1], tokens.begin() + i * box.shape[1]);
    }
    return DTensor::FromLocal(world_, Tensor::FromVector(world_.device(), tokens, box.shape), mesh,
                              shape, placements);
  }

  World& world_;
  Job job_;
  LanguageModel model_;
  Pipe pipe_;
  NamedTensors parameters_;  // Of all stages, so that the norm knows which weights are tied.
  AdamW optimizer_;
  Pipeline pipeline_;
};

void Trainer::Check(const DeviceMesh& mesh, const ModelConfig& config,
                    const TrainerOptions& options) {
  CheckPlacement({mesh, options}, config);
  if (options.sequence < 1 || options.sequence > config.context) {
    Fail("the sequence length must be from 1 to the model's context of {}, not {}", config.context,
         options.sequence);
  }
  if (options.batch < 1 || options.batch > kMaxBatchTokens / options.sequence) {
    Fail("the batch must have from 1 to {} rows, not {}", kMaxBatchTokens / options.sequence,
         options.batch);
  }
  if (options.reduce_dtype != DType::kF32 &&
      (options.reduce_dtype != DType::kBF16 || options.dtype != DType::kBF16)) {
    Fail("--reduce-dtype must be f32, or bf16 with --dtype bf16, not {} with --dtype {}",
         options.reduce_dtype, options.dtype);
  }
  options.rate.At(1);
  if (!std::isfinite(options.weight_decay) || options.weight_decay < 0) {
    Fail("the weight decay must be 0 or more, not {}", options.weight_decay);
  }
  if (!(options.clip >= 0)) {
    Fail("the norm to clip at must be positive, or 0 for no clipping, not {}", options.clip);
  }
}

Trainer::Trainer(World& world, const Job& job, const ModelConfig& config) {
  Check(job.mesh, config, job.options);
  if (job.inference) Fail("a Trainer cannot run a job that is for inference");
  if (!job.mesh.Contains(world.rank())) {
    Fail("rank {} is not in the mesh {}", world.rank(), job.mesh);
  }
  parts_ = std::make_unique<Parts>(world, job, config);
}

Trainer::~Trainer() = default;

LanguageModel& Trainer::model() { return parts_->model(); }
int64_t Trainer::steps() const { return parts_->steps(); }
StepResult Trainer::Step(const RowSource& rows) { return parts_->Step(rows); }
double Trainer::Loss(const RowSource& rows) { return parts_->Loss(rows); }
NamedTensors Trainer::State() { return parts_->State(); }

}  // namespace weft

#include "weft/models/job/training_loop.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "weft/base/error.h"
#include "weft/dtensor/checkpoint/manifest.h"
#include "weft/dtensor/exact/axes.h"
#include "weft/dtensor/nn/mixture_of_experts.h"
#include "weft/dtensor/nn/named_parameters.h"
#include "weft/dtensor/optim/clipping.h"
#include "weft/dtensor/optim/optimizer_entry.h"
#include "weft/dtensor/scopes.h"
#include "weft/io/file.h"
#include "weft/kernels/trace.h"

namespace weft {
namespace {

constexpr char kNextRowKey[] = "next_row";

ModelMesh ModelMeshOf(const Job& job) {
  if (!job.pipelined()) return {job.mesh};
  return {job.mesh, {std::string(format_as(AxisRole::kPipeline))}};
}

Optimizers MakeOptimizers(const TrainingRecipe& recipe, const TrainerOptions& options,
                          const NamedTensors& parameters) {
  if (!recipe.loss) return {};
  if (!recipe.optimizers) {
    return {std::make_shared<AdamW>(
        parameters, AdamWOptions{.rate = options.rate.peak, .weight_decay = options.weight_decay})};
  }
  Optimizers optimizers = recipe.optimizers(parameters);
  if (optimizers.empty() || std::ranges::count(optimizers, nullptr) > 0) {
    Fail("the recipe must make at least one optimizer, and none that is null");
  }
  return optimizers;
}

// A random number depends on its element's place in the whole batch, so that place must exist.
void CheckSameRowShapes(const Values& first, const Values& other) {
  for (const auto& [name, tensor] : other.entries()) {
    const DTensor* twin = first.Find(name);
    if (twin == nullptr || twin->ndim() == 0 || tensor.ndim() == 0) continue;
    if (twin->shape().Without(0) == tensor.shape().Without(0)) continue;
    Fail(
        "an input is {} in one microbatch and {} in another, so dropout would depend on the mesh: "
        "pad to the longest row of BatchRows::batch",
        twin->shape(), tensor.shape());
  }
}

// Exact mode takes what a rank holds of a microbatch for one row.
void CheckSplitByRows(const Job& job, const Values& inputs) {
  for (const auto& [name, tensor] : inputs.entries()) {
    for (const MeshAxis& axis : job.RowAxes()) {
      if (tensor.ndim() == 0 || tensor.spec().placement(tensor.mesh().Axis(axis.name)) == Shard(0))
        continue;
      Fail(
          "in exact mode an input must have its rows split over {}, as BatchRows reads them, but "
          "one is {}",
          axis.name, tensor.spec());
    }
  }
}

// Each optimizer's state has a rate for each of its parameters on this rank.
void CheckDisjoint(const Optimizers& optimizers) {
  constexpr std::string_view kRate = "optimizer.rate.";
  std::map<std::string, size_t> owners;
  for (size_t i = 0; i < optimizers.size(); ++i) {
    for (const auto& [name, tensor] : optimizers[i]->State()) {
      if (!name.starts_with(kRate) || owners.try_emplace(name, i).first->second == i) continue;
      Fail("parameter {} is in the optimizers {} and {}, and would be stepped twice",
           name.substr(kRate.size()), owners.at(name), i);
    }
  }
}

// The job's schedule, with another peak and a floor in proportion.
RateSchedule WithPeak(RateSchedule schedule, double peak) {
  if (peak != schedule.peak) schedule.floor *= schedule.peak > 0 ? peak / schedule.peak : 0;
  schedule.peak = peak;
  return schedule;
}

}  // namespace

class TrainingLoop::Parts {
 public:
  Parts(World& world, const Job& job, nn::Sequential& model, TrainingRecipe recipe)
      : world(world),
        job(job),
        model(model),
        recipe(std::move(recipe)),
        pipe(BuildStages(world, job, model, this->recipe.parallel)),
        parameters(nn::NamedParameters(model)),
        optimizers(MakeOptimizers(this->recipe, job.options, parameters)),
        pipeline(pipe.Connect({.schedule = job.Schedule(), .loss = this->recipe.loss},
                              std::bind_front(&Parts::PassArguments, this))) {
    if (optimizers.size() > 1) CheckDisjoint(optimizers);
    for (const std::shared_ptr<Optimizer>& optimizer : optimizers) {
      rates.push_back(WithPeak(job.options.rate, optimizer->rate()));
      if (counter == nullptr && !optimizer->State().empty()) counter = optimizer.get();
    }
  }

  // Makes the stage call its layers with the arguments of each microbatch. Every kind of schedule
  // gives a stage its microbatches in order.
  void PassArguments(nn::Sequential& layers, Stage& stage) {
    stage.forward = [&layers, &queue = arguments[&layers]](const Values& values) {
      const nn::Arguments given = std::move(queue.front());
      queue.pop_front();
      return CallWithValues(layers, values, given);
    };
  }

  // Cuts the rows into runs, the longer ones first, and queues each stage's arguments.
  std::vector<Microbatch> Microbatches(const BatchSource& source, int64_t first, int64_t rows) {
    return Microbatches(source, first, job.MicrobatchRows(rows));
  }

  std::vector<Microbatch> Microbatches(const BatchSource& source, int64_t first,
                                       const std::vector<int64_t>& sizes) {
    if (!source.inputs) Fail("the source of batches has no inputs");
    for (auto& [stage, queue] : arguments) queue.clear();

    const BatchRows::Range batch = {first, std::reduce(sizes.begin(), sizes.end())};
    std::vector<Microbatch> microbatches;
    for (const int64_t size : sizes) {
      const auto read = [&](const BatchReader& reader, const nn::Module& stage) {
        if (!reader || !stage.mesh().Contains(world.rank())) return Values();
        return reader({world, stage.mesh(), {first, size}, batch});
      };
      microbatches.push_back({.inputs = read(source.inputs, *pipe.stages().front()),
                              .targets = read(source.targets, *pipe.stages().back())});
      CheckSameRowShapes(microbatches.front().inputs, microbatches.back().inputs);
      if (job.exact) CheckSplitByRows(job, microbatches.back().inputs);
      for (const std::shared_ptr<nn::Sequential>& stage : pipe.stages()) {
        if (!stage->mesh().Contains(world.rank())) continue;
        const BatchRows own(world, stage->mesh(), {first, size}, batch);
        arguments[stage.get()].push_back(source.arguments ? source.arguments(own)
                                                          : nn::Arguments());
      }
      first += size;
    }
    return microbatches;
  }

  // Calls `pass` with the settings of the step that comes after `steps`.
  template <typename Pass>
  auto InStep(int64_t steps, const Pass& pass) {
    std::optional<StrictScope> strict;
    if (recipe.strict) strict.emplace(world);
    const ReduceDTypeScope sums(world, job.options.reduce_dtype);
    internal::exact::RowSplit rows;
    for (const MeshAxis& axis : job.RowAxes()) rows.axes.push_back(axis.name);
    const internal::ScopedValue<const internal::exact::RowSplit*> split(
        internal::Context::Of(world).row_split, job.exact ? &rows : nullptr);
    SetRandomPosition(world, {.step = steps});
    return pass();
  }

  // Exact mode takes the rows one by one, which would change a loss that compares rows or adds
  // them. This tries some rows together and apart, until it has seen a finite loss. If a few ranks
  // share a microbatch, the two must have the same bits. Otherwise two rows must agree within
  // rounding.
  void CheckMeanOverRows(const BatchSource& source, int64_t steps, int64_t first, int64_t rows) {
    constexpr int64_t kMostTried = 16;
    if (!job.exact || loss_is_checked || rows < 2 || internal::Context::Of(world).is_dry_run())
      return;
    const int64_t usual = job.MicrobatchRows(rows).front();
    const bool as_usual = usual > 1 && usual <= kMostTried;
    const int64_t count = as_usual ? usual : 2;
    const auto loss_of = [&](const std::vector<int64_t>& sizes) {
      return InStep(steps, [&] {
        auto& split = internal::Context::Of(world).row_split;
        const internal::ScopedValue setting(split, as_usual ? split : nullptr);
        return pipeline.Evaluate(Microbatches(source, first, sizes)).Item();
      });
    };
    const double together = loss_of({count}), apart = loss_of(std::vector<int64_t>(count, 1));
    const double rounding = as_usual ? 0 : job.options.dtype == DType::kF32 ? 1e-4 : 2e-2;
    if (std::abs(together - apart) > rounding * std::abs(together)) {
      Fail(
          "exact mode needs a loss that is a mean over rows that do not meet, but {} rows have the "
          "loss "
          "{:.9g} together and the mean loss {:.9g} apart",
          count, together, apart);
    }
    loss_is_checked = std::isfinite(together) && together != 0;
  }

  void RequireLoss() const {
    if (!recipe.loss) Fail("the recipe has no loss, so this loop can only predict");
  }

  World& world;
  Job job;
  nn::Sequential& model;
  TrainingRecipe recipe;
  Pipe pipe;
  NamedTensors parameters;  // Of all stages, so that the norm knows which weights are tied.
  Optimizers optimizers;
  std::map<const nn::Sequential*, std::deque<nn::Arguments>> arguments;  // By stage.
  Pipeline pipeline;
  std::vector<RateSchedule> rates;  // One for each optimizer.
  // A checkpoint's count of steps goes to each optimizer that has parameters on this rank. This is
  // the first of those. If there is none, `own_steps` counts.
  const Optimizer* counter = nullptr;
  std::shared_ptr<int64_t> own_steps = std::make_shared<int64_t>(0);
  bool loss_is_checked = false;
  int64_t row_shift = 0;  // It is not 0 after a resume with another batch size.
};

void TrainingLoop::Check(const Job& job) {
  job.Check();
  const TrainerOptions& options = job.options;
  if (job.inference) Fail("a job that is for inference cannot train");
  if (options.batch < 1) Fail("the batch must have 1 or more rows, not {}", options.batch);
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

TrainingLoop::TrainingLoop(World& world, const Job& given, nn::Sequential& model,
                           TrainingRecipe recipe) {
  if (given.exact && !world.exact()) Fail("an exact job needs a launch with LaunchOptions::exact");
  Job job = given;
  job.exact = world.exact();
  Check(job);
  if (!job.mesh.Contains(world.rank())) {
    Fail("rank {} is not in the mesh {}", world.rank(), job.mesh);
  }
  parts_ = std::make_unique<Parts>(world, job, model, std::move(recipe));
}

TrainingLoop::~TrainingLoop() = default;

int64_t TrainingLoop::steps() const {
  return parts_->counter != nullptr ? parts_->counter->steps() : *parts_->own_steps;
}

StepResult TrainingLoop::Step(const BatchSource& source) {
  Parts& p = *parts_;
  p.RequireLoss();
  const TrainerOptions& options = p.job.options;
  const int64_t done = steps();
  p.CheckMeanOverRows(source, done, p.row_shift + done * options.batch, options.batch);
  const DTensor loss = p.InStep(done, [&] {
    return p.pipeline.Train(
        p.Microbatches(source, p.row_shift + done * options.batch, options.batch));
  });

  const ReduceDTypeScope sums(p.world, options.reduce_dtype);
  const TraceSpan span(p.world.tracer(), "optimizer");
  const DTensor norm = GradNorm(p.parameters, ModelMeshOf(p.job));
  const DTensor scale = options.clip > 0 ? ClipScale(norm, options.clip) : DTensor();
  for (size_t i = 0; i < p.optimizers.size(); ++i) {
    p.optimizers[i]->set_rate(p.rates[i].At(done + 1));
    p.optimizers[i]->Step(scale);
  }
  for (const auto& [name, parameter] : p.parameters) parameter.SetGrad({});
  *p.own_steps = done + 1;
  return {loss.ItemOr(0.0), norm.ItemOr(0.0), nn::TakeRoutingImbalance(p.model, p.job.mesh)};
}

StepResult TrainingLoop::Step(const BatchSource& source, int64_t first_row) {
  parts_->row_shift = first_row - steps() * parts_->job.options.batch;
  return Step(source);
}

void TrainingLoop::Run(const BatchSource& source, const RunOptions& options) {
  if (options.steps < 0 || options.save_every < 0) {
    Fail("the steps and the steps between saves must be 0 or more, not {} and {}", options.steps,
         options.save_every);
  }
  const std::string& folder = options.folder;
  const bool saves = !folder.empty() && !internal::Context::Of(parts_->world).is_dry_run();
  if (saves) CheckSavable(parts_->world, folder);
  if (saves && steps() == 0 &&
      internal::IsFile(fmt::format("{}/{}", folder, internal::Manifest::kFileName))) {
    Load(folder);
  }
  parts_->model.Initialize();
  for (int64_t step = steps() + 1; step <= options.steps; ++step) {
    const StepResult result = Step(source);
    const bool due = options.save_every > 0 && step % options.save_every == 0;
    if (saves && (due || step == options.steps)) Save(folder);
    if (options.on_step) options.on_step(step, result);
  }
}

double TrainingLoop::Loss(const BatchSource& source, int64_t first_row,
                          std::optional<int64_t> rows) {
  Parts& p = *parts_;
  p.RequireLoss();
  const int64_t count = rows.value_or(p.job.options.batch);
  if (count < 1) Fail("cannot take the loss of {} rows", count);
  p.CheckMeanOverRows(source, steps(), first_row, count);
  return p.InStep(steps(), [&] {
    return p.pipeline.Evaluate(p.Microbatches(source, first_row, count)).ItemOr(0.0);
  });
}

std::vector<Values> TrainingLoop::Predict(const BatchReader& inputs, int64_t first_row,
                                          int64_t count, const ArgumentReader& arguments) {
  if (count < 0) Fail("cannot predict {} rows", count);
  Parts& p = *parts_;
  const internal::ScopedValue<bool> evaluating(internal::Context::Of(p.world).evaluating, true);
  std::vector<Values> results;
  for (int64_t done = 0; done < count; done += p.job.options.batch) {
    const int64_t rows = std::min(p.job.options.batch, count - done);
    const std::vector<Values> outputs = p.InStep(steps(), [&] {
      return p.pipeline.Forward(
          p.Microbatches({inputs, nullptr, arguments}, first_row + done, rows));
    });
    for (const Values& output : outputs) results.push_back(p.pipeline.Broadcast(output));
  }
  return results;
}

NamedTensors TrainingLoop::State() {
  Parts& p = *parts_;
  NamedTensors state = nn::NamedState(p.model);
  for (const auto& optimizer : p.optimizers) {
    for (auto& entry : optimizer->State()) state.push_back(std::move(entry));
  }
  if (p.counter == nullptr && !p.optimizers.empty()) {
    state.emplace_back("optimizer.step", WrappedNumber(internal::Context::Of(p.world), p.own_steps,
                                                       DeviceMesh({}, {p.world.rank()})));
  }
  return state;
}

void TrainingLoop::Save(const std::string& folder, CheckpointExtras extras) {
  const int64_t next_row = parts_->row_shift + steps() * parts_->job.options.batch;
  extras.metadata[kNextRowKey] = std::to_string(next_row);
  SaveCheckpoint(parts_->world, folder, State(), extras);
}

CheckpointExtras TrainingLoop::Load(const std::string& folder) {
  Parts& p = *parts_;
  CheckpointExtras extras =
      LoadCheckpoint(p.world, folder, State(), {.allow_unused = p.optimizers.empty()});
  const auto saved = extras.metadata.find(kNextRowKey);
  int64_t next_row = 0;
  const bool known = saved != extras.metadata.end() && absl::SimpleAtoi(saved->second, &next_row);
  p.row_shift = known ? next_row - steps() * p.job.options.batch : 0;
  return extras;
}

}  // namespace weft

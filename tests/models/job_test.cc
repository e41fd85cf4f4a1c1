#include <boost/pfr/core.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <map>
#include <set>

#include "weft/comm/launch.h"
#include "weft/dtensor/nn/layers.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/models/job/stage_builder.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using internal::JobField;

template <typename T>
void AddLeaves(T& value, std::set<const void*>& leaves) {
  if constexpr (std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(value, [&](auto& field) { AddLeaves(field, leaves); });
  } else {
    leaves.insert(&value);
  }
}

TEST_CASE("every field of a job has one row in the table") {
  Job job;
  std::set<const void*> unlisted;
  AddLeaves(job, unlisted);
  std::set<std::string_view> names;
  for (const JobField& field : internal::JobFields(job)) {
    CAPTURE(field.name);
    CHECK(unlisted.erase(std::visit([](const void* value) { return value; }, field.value)) == 1);
    CHECK(names.insert(field.name).second);
  }
  CHECK(unlisted.empty());
}

TEST_CASE("a job's fields are read from the text that they print") {
  std::map<std::string_view, std::string> texts = {
      {"mesh", "pp=2,tp=3"}, {"dtype", "bf16"},     {"schedule", "zbv"},
      {"recompute", "true"}, {"microbatches", "7"}, {"lr", "0.30000000000000004"}};
  Job job;
  for (const JobField& field : internal::JobFields(job)) {
    testing::ExpectError([&] { ParseField(field, "?"); }, {"?"});
    if (!texts.contains(field.name)) continue;
    ParseField(field, texts[field.name]);
    CHECK(FormatField(field) == texts[field.name]);
  }
  CHECK(job.SizeOf(AxisRole::kTensor) == 3);
  CHECK(job.options.rate.peak == 0.1 + 0.2);
  CHECK(job.StageMeshes().size() == 4);
}

class Block : public nn::Module {
 protected:
  Tensors Forward(const Tensors& inputs) override {
    return {Only(inputs) + down_(Tanh(up_(Only(inputs))))};
  }

 private:
  nn::Linear& up_ = Add<nn::Linear>("up", 5, 7);
  nn::Linear& down_ = Add<nn::Linear>("down", 7, 5);
};

DTensor Loss(const Values& outputs, const Values&) { return Mean(Abs(outputs.tensor())); }

// The loss of one batch, and the norm of the first weight's gradient.
std::pair<double, double> OneStep(const Job& job) {
  std::pair<double, double> result;
  Launch({.ranks = job.mesh.size(), .strict = true}, [&](World& world) {
    nn::Sequential model;
    for (int i = 0; i < 4; ++i) model.Append(std::make_shared<Block>());
    const auto plan = [](const Placement&) -> ParallelPlan {
      return {{"*.up", ColumnWise()}, {"*.down", RowWise()}};
    };
    const Pipe pipe = BuildStages(world, job, model, {.tensor_parallel = plan});
    model.Initialize();
    Pipeline pipeline = pipe.Connect({.schedule = job.Schedule(), .loss = Loss});

    const DeviceMesh& first = pipe.stage(0).mesh();
    const DTensor x = Randn(world, first, {9, 5}, Job::RowPlacements(first), DType::kF64);
    const double loss = pipeline.Train(SplitBatch(x, {}, 2)).Item();
    if (!first.Contains(world.rank())) return;
    const double norm = Norm(model.Parameters().front()->value().grad()).Item();
    if (world.rank() == 0) result = {loss, norm};
  });
  return result;
}

TEST_CASE("a user's modules give one device's answer under any job") {
  const auto [loss, norm] = OneStep({.options = {.dtype = DType::kF64}});
  CHECK(norm > 0);
  const Job job = {
      .mesh = {{"pp", 2}, {"fsdp", 2}, {"tp", 2}},
      .options = {.dtype = DType::kF64, .recompute = true, .schedule = ScheduleKind::kZeroBubbleV}};
  for (const Job& other : {job, Job{{{"tp", 3}, {"dp", 2}}, {.dtype = DType::kF64}}}) {
    const auto [other_loss, other_norm] = OneStep(other);
    CHECK(std::abs(other_loss - loss) < 1e-12);
    CHECK(std::abs(other_norm - norm) < 1e-12);
  }
}

// Each stage scales its result by an input of its own, and has a loss of its own.
void WithScaleAndPenalty(nn::Sequential& layers, Stage& stage) {
  stage.losses = {"penalty"};
  stage.forward = [&layers](const Values& in) -> Values {
    const DTensor y = layers(in["x"]) * in["scale"];
    return {{"x", y}, {"penalty", Mean(y * y)}};
  };
}

TEST_CASE("the stages that a job builds can have inputs and losses of their own") {
  const auto loss_on = [](const Job& job) {
    double loss = 0;
    Launch({.ranks = job.mesh.size(), .strict = true}, [&](World& world) {
      nn::Sequential model({std::make_shared<Block>(), std::make_shared<Block>()});
      const Pipe pipe = BuildStages(world, job, model);
      model.Initialize();
      const auto whole = [&](int stage) { return pipe.stage(stage).mesh(); };
      const Placements replicated(whole(0).ndim(), Replicate());
      const DTensor x = Randn(world, whole(0), {4, 5}, replicated, DType::kF64);
      if (!job.pipelined()) {
        const DTensor first = (*model.children()[0])(x) * 2;
        const DTensor second = (*model.children()[1])(first) * 3;
        loss = (Mean(first * first) + Mean(second * second)).Item();
        return;
      }
      Microbatch batch = {.inputs = {{"x", x}}};
      for (const int stage : {0, 1}) {
        const Spec one(whole(stage), {1}, replicated, DType::kF64);
        batch.stage_inputs[stage] = {{"scale", Full(world, one, 2 + stage)}};
      }
      const double total = pipe.Connect({}, WithScaleAndPenalty).Train({&batch, 1}).Item();
      if (world.rank() == 0) loss = total;
    });
    return loss;
  };
  const double expected = loss_on({.options = {.dtype = DType::kF64}});
  CHECK(expected > 0);
  CHECK(std::abs(loss_on({{{"pp", 2}}, {.dtype = DType::kF64}}) / expected - 1) < 1e-12);
}

TEST_CASE("a job that cannot be placed is refused") {
  Launch({.ranks = 2}, [](World& world) {
    nn::Sequential model({std::make_shared<Block>()});
    testing::ExpectError([&] { BuildStages(world, {.mesh = {{"sp", 2}}}, model); },
                         {"\"sp\"", "pp, dp, fsdp, ep, cp and tp"});
    testing::ExpectError([&] { BuildStages(world, {.mesh = {{"tp", 2}}}, model); },
                         {"no tensor-parallel plan"});
    testing::ExpectError([&] { BuildStages(world, {.mesh = {{"pp", 2}}}, model); }, {"2 stages"});
  });
}

}  // namespace
}  // namespace weft

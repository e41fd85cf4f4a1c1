#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "weft/tests/pipeline/tiny_model.h"

namespace weft::testing {
namespace {

TEST_CASE("a stage reads inputs of its own, which do not travel") {
  Launch(Strict(2), [](World& world) {
    const DeviceMesh early = On({0}), late = On({1});
    const auto pass_on = [](const Values& in) { return in; };
    const auto shift = [](const Values& in) -> Values { return in[0] + in["positions"]; };
    Pipeline pipeline(world, {Stage{early, pass_on}, Stage{late, shift}});
    const DTensor x = Numbers(world, early, {3}), positions = Numbers(world, late, {3}) * 10;
    const int64_t before = world.traffic().elements_received;
    const auto outputs = pipeline.Forward(SplitBatch(x, {}, 2, {{1, {{"positions", positions}}}}));
    if (world.rank() == 1) {
      ExpectEq(world.traffic().elements_received - before, 3);
      ExpectValues(outputs[0].tensor(), {11, 22});
      ExpectValues(outputs[1].tensor(), {33});
    }
    const auto shapes = pipeline.InferShapes(x, {{1, {{"positions", positions}}}});
    ExpectEq(shapes[1].outputs[0].spec.shape(), Shape{3});
  });
}

TEST_CASE("a stage's own inputs must lie on its mesh") {
  const auto run = [](int stage) {
    Launch(Strict(2), [&](World& world) {
      const auto pass_on = [](const Values& in) { return in; };
      const DTensor x = Numbers(world, On({0}), {2});
      Pipeline(world, {Stage{On({0}), pass_on}, Stage{On({1}), pass_on}})
          .Forward(SplitBatch(x, {}, 1, {{stage, {{"lengths", x}}}}));
    });
  };
  ExpectError([&] { run(1); }, {"stage 1", "own input \"lengths\""});
  ExpectError([&] { run(2); }, {"stage 2", "not one of the 2"});
}

TEST_CASE("stages add losses of their own, under every schedule") {
  for (const ScheduleKind schedule :
       {ScheduleKind::kGPipe, ScheduleKind::kOneForwardOneBackward, ScheduleKind::kInterleaved,
        ScheduleKind::kInterleavedZeroBubble, ScheduleKind::kZeroBubbleV}) {
    Launch(Strict(4), [&](World& world) {
      const std::vector<DeviceMesh> meshes = StageMeshes({{"pp", 2}, {"dp", 2}}, "pp", schedule);
      std::vector<Stage> stages;
      for (const DeviceMesh& mesh : meshes) {
        const DTensor weight = Numbers(world, mesh, {1}, {2}).RequireGrad();
        const auto route = [weight](const Values& in) -> Values {
          const DTensor hidden = in["hidden"] * weight;
          return {{"hidden", hidden}, {"balance", Mean(hidden)}};
        };
        stages.push_back({.mesh = mesh, .forward = route, .losses = {"balance"}});
        stages.back().parameters = {{std::to_string(stages.size()), weight}};
      }
      const auto last = [](const Values& out, const Values&) { return Mean(out.tensor()); };
      Pipeline pipeline(world, stages, {schedule, last});
      const DTensor x = Numbers(world, meshes[0], {5}).Redistribute({Shard(0)});
      const std::vector<Microbatch> batch = SplitBatch({{"hidden", x}}, {}, 3);

      // The mean of x is 3, so stage i adds 3 * 2^(i + 1), and the last stage does so twice.
      const double end = 3 * std::pow(2, stages.size());
      ExpectValues(pipeline.Evaluate(batch), {3 * end - 6});
      ExpectValues(pipeline.Train(batch), {3 * end - 6});
      for (size_t i = 0; i < stages.size(); ++i) {
        if (!meshes[i].Contains(world.rank())) continue;
        const double from_here_on = 3 * end - 3 * std::pow(2, i + 1);
        ExpectValues(stages[i].parameters[0].second.grad(), {from_here_on / 2});
      }
    });
  }
}

TEST_CASE("an early stage's cross-entropy is the mean over the whole batch's labels") {
  Launch(Strict(2), [](World& world) {
    const DeviceMesh early = On({0}), late = On({1});
    const DTensor logits = Numbers(world, early, {3, 2}, {0, 0, 0, 1, 0, 3});
    const DTensor labels = FromVector<int64_t>(world, early, {3}, {Replicate()}, {0, -100, 0});
    const auto exit_early = [](const Values& in) -> Values {
      return {{"logits", in[0]}, {"exit", CrossEntropy(in[0], in["labels"])}};
    };
    const auto pass_on = [](const Values& in) { return in; };
    Pipeline pipeline(world, {Stage{.mesh = early, .forward = exit_early, .losses = {"exit"}},
                              Stage{late, pass_on}});
    std::vector<Microbatch> batch = SplitBatch(logits, {}, 2, {{0, {{"labels", labels}}}});
    const double first = std::log(2), third = std::log(1 + std::exp(3));
    ExpectValues(pipeline.Evaluate(batch), {(first + third) / 2});

    // Only the last stage's ranks need to know the weights.
    if (world.rank() == 1) {
      batch[0].weight = 1;
      batch[1].weight = 3;
    }
    ExpectValues(pipeline.Evaluate(batch), {(first + 3 * third) / 4});
  });
}

TEST_CASE("a loss that a stage names must be one of its outputs, and one float") {
  const auto run = [](const std::string& name) {
    Launch(Strict(1), [&](World& world) {
      const auto pass_on = [](const Values& in) { return in; };
      Pipeline(world, {Stage{.mesh = On({0}), .forward = pass_on, .losses = {name}}})
          .Evaluate(SplitBatch({{"x", Numbers(world, On({0}), {2})}}, {}, 1));
    });
  };
  ExpectError([&] { run("y"); }, {"\"y\" in its losses"});
  ExpectError([&] { run("x"); }, {"one float", "[2]"});
}

}  // namespace
}  // namespace weft::testing

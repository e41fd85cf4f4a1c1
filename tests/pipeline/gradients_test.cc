#include <catch2/catch_test_macros.hpp>

#include "weft/dtensor/parallel/data_parallel.h"
#include "weft/dtensor/scopes.h"
#include "weft/tests/pipeline/tiny_model.h"

// Accumulation, reduction and tied weights, on models small enough to work out by hand.
namespace weft::testing {
namespace {

DTensor MeanLoss(const Values& out, const Values&) { return Mean(out.tensor()); }

// Multiplies by its parameter.
Stage Scaling(const std::string& name, const DTensor& weight) {
  return {.mesh = weight.mesh(),
          .forward = [weight](const Values& in) { return in.tensor() * weight; },
          .parameters = {{name, weight}}};
}

TEST_CASE("gradients accumulate over calls and shapes, and are never scaled again") {
  Launch(Strict(2), [](World& world) {
    const DTensor a = Numbers(world, On({0}), {1}).RequireGrad();
    const DTensor b = Numbers(world, On({1}), {1}).RequireGrad();
    Pipeline pipeline(world, {Scaling("a", a), Scaling("b", b)}, {.loss = MeanLoss});
    pipeline.Train(SplitBatch(Numbers(world, On({0}), {2, 1}, {1, 1}), {}, 2));
    pipeline.Train(SplitBatch(Numbers(world, On({0}), {2, 2}, {1, 1, 1, 1}), {}, 2));
    ExpectValues((world.rank() == 0 ? a : b).grad(), {2});
  });
}

TEST_CASE("a loss that is scaled scales the gradients alike on one stage and on two") {
  for (const int last : {0, 1}) {
    Launch(Strict(last + 1), [&](World& world) {
      const DTensor a = Numbers(world, On({0}), {1}).RequireGrad();
      std::vector<Stage> stages = {Scaling("a", a)};
      if (last == 1) stages.push_back({On({1}), [](const Values& in) { return in; }});
      const auto loss = [](const Values& out, const Values&) { return Sum(out.tensor()) / 8.0; };
      Pipeline(world, stages, {.loss = loss}).Train({{{.inputs = Numbers(world, On({0}), {8})}}});
      if (world.rank() == 0) ExpectValues(a.grad(), {4.5});
    });
  }
}

TEST_CASE("weights that cannot make a mean are refused") {
  for (const double weight : {0.0, -1.0}) {
    const auto program = [&](World& world) {
      const DTensor a = Numbers(world, On({0}), {1}).RequireGrad();
      Pipeline(world, {Scaling("a", a)}, {.loss = MeanLoss})
          .Train({{{.inputs = a.Detach(), .weight = weight}}});
    };
    ExpectError([&] { Launch(Strict(1), program); }, {fmt::format("weight {}", weight)});
  }
}

TEST_CASE("tied copies with different shards get one sum, counted once under accumulation") {
  for (const bool reduce_each : {false, true}) {
    Launch(Strict(5), [&](World& world) {
      const DeviceMesh early = DeviceMesh::Parse("dp=2@0,1"), late = On({2, 3, 4});
      const DTensor first = Numbers(world, early, {4}).RequireGrad();
      const DTensor second = Numbers(world, late, {4}).Redistribute({Shard(0)}).RequireGrad();
      Pipeline pipeline(world, {Scaling("w", first), Scaling("w", second)},
                        {.loss = MeanLoss, .tied = {"w"}});
      const auto batch = SplitBatch(Numbers(world, early, {4, 4}).Redistribute({Shard(0)}), {}, 2);
      pipeline.Train(batch, reduce_each);
      pipeline.Train(batch);
      // Twice the derivative of mean(x * w * w): 2 * 2 * w * (column sum) / 16.
      ExpectValues((world.rank() < 2 ? first : second).grad(), {7, 16, 27, 40});
    });
  }
}

TEST_CASE("three tied copies stay bit-equal over optimizer steps, even if one is unused") {
  std::vector<double> weights[6];
  Launch(Strict(6), [&](World& world) {
    std::vector<Stage> stages;
    for (const DeviceMesh& mesh : StageMeshes({{"pp", 3}, {"dp", 2}}, "pp")) {
      stages.push_back(Scaling("w", Numbers(world, mesh, {3}, {0.1, 0.7, 1.3}).RequireGrad()));
    }
    stages[1].forward = [](const Values& in) { return Sin(in.tensor()); };
    DTensor own = stages[world.rank() / 2].parameters[0].second;
    const DTensor x = Numbers(world, stages[0].mesh, {7, 3}).Redistribute({Shard(0)});
    Pipeline pipeline(world, stages, {.loss = MeanLoss, .tied = {"w"}});
    for (int step = 0; step < 3; ++step) {
      pipeline.Train(SplitBatch(x, {}, 3));
      const NoGradScope no_grad(world);
      own -= own.grad() * 0.3;
      own.SetGrad({});
    }
    weights[world.rank()] = own.ToVector<double>();
  });
  CHECK(weights[0] != std::vector{0.1, 0.7, 1.3});
  for (const auto& copy : weights) CHECK(copy == weights[0]);
}

TEST_CASE("two tensors under one name are refused unless they are tied") {
  Launch(Strict(2), [](World& world) {
    const auto stages = [&](int64_t size) {
      return std::vector{Scaling("layers.0", Numbers(world, On({0}), {1})),
                         Scaling("layers.0", Numbers(world, On({1}), {size}))};
    };
    ExpectError([&] { Pipeline(world, stages(1)); }, {"stages 0 and 1", "\"layers.0\""});
    ExpectError([&] { Pipeline(world, stages(2), {.tied = {"layers.0"}}); }, {"[1]", "[2]"});
    ExpectError([&] { Pipeline(world, stages(1), {.tied = {"layers.0", "w"}}); },
                {"\"w\"", "no stage"});
  });
}

TEST_CASE("a stage's own reducer is told before its last backward pass and after all") {
  Launch(Strict(1), [](World& world) {
    const DTensor a = Numbers(world, On({0}), {1}).RequireGrad();
    std::vector<double> seen;
    Stage stage = Scaling("a", a);
    stage.before_last_backward = stage.finish_backward = [&] { seen.push_back(a.grad().Item()); };
    Pipeline pipeline(world, {stage}, {ScheduleKind::kInterleavedZeroBubble, MeanLoss});
    const auto batch = SplitBatch(Numbers(world, On({0}), {2}, {2, 4}), {}, 2);
    pipeline.Train(batch, /*reduce=*/false);
    pipeline.Train(batch);
    Expect(seen == std::vector<double>{4, 6});
  });
}

TEST_CASE("a stage's own DataParallel reduces its gradients, and the pipeline does not again") {
  Launch(Strict(2), [](World& world) {
    const DeviceMesh mesh{{"dp", 2}};
    const DTensor a = Numbers(world, mesh, {1}).RequireGrad();
    Stage stage = Scaling("a", a);
    DataParallel reducer(stage.parameters, {"dp"});
    int64_t reduced = 0;
    stage.before_last_backward = [&] { reducer.BeforeLastBackward(); };
    stage.finish_backward = [&] {
      reducer.Finish();
      reduced = world.traffic().collectives;
    };
    const DTensor x = Numbers(world, mesh, {4, 1}).Redistribute({Shard(0)});
    Pipeline(world, {stage}, {.loss = MeanLoss}).Train({{{.inputs = x}, {.inputs = x}}});
    ExpectEq(world.traffic().collectives, reduced + 1);  // The last one is the loss's.
    ExpectEq(a.grad().spec(), a.spec());
    ExpectValues(a.grad(), {2.5});
  });
}

TEST_CASE("a weight that two stages share starts its reduction within the rank's last pass") {
  for (const ScheduleKind kind : {ScheduleKind::kInterleaved, ScheduleKind::kZeroBubbleV}) {
    Launch(Strict(2), [&](World& world) {
      const DeviceMesh mesh{{"dp", 2}};
      const DTensor w = Numbers(world, mesh, {1}, {3}).RequireGrad();
      // Backward reaches this unlisted leaf after the weight.
      const DTensor probe = Numbers(world, mesh, {1}).RequireGrad();
      int64_t at_last_probe = 0;
      probe.AddHook([&](const DTensor&) {
        at_last_probe = world.traffic().collectives;
        return DTensor();
      });
      Stage stage = Scaling("w", w);
      stage.forward = [&](const Values& in) { return in.tensor() * probe * w; };
      Pipeline pipeline(world, {stage, stage}, {kind, MeanLoss, {"w"}});
      const DTensor x = Numbers(world, mesh, {4, 1}).Redistribute({Shard(0)});
      const int64_t before = world.traffic().collectives;
      pipeline.Train({{{.inputs = x}, {.inputs = x}}});
      ExpectEq(at_last_probe, before + 1);
      ExpectEq(w.grad().spec(), w.spec());
      ExpectValues(w.grad(), {15});  // The derivative of mean(x) * w * w.
    });
  }
}

}  // namespace
}  // namespace weft::testing

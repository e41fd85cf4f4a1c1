// Cutting a batch into microbatches changes neither a mean over labels nor a random draw.

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "weft/dtensor/autograd/local_map.h"
#include "weft/dtensor/autograd/recompute.h"
#include "weft/dtensor/nn/layers.h"
#include "weft/dtensor/optim/clipping.h"
#include "weft/dtensor/scopes.h"
#include "weft/tests/pipeline/tiny_model.h"

namespace weft::testing {
namespace {

using Loss = std::function<DTensor(const Values&, const Values&)>;
using Function = std::function<DTensor(const DTensor&)>;

constexpr int64_t kRows = 5, kLength = 4, kClasses = 11;

Stage StageOf(const DeviceMesh& mesh, const Function& function) {
  return {mesh, [function](const Values& in) -> Values { return function(in.tensor()); }};
}

// Expects the loss and the gradient that `loss` gives on the whole batch.
void ExpectAsWholeBatch(const Loss& loss, int microbatches, bool mask_first = false) {
  Launch(Strict(2), [&](World& world) {
    const DeviceMesh mesh({{"dp", 2}});
    const DTensor x = Randn(world, mesh, {kRows, kLength, kClasses}, {Shard(0)}, DType::kF64);
    const DTensor w = Numbers(world, mesh, {kClasses}).RequireGrad();
    const DTensor ids = Labels(world, mesh, kRows, kLength);
    const Values labels =
        mask_first ? Values{{"mask", Cast(Ne(ids, -100), DType::kI64)}, {"ids", ids}} : Values(ids);
    const DTensor whole = loss(x * w, labels);
    whole.Backward();
    const std::vector<double> gradient = w.grad().ToVector<double>();
    w.SetGrad({});

    Pipeline pipeline(world, {StageOf(mesh, [&](const DTensor& rows) { return rows * w; })},
                      {.loss = loss});
    const std::vector<Microbatch> batch = SplitBatch(x, labels, microbatches);
    ExpectValues(pipeline.Train(batch), {whole.Item()});
    ExpectValues(w.grad(), gradient);
    ExpectValues(pipeline.Evaluate(batch), {whole.Item()});
  });
}

DTensor FlatLoss(const DTensor& logits, const DTensor& labels) {
  return CrossEntropy(Reshape(logits, {-1, kClasses}), Reshape(labels, {-1}));
}

TEST_CASE("a mean is over the labels that count, however the loss is written") {
  const std::map<std::string, Loss> losses = {
      {"plain", TokenLoss},
      {"flat", [](const Values& y, const Values& t) { return FlatLoss(y.tensor(), t.tensor()); }},
      {"shifted",
       [](const Values& y, const Values& t) {
         return FlatLoss(Slice(y.tensor(), 1, 0, -1), Slice(t.tensor(), 1, 1));
       }},
      {"without the last position",
       [](const Values& y, const Values& t) {
         return FlatLoss(Slice(y.tensor(), 1, 0, -1), Slice(t.tensor(), 1, 0, -1));
       }},
      {"of one position",
       [](const Values& y, const Values& t) {
         return FlatLoss(Select(y.tensor(), 1, 2), Select(t.tensor(), 1, 2));
       }},
      {"every other position, after a shift",
       [](const Values& y, const Values& t) {
         const auto cut = [](const DTensor& x) { return Slice(Slice(x, 1, 1), 1, 0, kLength, 2); };
         return FlatLoss(cut(y.tensor()), cut(t.tensor()));
       }},
      {"after a look at one row",
       [](const Values& y, const Values& t) {
         Select(t.tensor(), 0, 0);
         return TokenLoss(y, t);
       }},
      {"for each row",
       [](const Values& y, const Values& t) {
         const int64_t rows = t.tensor().size(0);
         const StrictScope lenient(t.tensor().world(), false);
         DTensor sum = Sum(y.tensor()) * 0;
         for (int64_t row = 0; row < rows; ++row) {
           const DTensor own = Select(t.tensor(), 0, row);
           // The row in which no label counts has no mean.
           if (Amax(own).Item() < 0) continue;
           sum = sum + CrossEntropy(Select(y.tensor(), 0, row), own);
         }
         return sum / rows;
       }},
      {"with class weights",
       [](const Values& y, const Values& t) {
         const DTensor weight = Numbers(y.tensor().world(), y.tensor().mesh(), {kClasses});
         return CrossEntropy(y.tensor(), t.tensor(), {.dim = -1, .weight = weight});
       }},
      {"with class weights and label smoothing",
       [](const Values& y, const Values& t) {
         const DTensor weight = Numbers(y.tensor().world(), y.tensor().mesh(), {kClasses});
         return CrossEntropy(y.tensor(), t.tensor(),
                             {.dim = -1, .weight = weight, .label_smoothing = 0.2});
       }},
      {"beside a mean over rows",
       [](const Values& y, const Values& t) {
         return TokenLoss(y, t) + 0.01 * Mean(y.tensor() * y.tensor());
       }},
      {"recomputed", [](const Values& y, const Values& t) {
         const auto fn = [](const std::vector<DTensor>& in) {
           return std::vector{TokenLoss(in[0], in[1])};
         };
         return Recompute(fn, {y.tensor(), t.tensor()})[0];
       }}};
  for (const auto& [name, loss] : losses) {
    for (const int microbatches : {1, 2, 5}) {
      CAPTURE(name, microbatches);
      CHECK_NOTHROW(ExpectAsWholeBatch(loss, microbatches));
    }
  }
}

TEST_CASE("the labels are told from another target of their size") {
  const Loss loss = [](const Values& y, const Values& t) { return FlatLoss(y.tensor(), t["ids"]); };
  CHECK_NOTHROW(ExpectAsWholeBatch(loss, 3, /*mask_first=*/true));
}

TEST_CASE("labels that pass through the stages may differ in length if none is ignored") {
  Launch(Strict(1), [](World& world) {
    const DeviceMesh mesh = On({0});
    const Loss loss = [&](const Values& ids, const Values&) {
      const Shape shape{1, ids.tensor().size(1), kClasses};
      return TokenLoss(Zeros(world, mesh, shape, {Replicate()}, DType::kF64), ids);
    };
    Pipeline pipeline(world, {StageOf(mesh, std::identity())}, {.loss = loss});
    std::vector<Microbatch> batch;
    for (const int64_t length : {3, 4}) {
      batch.push_back({.inputs = Zeros(world, mesh, {1, length}, {Replicate()}, DType::kI64)});
    }
    ExpectValues(pipeline.Evaluate(batch), {std::log(kClasses)});
  });
}

TEST_CASE("labels whose count the targets do not show are refused") {
  const Loss masked = [](const Values& y, const Values& t) {
    return TokenLoss(y, Where(t.tensor() < 5, -100, t.tensor()));
  };
  ExpectError([&] { ExpectAsWholeBatch(masked, 2); }, {"mean over", "Microbatch::weight"});
}

TEST_CASE("explicit weights serve a mean that is taken by hand") {
  Launch(Strict(1), [](World& world) {
    const DTensor labels =
        FromVector<int64_t>(world, On({0}), {2, 2}, {Replicate()}, {1, 2, -100, 6});
    const Loss loss = [](const Values&, const Values& t) {
      const DTensor counted = Cast(Ne(t.tensor(), -100), DType::kF64);
      return Sum(counted * t.tensor()) / Sum(counted);
    };
    Pipeline pipeline(world, {StageOf(On({0}), Relu)}, {.loss = loss});
    std::vector<Microbatch> batch = SplitBatch(Numbers(world, On({0}), {2}), labels, 2);
    WeighByTokens(batch);
    ExpectValues(pipeline.Evaluate(batch), {3});
  });
}

TEST_CASE("a validation loss has dropout off, and training has it on again") {
  Launch(Strict(1), [](World& world) {
    nn::Dropout dropout(1);
    const DTensor w = Numbers(world, On({0}), {1}).RequireGrad();
    Pipeline pipeline(
        world, {StageOf(On({0}), [&](const DTensor& x) { return Dropout(dropout(x * w), 1); })},
        {.loss = [](const Values& y, const Values&) { return Mean(y.tensor()); }});
    const std::vector<Microbatch> batch = SplitBatch(Numbers(world, On({0}), {4}), {}, 2);
    ExpectValues(pipeline.Evaluate(batch), {2.5});
    ExpectValues(pipeline.Train(batch), {0});
  });
}

// Dropout in the second of two stages, on `change` of a batch of [5,3,8].
void ExpectWholeBatchMask(const Function& change, int microbatches) {
  Launch(Strict(2), [&](World& world) {
    const Function drop = [&](const DTensor& x) { return Reshape(Dropout(change(x), 0.5), {-1}); };
    const DTensor whole = drop(Numbers(world, On({1}), {5, 3, 8}));
    SetRandomPosition(world, {});
    Pipeline pipeline(world, {StageOf(On({0}), Relu), StageOf(On({1}), drop)},
                      {.schedule = ScheduleKind::kForwardOnly});
    const auto outputs =
        pipeline.Forward(SplitBatch(Numbers(world, On({0}), {5, 3, 8}), {}, microbatches));
    if (world.rank() == 0) return;
    std::vector<DTensor> parts;
    for (const Values& output : outputs) parts.push_back(output.tensor());
    ExpectValues(Cat(parts), whole.ToVector<double>());
  });
}

TEST_CASE("a stage that reshapes its rows gets the whole batch's mask") {
  for (const Shape& shape : {Shape{-1, 8}, Shape{-1}, Shape{1, -1}, Shape{-1, 4, 2}}) {
    for (const int microbatches : {1, 2, 3, 5}) {
      CAPTURE(fmt::to_string(shape), microbatches);
      CHECK_NOTHROW(
          ExpectWholeBatchMask([&](const DTensor& x) { return Reshape(x, shape); }, microbatches));
    }
  }
  ExpectError([] { ExpectWholeBatchMask([](const DTensor& x) { return Transpose(x, 0, 1); }, 2); },
              {"dropout: a microbatch of 2 rows", "[3,2,8]"});
}

TEST_CASE("a reshape inside LocalMap gets the whole batch's mask") {
  const Function drop_locally = [](const DTensor& x) {
    const auto fn = [](const std::vector<DTensor>& in) {
      return std::vector{Dropout(Reshape(in[0], {-1, 8}), 0.5)};
    };
    return LocalMap(fn, {x}, {Reshape(x, {-1, 8}).spec()})[0];
  };
  CHECK_NOTHROW(ExpectWholeBatchMask(drop_locally, 3));
}

TEST_CASE("copies of a tied weight on one mesh count once in the norm") {
  Launch(Strict(1), [](World& world) {
    const DeviceMesh mesh = On({0});
    NamedTensors copies;
    std::vector<Stage> stages;
    for (int i = 0; i < 2; ++i) {
      const DTensor w = Numbers(world, mesh, {1}, {3}).RequireGrad();
      copies.emplace_back("w", w);
      stages.push_back(StageOf(mesh, [w](const DTensor& x) { return x * w; }));
      stages.back().parameters = {copies.back()};
    }
    const Loss loss = [](const Values& y, const Values&) { return Mean(y.tensor()); };
    Pipeline pipeline(world, stages, {.loss = loss, .tied = {"w"}});
    pipeline.Train(SplitBatch(Numbers(world, mesh, {1}), {}, 1));
    ExpectValues(GradNorm(copies), {6});
    ExpectValues(GradNorm({copies[1], copies[0]}), {6});
    ExpectValues(GradNorm({copies[1]}), {6});
    ExpectValues(GradNorm({{"a", copies[0].second}, {"b", copies[1].second}}), {6});
  });
}

TEST_CASE("copies of a tied weight on two meshes count once, however they are listed") {
  Launch(Strict(2), [](World& world) {
    const DeviceMesh mesh{{"pp", 2}, {"tp", 1}};
    NamedTensors copies;
    std::vector<Stage> stages;
    for (int i = 0; i < 2; ++i) {
      const DTensor w = Numbers(world, mesh.Select("pp", i), {1}, {3}).RequireGrad();
      copies.emplace_back("w", w);
      stages.push_back(StageOf(w.mesh(), [w](const DTensor& x) { return x * w; }));
      stages.back().parameters = {copies.back()};
    }
    const Loss loss = [](const Values& y, const Values&) { return Mean(y.tensor()); };
    Pipeline pipeline(world, stages, {.loss = loss, .tied = {"w"}});
    pipeline.Train(SplitBatch(Numbers(world, stages[0].mesh, {1}), {}, 1));
    const NamedTensors own = {copies[world.rank()]};
    for (const NamedTensors& listed : {copies, {copies[1], copies[0]}, own}) {
      ExpectValues(GradNorm(listed, {mesh, {"pp"}}), {6});
    }
    ExpectValues(GradNorm(own), {6});
  });
}

TEST_CASE("separate parameters cannot be tied by their name alone") {
  Launch(Strict(2), [](World& world) {
    std::vector<Stage> stages;
    for (int rank = 0; rank < 2; ++rank) {
      const auto layer = std::make_shared<nn::Linear>(2, 2, nn::LinearOptions{.bias = false});
      layer->Bind(world, On({rank}));
      stages.push_back(ModuleStage(layer));
    }
    ExpectError([&] { Pipeline(world, stages, {.tied = {"weight"}}); }, {"\"weight\"", "TieTo"});
  });
}

}  // namespace
}  // namespace weft::testing

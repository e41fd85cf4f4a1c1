#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "recorded.h"
#include "weft/tests/models/own/small_model.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

struct SmallRun {
  Job job;
  std::string optimizer;
  bool sparse = true, by_row = true;
  int64_t steps = 10;
  std::string folder;

  // Each step's loss and gradient norm, and then all weights.
  Doubles Figures() const {
    Doubles all;
    Launch({.ranks = job.mesh.size(), .device = TestDevice(), .strict = true}, [&](World& world) {
      const auto model = SmallModel(sparse);
      TrainingLoop loop(world, job, *model, SmallRecipe(optimizer, *model, by_row));
      FillWithWaves(world, *model);
      Doubles figures;
      const auto note = [&](int64_t, const StepResult& result) {
        figures.insert(figures.end(), {result.loss, result.grad_norm});
      };
      loop.Run(SmallBatches(),
               {.steps = steps, .folder = folder, .save_every = 3, .on_step = note});
      for (const nn::Parameter* one : model->Parameters()) AppendValues(figures, one->value());
      if (world.rank() == 0) all = figures;
    });
    return all;
  }
};

TEST_CASE("each optimizer takes PyTorch's ten steps on every mesh", "[devices]") {
  const OnEachDevice each;
  const std::string name =
      GENERATE("adamw", "sgd", "momentum", "adagrad", "adagrad decay", "muon", "muon plain");
  const char* mesh =
      GENERATE("dp=1", "dp=3", "fsdp=4", "tp=4", "pp=3", "tp=2,fsdp=3", "pp=2,dp=2,fsdp=2,tp=2");
  const int variant = GENERATE(0, 1, 2);
  CAPTURE(name, mesh, variant);
  SmallRun run = {SmallJob(mesh), name, /*sparse=*/variant > 0, /*by_row=*/variant != 1};
  run.job.options.shard = variant == 1 ? ShardLevel::kOptimizer : ShardLevel::kParameters;
  run.job.options.recompute = variant == 2;
  ExpectNear(run.Figures(), Recorded("optimizers", name).As<Doubles>(), 1e-9);
  SUCCEED();
}

TEST_CASE("Muon in bf16 strays from the exact steps no further than PyTorch's does") {
  const auto exact = Recorded("optimizers", "muon").As<Doubles>();
  const auto distance = [&](const Doubles& figures) {
    double sum = 0;
    for (size_t i = 0; i < exact.size(); ++i) sum += std::pow(figures[i] - exact[i], 2);
    return std::sqrt(sum);
  };
  const double own =
      distance(SmallRun{SmallJob(GENERATE("dp=1", "fsdp=2,tp=2")), "muon bf16"}.Figures());
  CHECK(own > 1e-6);
  CHECK(own < 2 * distance(Recorded("optimizers", "muon bf16").As<Doubles>()));
}

TEST_CASE("a sparse table trains in bf16 as a dense one does") {
  const Job job = SmallJob(GENERATE("dp=1", "fsdp=2,tp=2"), DType::kBF16);
  const Doubles dense = SmallRun{job, "sgd", /*sparse=*/false, true, /*steps=*/2}.Figures();
  ExpectNear(SmallRun{job, "sgd", /*sparse=*/true, true, /*steps=*/2}.Figures(), dense, 0x1p-6);
  SUCCEED();
}

TEST_CASE("a run resumes on another mesh with its optimizers' state and its place in the data") {
  const std::string name = GENERATE("adagrad", "muon"), folder = ScratchFolder() / "run";
  SmallRun{SmallJob("pp=3,tp=2"), name, true, true, /*steps=*/4, folder}.Figures();
  const Doubles resumed = SmallRun{SmallJob("fsdp=2,pp=2"), name, true, true, 10, folder}.Figures();
  const auto whole = Recorded("optimizers", name).As<Doubles>();
  ExpectNear(resumed, {whole.begin() + 8, whole.end()}, 1e-9);

  Launch({}, [&](World& world) {
    const auto model = SmallModel(true);
    Job job = SmallJob("dp=1");
    job.options.batch = 2;
    TrainingLoop loop(world, job, *model, SmallRecipe(name, *model));
    loop.Load(folder);
    BatchSource source = SmallBatches();
    std::vector<int64_t> firsts;
    source.inputs = [&, inputs = source.inputs](const BatchRows& rows) {
      firsts.push_back(rows.first());
      return inputs(rows);
    };
    loop.Step(source);
    Expect(loop.steps() == 11 && firsts == std::vector<int64_t>{70, 71});
  });
}

TEST_CASE("a stage that no optimizer reaches resumes at the same step") {
  const std::string folder = ScratchFolder() / "run";
  for (const int64_t steps : {2, 5}) {
    Launch({.ranks = 3, .timeout_seconds = 20}, [&](World& world) {
      const auto model = SmallModel(false);
      TrainingRecipe recipe = SmallRecipe("", *model);
      recipe.optimizers = [](const NamedTensors& all) -> Optimizers {
        return {std::make_shared<AdamW>(NamedTensors{all.back()})};
      };
      TrainingLoop loop(world, SmallJob("pp=3"), *model, recipe);
      int64_t taken = 0;
      loop.Run(SmallBatches(), {steps, folder, 0, [&](int64_t, const StepResult&) { ++taken; }});
      ExpectEq(taken, steps == 2 ? 2 : 3);
    });
  }
  SUCCEED();
}

TEST_CASE("predictions come in order on every rank, with dropout off") {
  const Job job = SmallJob(GENERATE("dp=1", "pp=2,dp=3"), DType::kF32);
  Launch({.ranks = job.mesh.size()}, [&](World& world) {
    nn::Sequential model(
        {std::make_shared<nn::Linear>(1, 1, nn::LinearOptions{.init = nn::Init::Constant(2)}),
         std::make_shared<nn::Dropout>(0.5),
         std::make_shared<nn::Linear>(1, 1, nn::LinearOptions{.init = nn::Init::Constant(3)})});
    TrainingLoop loop(world, job, model, {});
    model.Initialize();
    const auto numbers = [](const BatchRows& rows) {
      return rows.Read<float>({1},
                              [](int64_t row) { return std::vector{static_cast<float>(row)}; });
    };
    Doubles predicted;
    for (const Values& part : loop.Predict(numbers, 1, 8)) {
      for (const double value : part.tensor().ToVector<double>()) predicted.push_back(value);
    }
    ExpectNear(predicted, {6, 12, 18, 24, 30, 36, 42, 48}, 0);
    ExpectError([&] { loop.Step({numbers}); }, {"no loss"});
  });
  SUCCEED();
}

TEST_CASE("a step with a sparse table moves as many bytes at any size of the table") {
  const std::string name = GENERATE("sgd", "adagrad");
  const Job job = SmallJob(GENERATE("dp=2", "fsdp=2,tp=2"), GENERATE(DType::kF32, DType::kBF16));
  const auto bytes = [&](bool sparse, int64_t rows, int steps) {
    const Trace trace = DryRun({.ranks = job.mesh.size(), .traced = {0}}, [&](World& world) {
      const auto model = SmallModel(sparse, rows);
      TrainingLoop loop(world, job, *model, SmallRecipe(name, *model));
      loop.Run(SmallBatches(), {.steps = steps});
    });
    int64_t total = 0;
    for (const TraceEvent& event : trace.ranks[0].events()) {
      if (event.kind == TraceEvent::Kind::kKernel) total += event.bytes;
    }
    return total;
  };
  const auto step = [&](bool sparse, int64_t rows) {
    return bytes(sparse, rows, 2) - bytes(sparse, rows, 1);
  };
  CHECK(step(true, 1'000'000) == step(true, 1000));
  CHECK(step(false, 1'000'000) > 100 * step(false, 1000));
}

TEST_CASE("sparse and dense gradients of one table add up, and can be scaled") {
  Launch({.ranks = 2}, [](World& world) {
    const DeviceMesh mesh({{"dp", 2}});
    const DTensor table = Ones(world, mesh, {3, 1}, {Replicate()}).RequireGrad();
    const DTensor ids = FromVector(world, mesh, {3}, {Shard(0)}, std::vector<int64_t>{2, 0, 2});
    const NamedTensors parameters = {{"table", table}};
    Sum(SparseEmbedding(table, ids)).Backward();
    ScaleGrads(parameters, Full(world, mesh, {}, {Replicate()}, 2));
    ExpectNear({GradNorm(parameters).Item()}, {std::sqrt(20)}, 1e-6);
    (Sum(SparseEmbedding(table, ids, -1)) + Sum(Embedding(table, ids)) + Sum(table)).Backward();
    ExpectNear({GradNorm(parameters).Item()}, {std::sqrt(25 + 1 + 49)}, 1e-6);
    Sum(SparseEmbedding(table, ids)).Backward();
    Sgd(parameters, {.rate = 1}).Step();
    ExpectNear(table.ToVector<double>(), {-5, 0, -8}, 0);
  });
  SUCCEED();
}

TEST_CASE(
    "the loop refuses a parameter in two optimizers, and microbatches that are padded apart") {
  Launch({}, [](World& world) {
    const auto model = SmallModel(false), other = SmallModel(false);
    TrainingRecipe recipe = SmallRecipe("sgd", *model);
    TrainingLoop loop(world, SmallJob("dp=1"), *model, recipe);
    model->Initialize();
    const auto ragged = [](const BatchRows& rows) {
      return rows.Read<int64_t>({rows.count()}, [](int64_t) { return std::vector<int64_t>{1}; });
    };
    ExpectError([&] { loop.Step({ragged, SmallBatches().targets}); }, {"[3,3]", "[2,2]", "pad"});
    recipe.optimizers = [](const NamedTensors& all) -> Optimizers {
      return {std::make_shared<Sgd>(all), std::make_shared<AdamW>(NamedTensors{all.back()})};
    };
    ExpectError([&] { TrainingLoop(world, SmallJob("dp=1"), *other, recipe); },
                {"down.bias", "twice"});
  });
  SUCCEED();
}

class OwnTable : public nn::Module {
 public:
  nn::Parameter& table = AddParameter("table", {4, 1}, nn::Init::Constant(1));

 private:
  Tensors Forward(const Tensors& in) override {
    const DTensor rows = SparseEmbedding(*table, Only(in));
    return {rows * rows};
  }
};

TEST_CASE("a module's own sparse lookup can be sharded and recomputed, marked or not") {
  const bool marked = GENERATE(true, false);
  Launch({.ranks = 2, .strict = true}, [&](World& world) {
    const DeviceMesh mesh({{"fsdp", 2}});
    OwnTable module;
    if (marked) module.table.SetSparse();
    module.Bind(world, mesh);
    FullyShard(module, "fsdp");
    module.SetRecompute();
    module.Initialize();
    Sum(module(FromVector(world, mesh, {3}, {Shard(0)}, std::vector<int64_t>{3, 0, 3}))).Backward();
    ExpectNear(module.table.value().grad().ToVector<double>(), {2, 0, 0, 4}, 0);
  });
  SUCCEED();
}

// Sets each weight to the gradient of two steps ago.
class Delay : public CustomOptimizer {
 public:
  explicit Delay(const NamedTensors& parameters)
      : CustomOptimizer(parameters, {}, {"last", "older"}) {}

 private:
  void Update(ParameterUpdate& update) override {
    update.parameter = update.state[1];
    update.state = {update.grad, update.state[0]};
  }
};

TEST_CASE("an optimizer of one's own may move one state into another") {
  Launch({}, [](World& world) {
    const DTensor x = Zeros(world, DeviceMesh({{"dp", 1}}), {}, {Replicate()}).RequireGrad();
    Delay delay({{"x", x}});
    for (int step = 1; step <= 4; ++step) {
      x.SetGrad(FullLike(x, step));
      delay.Step();
      ExpectEq(x.Item(), std::max(step - 2, 0));
    }
  });
  SUCCEED();
}

// Moves each weight by the rate, against the sign of its average gradient.
class Signum : public CustomOptimizer {
 public:
  Signum(const NamedTensors& parameters, const OptimizerOptions& options)
      : CustomOptimizer(parameters, options, {"average"}) {}

 private:
  void Update(ParameterUpdate& update) override {
    DTensor& average = update.state[0];
    average = 0.9 * average + 0.1 * update.grad;
    update.parameter -= update.rate * Sign(average);
  }
};

TEST_CASE("an optimizer of one's own may assign or write in place, and has groups") {
  Launch({.ranks = 2}, [](World& world) {
    const DeviceMesh mesh({{"tp", 2}});
    const DTensor a = Zeros(world, mesh, {3}, {Shard(0)}).RequireGrad(),
                  b = Clone(a.Detach()).RequireGrad();
    const NamedTensors parameters = {{"a", a}, {"head.b", b}};
    Signum signum(parameters, {.rate = 1, .groups = {{.names = "head.*", .rate = 4}}});
    for (const double slope : {10, -1}) {
      (Sum(a + b) * slope).Backward();
      signum.Step();
      signum.ZeroGrad();
      signum.set_rate(0.5);
    }
    ExpectNear(a.ToVector<double>(), Doubles(3, -1.5), 0);
    ExpectNear(b.ToVector<double>(), Doubles(3, -6), 0);
    ExpectError([&] { Sgd(parameters, {.groups = {{"hed.*", 1}}}); }, {"hed.*", "matches none"});
    ExpectError([&] { Muon{parameters}; }, {"a is [3]", "another optimizer"});
  });
  SUCCEED();
}

}  // namespace
}  // namespace weft::testing

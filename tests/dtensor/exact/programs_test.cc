// A user's own training programs in exact mode.

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "same_bits.h"
#include "weft/tests/models/own/small_model.h"

namespace weft::testing {
namespace {

using Loss = std::function<DTensor(const Values& outputs, const Values& targets)>;

// Returns each step's loss and gradient norm.
Numbers Steps(TrainingLoop& loop, nn::Module& model, const BatchSource& source) {
  model.Initialize();
  Numbers numbers;
  for (int step = 0; step < 4; ++step) {
    const StepResult result = loop.Step(source);
    numbers.insert(numbers.end(), {result.loss, result.grad_norm});
  }
  return numbers;
}

MeshProgram SmallTraining(const std::string& optimizer, bool sparse, DType dtype,
                          const Loss& loss = nullptr) {
  return [=](World& world, const DeviceMesh& mesh) {
    const auto model = SmallModel(sparse);
    TrainingRecipe recipe = SmallRecipe(optimizer, *model, /*by_row=*/mesh.size() % 3 != 0);
    if (loss) recipe.loss = loss;
    recipe.strict = !loss;
    Job job = SmallJob("dp=1", dtype);
    job.mesh = mesh;
    TrainingLoop loop(world, job, *model, recipe);
    return Steps(loop, *model, SmallBatches());
  };
}

const std::vector<const char*> kMeshes = {"dp=1", "dp=2",   "dp=3",
                                          "tp=3", "fsdp=4", "pp=2,dp=2,fsdp=2,tp=2"};

TEST_CASE("a training loop has the same bits on every mesh with every optimizer") {
  const std::string optimizer = GENERATE("adamw", "sgd", "adagrad", "muon");
  const bool sparse = GENERATE(false, true);
  CAPTURE(optimizer, sparse);
  CheckSameBitsOn(
      kMeshes, SmallTraining(optimizer, sparse, optimizer == "sgd" ? DType::kBF16 : DType::kF32));
}

TEST_CASE("any loss that is a mean over rows has the same bits, and is the ordinary loss") {
  const Loss loss = [](const Values& outputs, const Values& targets) {
    const DTensor& logits = outputs.tensor();
    const DTensor weights = Sin(Cast(
        Arange(logits.world(), logits.mesh(), 1, 4, Placements(logits.mesh().ndim(), Replicate())),
        DType::kF32));
    return 0.3 * MseLoss(logits, Cast(OneHot(targets.tensor(), 3), DType::kF32)) + 0.1 +
           Mean(weights * weights) +
           CrossEntropy(logits, targets.tensor(),
                        {.ignore_index = 1, .weight = weights, .label_smoothing = 0.1}) /
               7;
  };
  const MeshProgram program = SmallTraining("adamw", /*sparse=*/false, DType::kF32, loss);
  CheckSameBitsOn(kMeshes, program);
  const Numbers exact = RunOn("dp=3", program), ordinary = RunOn("dp=1", program, /*exact=*/false);
  for (size_t i = 0; i < ordinary.size(); ++i) CHECK(std::abs(exact[i] / ordinary[i] - 1) < 1e-4);
}

TEST_CASE("a loss in which rows meet is refused, on one rank too") {
  const Loss loss = [](const Values& outputs, const Values&) {
    return Mean(Var(outputs.tensor(), {0}, false, 0));
  };
  for (const char* mesh : {"dp=1", "dp=2"}) {
    CHECK_THROWS_WITH(RunOn(mesh, SmallTraining("adamw", false, DType::kF32, loss)),
                      Catch::Matchers::ContainsSubstring("mean over rows"));
  }
}

TEST_CASE("a small sum over rows is refused where it would change the bits") {
  const Loss loss = [](const Values& y, const Values& labels) {
    return CrossEntropy(y.tensor(), labels.tensor()) + 1e-5 * Sum(Abs(y.tensor()));
  };
  CHECK_THROWS_WITH(RunOn("dp=4", SmallTraining("adamw", false, DType::kF32, loss)),
                    Catch::Matchers::ContainsSubstring("4 rows have the loss"));
}

// A module with one weight, whose forward pass is a function.
class Weighted : public nn::Module {
 public:
  using Body = std::function<Tensors(const Tensors& inputs, const DTensor& weight)>;
  explicit Weighted(Body body)
      : body_(std::move(body)), weight_(AddParameter("weight", {6, 6}, nn::Init::Normal(0.5))) {}

 protected:
  Tensors Forward(const Tensors& inputs) override { return body_(inputs, *weight_); }

 private:
  Body body_;
  nn::Parameter& weight_;
};

MeshProgram TrainingOf(const std::vector<Weighted::Body>& layers) {
  return [=](World& world, const DeviceMesh& mesh) {
    nn::Sequential model;
    for (size_t i = 0; i < layers.size(); ++i)
      model.Append(std::to_string(i), std::make_shared<Weighted>(layers[i]));
    const auto loss = [](const Values& y, const Values&) { return Mean(y.tensor() * y.tensor()); };
    TrainingLoop loop(world, {mesh, {.batch = 6}}, model, {.loss = loss});
    const auto row = [](int64_t number) {
      return std::vector<float>{1, -2, 0.3F, 4, 5, std::sin(number * 1.0F)};
    };
    const BatchReader read = [row](const BatchRows& rows) { return rows.Read<float>({6}, row); };
    return Steps(loop, model, {read, read});
  };
}

TEST_CASE("a tensor that a stage returns twice has the gradient that it has in one stage") {
  const auto twice = [](const DTensors& in, const DTensor& w) {
    return DTensors(2, Tanh(Linear(in[0], w)));
  };
  const auto both = [](const DTensors& in, const DTensor& w) {
    return DTensors{Sin(in[1]) + Tanh(Linear(in[0], w)) * in[1] + Cos(in[0])};
  };
  CheckSameBitsOn({"dp=1", "pp=2"}, TrainingOf({twice, both}));
}

TEST_CASE("noise for each row is exact, and noise for a weight is refused") {
  const auto noisy = [](const DTensors& in, const DTensor& w) {
    return DTensors{
        Linear(in[0] + Randn(in[0].world(), in[0].mesh(), in[0].shape(), in[0].placements()), w)};
  };
  CheckSameBitsOn({"dp=1", "dp=2", "fsdp=4"}, TrainingOf({noisy}));
  const auto thinned = [](const DTensors& in, const DTensor& w) {
    return DTensors{Linear(in[0], Dropout(w, 0.3))};
  };
  CHECK_THROWS_WITH(RunOn("dp=2", TrainingOf({thinned})),
                    Catch::Matchers::ContainsSubstring("2 rows in its first dim"));
}

// Its first and last layers share their weight.
std::unique_ptr<nn::Sequential> TiedLayers() {
  auto model = std::make_unique<nn::Sequential>();
  std::vector<std::shared_ptr<nn::Linear>> layers;
  for (int i = 0; i < 4; ++i) {
    model->Append(fmt::format("linear{}", i),
                  layers.emplace_back(std::make_shared<nn::Linear>(Shape{9}, Shape{9})));
    model->Append(fmt::format("tanh{}", i), std::make_shared<nn::Tanh>());
  }
  layers.back()->weight().TieTo(layers.front()->weight());
  return model;
}

TEST_CASE("plain backward passes have the same bits with DataParallel, FullyShard or neither") {
  CheckSameBitsOn({"dp=1", "dp=2", "dp=3", "dp=4", "dp=5"}, [](World& world,
                                                               const DeviceMesh& mesh) {
    const auto model = TiedLayers();
    model->Bind(world, mesh);
    if (mesh.size() > 3)
      FullyShard(*model, "dp",
                 {.level = mesh.size() == 4 ? ShardLevel::kOptimizer : ShardLevel::kParameters});
    model->Initialize();
    const NamedTensors parameters = nn::NamedParameters(*model);
    DataParallel reducer(parameters, {"dp"});
    AdamW optimizer(parameters, {.rate = 0.01});
    Numbers numbers;
    for (int step = 0; step < 3; ++step) {
      for (int part = 0; part < 2; ++part) {
        if (part == 1 && mesh.size() == 2) reducer.BeforeLastBackward();
        const DTensor x = Randn(world, mesh, {11, 9}, {Shard(0)});
        MseLoss((*model)(x), x).Backward();
      }
      if (mesh.size() == 2) reducer.Finish();
      Append(numbers, GradNorm(parameters));
      optimizer.Step();
      for (const auto& [name, parameter] : parameters) parameter.SetGrad({});
    }
    for (const auto& [name, parameter] : parameters) Append(numbers, parameter);
    return numbers;
  });
}

TEST_CASE("a pipeline gives its microbatches the same bits under every mesh and schedule") {
  const ScheduleKind kind = GENERATE(ScheduleKind::kGPipe, ScheduleKind::kZeroBubbleV);
  CheckSameBitsOn({"pp=1,dp=1", "pp=2,dp=1", "pp=2,dp=3"},
                  [&](World& world, const DeviceMesh& mesh) {
                    const auto model = TiedLayers();
                    const std::vector<DeviceMesh> meshes = StageMeshes(mesh, "pp", kind);
                    const Pipe pipe = Pipe::Balanced(world, *model, meshes);
                    model->Initialize();
                    const auto loss = [](const Values& y, const Values& target) {
                      return MseLoss(y.tensor(), target.tensor());
                    };
                    Pipeline pipeline = pipe.Connect({.schedule = kind, .loss = loss});
                    std::vector<Microbatch> microbatches;
                    for (const int64_t rows : {5, 3, 7}) {
                      microbatches.push_back({Randn(world, meshes.front(), {rows, 9}, {Shard(0)}),
                                              Randn(world, meshes.back(), {rows, 9}, {Shard(0)})});
                    }
                    Numbers numbers;
                    for (const bool reduce : {false, true, true})
                      Append(numbers, pipeline.Train(microbatches, reduce));
                    Append(numbers, GradNorm(nn::NamedParameters(*model), {mesh, {"pp"}}));
                    return numbers;
                  });
}

}  // namespace
}  // namespace weft::testing

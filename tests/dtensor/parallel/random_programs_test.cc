// Random small training programs, under every wrapper, against a loop over plain doubles that
// follows PyTorch's rules: a parameter without a gradient is left alone, Adam counts steps for each
// parameter, and freezing keeps the gradient that is there.

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <optional>
#include <random>

#include "weft/comm/launch.h"
#include "weft/dtensor/nn/named_parameters.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/optim/optimizer.h"
#include "weft/dtensor/parallel/data_parallel.h"
#include "weft/dtensor/parallel/fully_shard.h"
#include "weft/dtensor/scopes.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

constexpr int kLayers = 4, kWidth = 3, kRows = 3, kSteps = 3;
constexpr double kRate = 0.1, kDecay = 0.3, kEpsilon = 0.01;

// Layer i has the parameters 2i, its weight, and 2i + 1, a bias that only some calls use.
struct Program {
  enum class Container : uint8_t { kSequential, kOwnList, kNested };
  struct Call {
    int layer;
    bool with_bias;
    bool by_parent;  // The model reads the layer's weight, and does not call it.
  };
  struct Pass {
    std::vector<Call> calls;
    bool first_without_grad;
    std::vector<bool> frozen;
    std::vector<float> input;
  };
  struct Step {
    std::vector<Pass> passes;
    bool late_backward;  // The last pass runs forward again, and backward only after the update.
  };

  explicit Program(unsigned seed) : random(seed) {
    container = static_cast<Container>(Below(3));
    tied = Below(2) == 0;
    for (int i = 0; i < 2 * kLayers; ++i) first_values.push_back(Numbers(kWidth));
    for (Step& step : steps) {
      step.passes.resize(1 + Below(2));
      for (Pass& pass : step.passes) pass = DrawPass();
      step.late_backward = Below(3) == 0;
    }
  }

  // With a tie, the last layer's weight is the first one's.
  int Owner(int parameter) const { return tied && parameter == 2 * kLayers - 2 ? 0 : parameter; }

  int Below(int end) { return static_cast<int>(random() % end); }
  std::vector<float> Numbers(int count) {
    std::vector<float> numbers(count);
    for (float& number : numbers) number = static_cast<float>(Below(41) - 20) / 16;
    return numbers;
  }
  Pass DrawPass() {
    Pass pass{std::vector<Call>(2 + Below(4)), Below(4) == 0, {}, Numbers(kRows * kWidth)};
    for (Call& call : pass.calls) call = {Below(kLayers), Below(3) == 0, Below(5) == 0};
    for (int i = 0; i < 2 * kLayers; ++i) pass.frozen.push_back(Below(4) == 0);
    return pass;
  }

  std::mt19937 random;
  Container container;
  bool tied;
  std::vector<std::vector<float>> first_values;
  Step steps[kSteps];
};

using Vector = std::vector<double>;

class Oracle {
 public:
  explicit Oracle(const Program& program) : program_(program) {
    for (const auto& first : program.first_values) values.emplace_back(first.begin(), first.end());
    for (const Program::Step& step : program.steps) {
      for (const Program::Pass& pass : step.passes) Add(Run(pass), grads_);
      const Grads late = step.late_backward ? Run(step.passes.back()) : Grads(2 * kLayers);
      Update();
      grads_ = late;
    }
  }

  std::vector<Vector> values, means = std::vector(kLayers, Vector(kWidth));

 private:
  using Grads = std::vector<Vector>;  // Empty where there is no gradient.

  static void Add(const Grads& more, Grads& sum) {
    for (size_t p = 0; p < sum.size(); ++p) {
      if (!more[p].empty()) sum[p].resize(kWidth);
      for (size_t j = 0; j < more[p].size(); ++j) sum[p][j] += more[p][j];
    }
  }

  // The gradients of the sum of the outputs.
  Grads Run(const Program::Pass& pass) {
    std::vector<Vector> seen = {Vector(pass.input.begin(), pass.input.end())};
    for (const auto& [layer, with_bias, by_parent] : pass.calls) {
      const Vector x = seen.back();
      Vector y(x.size());
      for (size_t i = 0; i < x.size(); ++i) {
        const size_t j = i % kWidth;
        const double bias = with_bias ? values[2 * layer + 1][j] : 0;
        y[i] = std::tanh(x[i] * values[program_.Owner(2 * layer)][j] + bias +
                         (by_parent ? 0 : means[layer][j]));
      }
      for (int j = 0; j < kWidth && !by_parent; ++j) {
        means[layer][j] /= 2;
        for (int row = 0; row < kRows; ++row) means[layer][j] += x[row * kWidth + j] / kRows / 2;
      }
      seen.push_back(y);
    }
    Grads grads(2 * kLayers);
    const auto add = [&](int parameter, size_t j, double part) {
      if (pass.frozen[parameter]) return;
      grads[parameter].resize(kWidth);
      grads[parameter][j] += part;
    };
    for (size_t i = 0; i < seen[0].size(); ++i) {
      double grad = 1;
      for (size_t c = pass.calls.size(); c-- > (pass.first_without_grad ? 1 : 0);) {
        const int weight = program_.Owner(2 * pass.calls[c].layer);
        grad *= 1 - seen[c + 1][i] * seen[c + 1][i];
        add(weight, i % kWidth, grad * seen[c][i]);
        if (pass.calls[c].with_bias) add(2 * pass.calls[c].layer + 1, i % kWidth, grad);
        grad *= values[weight][i % kWidth];
      }
    }
    return grads;
  }

  void Update() {
    for (size_t p = 0; p < values.size(); ++p) {
      if (!grads_[p].empty()) ++steps_[p];
      for (size_t j = 0; j < grads_[p].size(); ++j) {
        const double g = grads_[p][j];
        first_[p][j] = 0.9 * first_[p][j] + 0.1 * g;
        second_[p][j] = 0.999 * second_[p][j] + 0.001 * g * g;
        const double spread =
            std::sqrt(second_[p][j] / (1 - std::pow(0.999, steps_[p]))) + kEpsilon;
        const double direction = first_[p][j] / (1 - std::pow(0.9, steps_[p])) / spread;
        values[p][j] -= kRate * (kDecay * values[p][j] + direction);
      }
    }
  }

  const Program& program_;
  Grads grads_ = Grads(2 * kLayers);
  std::vector<Vector> first_ = std::vector(2 * kLayers, Vector(kWidth)), second_ = first_;
  std::vector<int> steps_ = std::vector(2 * kLayers, 0);
};

class Layer : public nn::Module {
 public:
  nn::Parameter& weight = AddParameter("weight", {kWidth}, nn::Init::Constant(0));
  nn::Parameter& bias = AddParameter("bias", {kWidth}, nn::Init::Constant(0));
  nn::Parameter& mean = AddBuffer("mean", {kWidth}, nn::Init::Constant(0));

 protected:
  // A second input says that the bias is wanted.
  Tensors Forward(const Tensors& inputs) override {
    const DTensor& x = inputs[0];
    const DTensor sum = x * *weight + *mean;
    const DTensor y = Tanh(inputs.size() > 1 ? sum + *bias : sum);
    const NoGradScope no_grad(world());
    DTensor running = mean.value();
    CopyInto(running, (running + Mean(x, {0})) / 2);
    return {y};
  }
};

class List : public nn::Module {
 public:
  using Module::AddModule;

 protected:
  Tensors Forward(const Tensors&) override { Fail("a list is not called"); }
};

class Model : public nn::Module {
 public:
  explicit Model(const Program& program) {
    using enum Program::Container;
    auto& list = Add<List>("list");
    auto& outer = Add<nn::Sequential>("sequence");
    for (int i = 0; i < kLayers; ++i) {
      const auto& layer = layers.emplace_back(std::make_shared<Layer>());
      if (program.container == kOwnList) list.AddModule(std::to_string(i), layer);
      if (program.container == kSequential) outer.Append(layer);
      if (program.container == kNested) {
        outer.Append(std::make_shared<nn::Sequential>(std::vector<std::shared_ptr<Module>>{layer}));
      }
    }
    if (program.tied) layers.back()->weight.TieTo(layers[0]->weight);
  }

  nn::Parameter& parameter(int i) {
    return i % 2 == 0 ? layers[i / 2]->weight : layers[i / 2]->bias;
  }

  std::vector<std::shared_ptr<Layer>> layers;
  const Program::Pass* pass = nullptr;

 protected:
  Tensors Forward(const Tensors& inputs) override {
    DTensor x = Only(inputs);
    for (const Program::Call& call : pass->calls) {
      std::optional<NoGradScope> no_grad;
      if (pass->first_without_grad && &call == pass->calls.data()) no_grad.emplace(world());
      Layer& layer = *layers[call.layer];
      if (call.by_parent) {
        x = x * *layer.weight;
        x = Tanh(call.with_bias ? x + *layer.bias : x);
      } else {
        x = layer(Tensors(call.with_bias ? 2 : 1, x))[0];
      }
    }
    return {x};
  }
};

struct Wrappers {
  const char* mesh;
  bool data_parallel, fully_shard, mixed_precision, recompute_layers, recompute_model;
  ShardLevel level = ShardLevel::kParameters;
  bool selective;
};

void ExpectNear(const DTensor& actual, const Vector& expected, const std::string& name) {
  const Vector values = actual.ToVector<double>();
  for (int j = 0; j < kWidth; ++j) {
    testing::Expect(std::abs(values[j] - expected[j]) < 1e-5,
                    fmt::format("{}[{}] is {}, not {}", name, j, values[j], expected[j]));
  }
}

void Train(World& world, const Program& program, const Wrappers& with, const Oracle& expected) {
  const DeviceMesh mesh = DeviceMesh::Parse(with.mesh);
  Model model(program);
  model.Bind(world, mesh);
  const auto dtype = with.mixed_precision ? std::optional(DType::kF64) : std::nullopt;
  if (with.fully_shard) FullyShard(model, "fsdp", {.compute_dtype = dtype, .level = with.level});
  if (dtype && !with.fully_shard) MixedPrecision(model, *dtype);
  model.SetSelectiveRecompute(with.selective);
  model.SetRecompute(with.recompute_model);
  for (const auto& layer : model.layers) layer->SetRecompute(with.recompute_layers);
  for (int i = 0; i < 2 * kLayers; ++i) {
    const std::vector<float>& first = program.first_values[program.Owner(i)];
    model.parameter(i).Fill(Tensor::FromVector(world.device(), first, {kWidth}));
  }
  model.Initialize();

  const auto prepare = [&](const Program::Pass& pass) {
    model.pass = &pass;
    for (int i = 0; i < 2 * kLayers; ++i) model.parameter(i).Freeze(pass.frozen[program.Owner(i)]);
  };
  const auto forward = [&] {
    const Placements rows(mesh.ndim(), Shard(0));
    const DTensor y = model(FromVector(world, mesh, {kRows, kWidth}, rows, model.pass->input));
    testing::ExpectEq(y.dtype(), dtype.value_or(DType::kF32));
    return Sum(y);
  };
  const auto backward = [](const DTensor& loss) {
    if (loss.requires_grad()) loss.Backward();
  };
  prepare(program.steps[0].passes[0]);
  const NamedTensors parameters = nn::NamedParameters(model);
  AdamW optimizer(parameters, {.rate = kRate, .epsilon = kEpsilon, .weight_decay = kDecay});
  std::optional<DataParallel> reducer;
  if (with.data_parallel) reducer = DataParallel(parameters, {"dp"}, /*bucket_bytes=*/24);
  for (const Program::Step& step : program.steps) {
    for (const Program::Pass& pass : step.passes) {
      prepare(pass);
      if (reducer && &pass == &step.passes.back()) reducer->BeforeLastBackward();
      backward(forward());
    }
    if (reducer) reducer->Finish();
    const DTensor late = step.late_backward ? forward() : DTensor();
    optimizer.Step();
    optimizer.ZeroGrad();
    if (late.defined()) backward(late);
  }
  for (int i = 0; i < 2 * kLayers; ++i) {
    const nn::Parameter& parameter = model.parameter(i);
    ExpectNear(parameter.value(), expected.values[program.Owner(i)], parameter.name());
  }
  for (int i = 0; i < kLayers; ++i) {
    ExpectNear(model.layers[i]->mean.value(), expected.means[i], model.layers[i]->mean.name());
  }
}

TEST_CASE("random programs train as PyTorch's rules say, with and without each wrapper") {
  const Wrappers all[] = {
      {.mesh = "dp=1"},
      {.mesh = "dp=2"},
      {.mesh = "dp=4", .data_parallel = true},
      {.mesh = "fsdp=2", .fully_shard = true},
      {.mesh = "dp=2", .mixed_precision = true},
      {.mesh = "dp=2", .recompute_layers = true},
      {.mesh = "dp=2", .recompute_model = true},
      {.mesh = "fsdp=2", .fully_shard = true, .recompute_layers = true},
      {.mesh = "fsdp=2", .fully_shard = true, .mixed_precision = true, .recompute_model = true},
      {"dp=2,fsdp=2", true, true, true, true, true},
      {.mesh = "fsdp=2",
       .fully_shard = true,
       .recompute_model = true,
       .level = ShardLevel::kGradients},
      {.mesh = "fsdp=2", .fully_shard = true, .level = ShardLevel::kOptimizer},
      {"dp=2,fsdp=2", true, true, true, true, true, ShardLevel::kOptimizer},
      {.mesh = "dp=2", .selective = true},
      {.mesh = "fsdp=2", .fully_shard = true, .mixed_precision = true, .selective = true},
      {.mesh = "fsdp=2", .fully_shard = true, .recompute_layers = true, .selective = true}};
  for (unsigned seed = 0; seed < 60; ++seed) {
    const Program program(seed);
    const Oracle expected(program);
    for (const Wrappers& with : all) {
      CAPTURE(seed, &with - all);
      const int ranks = DeviceMesh::Parse(with.mesh).size();
      REQUIRE_NOTHROW(Launch({.ranks = ranks, .threads = 1, .strict = true},
                             [&](World& world) { Train(world, program, with, expected); }));
    }
  }
}

}  // namespace
}  // namespace weft

#include "weft/tests/pipeline/tiny_model.h"

#include <cmath>
#include <numeric>

#include "weft/dtensor/scopes.h"
#include "weft/tests/support/devices.h"

namespace weft::testing {
namespace {

constexpr int64_t kVocabulary = 11, kWidth = 5, kHidden = 7;
constexpr int kSteps = 2;

DTensor Settled(const DTensor& x) { return x.Redistribute(x.spec().Reduced()); }

class Table : public nn::Module {
 public:
  explicit Table(bool head) : head_(head) {}

  nn::Parameter& weight = AddParameter("weight", {kVocabulary, kWidth}, nn::Init::Normal(0.5));

 private:
  Tensors Forward(const Tensors& in) override {
    return {head_ ? Linear(Only(in), *weight)
                  : Dropout(Settled(Embedding(*weight, Only(in))), 0.1)};
  }

  bool head_;
};

class Block : public nn::Module {
  Tensors Forward(const Tensors& in) override {
    const DTensor hidden = Dropout(Tanh(Linear(Only(in), *up_)), 0.25);
    return {Only(in) + Dropout(Settled(Linear(hidden, *down_)), 0.25)};
  }

  nn::Parameter& up_ = AddParameter("up", {kHidden, kWidth}, nn::Init::Normal(0.4));
  nn::Parameter& down_ = AddParameter("down", {kWidth, kHidden}, nn::Init::Normal(0.4));
};

DTensor Batch(World& world, const DeviceMesh& mesh, const Shape& shape,
              const std::function<int64_t(int64_t)>& value_at) {
  std::vector<int64_t> values(shape.product());
  for (int64_t i = 0; i < shape.product(); ++i) values[i] = value_at(i);
  Placements placements(mesh.ndim(), Replicate());
  if (const auto dp = mesh.FindAxis("dp")) placements[*dp] = Shard(0);
  return DTensor::Distribute(world, Tensor::FromVector(world.device(), values, shape), mesh,
                             placements);
}

void Descend(nn::Module& model, World& world) {
  const NoGradScope no_grad(world);
  for (const nn::Parameter* parameter : model.Parameters()) {
    DTensor value = parameter->value();
    if (!value.has_local()) continue;
    value -= value.grad() * 0.1;
    value.SetGrad({});
  }
}

}  // namespace

LaunchOptions Strict(int ranks) {
  return {.ranks = ranks,
          .device = TestDevice(),
          .threads = 1,
          .seed = 5,
          .timeout_seconds = 120,
          .strict = true};
}

DeviceMesh On(std::vector<int> ranks) {
  const int size = static_cast<int>(ranks.size());
  return DeviceMesh({{"tp", size}}, std::move(ranks));
}

DTensor Numbers(World& world, const DeviceMesh& mesh, const Shape& shape,
                std::vector<double> values) {
  if (values.empty()) {
    values.resize(shape.product());
    std::iota(values.begin(), values.end(), 1);
  }
  return DTensor::Distribute(world, Tensor::FromVector(world.device(), values, shape), mesh,
                             Placements(mesh.ndim(), Replicate()));
}

void ExpectValues(const DTensor& actual, const std::vector<double>& expected,
                  std::source_location where) {
  if (!actual.mesh().Contains(actual.world().rank())) return;
  const std::vector<double> values = actual.ToVector<double>();
  ExpectEq(values.size(), expected.size(), where);
  for (size_t i = 0; i < values.size(); ++i) {
    Expect(std::abs(values[i] - expected[i]) <= 1e-10 * (1 + std::abs(expected[i])),
           fmt::format("element {} of {} is {}, not {}", i, actual.spec(), values[i], expected[i]),
           where);
  }
}

std::shared_ptr<nn::Sequential> TinyModel(int blocks) {
  const auto embed = std::make_shared<Table>(false), head = std::make_shared<Table>(true);
  head->weight.TieTo(embed->weight);
  const auto body = std::make_shared<nn::Sequential>();
  for (int i = 0; i < blocks; ++i) body->Append(std::make_shared<Block>());
  const auto model = std::make_shared<nn::Sequential>();
  model->Append("embed", embed);
  model->Append("blocks", body);
  model->Append("head", head);
  model->SetDType(DType::kF64);
  return model;
}

void PlaceAndFill(nn::Module& model) {
  for (nn::Parameter* parameter : model.Parameters()) {
    if (!parameter->spec().mesh().FindAxis("tp")) continue;
    parameter->Place("tp", Shard(parameter->name().ends_with("down") ? 1 : 0));
  }
  model.Initialize();
}

DTensor Tokens(World& world, const DeviceMesh& mesh, int64_t rows, int64_t length) {
  return Batch(world, mesh, {rows, length}, [](int64_t i) { return (i * i + 3) % kVocabulary; });
}

DTensor Labels(World& world, const DeviceMesh& mesh, int64_t rows, int64_t length) {
  // Row 1 has no label that counts.
  return Batch(world, mesh, {rows, length}, [&](int64_t i) -> int64_t {
    return i / length == 1 || i % 5 == 2 ? -100 : i * 7 % kVocabulary;
  });
}

DTensor TokenLoss(const Values& logits, const Values& labels) {
  return CrossEntropy(logits.tensor(), labels.tensor(), {.dim = -1});
}

TwoSteps::TwoSteps(int blocks, int64_t rows) : blocks_(blocks), rows_(rows) {
  Launch(Strict(1), [&](World& world) {
    const DeviceMesh mesh({{"x", 1}});
    const auto model = TinyModel(blocks);
    model->Bind(world, mesh);
    model->Initialize();
    for (int step = 0; step < kSteps; ++step) {
      SetRandomPosition(world, {.step = step});
      const DTensor loss = TokenLoss((*model)(Tokens(world, mesh, rows, 3 + step)),
                                     Labels(world, mesh, rows, 3 + step));
      loss.Backward();
      Outcome& outcome = steps_.emplace_back(loss.Item());
      for (const nn::Parameter* parameter : model->Parameters()) {
        outcome.gradients[parameter->name()] = parameter->value().grad().ToVector<double>();
      }
      Descend(*model, world);
    }
  });
}

void TwoSteps::ExpectSame(World& world, const std::vector<DeviceMesh>& meshes,
                          const decltype(PipelineOptions::schedule)& schedule,
                          int microbatches) const {
  const auto model = TinyModel(blocks_);
  const Pipe pipe = Pipe::Balanced(world, *model, meshes);
  PlaceAndFill(*model);
  Pipeline pipeline = pipe.Connect({.schedule = schedule, .loss = TokenLoss});
  for (int step = 0; step < kSteps; ++step) {
    const auto batch = SplitBatch(Tokens(world, meshes.front(), rows_, 3 + step),
                                  Labels(world, meshes.back(), rows_, 3 + step), microbatches);
    const DTensor loss = pipeline.Train(batch);
    if (loss.defined()) ExpectValues(loss, {steps_[step].loss});
    for (const nn::Parameter* parameter : model->Parameters()) {
      if (!parameter->value().has_local()) continue;
      const DTensor grad = parameter->value().grad();
      ExpectEq(grad.spec(), parameter->spec());
      ExpectValues(grad, steps_[step].gradients.at(parameter->name()));
    }
    Descend(*model, world);
  }
}

}  // namespace weft::testing

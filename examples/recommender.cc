// A small DLRM. One axis splits both the batch and the tables: the largest by row, the widest by
// column, and each small one lives whole on one rank. The tables' gradients are sparse, so a step
// costs the same however many rows they have. The losses do not depend on the number of ranks.
//
// Usage: recommender [RANKS], by default 3

#include <random>

#include "weft/weft.h"

namespace {

using namespace weft;

constexpr int64_t kBatch = 128, kNumbers = 4, kWidth = 8, kBag = 3, kSteps = 60;
constexpr std::array<int64_t, 4> kTableRows = {100'000, 1000, 10, 20};

class Dlrm : public nn::Module {
 public:
  Dlrm() {
    const nn::EmbeddingOptions options = {
        .init = nn::Init::Normal(0.1), .padding_row = 0, .sparse = true};
    for (const int64_t rows : kTableRows) {
      tables.Emplace<nn::EmbeddingBag>(rows, kWidth, nn::BagMode::kSum, options);
    }
  }

  nn::ModuleList& tables = Add<nn::ModuleList>("tables");

 private:
  // It takes [batch, numbers], and then each table's bags of ids.
  Tensors Forward(const Tensors& in) override {
    const DTensor dense = Relu(bottom_(in[0]));
    Tensors features = {dense};
    for (size_t i = 0; i < tables.size(); ++i) {
      // The ids go to their table, and the bags' sums come back split like the batch.
      const DTensor sums = tables[i](in[i + 1].Redistribute(tables[i].mesh(), {Replicate()}));
      features.push_back(sums.Redistribute(mesh(), {Shard(0)}));
    }
    const DTensor all = Stack(features, 1);
    const DTensor pairs = Flatten(Triu(Matmul(all, Transpose(all, 1, 2)), 1), 1);
    return {Squeeze(out_(Relu(top_(Cat({dense, pairs}, 1)))), 1)};
  }

  static constexpr int64_t kFeatures = kTableRows.size() + 1;
  nn::Linear& bottom_ = Add<nn::Linear>("bottom", kNumbers, kWidth);
  nn::Linear& top_ = Add<nn::Linear>("top", kWidth + kFeatures * kFeatures, 32);
  nn::Linear& out_ = Add<nn::Linear>("out", 32, 1);
};

// A row's ids, of which the last may be missing. Each row has its own seed, so no mesh changes it.
std::vector<int64_t> Bag(int64_t row, size_t table) {
  std::mt19937_64 random(row * kTableRows.size() + table);
  std::vector<int64_t> ids(1 + random() % kBag);
  for (int64_t& id : ids) id = 1 + static_cast<int64_t>(random() % (kTableRows[table] - 1));
  return ids;
}

// A row is a click if its bag for the third table has a low id.
std::vector<float> Click(int64_t row) { return {std::ranges::min(Bag(row, 2)) < 4 ? 1.0F : 0.0F}; }

double Train(World& world, int ranks) {
  const DeviceMesh mesh({{"dp", ranks}});
  Dlrm model;
  model.Bind(world, mesh);
  Parallelize(model, "dp",
              {{"tables.0", ParameterLayout("weight", Shard(0))},    // By row.
               {"tables.1", ParameterLayout("weight", Shard(1))}});  // By column.
  for (const int table : {2, 3}) {
    model.tables[table].Bind(world, DeviceMesh({{"dp", 1}}, {table % ranks}));  // By table.
  }
  model.Initialize();
  if (world.rank() == 0) fmt::print("{}\n", model);

  Adagrad optimizer(nn::NamedParameters(model), {.rate = 0.03, .groups = {{"tables.*", 0.1}}});
  const StrictScope strict(world);
  double loss = 0;
  for (int64_t step = 0; step < kSteps; ++step) {
    const BatchRows rows(world, mesh, step * kBatch, kBatch);
    std::vector<DTensor> inputs = {Randn(world, mesh, {kBatch, kNumbers}, {Shard(0)})};
    for (size_t table = 0; table < kTableRows.size(); ++table) {
      inputs.push_back(rows.Read<int64_t>({kBag}, [&](int64_t row) { return Bag(row, table); }));
    }
    const DTensor mean =
        BinaryCrossEntropyWithLogits(model(inputs)[0], rows.Read<float>({}, Click));
    mean.Backward();
    optimizer.Step();
    optimizer.ZeroGrad();
    loss = mean.Item();
    if (world.rank() == 0 && step % 10 == 9) fmt::print("step {}: loss {:.4f}\n", step + 1, loss);
  }
  return loss;
}

}  // namespace

int main(int argc, char** argv) try {
  const int ranks = weft::DeviceMesh::Parse(fmt::format("dp={}", argc > 1 ? argv[1] : "3")).size();
  weft::Launch({.ranks = ranks}, [&](weft::World& world) {
    // Guessing gives about 0.69.
    if (const double loss = Train(world, ranks); !(loss < 0.4)) weft::Fail("the loss is {}", loss);
  });
} catch (const std::exception& error) {
  fmt::print(stderr, "recommender: {}\n", error.what());
  return 1;
}

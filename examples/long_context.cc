// Splits the positions of one long row over four ranks. The module does not know of it.

#include <fmt/format.h>

#include <cmath>

#include "weft/weft.h"

namespace {

using namespace weft;

class SelfAttention : public nn::Module {
  Tensors Forward(const Tensors& inputs) override {
    const DTensor& x = Only(inputs);
    const DTensor query = query_(x), key = key_(x), value = value_(x);
    return {out_(Attention(query, key, value, {.causal = true, .dropout = 0.1}))};
  }

  nn::Linear& query_ = Add<nn::Linear>("query", Shape{32}, Shape{2, 2, 8});
  nn::Linear& key_ = Add<nn::Linear>("key", Shape{32}, Shape{2, 8});
  nn::Linear& value_ = Add<nn::Linear>("value", Shape{32}, Shape{2, 8});
  nn::Linear& out_ = Add<nn::Linear>("out", Shape{2, 2, 8}, Shape{32});
};

double GradientNorm(int ranks) {
  double norm = 0;
  Launch({.ranks = ranks}, [&](World& world) {
    const DeviceMesh mesh({{"cp", ranks}});
    SelfAttention model;
    model.Bind(world, mesh);
    model.Initialize();
    const DTensor x = Randn(world, mesh, {1, 2001, 32}, {Shard(1)});
    MseLoss(model(x), x).Backward();
    const double own = GradNorm(nn::NamedParameters(model)).Item();
    if (world.rank() != 0) return;
    norm = own;
    fmt::print("{}: gradient norm {:.6f}, peak {} KiB\n", mesh, norm,
               world.device().memory().peak_bytes >> 10);
  });
  return norm;
}

}  // namespace

int main() {
  const double alone = GradientNorm(1);
  return std::abs(GradientNorm(4) / alone - 1) < 1e-5 ? 0 : 1;
}

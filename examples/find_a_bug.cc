// Exact mode finds a sharding bug that is smaller than the rounding of an ordinary run.

#include <fmt/format.h>

#include "weft/weft.h"

namespace {

using namespace weft;

// Adds a slow drift along the rows, by hand on each shard. The bug is to count from the shard's
// first row and not from the tensor's.
DTensor AddDrift(const DTensor& x, bool has_bug) {
  const int64_t first = has_bug ? 0 : x.box().offset[0];
  const auto on_shard = [&](const DTensors& shards) {
    const DTensor& own = shards[0];
    const DTensor rows = Arange(own.world(), own.mesh(), first, first + own.size(0), {});
    return DTensors{own + Unsqueeze(rows * 1e-8, 1)};
  };
  return LocalMap(on_shard, {x}, {x.spec()})[0];
}

std::vector<float> Outputs(int ranks, bool exact, bool has_bug) {
  std::vector<float> outputs;
  Launch({.ranks = ranks, .exact = exact}, [&](World& world) {
    const DeviceMesh mesh({{"tp", ranks}});
    const DTensor x = AddDrift(Randn(world, mesh, {12, 500}, {Shard(0)}), has_bug);
    const DTensor weight = Randn(world, mesh, {500, 8}, {Shard(0)});
    const std::vector<float> own = Matmul(x.Redistribute({Shard(1)}), weight).ToVector<float>();
    if (world.rank() == 0) outputs = own;
  });
  return outputs;
}

bool MeshesAgree(bool exact, bool has_bug) {
  const bool agree = Outputs(1, exact, has_bug) == Outputs(3, exact, has_bug);
  fmt::print("{} mode, {} code: 1 and 3 ranks {}\n", exact ? "exact" : "ordinary",
             has_bug ? "wrong" : "right", agree ? "agree" : "differ");
  return agree;
}

}  // namespace

int main() {
  // An ordinary run differs either way, so it tells nothing. An exact run differs only with the
  // bug.
  const bool ordinary = MeshesAgree(/*exact=*/false, /*has_bug=*/false);
  const bool right = MeshesAgree(/*exact=*/true, /*has_bug=*/false);
  const bool wrong = MeshesAgree(/*exact=*/true, /*has_bug=*/true);
  return !ordinary && right && !wrong ? 0 : 1;
}

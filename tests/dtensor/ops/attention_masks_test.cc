// Attention's described masks, against the same mask written out as booleans.

#include <catch2/catch_test_macros.hpp>
#include <random>

#include "weft/comm/launch.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

constexpr int64_t kBatch = 3, kQueries = 5, kKeys = 7;
using Numbers = std::vector<int64_t>;

struct Described {
  bool causal;
  int64_t window;
  Numbers positions, lengths, documents;  // Each may be empty, or have one row for all.

  static int64_t At(const Numbers& numbers, int64_t i) { return numbers[i % numbers.size()]; }

  bool Sees(int64_t row, int64_t query, int64_t key) const {
    const int64_t position = positions.empty() ? query + 1 : At(positions, row * kQueries + query);
    return (!causal || key <= position) && (window == 0 || std::abs(key - position) < window) &&
           (lengths.empty() || key < At(lengths, row)) &&
           (documents.empty() ||
            At(documents, row * kKeys + key) == At(documents, row * kKeys + position));
  }
};

Described Draw(std::mt19937& random) {
  const auto numbers = [&](int64_t each, int64_t bound) {
    Numbers drawn(random() % 3 == 0 ? 0 : each * (random() % 3 == 0 ? 1 : kBatch));
    for (int64_t& number : drawn) number = static_cast<int64_t>(random() % bound);
    return drawn;
  };
  Described mask = {random() % 2 == 0, static_cast<int64_t>(random() % 4), numbers(kQueries, kKeys),
                    numbers(1, kKeys + 1), numbers(kKeys, 2)};
  // Ids that never fall are equal only within a run.
  for (size_t i = 1; i < mask.documents.size(); ++i) mask.documents[i] += mask.documents[i - 1];
  return mask;
}

void CompareInRandomLayouts(World& world, const DeviceMesh& mesh, std::mt19937& random) {
  const auto scattered = [&](const DTensor& whole) {
    Placements placements;
    for (int axis = 0; axis < mesh.ndim(); ++axis) {
      const int dim = static_cast<int>(random() % (whole.ndim() + 1));
      placements.push_back(dim < whole.ndim() ? Placement(Shard(dim)) : Replicate());
    }
    return whole.Redistribute(placements);
  };
  const Placements replicated(mesh.ndim(), Replicate());
  const auto tensor = [&](const Numbers& numbers, const Shape& row) {
    if (numbers.empty()) return DTensor();
    const Shape shape = row.Inserting(0, std::ssize(numbers) / row.product());
    return scattered(FromVector(world, mesh, shape, replicated, numbers));
  };
  const Described mask = Draw(random);
  Numbers seen;
  for (int64_t i = 0; i < kBatch * kQueries * kKeys; ++i) {
    seen.push_back(mask.Sees(i / kKeys / kQueries, i / kKeys % kQueries, i % kKeys) ? 1 : 0);
  }
  const AttentionOptions described = {.causal = mask.causal,
                                      .first_query = 1,
                                      .window = mask.window,
                                      .positions = tensor(mask.positions, {kQueries}),
                                      .lengths = tensor(mask.lengths, {}),
                                      .documents = tensor(mask.documents, {kKeys})};
  const AttentionOptions written = {.mask = Ne(tensor(seen, {kQueries, 1, 1, kKeys}), 0)};
  const auto draw = [&](const Shape& shape) {
    return Randn(world, mesh, shape, replicated, DType::kF64);
  };
  const Shape shape = {kBatch, kQueries, 2, 2, 3};
  const std::vector<DTensor> inputs = {draw(shape), draw({kBatch, kKeys, 2, 3}),
                                       draw({kBatch, kKeys, 2, 3})};
  const DTensor dy = draw(shape);
  const auto run = [&](const AttentionOptions& options) {
    std::vector<DTensor> leaves, results;
    for (const DTensor& input : inputs) leaves.push_back(scattered(input).Detach().RequireGrad());
    results.push_back(Attention(leaves[0], leaves[1], leaves[2], options));
    Sum(results[0] * dy).Backward();
    for (const DTensor& leaf : leaves) results.push_back(leaf.grad());
    return results;
  };
  const std::vector<DTensor> actual = run(described), expected = run(written);
  for (size_t i = 0; i < actual.size(); ++i) Expect(Norm(actual[i] - expected[i]).Item() < 1e-12);
}

TEST_CASE("a described mask hides the keys that its booleans would, in every layout") {
  const DeviceMesh mesh({{"x", 2}, {"y", 2}});
  CHECK_NOTHROW(Launch({.ranks = 4, .device = EachDevice(), .strict = true}, [&](World& world) {
    std::mt19937 random(7);
    for (int round = 0; round < 80; ++round) CompareInRandomLayouts(world, mesh, random);
  }));
}

TEST_CASE("a query that sees no key gives zeros and no gradient") {
  CHECK_NOTHROW(Launch({.device = EachDevice()}, [](World& world) {
    const DeviceMesh mesh({{"x", 1}});
    const DTensor zero = FromVector(world, mesh, {1}, {Replicate()}, Numbers{0});
    for (const AttentionOptions& options :
         {AttentionOptions{.lengths = zero}, {.mask = Ne(zero, 0)}}) {
      const DTensor x =
          Randn(world, mesh, {1, 2, 20, 8}, {Replicate()}, DType::kBF16).RequireGrad();
      const DTensor out = ScaledDotProductAttention(x, x, x, options);
      Sum(out).Backward();
      ExpectEq(Norm(out).Item(), 0.0);
      ExpectEq(Norm(x.grad()).Item(), 0.0);
    }
  }));
}

TEST_CASE("a mask of the wrong kind or shape is refused by name") {
  CHECK_NOTHROW(Launch({}, [](World& world) {
    const DeviceMesh mesh({{"x", 1}});
    const DTensor x = Ones(world, mesh, {2, 1, 3, 4}, {Replicate()});
    const DTensor floats = Ones(world, mesh, {2}, {Replicate()}), whole = Cast(floats, DType::kI32);
    const auto refused = [&](const AttentionOptions& options, std::string_view cause) {
      ExpectError([&] { ScaledDotProductAttention(x, x, x, options); }, {cause});
    };
    refused({.window = -1}, "window cannot be negative");
    refused({.lengths = floats}, "lengths must be integers of shape [2] or [1]");
    refused({.positions = whole}, "positions must be integers of shape [2,3]");
    refused({.documents = whole}, "documents must be");
    refused({.mask = floats}, "does not broadcast to the scores, [2,1,3,3]");
    refused({.mask = Slice(whole, 0, 0, 1)}, "must be bool or floats");
  }));
}

}  // namespace
}  // namespace weft::testing

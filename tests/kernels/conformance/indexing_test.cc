#include "weft/kernels/builtin/indexing.h"

#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "rig.h"

namespace weft::testing {
namespace {

// A shard [outer, n, inner] that starts at `first` of 12 positions, and how many indices there are.
struct Case {
  Shape shard;
  int64_t first, count;
};

const Case kCases[] = {{{1, 12, 1}, 0, 67}, {{2, 5, 19}, 4, 23}, {{3, 4, 2}, 8, 7},
                       {{2, 0, 3}, 12, 5},  {{2, 5, 3}, 0, 0},   {{0, 5, 3}, 0, 4}};

// Reads and adds, by one index for each position or for each element.
void Check(Rig& rig, const Case& c, DType dtype, bool each_element) {
  CAPTURE(c.shard, each_element);
  const kernels::IndexRange range = {c.first, 12, "test"};
  const Shape shape = c.shard.With(1, c.count);
  const int64_t inner = shape[2];
  const Input x = rig.Random(c.shard, dtype);
  const Input source = rig.Random(shape, dtype);
  const Input index = rig.Indices(each_element ? shape : Shape{c.count}, 12);

  Values read(shape.product(), 0);
  Values added = x.values;
  for (int64_t i = 0; i < shape.product(); ++i) {
    const auto position = static_cast<int64_t>(index[each_element ? i : i / inner % c.count]);
    if (position < c.first || position >= c.first + c.shard[1]) continue;
    const int64_t at = (i / inner / c.count * c.shard[1] + position - c.first) * inner + i % inner;
    read[i] = x[at];
    added[at] += source[i];
  }

  const Tensor out = rig.Out(shape, dtype);
  each_element ? rig.Run(kernels::Gather{x, index, range, out})
               : rig.Run(kernels::IndexSelect{x, index, range, out});
  rig.ExpectExactly(out, read);
  if (dtype == DType::kBool) return;
  each_element ? rig.Run(kernels::ScatterAdd{source, index, range, x})
               : rig.Run(kernels::IndexAdd{source, index, range, x});
  rig.Expect(x, added, 4);
}

TEST_CASE("an index outside the shard reads zero and adds nothing, and repeats add up") {
  Rig rig = Rig::Each();
  for (const DType dtype : kAllDTypes) {
    for (const Case& c : kCases) {
      for (const bool each_element : {false, true}) Check(rig, c, dtype, each_element);
    }
  }
  rig.Synchronize();
}

TEST_CASE("many 16-bit additions to one element are rounded once") {
  Rig rig = Rig::Each();
  const Input out = rig.Make({1, 1, 1}, DType::kBF16, {0});
  rig.Run(kernels::IndexAdd{rig.Make({1, 1024, 1}, DType::kBF16, Values(1024, 1)),
                            rig.Indices({1024}, 1),
                            {0, 1, "test"},
                            out});
  rig.ExpectExactly(out, {1024});
}

TEST_CASE("the first bad index is named with its op and size, and the device stays usable") {
  Rig rig = Rig::Each();
  const kernels::IndexRange range = {0, 3, "lookup"};
  const Input x = rig.Random({1, 3, 1}, DType::kF32);
  const Input other = rig.Random({1, 4, 1}, DType::kF32);
  for (const int bad : {-1, 3, 1000000}) {
    const Input index = rig.Make({4}, DType::kI64, {2, static_cast<double>(bad), 0, 77});
    const Tensor each = index.Reshape({1, 4, 1});
    const std::function<void()> calls[] = {
        [&] { rig.Run(kernels::IndexSelect{x, index, range, other}); },
        [&] { rig.Run(kernels::IndexAdd{other, index, range, x}); },
        [&] { rig.Run(kernels::Gather{x, each, range, other}); },
        [&] { rig.Run(kernels::ScatterAdd{other, each, range, x}); }};
    for (const auto& call : calls) {
      CHECK_THROWS_WITH((call(), rig.Synchronize()), "lookup: index " + std::to_string(bad) +
                                                         " is out of range for a dim of size 3");
      CHECK_NOTHROW(rig.Synchronize());
    }
  }
}

}  // namespace
}  // namespace weft::testing

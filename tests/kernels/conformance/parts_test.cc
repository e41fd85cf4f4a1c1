// The kernels that join parts: attention over some of the keys, and a token's rows.

#include <cmath>

#include "rig.h"
#include "weft/kernels/builtin/attention_merge.h"
#include "weft/kernels/builtin/token_rows.h"

namespace weft::testing {
namespace {

TEST_CASE("two parts of attention merge by their shares, also where one saw no key") {
  Rig rig = Rig::Each();
  for (const DType dtype : kFloats) {
    constexpr int64_t kDim = 37;
    const DType wide = Widened(dtype);
    const Input part = rig.Random({5, kDim}, dtype), out = rig.Random({5, kDim}, wide);
    const Input theirs = rig.Make({5}, wide, {0.5, -kInf, 3, -kInf, 200});
    const Input ours = rig.Make({5}, wide, {-1, 2, -kInf, -kInf, 1});
    rig.Run(kernels::AttentionMerge{part, theirs, out, ours});
    const Values share = {1 / (1 + std::exp(-1.5)), 0, 1, 0, 1};
    const auto merged = [&](int64_t i) { return std::lerp(out[i], part[i], share[i / kDim]); };
    rig.Expect(out, Tabulate(5 * kDim, merged), 2);
    rig.Expect(ours, {std::log(std::exp(0.5) + std::exp(-1)), 2, 3, -kInf, 200});
  }
}

TEST_CASE("tokens spread to their rows and sum from them, with and without weights") {
  Rig rig = Rig::Each();
  constexpr int64_t kChoices = 3;
  for (const DType dtype : kFloats) {
    for (const auto& [count, width] : {std::pair<int64_t, int64_t>{0, 4}, {5, 1}, {4, 531}}) {
      const int64_t slots = count * kChoices, n = width;
      const auto place = [&](int64_t slot) { return slot * 7 % slots; };
      const Input places = rig.Make({count, kChoices}, DType::kI64, Tabulate(slots, place));
      const Input tokens = rig.Random({count, n}, dtype), rows = rig.Random({slots, n}, dtype);
      const Input weights = rig.Random({count, kChoices}, Widened(dtype));
      for (const Tensor& given : {Tensor(weights), Tensor()}) {
        Values spread(slots * n), sums(count * n), dots(slots);
        for (int64_t i = 0; i < slots * n; ++i) {
          const int64_t slot = i / n, row = place(slot) * n + i % n,
                        token = slot / kChoices * n + i % n;
          const double weight = given.defined() ? weights[slot] : 1;
          spread[row] = weight * tokens[token];
          sums[token] += weight * rows[row];
          dots[slot] += tokens[token] * rows[row];
        }
        const Tensor new_rows = rig.Out(rows.shape(), dtype),
                     new_tokens = rig.Out(tokens.shape(), dtype);
        const Tensor new_weights = rig.Out(weights.shape(), weights.dtype());
        rig.Run(kernels::SpreadTokens{tokens, places, given, new_rows});
        rig.Run(kernels::SumTokenRows{rows, places, given, new_tokens});
        rig.Run(kernels::DotTokenRows{tokens, rows, places, new_weights});
        rig.Expect(new_rows, spread);
        rig.Expect(new_tokens, sums, 4);
        rig.Expect(new_weights, dots, 4 * std::sqrt(n));
      }
    }
  }
}

}  // namespace
}  // namespace weft::testing

#include "weft/kernels/builtin/smoothed_loss.h"

#include <cmath>

#include "rig.h"

namespace weft::testing {
namespace {

TEST_CASE("the smoothed loss and its gradient cover one shard of the classes") {
  Rig rig = Rig::Each();
  constexpr int64_t kRows = 4, kFirst = 3;
  for (const DType dtype : kFloats) {
    for (const int64_t n : {0, 1, 37, 1031}) {
      CAPTURE(dtype, n);
      const DType wide = Widened(dtype);
      const Input x = rig.Random({kRows, n}, dtype), shift = rig.Random({kRows}, wide, 3, 4);
      // The first and the last lie outside the shard.
      const auto end = static_cast<double>(kFirst + n);
      const Input target = rig.Make({kRows}, DType::kI64, {kFirst - 1, kFirst, end - 1, end});
      const Input peak = rig.Random({kRows}, wide, 0, 1), spread = rig.Random({n}, wide, 0, 0.1);
      const Input total = rig.Random({kRows}, wide, 1, 2);
      const Input scale = rig.Make({kRows}, wide, {1, -0.5, 2, 0});
      const kernels::SmoothedTarget q = {shift, target, peak, spread, kFirst};
      Values losses(kRows), gradient;
      for (int64_t r = 0; r < kRows; ++r) {
        for (int64_t c = 0; c < n; ++c) {
          const double mass = spread[c] + (kFirst + c == std::lround(target[r]) ? peak[r] : 0);
          losses[r] += mass * (shift[r] - x[r * n + c]);
          gradient.push_back((total[r] * std::exp(x[r * n + c] - shift[r]) - mass) * scale[r]);
        }
      }
      const Tensor loss = rig.Out({kRows}, wide), dx = rig.Out({kRows, n}, dtype);
      rig.Run(kernels::SmoothedLoss{x, q, loss});
      rig.Expect(loss, losses);
      rig.Run(kernels::SmoothedLossGrad{x, q, total, scale, dx});
      rig.Expect(dx, gradient, 1);
    }
  }
}

}  // namespace
}  // namespace weft::testing

#include "weft/kernels/builtin/optimizers.h"

#include <cmath>

#include "rig.h"
#include "weft/kernels/builtin/row_updates.h"
#include "weft/kernels/builtin/sum_squares.h"

namespace weft::testing {
namespace {

struct Parameter {
  Input value, grad, first, second;
  double decay;
};

// Every dtype, with empty, single, unaligned and several chunks.
std::vector<Parameter> Parameters(Rig& rig) {
  std::vector<Parameter> parameters;
  for (const int64_t n : {37, 0, 8209, 1}) {
    for (const DType dtype : kFloats) {
      if (n > 100 && dtype != DType::kF32) continue;
      parameters.push_back({rig.Random({n}, dtype), rig.Random({n}, dtype, -2, 2, n == 37),
                            rig.Random({n}, Widened(dtype)),
                            rig.Random({n}, Widened(dtype), 0.1, 1), n == 1 ? 0 : 0.1});
    }
  }
  return parameters;
}

TEST_CASE("the squares of many tensors are summed in f64") {
  Rig rig = Rig::Each();
  const Tensor out = rig.Out({}, DType::kF64);
  rig.Run(kernels::SumSquaresAll{{}, out});
  rig.ExpectExactly(out, {0});

  std::vector<Tensor> tensors;
  long double sum = 0;
  for (const Parameter& p : Parameters(rig)) {
    tensors.push_back(p.grad);
    for (const double v : p.grad.values) sum += v * v;
  }
  rig.Run(kernels::SumSquaresAll{tensors, out});
  // A device may square and add short stretches of f32 in f32.
  CHECK(std::abs(rig.Read(out)[0] / sum - 1) < 1e-6);

  const Tensor huge[] = {rig.Make({2}, DType::kF32, {0x1p100, -0x1p100})};
  rig.Run(kernels::SumSquaresAll{huge, out});
  rig.ExpectExactly(out, {0x1p201});
}

TEST_CASE("AdamW takes PyTorch's step") {
  Rig rig = Rig::Each();
  const kernels::AdamArgs args = {0.1, 0.9, 0.95, 1e-3, 1 - 0.9 * 0.9, 1 - 0.95 * 0.95};
  for (const double scale : {1.0, 0.5}) {
    const std::vector<Parameter> parameters = Parameters(rig);
    std::vector<kernels::UpdateSlot> slots;
    for (const Parameter& p : parameters) {
      slots.push_back({p.value, p.grad, p.first, p.second, p.decay});
    }
    rig.Run(kernels::AdamW{args, slots, scale == 1 ? Input{} : rig.Make({}, DType::kF64, {scale})});
    for (const Parameter& p : parameters) {
      Values value, first, second;
      for (int64_t i = 0; i < p.value.elements(); ++i) {
        const double g = p.grad[i] * scale;
        first.push_back(0.9 * p.first[i] + 0.1 * g);
        second.push_back(0.95 * p.second[i] + 0.05 * g * g);
        const double direction =
            first[i] / args.correction1 / (std::sqrt(second[i] / args.correction2) + 1e-3);
        value.push_back(p.value[i] - 0.1 * (p.decay * p.value[i] + direction));
      }
      rig.Expect(p.value, value, 1);
      rig.Expect(p.first, first, 1);
      rig.Expect(p.second, second);
    }
  }
}

TEST_CASE("SGD takes PyTorch's step, with and without momentum") {
  Rig rig = Rig::Each();
  for (const double momentum : {0.0, 0.9}) {
    const std::vector<Parameter> parameters = Parameters(rig);
    std::vector<kernels::UpdateSlot> slots;
    for (const Parameter& p : parameters) {
      slots.push_back({p.value, p.grad, momentum == 0 ? Input{} : p.first, {}, p.decay});
    }
    rig.Run(kernels::Sgd{{0.1, momentum}, slots, rig.Make({}, DType::kF64, {0.25})});
    for (const Parameter& p : parameters) {
      const int64_t n = p.value.elements();
      const Values velocity = Tabulate(n, [&](int64_t i) {
        return momentum * p.first[i] + 0.25 * p.grad[i] + p.decay * p.value[i];
      });
      rig.Expect(p.value, Tabulate(n, [&](int64_t i) { return p.value[i] - 0.1 * velocity[i]; }),
                 1);
      if (momentum != 0) rig.Expect(p.first, velocity, 1);
    }
  }
}

TEST_CASE("Adagrad takes PyTorch's step") {
  Rig rig = Rig::Each();
  const std::vector<Parameter> parameters = Parameters(rig);
  std::vector<kernels::UpdateSlot> slots;
  slots.reserve(parameters.size());
  for (const Parameter& p : parameters) slots.push_back({p.value, p.grad, p.second, {}, p.decay});
  rig.Run(kernels::Adagrad{{0.1, 1e-3, 0.5}, slots, rig.Make({}, DType::kF64, {0.25})});
  for (const Parameter& p : parameters) {
    const int64_t n = p.value.elements();
    const Values grad =
        Tabulate(n, [&](int64_t i) { return 0.25 * p.grad[i] + p.decay * p.value[i]; });
    const Values sum = Tabulate(n, [&](int64_t i) { return p.second[i] + grad[i] * grad[i]; });
    const auto value = [&](int64_t i) {
      return p.value[i] - 0.1 * grad[i] / (std::sqrt(sum[i] + 0.5) + 1e-3);
    };
    rig.Expect(p.value, Tabulate(n, value), 1);
    rig.Expect(p.second, sum, 1);
  }
}

TEST_CASE("merged rows update a shard of a table as their dense sum would") {
  Rig rig = Rig::Each();
  constexpr int64_t kFirst = 4, kRows = 11;
  for (const DType dtype : kFloats) {
    for (const auto& [count, width] :
         {std::pair<int64_t, int64_t>{0, 3}, {9, 0}, {9, 3}, {300, 70}}) {
      const DType wide = Widened(dtype);
      const Input ids = rig.Indices({count}, 20), values = rig.Random({count, width}, wide);
      Values dense(kRows * width);
      for (int64_t i = 0; i < count * width; ++i) {
        const int64_t row = static_cast<int64_t>(ids[i / width]) - kFirst;
        if (row >= 0 && row < kRows) dense[row * width + i % width] += values[i];
      }
      const Input table = rig.Random({kRows, width}, dtype),
                  other = rig.Random({kRows, width}, dtype);
      const Input sum = rig.Random({kRows, width}, wide, 1, 2);
      kernels::RowSlot slot = {
          table, {}, rig.Out({count}, DType::kI64), rig.Out({count, width}, wide), kFirst};
      rig.Run(kernels::MergeRows{ids, values, kFirst, kRows, slot.ids, slot.grad});
      rig.Run(kernels::SgdOnRows{0.5, slot, rig.Make({}, DType::kF64, {0.25})});
      rig.Expect(table, Tabulate(kRows * width, [&](int64_t i) { return table[i] - dense[i] / 8; }),
                 4);
      slot.table = other;
      slot.state = sum;
      rig.Run(kernels::AdagradOnRows{{0.1, 0, 0}, slot, {}});
      const auto stepped = [&](int64_t i) {
        return other[i] - 0.1 * dense[i] / std::sqrt(sum[i] + dense[i] * dense[i]);
      };
      rig.Expect(other, Tabulate(kRows * width, stepped), 4);
    }
  }
}

}  // namespace
}  // namespace weft::testing

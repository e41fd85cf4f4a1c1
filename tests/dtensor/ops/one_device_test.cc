// The other tests trust one device. These check it against plain loops and finite differences.

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <numeric>
#include <set>

#include "oracle.h"
#include "run_case.h"
#include "weft/dtensor/random_state.h"
#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

using Check = std::function<void(World&, const OpCase&, const Outcome&, Dice&)>;

void ForSmoothCases(DeviceKind device, const Check& check) {
  Launch({.ranks = 1, .device = device, .threads = 1}, [&](World& world) {
    Dice dice(0);
    for (int round = 0; round < SeedCount(12); ++round) {
      for (const op_table::Op* op : AllOps()) {
        const OpCase call = DrawCase(*op, Values::kSmooth, dice);
        const Outcome outcome = RunOnOneDevice(world, call);
        if (outcome.error.empty()) check(world, call, outcome, dice);
      }
    }
  });
}

void ExpectNoFault(const OpCase& call, const std::string& why) {
  if (why.empty()) return;
  const std::vector<Placements> layouts(call.inputs.size(), {Replicate()});
  Expect(false, fmt::format("{}: {}", Describe(call, DeviceMesh({{"x", 1}}), layouts), why));
}

Oracles AllOracles() {
  Oracles all = ElementwiseOracles();
  for (Oracles more : {ReductionOracles(), ShapeOracles(), NetworkOracles()}) all.merge(more);
  return all;
}

TEST_CASE("every op of the table has an oracle") {
  const Oracles oracles = AllOracles();
  for (const op_table::Op* op : AllOps()) {
    INFO(op->name() << " needs plain loops in one of tests/dtensor/ops/*_oracles.cc");
    CHECK(oracles.contains(op->name()));
  }
}

// Smooth values are all f64, and are never equal or zero. This gives the ops that care about those
// things a second call, with whole numbers or with another dtype.
std::vector<OpCase> VariantsOf(const OpCase& call, Dice& dice) {
  OpCase variant = call;
  if (call.op->name() == "to") {
    variant.settings = {fmt::format("dtype={}", kAllDTypes[dice.Below(std::size(kAllDTypes))])};
  } else if (Among(call.op->name(),
                   "eq ne lt le gt ge logical_and logical_or logical_xor logical_not any all sign "
                   "argmax argmin max min topk sort argsort prod cumprod")) {
    for (Array& input : variant.inputs) {
      for (double& value : input.values) value = std::trunc(value);
    }
  } else {
    return {call};
  }
  return {call, variant};
}

TEST_CASE("one device agrees with plain loops") {
  const Oracles oracles = AllOracles();
  std::set<std::string_view> compared;
  ForSmoothCases(EachDevice(), [&](World& world, const OpCase& smooth, const Outcome&, Dice& dice) {
    const auto oracle = oracles.find(smooth.op->name());
    if (oracle == oracles.end()) return;
    // RunCase goes back to the start of the random numbers, so a call that draws makes the first
    // draw.
    const uint64_t random_key = internal::RandomState().NextKey(world.seed());
    for (const OpCase& call : VariantsOf(smooth, dice)) {
      const Arrays actual = RunOnOneDevice(world, call).outputs;
      const Arrays expected = oracle->second({call.inputs, call.ReadSettings(), random_key});
      ExpectNoFault(call, actual.size() == expected.size() ? "" : "the outputs differ in number");
      for (size_t i = 0; i < actual.size(); ++i) {
        ExpectNoFault(call, Difference(actual[i], expected[i], 1e-12));
        if (!actual[i].values.empty()) compared.insert(call.op->name());
      }
    }
  });
  for (const op_table::Op* op : AllOps()) {
    INFO("no value of " << op->name() << " was compared with an oracle");
    CHECK(compared.contains(op->name()));
  }
}

double Dot(const Row& a, const Row& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// The number whose gradients RunCase finds, after moving one input along a direction.
double LossAfterStep(World& world, OpCase call, size_t input, const Row& direction, double step) {
  for (size_t i = 0; i < direction.size(); ++i) call.inputs[input].values[i] += step * direction[i];
  double loss = 0;
  for (const Array& output : RunOnOneDevice(world, call).outputs) {
    if (IsFloat(output.dtype))
      loss += Dot(output.values, OutputGrad(output.shape, output.dtype).values);
  }
  return loss;
}

TEST_CASE("one device's gradients agree with finite differences") {
  ForSmoothCases(
      EachDevice(), [](World& world, const OpCase& call, const Outcome& outcome, Dice& dice) {
        constexpr double kStep = 1e-7;
        for (size_t i = 0; i < call.inputs.size(); ++i) {
          const bool class_weights = call.op->name() == "cross_entropy" && i == 2;  // Constants.
          if (!IsFloat(call.inputs[i].dtype) || class_weights) continue;
          const Row direction =
              Tabulate(call.inputs[i].shape, [&](const Dims&) { return dice.Real(-1, 1); }).values;
          const double slope = (LossAfterStep(world, call, i, direction, kStep) -
                                LossAfterStep(world, call, i, direction, -kStep)) /
                               (2 * kStep);
          if (!std::isfinite(slope)) continue;  // A mean of nothing, say.
          const Array actual = {{}, DType::kF64, {Dot(outcome.grads[i].values, direction)}};
          ExpectNoFault(call, Difference(actual, {{}, DType::kF64, {slope}}, 1e-4));
        }
      });
}

}  // namespace
}  // namespace weft::testing

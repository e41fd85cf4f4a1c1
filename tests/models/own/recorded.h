#pragma once

#include <cmath>
#include <vector>

#include "weft/io/json.h"
#include "weft/tests/support/expect.h"
#include "weft/weft.h"

namespace weft::testing {

using Doubles = std::vector<double>;

// One of PyTorch's answers.
inline internal::Json Recorded(std::string_view part, std::string_view name) {
  static const internal::Json answers = internal::Json::Load("tests/models/own/answers.json");
  return answers[part][name];
}

// The numbers that the recording script calls a wave.
inline Doubles Wave(const Shape& shape, int seed) {
  Doubles values(shape.product());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = 0.5 * std::sin(0.37 * static_cast<double>(i) * static_cast<double>(i) + seed);
  }
  return values;
}

// Fills the parameters with waves, seeded by their order.
inline void FillWithWaves(World& world, nn::Module& module) {
  int seed = 0;
  for (nn::Parameter* parameter : module.Parameters()) {
    const Shape& shape = parameter->shape();
    parameter->Fill(
        Tensor::FromVector(world.device(), Wave(shape, seed++), shape).Cast(parameter->dtype()));
  }
}

// Appends a tensor's values. It is collective over the world, wherever the tensor lies.
inline void AppendValues(Doubles& values, const DTensor& tensor) {
  const DeviceMesh all({{"all", tensor.world().size()}});
  const Doubles more = tensor.Detach().Redistribute(all, {Replicate()}).ToVector<double>();
  values.insert(values.end(), more.begin(), more.end());
}

inline void ExpectNear(const Doubles& actual, const Doubles& expected, double tolerance) {
  ExpectEq(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= tolerance) continue;
    Expect(false, fmt::format("value {} is {}, not {}", i, actual[i], expected[i]));
  }
}

}  // namespace weft::testing

#pragma once

#include <functional>
#include <numeric>
#include <string_view>
#include <vector>

#include "weft/comm/launch.h"
#include "weft/dtensor/dtensor.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/expect.h"

// Tensors whose elements count up, so that one in the wrong place shows.
namespace weft::testing {

inline void OnRanks(int ranks, const std::function<void(World&)>& program) {
  Launch({.ranks = ranks, .device = testing::TestDevice(), .threads = 1, .strict = true}, program);
}

inline std::vector<double> CountFrom(double first, const Shape& shape) {
  std::vector<double> values(shape.product());
  std::iota(values.begin(), values.end(), first);
  return values;
}

inline DTensor Counting(World& world, const DeviceMesh& mesh, const Shape& shape,
                        std::string_view placements, double first = 0, DType dtype = DType::kF32) {
  const Tensor whole = Tensor::FromVector(world.device(), CountFrom(first, shape), shape);
  return DTensor::Distribute(world, whole.Cast(dtype), mesh, ParsePlacements(placements));
}

inline void ExpectCounting(const DTensor& tensor, double first = 0) {
  Expect(tensor.ToVector<double>() == CountFrom(first, tensor.shape()),
         fmt::format("{} does not count from {}", tensor.spec(), first));
}

}  // namespace weft::testing

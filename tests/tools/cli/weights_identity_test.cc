#include "weft/models/weights_identity.h"

#include <catch2/catch_test_macros.hpp>
#include <vector>

#include "weft/io/safetensors.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

using internal::WeightsIdentity;

constexpr int64_t kElements = 100'000;

// A new folder with one tensor of ones, but for a two at `changed`.
internal::SafetensorsFolder Weights(int64_t changed = -1, const Shape& shape = {kElements}) {
  std::vector<float> values(kElements, 1);
  if (changed >= 0) values[changed] = 2;
  const std::string folder = ScratchFolder();
  internal::SafetensorsWriter file(folder + "/model.safetensors", {{"w", DType::kF32, shape}});
  file.Append("w", values.data(), kElements * sizeof(float));
  file.Commit();
  return internal::SafetensorsFolder(folder);
}

TEST_CASE("small weights are told apart by any one element, and not by their path") {
  const std::string plain = WeightsIdentity(Weights());
  CHECK(WeightsIdentity(Weights()) == plain);
  CHECK(WeightsIdentity(Weights(20'001)) != plain);
  CHECK(WeightsIdentity(Weights(-1, {100, 1000})) != plain);
}

TEST_CASE("large weights are sampled from the start to the end of each tensor") {
  const std::string plain = WeightsIdentity(Weights(), 0);
  CHECK(WeightsIdentity(Weights(20'001), 0) == plain);
  for (const int64_t changed : {int64_t{0}, kElements / 3, kElements - 1}) {
    CHECK(WeightsIdentity(Weights(changed), 0) != plain);
  }
}

}  // namespace
}  // namespace weft::testing

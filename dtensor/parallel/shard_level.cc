#include "weft/dtensor/parallel/shard_level.h"

#include <absl/strings/match.h>
#include <fmt/ranges.h>

#include <array>

#include "weft/base/error.h"

namespace weft {
namespace {

constexpr std::array<std::string_view, 3> kLevelNames = {"optimizer", "gradients", "parameters"};

}  // namespace

std::string_view format_as(ShardLevel level) { return kLevelNames[static_cast<size_t>(level)]; }

ShardLevel ParseShardLevel(std::string_view name) {
  for (size_t i = 0; i < kLevelNames.size(); ++i) {
    if (absl::EqualsIgnoreCase(name, kLevelNames[i])) return static_cast<ShardLevel>(i);
  }
  Fail("{:?} is not a sharding level; they are {}", name,
       fmt::to_string(fmt::join(kLevelNames, ", ")));
}

}  // namespace weft

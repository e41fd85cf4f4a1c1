#include "weft/models/job/axis_role.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <vector>

namespace weft {
namespace {

// In the order of AxisRole.
constexpr std::array<std::string_view, 6> kAxisNames = {"pp", "dp", "fsdp", "ep", "cp", "tp"};

}  // namespace

std::string_view format_as(AxisRole role) { return kAxisNames[static_cast<size_t>(role)]; }

std::optional<AxisRole> RoleOfAxis(std::string_view name) {
  const auto* found = std::ranges::find(kAxisNames, name);
  if (found == kAxisNames.end()) return std::nullopt;
  return static_cast<AxisRole>(found - kAxisNames.begin());
}

bool SplitsRows(AxisRole role) {
  return role == AxisRole::kData || role == AxisRole::kFullySharded || role == AxisRole::kExpert;
}

std::string AxisRoleNames() {
  return fmt::format("{} and {}", fmt::join(kAxisNames.begin(), kAxisNames.end() - 1, ", "),
                     kAxisNames.back());
}

DeviceMesh MeshOfRoles(std::initializer_list<std::pair<AxisRole, int>> sizes) {
  std::vector<MeshAxis> axes;
  for (const auto& [role, size] : sizes) {
    if (size != 1) axes.push_back({std::string(format_as(role)), size});
  }
  if (axes.empty()) axes.push_back({std::string(format_as(AxisRole::kData)), 1});
  return DeviceMesh(axes);
}

}  // namespace weft

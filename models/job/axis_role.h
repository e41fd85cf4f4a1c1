#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "weft/mesh/device_mesh.h"

namespace weft {

// What a job does with an axis of its mesh. The axis's name says which role it has.
enum class AxisRole : uint8_t {
  kPipeline,      // "pp" holds different stages.
  kData,          // "dp" splits the rows of a batch.
  kFullySharded,  // "fsdp" splits the rows and the stored parameters.
  kExpert,        // "ep" splits the rows and the experts.
  kContext,       // "cp" splits the positions of each row.
  kTensor,        // "tp" splits each layer.
};

// The name of the axis with this role.
std::string_view format_as(AxisRole role);
// Empty if no role has this name.
std::optional<AxisRole> RoleOfAxis(std::string_view name);
// Whether the ranks along the axis work on different rows of a batch.
bool SplitsRows(AxisRole role);
// All the names, for a message.
std::string AxisRoleNames();

// A mesh with these axes in this order. Those of size 1 are left out, unless no other remains.
DeviceMesh MeshOfRoles(std::initializer_list<std::pair<AxisRole, int>> sizes);

}  // namespace weft

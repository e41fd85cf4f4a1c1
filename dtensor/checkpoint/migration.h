#pragma once

#include <optional>
#include <string>

#include "weft/dtensor/checkpoint/manifest.h"

namespace weft::internal {

// The name under which a checkpoint holds the tensor that is called `name` today. There is none if
// the checkpoint's version did not save that tensor, which then keeps the value that it has.
std::optional<std::string> StoredName(const Manifest& manifest, const std::string& name);

}  // namespace weft::internal

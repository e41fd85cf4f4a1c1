#pragma once

#include "weft/comm/launch.h"

namespace weft::internal {

// Throws if a launcher that weft cannot join has started several processes. Each would run the
// whole job, and write the same files.
void RefuseForeignLauncher(const ProcessInfo& process);

}  // namespace weft::internal

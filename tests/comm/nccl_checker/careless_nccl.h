#pragma once

#include "weft/comm/nccl/nccl_api.h"

namespace weft::testing {

// NCCL at its worst: every call ends at once, whatever the other members do, and moves no data.
const internal::NcclApi& CarelessNccl();

}  // namespace weft::testing

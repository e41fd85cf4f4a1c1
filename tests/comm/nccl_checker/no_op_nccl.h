#pragma once

#include "weft/comm/nccl/nccl_api.h"

namespace weft::testing {

// Returns a fake NCCL in which every call ends at once, whatever the other members do, and moves no
// data.
const internal::NcclApi& NoOpNccl();

}  // namespace weft::testing

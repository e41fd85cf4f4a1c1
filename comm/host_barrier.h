#pragma once

#include <span>

#include "weft/comm/host_channel.h"

namespace weft::internal {

// Returns once all of `ranks`, of which the caller is `rank`, have called it with this tag.
void HostBarrier(HostChannel& host, std::span<const int> ranks, int rank, std::string_view tag);

// Runs a barrier before a communicator of `ranks` is made. MPI and NCCL would wait for an absent
// member without saying who it is.
void AwaitMembers(HostChannel& host, std::span<const int> ranks, int rank);

}  // namespace weft::internal

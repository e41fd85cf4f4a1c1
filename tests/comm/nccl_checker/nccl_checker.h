#pragma once

#include <string_view>

#include "weft/comm/launch.h"

namespace weft::testing {

// Launch on threads, with CPU tensors carried by the NCCL back end. In NCCL's place stands a model
// of its documented rules: breaking one fails the launch, and what would hang is a deadlock.
void LaunchOnNcclChecker(const LaunchOptions& options, const std::function<void(World&)>& program);

// These are called on a rank of such a launch.

// How often it has called an NCCL function that moves data, such as "AllReduce" or "Send".
int NcclCallCount(std::string_view function);
// Sets the version that NCCL reports, and whether aborts in one group then begin together.
void SetNcclVersion(int version, bool groups_aborts);
// Gives its communicators an asynchronous error, and stops its traffic.
void BreakNcclNetwork();

}  // namespace weft::testing

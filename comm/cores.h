#pragma once

#include <string>

namespace weft::internal {

// Returns how many cores a rank may keep busy, when `sharers` ranks run on this process's affinity
// mask and `neighbours` ranks under its cgroup's quota. Returns 0 if there are fewer cores than
// ranks.
int CoresPerRank(int sharers, int neighbours);

// Returns the tightest CPU quota, in cores rounded up, of the cgroup `path` under the mount `root`
// and of its ancestors. Returns 0 if there is no quota.
int QuotaCores(const std::string& root, std::string path);

}  // namespace weft::internal

#include "weft/kernels/cpu/memory_limit.h"

#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace weft::kernels {
namespace {

// The lowest limit on the way from `group` up to the root of its hierarchy.
int64_t GroupLimit(const std::string& mount, std::string group, const std::string& file) {
  int64_t lowest = INT64_MAX;
  while (true) {
    // A group without a limit says "max".
    if (int64_t limit = 0; std::ifstream(mount + group + "/" + file) >> limit) {
      lowest = std::min(lowest, limit);
    }
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return lowest;
    group.resize(slash);
  }
}

}  // namespace

int64_t MemoryLimit() {
  int64_t limit = INT64_MAX;
  if (struct sysinfo machine = {}; sysinfo(&machine) == 0) {
    limit = static_cast<int64_t>((machine.totalram + machine.totalswap) * machine.mem_unit);
  }
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controller, group; std::getline(groups, id, ':') &&
                                          std::getline(groups, controller, ':') &&
                                          std::getline(groups, group);) {
    if (controller.empty()) {
      limit = std::min(limit, GroupLimit("/sys/fs/cgroup", group, "memory.max"));
    } else if (controller == "memory") {
      limit = std::min(limit, GroupLimit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
  }
  return limit;
}

int64_t ResidentBytes() {
  int64_t mapped = 0, resident = 0, file_backed = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> file_backed;
  return (resident - file_backed) * sysconf(_SC_PAGESIZE);
}

}  // namespace weft::kernels

#include "weft/comm/launch.h"

#include "weft/base/error.h"
#include "weft/comm/mpi/launch_processes.h"
#include "weft/comm/this_process.h"
#include "weft/comm/threads/launch_threads.h"

namespace weft {

void Launch(const LaunchOptions& options, const std::function<void(World&)>& program) {
  if (options.ranks < 0) Fail("cannot launch {} ranks", options.ranks);
  if (options.threads < 0) Fail("a rank cannot have {} threads", options.threads);
  if (!(options.timeout_seconds > 0)) {
    Fail("the timeout must be a positive number of seconds, not {}", options.timeout_seconds);
  }
  const ProcessInfo process = ThisProcess();
  if (options.mpi_comm == nullptr) internal::RefuseForeignLauncher(process);
  if (options.mpi_comm != nullptr || process.launched) {
    internal::LaunchProcesses(options, program);
  } else {
    internal::LaunchThreads(options, program);
  }
}

}  // namespace weft

#include "weft/comm/launch.h"

#include <absl/strings/numbers.h>

#include <cstdlib>

#include "weft/base/error.h"
#include "weft/comm/mpi/launch_processes.h"
#include "weft/comm/threads/launch_threads.h"

namespace weft {
namespace {

// The variables through which a launcher tells a process its place. Some give no count.
struct LauncherVariables {
  const char *launcher, *rank, *count;
};

// Launchers whose processes Open MPI cannot join. Hydra's PMI_RANK and Slurm's variables are not
// here, since it can join some of those: Session compares the counts.
constexpr LauncherVariables kForeignLaunchers[] = {
    {"torchrun or a launcher like it", "RANK", "WORLD_SIZE"},
    {"MVAPICH's launcher", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {"MVAPICH's launcher", "MPIRUN_RANK", "MPIRUN_NPROCS"},
    {"horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE"},
    {"jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
    {"Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
    {"MPICH's launcher", "PMI_ID", nullptr},
    {"a PMIx launcher", "PMIX_RANK", nullptr},
    {"Cray's launcher", "PALS_RANKID", nullptr},
    {"Cray's launcher", "ALPS_APP_PE", nullptr},
};

// -1 if it is not set, or is not a number.
int NumberIn(const char* variable) {
  const char* text = variable != nullptr ? std::getenv(variable) : nullptr;
  int number = 0;
  return text != nullptr && absl::SimpleAtoi(text, &number) ? number : -1;
}

// Each process of such a launcher would run the whole job, and write the same files.
void RefuseForeignLauncher(const ProcessInfo& process) {
  for (const auto& [launcher, rank_variable, count_variable] : kForeignLaunchers) {
    const int rank = NumberIn(rank_variable), count = NumberIn(count_variable);
    if (count_variable != nullptr ? rank < 0 || count < 2 : rank < 1) continue;
    // Scripts often set such variables under mpirun or srun. But torchrun may also stand between
    // those and this process, and start several processes for each of theirs.
    const bool multiplied =
        std::getenv("TORCHELASTIC_RUN_ID") != nullptr && NumberIn("LOCAL_WORLD_SIZE") > 1;
    if (process.launched && !multiplied) return;
    Fail(
        "this process is one of several that {} started ({}={}{}), which weft cannot join; use "
        "Open MPI's mpirun or srun --mpi=pmix instead, or unset {} if each process is meant to run "
        "a job of its own",
        launcher, rank_variable, rank,
        count_variable != nullptr ? fmt::format(", {}={}", count_variable, count) : "",
        rank_variable);
  }
}

}  // namespace

void Launch(const LaunchOptions& options, const std::function<void(World&)>& program) {
  if (options.ranks < 0) Fail("cannot launch {} ranks", options.ranks);
  if (options.threads < 0) Fail("a rank cannot have {} threads", options.threads);
  if (!(options.timeout_seconds > 0)) {
    Fail("the timeout must be a positive number of seconds, not {}", options.timeout_seconds);
  }
  const ProcessInfo process = ThisProcess();
  if (options.mpi_comm == nullptr) RefuseForeignLauncher(process);
  if (options.mpi_comm != nullptr || process.launched) {
    internal::LaunchProcesses(options, program);
  } else {
    internal::LaunchThreads(options, program);
  }
}

}  // namespace weft

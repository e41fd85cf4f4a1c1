#include "weft/comm/this_process.h"

#include <absl/strings/numbers.h>

#include <cstdlib>
#include <optional>

#include "weft/base/error.h"

namespace weft {
namespace {

// The variables through which a launcher tells a process its place. Some give no count.
struct LauncherVariables {
  const char *launcher, *rank, *count;
};

// Launchers whose processes Open MPI cannot join. Hydra's PMI_RANK and Slurm's variables are not
// here, since it can join some of those: MpiSession compares the counts.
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

bool IsSet(const char* name) { return std::getenv(name) != nullptr; }

// -1 if it is not set, or is not a number.
int NumberIn(const char* variable) {
  const char* text = variable != nullptr ? std::getenv(variable) : nullptr;
  int number = 0;
  return text != nullptr && absl::SimpleAtoi(text, &number) ? number : -1;
}

std::optional<ProcessInfo> FromVariables(const char* rank_name, const char* count_name) {
  const ProcessInfo info = {NumberIn(rank_name), NumberIn(count_name), /*launched=*/true};
  return info.rank >= 0 && info.rank < info.count ? std::optional(info) : std::nullopt;
}

std::optional<ProcessInfo> FromSlurm() {
  // A batch script sees the job's task count, but is itself one process.
  if (IsSet("SLURM_JOB_ID") && !IsSet("SLURM_STEP_ID")) return std::nullopt;
  return FromVariables("SLURM_PROCID",
                       IsSet("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS");
}

}  // namespace

ProcessInfo ThisProcess() {
  if (const auto info = FromVariables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")) return *info;
  // One task of these, such as a shell under srun, is an ordinary process that may run threads.
  for (const auto& info : {FromSlurm(), FromVariables("PMI_RANK", "PMI_SIZE")}) {
    if (info && info->count > 1) return *info;
  }
  return {};
}

void internal::RefuseForeignLauncher(const ProcessInfo& process) {
  for (const auto& [launcher, rank_variable, count_variable] : kForeignLaunchers) {
    const int rank = NumberIn(rank_variable), count = NumberIn(count_variable);
    if (count_variable != nullptr ? rank < 0 || count < 2 : rank < 1) continue;
    // Scripts often set such variables under mpirun or srun. But torchrun may also stand between
    // those and this process, and start several processes for each of theirs.
    const bool multiplied = IsSet("TORCHELASTIC_RUN_ID") && NumberIn("LOCAL_WORLD_SIZE") > 1;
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

}  // namespace weft

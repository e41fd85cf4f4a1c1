#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "weft/kernels/cuda_device.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/run_command.h"

namespace weft::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr const char* kScenarios = "tests/comm/mpi/scenarios";

CommandResult RunProcesses(int count, const std::string& scenario) {
  std::vector<std::string> command = Mpirun(count);
  command.insert(command.end(), {kScenarios, scenario});
  return RunCommand(command);
}

void CheckOk(const CommandResult& result) {
  INFO(result.err);
  CHECK(result.status == 0);
  CHECK(result.out == "ok\n");
}

TEST_CASE("processes conform") { CheckOk(RunProcesses(GENERATE(2, 4), "conformance")); }

TEST_CASE("processes with a GPU each conform") {
  const GpuInventory gpus = FindGpus();
  if (gpus.names.empty()) SkipUnlessRequired("WEFT_REQUIRE_GPU", gpus.why_none);
  if (gpus.names.size() < 2) SKIP("there is only one GPU");
  CheckOk(RunProcesses(static_cast<int>(gpus.names.size()), "cuda"));
}

TEST_CASE("processes that NCCL takes for two hosts conform on one GPU") {
  const GpuInventory gpus = FindGpus();
  if (gpus.names.empty()) SkipUnlessRequired("WEFT_REQUIRE_GPU", gpus.why_none);
  std::vector<std::string> command = Mpirun(1);
  command.insert(command.end(), {"env", "NCCL_HOSTID=a", kScenarios, "cuda", ":", "-n", "1", "env",
                                 "NCCL_HOSTID=b", kScenarios, "cuda"});
  CheckOk(RunCommand(command,
                     {"CUDA_VISIBLE_DEVICES=0", "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1"}));
}

TEST_CASE("every fault ends all processes with its cause") {
  CheckOk(RunProcesses(GENERATE(2, 3, 8), "faults"));
}

TEST_CASE("no process gets past a mismatch that NCCL would finish") {
  CheckOk(RunProcesses(GENERATE(2, 3), "nccl faults"));
}

TEST_CASE("a read gives no value after a mismatch, and needs no other process") {
  CheckOk(RunProcesses(2, "reads"));
}

TEST_CASE("a job goes on after a suspension that is longer than its timeout") {
  CheckOk(RunProcesses(2, "suspended"));
  CheckOk(RunCommand({kScenarios, "suspended"}));
}

TEST_CASE("a process that stalls before MPI starts ends the others") {
  const CommandResult result = RunProcesses(2, "stall before MPI");
  CHECK(result.status == 1);
  CHECK_THAT(result.err, ContainsSubstring("timed out after 5 s: rank 0 waits in MPI_Init"));
}

TEST_CASE("a launcher that cannot be joined is refused") {
  using Variables = std::vector<std::string>;
  const Variables variables = GENERATE(
      Variables{"RANK=0", "WORLD_SIZE=2"}, Variables{"PMIX_RANK=1"},
      Variables{"MV2_COMM_WORLD_RANK=3", "MV2_COMM_WORLD_SIZE=4"},
      Variables{"SLURM_JOB_ID=7", "SLURM_PROCID=0", "SLURM_NTASKS=4", "RANK=1", "WORLD_SIZE=2"},
      Variables{"SLURM_JOB_ID=7", "SLURM_STEP_ID=0", "SLURM_PROCID=0", "SLURM_NTASKS=2", "RANK=1",
                "WORLD_SIZE=16", "LOCAL_WORLD_SIZE=8", "TORCHELASTIC_RUN_ID=none"});
  CAPTURE(variables);
  CHECK_THAT(RunCommand({kScenarios, "any"}, variables).err,
             ContainsSubstring("cannot join") && ContainsSubstring("mpirun or srun"));
}

TEST_CASE("another launcher's variables are harmless for one process, and under mpirun") {
  CheckOk(RunCommand({kScenarios, "three"}, {"RANK=0", "WORLD_SIZE=1", "PMIX_RANK=0"}));
  CheckOk(RunCommand({kScenarios, "three"}, {"WORLD_SIZE=16"}));
  std::vector<std::string> command = Mpirun(2);
  command.insert(command.end(), {kScenarios, "any"});
  CheckOk(RunCommand(command, {"RANK=0", "WORLD_SIZE=2"}));
}

TEST_CASE("processes agree on how a launch ends") { CheckOk(RunProcesses(2, "endings")); }

TEST_CASE("a process that stalls for good is named once, and the job is ended") {
  const int stalled = GENERATE(0, 1);
  const CommandResult result = RunProcesses(3, "stall" + std::to_string(stalled));
  CHECK(result.status == 1);
  CHECK_THAT(result.err, ContainsSubstring("timed out after 3 s") &&
                             ContainsSubstring("all_reduce(sum, f32[4]) #2") &&
                             ContainsSubstring("rank " + std::to_string(stalled) + ": no answer"));
  CHECK(result.err.find("timed out") == result.err.rfind("timed out"));
}

TEST_CASE("a killed process ends the others") {
  const CommandResult result = RunProcesses(3, "killed");
  CHECK(result.status != 0);
  // The launcher says this. The survivors' report is there only if they get to run in time.
  CHECK_THAT(result.err, ContainsSubstring("rank 1"));
}

TEST_CASE("a launch may run on the caller's own communicator") { CheckOk(RunProcesses(3, "own")); }

TEST_CASE("a mesh that does not match the process count is refused with both numbers") {
  CHECK_THAT(RunProcesses(2, "three").err,
             ContainsSubstring("the mesh has 3 ranks, but there are 2 processes"));
}

TEST_CASE("a launcher whose count MPI does not share is refused with both numbers") {
  const CommandResult result =
      RunCommand({kScenarios, "any"}, {"SLURM_PROCID=0", "SLURM_NTASKS=4", "OMPI_MCA_btl=self",
                                       "OMPI_MCA_pml=ob1", "LSAN_OPTIONS=detect_leaks=0"});
  CHECK_THAT(result.err, ContainsSubstring("started 4 processes, but MPI sees 1"));
}

TEST_CASE("without a launcher MPI is not initialised") {
  CheckOk(RunCommand({kScenarios, "three"}));
  // A batch script is not a task.
  CheckOk(
      RunCommand({kScenarios, "three"}, {"SLURM_JOB_ID=7", "SLURM_PROCID=0", "SLURM_NTASKS=4"}));
}

}  // namespace
}  // namespace weft::testing

#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "weft/comm/world.h"

namespace weft {

class Trace;

// The most ranks that one process runs as threads.
inline constexpr int kMaxThreadRanks = 1024;

struct LaunchOptions {
  // Under mpirun or srun this must be the number of processes. 0 means that number, or else 1.
  int ranks = 0;
  DeviceKind device = DeviceKind::kCpu;
  // CPU threads for each rank's kernels. 0 divides the cores among the ranks on this host.
  int threads = 0;
  uint64_t seed = 0;
  // The longest that any rank waits for another.
  double timeout_seconds = 600;
  // Thread ranks keep to NCCL's rules, so that a program that would hang on GPUs fails here.
  bool strict = false;
  bool allow_tf32 = false;
  // Exact mode: every mesh computes the same bits, at several times the cost. See docs/exact.md.
  bool exact = false;
  // If set, receives what the ranks did. Between processes, rank 0's receives all of them.
  Trace* trace = nullptr;
  // A cudaStream_t of the caller's on which the rank computes, so for one rank in each process.
  // weft does not destroy it. Null is CUDA's default stream.
  std::optional<void*> cuda_stream;
  // The address of an MPI_Comm of the caller's, whose processes become the ranks. weft works on a
  // duplicate, and neither frees it nor finalises MPI.
  const void* mpi_comm = nullptr;
};

// Runs `program` on every rank: as threads, or as the processes that mpirun or srun started. A
// failure on one rank ends all of them; among threads, Launch then rethrows the first cause, and a
// weft::Error's message names the rank unless all ranks threw it.
void Launch(const LaunchOptions& options, const std::function<void(World&)>& program);

// This process's place among those that mpirun or srun started; {0, 1, false} without a launcher.
struct ProcessInfo {
  int rank = 0;
  int count = 1;
  bool launched = false;
};
ProcessInfo ThisProcess();

}  // namespace weft

#include "weft/comm/mpi/mpi_session.h"

#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "weft/comm/check/report.h"
#include "weft/comm/cores.h"
#include "weft/comm/mpi/watchdog.h"
#include "weft/comm/rank_list.h"
#include "weft/comm/stopwatch.h"

namespace weft::internal {
namespace {

// MPI_Finalize waits for the other processes, so one that fails must leave without it. It has no
// deadline: the job is over, and another process may still be writing its results.
void FinalizeAfterSuccess(int status, void*) {
  int finalized = 0;
  Mpi().Finalized(&finalized);
  if (status == 0 && finalized == 0) Mpi().Finalize();
}

void Initialize(const LaunchOptions& options) {
  int initialized = 0, finalized = 0;
  Mpi().Initialized(&initialized);
  Mpi().Finalized(&finalized);
  if (finalized != 0) Fail("cannot launch: MPI has been finalised");
  if (initialized != 0) return;
  if (options.mpi_comm != nullptr) Fail("an MPI_Comm was given, but MPI is not initialised");
  const Watchdog watchdog(ThisProcess().rank, "MPI_Init for a process that has not started MPI",
                          options.timeout_seconds);
  // A higher level of thread support would cost locks, and only the thread in Launch calls MPI.
  int provided = 0;
  CheckMpi(Mpi().Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided),
           "MPI_Init_thread");
  if (provided < MPI_THREAD_FUNNELED) FailRun("this MPI does not allow a process to have threads");
  on_exit(FinalizeAfterSuccess, nullptr);
}

}  // namespace

MpiSession::MpiSession(const LaunchOptions& options)
    : timeout_seconds_(options.timeout_seconds),
      parent_(options.mpi_comm != nullptr ? *static_cast<const MPI_Comm*>(options.mpi_comm)
                                          : Mpi().comm_world) {
  Initialize(options);
  if (parent_ == Mpi().comm_null) Fail("cannot launch on MPI_COMM_NULL");
  CheckMpi(Mpi().Comm_rank(parent_, &rank_), "MPI_Comm_rank");
  CheckMpi(Mpi().Comm_size(parent_, &size_), "MPI_Comm_size");
  if (options.mpi_comm == nullptr && ThisProcess().count != size_) {
    Fail(
        "the launcher started {} processes, but MPI sees {}; use Open MPI's mpirun, or srun "
        "--mpi=pmix",
        ThisProcess().count, size_);
  }
  if (options.ranks != 0 && options.ranks != size_) {
    Fail("the mesh has {} ranks, but there {} {} process{}", options.ranks,
         size_ == 1 ? "is" : "are", size_, size_ == 1 ? "" : "es");
  }
  Duplicate();
  ShareHost(options.threads);

  int* largest = nullptr;
  int found = 0;
  Mpi().Comm_get_attr(Mpi().comm_world, MPI_TAG_UB, static_cast<void*>(&largest), &found);
  if (found != 0) largest_tag_ = *largest;
}

MpiSession::~MpiSession() {
  for (MPI_Comm& comm : owned_) Mpi().Comm_free(&comm);
}

void MpiSession::Duplicate() {
  MPI_Request request = Mpi().request_null;
  CheckMpi(Mpi().Comm_idup(parent_, &comm_, &request), "MPI_Comm_idup");
  DeadlineClock waited;
  for (int done = 0; done == 0; Backoff(waited.seconds())) {
    CheckMpi(Mpi().Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Comm_idup");
    if (done == 0 && waited.seconds() > timeout_seconds_) {
      EndJob({Error::Kind::kRunFailed,
              TimeoutHeadline(rank_, {"Launch, which another process has not called"},
                              timeout_seconds_)});
    }
  }
  owned_.push_back(comm_);
  CheckMpi(Mpi().Comm_set_errhandler(comm_, Mpi().errors_return), "MPI_Comm_set_errhandler");
}

// A launcher may have bound each process to cores of its own, or none.
void MpiSession::ShareHost(int threads) {
  const Watchdog watchdog(rank_, "the start of Launch for a process that has stalled there",
                          timeout_seconds_);
  MPI_Comm host = Mpi().comm_null;
  CheckMpi(Mpi().Comm_split_type(comm_, MPI_COMM_TYPE_SHARED, rank_, Mpi().info_null, &host),
           "MPI_Comm_split_type");
  owned_.push_back(host);
  int neighbours = 1;
  Mpi().Comm_rank(host, &resources_.local_rank);
  Mpi().Comm_size(host, &neighbours);

  cpu_set_t own = {};
  sched_getaffinity(0, sizeof own, &own);
  std::vector<cpu_set_t> masks(neighbours);
  CheckMpi(
      Mpi().Allgather(&own, sizeof own, Mpi().byte, masks.data(), sizeof own, Mpi().byte, host),
      "MPI_Allgather");
  int sharers = 0;
  for (cpu_set_t& mask : masks) {
    CPU_AND(&mask, &mask, &own);
    sharers += CPU_COUNT(&mask) > 0 ? 1 : 0;
  }
  const int cores = CoresPerRank(sharers > 0 ? sharers : neighbours, neighbours);
  oversubscribed_ = cores == 0;
  resources_.threads = threads > 0 ? threads : std::max(cores, 1);
}

MPI_Comm MpiSession::MakeGroup(std::span<const int> ranks) {
  const Watchdog watchdog(rank_, "MPI_Comm_create_group of " + FormatRanks(ranks),
                          timeout_seconds_);
  MPI_Group all = nullptr, members = nullptr;
  MPI_Comm group = Mpi().comm_null;
  CheckMpi(Mpi().Comm_group(comm_, &all), "MPI_Comm_group");
  CheckMpi(Mpi().Group_incl(all, static_cast<int>(ranks.size()), ranks.data(), &members),
           "MPI_Group_incl");
  const int code = Mpi().Comm_create_group(comm_, members, kGroupTag, &group);
  Mpi().Group_free(&members);
  Mpi().Group_free(&all);
  CheckMpi(code, "MPI_Comm_create_group");
  owned_.push_back(group);
  CheckMpi(Mpi().Comm_set_errhandler(group, Mpi().errors_return), "MPI_Comm_set_errhandler");
  return group;
}

void MpiSession::EndJob(const Error& error) const {
  std::fprintf(stderr, "weft: %s\n", error.what());
  std::fflush(nullptr);
  const int status = error.kind() == Error::Kind::kBadInput ? 2 : 1;
  Mpi().Abort(parent_, status);
  std::_Exit(status);
}

}  // namespace weft::internal

#pragma once

#include <string>

#include "weft/base/error.h"
#include "weft/comm/mpi/mpi_api.h"
#include "weft/comm/run_rank.h"

namespace weft::internal {

// Tags on the session's communicator. Open MPI makes groups with ordinary messages.
inline constexpr int kLinkTag = 0, kGroupTag = 1;

// This process's place in one launch over MPI.
class Session {
 public:
  // Initialises MPI if nobody has, and then finalises it when the process exits with status 0.
  // Collective over the processes.
  explicit Session(const LaunchOptions& options);
  Session(const Session&) = delete;
  ~Session();

  // A duplicate that only this launch uses.
  MPI_Comm comm() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  int largest_tag() const { return largest_tag_; }
  RankResources resources() const { return resources_; }
  // Whether the ranks on this host have fewer cores than one each.
  bool crowded() const { return crowded_; }

  // A communicator of `ranks`, in that order, that lasts as long as the session. Blocks until all
  // of them have called.
  MPI_Comm MakeGroup(std::span<const int> ranks);
  // After a failure messages may be left in the communicators, so they must never be reused.
  void KeepCommunicators() { owned_.clear(); }

  // Prints `error` and ends all processes, for when some cannot be made to throw it.
  [[noreturn]] void EndJob(const Error& error) const;

 private:
  void Duplicate();
  void ShareHost(int threads);

  double timeout_seconds_;
  MPI_Comm parent_, comm_ = Mpi().comm_null;
  std::vector<MPI_Comm> owned_;
  int rank_ = 0, size_ = 1, largest_tag_ = 32767;
  RankResources resources_;
  bool crowded_ = false;
};

}  // namespace weft::internal

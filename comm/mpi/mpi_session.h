#pragma once

#include <string>

#include "weft/base/error.h"
#include "weft/comm/mpi/mpi_api.h"
#include "weft/comm/run_rank.h"

namespace weft::internal {

// The session's communicator uses these tags. Open MPI makes groups with ordinary messages, so that
// needs a tag too.
inline constexpr int kControlTag = 0, kGroupTag = 1;

// Holds this process's MPI state for one launch.
class MpiSession {
 public:
  // Initialises MPI if nobody has, and in that case finalises it when the process exits with status
  // 0. Collective: every process must call it.
  explicit MpiSession(const LaunchOptions& options);
  MpiSession(const MpiSession&) = delete;
  ~MpiSession();

  // Returns a duplicate communicator that only this launch uses.
  MPI_Comm comm() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  int largest_tag() const { return largest_tag_; }
  RankResources resources() const { return resources_; }
  // Returns whether this host has more ranks than cores.
  bool oversubscribed() const { return oversubscribed_; }

  // Returns a communicator of `ranks`, in that order, that lasts as long as the session. Blocks
  // until all of them have called it.
  MPI_Comm MakeGroup(std::span<const int> ranks);
  // After a failure messages may be left in the communicators, so they must never be reused.
  void KeepCommunicators() { owned_.clear(); }

  // Prints `error` and ends all processes. It is the last resort when some cannot be made to throw.
  [[noreturn]] void EndJob(const Error& error) const;

 private:
  void Duplicate();
  void ShareHost(int threads);

  double timeout_seconds_;
  MPI_Comm parent_, comm_ = Mpi().comm_null;
  std::vector<MPI_Comm> owned_;
  int rank_ = 0, size_ = 1, largest_tag_ = 32767;
  RankResources resources_;
  bool oversubscribed_ = false;
};

}  // namespace weft::internal

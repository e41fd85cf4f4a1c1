#pragma once

#include <deque>
#include <string>
#include <vector>

#include "weft/comm/nccl/nccl_api.h"

namespace weft::testing {

// The world ranks of one communicator; -1 for those that have not joined.
using Clique = std::vector<int>;

// One NCCL call that moves data.
struct NcclOperation {
  std::string_view function;
  const Clique* clique = nullptr;
  int index = 0;
  int peer = 0;  // In a broadcast, this is the root.
  size_t count = 0;
  internal::NcclType type = internal::NcclType::kU8;
  internal::NcclOp op = internal::NcclOp::kSum;
  const void* in = nullptr;
  void* out = nullptr;
  size_t in_bytes = 0;

  std::string input, output;  // Copies of the bytes, so that ranks never touch each other's memory.
  bool done = false;
};

size_t SizeOf(internal::NcclType type);

// The calls between ncclGroupStart and ncclGroupEnd.
using NcclGroup = std::vector<NcclOperation>;

// Simulates the communication streams of all ranks. Only the group at the head of a stream makes
// progress, and nothing is buffered. It is not thread-safe.
class SimulatedStreams {
 public:
  explicit SimulatedStreams(int ranks) : streams_(ranks) {}

  // Adds a group and does all that can then be done. Throws if calls that meet disagree.
  void Enqueue(int rank, NcclGroup group);

  // These count groups.
  int64_t enqueued(int rank) const { return streams_[rank].enqueued; }
  int64_t finished(int rank) const { return enqueued(rank) - std::ssize(streams_[rank].running); }
  // Returns the finished groups among the first `count` that have not been taken yet.
  std::vector<NcclGroup> TakeFinished(int rank, int64_t count);
  // Whether the stream has an unfinished call of this communicator.
  bool IsRunning(int rank, const Clique* clique) const;
  // Returns the ranks that the head of the stream waits for.
  std::vector<int> Absent(int rank);

 private:
  struct Stream {
    std::deque<NcclGroup> running, finished;
    int64_t enqueued = 0, taken = 0;
  };

  NcclOperation* Counterpart(const NcclOperation& operation, int member);
  bool TryToRun(NcclOperation& operation);
  bool Advance(Stream& stream);

  std::vector<Stream> streams_;
};

}  // namespace weft::testing

#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <utility>

#include "weft/pipeline/stage_list.h"

namespace weft::internal {

// What one stage tells another about the tensors that it is about to send.
struct StageMetadata {
  Signature values;  // All on the sending stage's mesh.
  // The next three are for forward hops. The count lets ranks that disagree on it fail at once.
  int microbatches = 0;
  int64_t first_row = 0, rows = 0;
  // RandomState's counts, so that a later stage goes on counting where an earlier one stopped.
  std::unordered_map<uint64_t, uint64_t> draws_by_path;
  // These go from the last stage to the others that have losses. See BatchLoss.
  std::vector<double> shares;
  bool weighed_by_rows = false;
};

// Carries metadata between stages over the host channel. Each rank hears from the rank at its own
// position in the other mesh, modulo that mesh's size. Specs travel only when they have changed.
class StageMetadataChannel {
 public:
  // This is the key of a message that belongs to no microbatch.
  static constexpr int kUnnumbered = -1;

  explicit StageMetadataChannel(const StageList& stages) : stages_(stages) {}

  // Every rank of stage `from` calls Send, which never waits, and every rank of `to` calls Receive.
  // Messages with different keys may be received in any order.
  void Send(int from, int to, int key, const StageMetadata& metadata);
  StageMetadata Receive(int from, int to, int key);

  // Returns what the ranks of stage `from` pass as `values`. It is collective over all stages.
  Signature Publish(int from, const Signature& values);

 private:
  // The state of one direction between two stages. `early` holds messages that nobody has asked
  // for.
  struct Direction {
    StageMetadata latest;
    std::multimap<int, StageMetadata> early;
  };

  const StageList& stages_;
  std::map<std::pair<int, int>, Direction> directions_;
};

}  // namespace weft::internal

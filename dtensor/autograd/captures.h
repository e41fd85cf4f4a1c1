#pragma once

#include <absl/container/flat_hash_set.h>

#include <functional>
#include <memory>
#include <vector>

#include "weft/dtensor/dtensor.h"

namespace weft::internal {

// The tensor as it is now, for the second call to read or write in its place.
DTensor StandIn(const DTensor& tensor);

// What the first call of a recomputed function read or wrote besides its arguments, as that call
// found it. The second call runs between two Swaps, so it sees the same values whatever has
// happened since, and its own writes are undone.
class Captures {
 public:
  // What this captures is passed on to those of an enclosing recomputation.
  explicit Captures(Context& context);

  // These keep the present value, unless they have one already or the function made it itself.
  void AddTensor(const DTensor& tensor);
  // For a variable that holds a tensor, or none.
  void AddHandle(const std::shared_ptr<DTensor>& handle);
  void AddFlag(const std::shared_ptr<bool>& flag);

  // Exchanges the kept values with the present ones.
  void Swap() const;

 private:
  bool IsOwn(const DTensor& tensor) const { return StateOf(tensor).created >= start_; }

  Captures* outer_;  // Only the first call may use it.
  int64_t start_;
  absl::flat_hash_set<const void*> seen_;
  std::vector<std::function<void()>> swaps_;
};

}  // namespace weft::internal

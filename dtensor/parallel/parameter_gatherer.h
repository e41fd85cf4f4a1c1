#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "weft/dtensor/nn/module.h"

namespace weft::internal {

// Gives modules their parameters in the ComputeLayout for as long as they compute. Parameters come
// in units, one for each wrapped module, of which the root's is the first. A call leaves out those
// that an enclosing call has prepared. At most two blocks are whole at a time.
//
// Two nodes stand between a unit's parameters and their stand-ins. In backward, the later one
// starts the reduce-scatter and the earlier one waits for it. That one is recorded before the
// previous block runs, so backward, which goes in reverse order, overlaps the traffic with that
// block.
class ParameterGatherer : public std::enable_shared_from_this<ParameterGatherer> {
 public:
  static constexpr int kRoot = 0;

  // Returns the unit's number. The root is first expected to call the blocks in this order.
  int AddUnit(std::vector<nn::Parameter*> parameters, bool is_block);

  // Calls the unit's module.
  nn::Module::Tensors Call(int unit, const nn::Module::Tensors& inputs,
                           const nn::Module::Call& next);

 private:
  static constexpr int kNone = -1;

  struct Unit {
    std::vector<nn::Parameter*> parameters;
    int next = kNone;  // The unit that was called after it last time, which is gathered ahead.
  };
  // A parameter that is not in its compute layout, and the tensor that stands for it.
  struct Source {
    nn::Parameter* parameter;
    DTensor tensor;
    int64_t writes;
  };
  // One call of a unit. It keeps the shards that the call saw, so that backward gathers the same
  // weights again even if the optimizer has run since.
  class Visit;

  std::vector<Source> SourcesOf(int unit) const;
  std::shared_ptr<Visit> Open(int unit, std::vector<Source> sources);
  void Close(const std::shared_ptr<Visit>& visit);
  std::shared_ptr<const std::function<Tensor()>> MakeReload(std::shared_ptr<Visit> visit,
                                                            size_t slot);
  void PrepareReload(const std::shared_ptr<Visit>& visit);
  void ReleaseBlocksBut(const Visit* kept, const Visit* also_kept = nullptr);

  std::deque<Unit> units_;
  int last_block_ = kRoot;  // Of those added.

  // These hold while the root runs.
  bool inside_root_ = false;
  int last_called_ = kRoot;
  std::shared_ptr<Visit> prefetched_, last_saved_;

  // The visits that may have gathered anything.
  std::weak_ptr<Visit> held_root_;
  std::vector<std::weak_ptr<Visit>> held_blocks_;
};

}  // namespace weft::internal

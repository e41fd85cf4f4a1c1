#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "weft/dtensor/nn/module.h"
#include "weft/dtensor/nn/parameter_state.h"

namespace weft::internal {

// Gives modules their parameters in the compute layout for as long as they compute, and moves their
// gradients from there to the gradient layout. Parameters come in units, one for each wrapped
// module, and a unit's parameters move together. A call leaves out those that an enclosing call has
// prepared. At most two blocks are whole at a time, unless their layouts keep them.
//
// Two autograd nodes stand between a unit's parameters and their copies. In backward, the later
// node starts the reduce-scatter and the earlier node waits for it. The earlier node is recorded
// before the previous block runs. Backward goes in reverse order, so it runs that block between the
// two nodes, and the traffic overlaps with it.
class ParameterGatherer : public std::enable_shared_from_this<ParameterGatherer> {
 public:
  static constexpr int kRoot = 0;  // The root module's unit is the first to be added.

  // Makes the copies that these parameters' layouts keep, where they are missing.
  static void GatherKept(const std::vector<nn::Parameter*>& parameters);

  // Returns the unit's number. The root is first expected to call the blocks in this order.
  int AddUnit(std::vector<nn::Parameter*> parameters, bool is_block);

  // Calls the unit's module.
  nn::Module::Tensors Call(int unit, const nn::Module::Tensors& inputs,
                           const nn::Module::Call& next);

 private:
  static constexpr int kNone = -1;

  struct Unit {
    std::vector<nn::Parameter*> parameters;
    int next = kNone;  // The unit that was called after it last time, which is prefetched.
  };
  // A parameter that is not in its compute layout, and the copy that a call makes of it.
  struct Source {
    nn::Parameter* parameter;
    ComputeCopy copy;
  };
  class UnitCall;

  std::vector<Source> SourcesOf(int unit) const;
  std::shared_ptr<UnitCall> Open(int unit, std::vector<Source> sources);
  void Close(const std::shared_ptr<UnitCall>& call);
  std::shared_ptr<const Reload> MakeReload(std::shared_ptr<UnitCall> call, size_t slot);
  void GatherForBackward(const std::shared_ptr<UnitCall>& call);
  void ReleaseBlocksBut(const UnitCall* kept, const UnitCall* also_kept = nullptr);

  std::deque<Unit> units_;
  int last_added_block_ = kRoot;

  // These are in use while the root runs.
  bool inside_root_ = false;
  int last_called_ = kRoot;
  std::shared_ptr<UnitCall> prefetched_, last_saved_;

  // The calls that may hold gathered parameters.
  std::weak_ptr<UnitCall> held_root_;
  std::vector<std::weak_ptr<UnitCall>> held_blocks_;
};

}  // namespace weft::internal
